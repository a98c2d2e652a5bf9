#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "store/store.h"
#include "volume/replay.h"

static uint64_t dirty_bytes(const struct store *store)
{
    return store->cache.state_bytes[RECORD_DIRTY];
}

bool journal_cannot_go_on(struct store *store, int err)
{
    if (err && !store->stopped) {
        log_error("%s: cannot write metadata: %s", store->device->name, strerror(-err));
        store->events->failed(store, err);
    }
    return store->stopped;
}

void journal_progressed(struct store *store)
{
    struct journal *journal = &store->journal;

    store_wake(store, &journal->waiters);
    if (journal->want_commit || journal->want_checkpoint)
        timer_start_within(store->clock, &journal->start_timer, 0);
}

static struct store *store_of(struct batch *batch)
{
    return container_of(batch, struct store, journal.commit.batch);
}

static void commit_is_durable(struct batch *batch, int err)
{
    struct store *store = store_of(batch);
    struct journal *journal = &store->journal;

    if (journal_cannot_go_on(store, err))
        return;
    free(journal->commit.buffer);
    journal->commit.buffer = NULL;
    journal->commit.running = false;
    journal->durable_sequence = journal->sequence;
    journal_progressed(store);
    if (journal->commit.leads_checkpoint)
        checkpoint_write(store);
}

static void data_is_durable(struct batch *batch, int err)
{
    struct store *store = store_of(batch);
    struct journal *journal = &store->journal;

    if (journal_cannot_go_on(store, err))
        return;
    journal_transfer(batch, IO_WRITE, journal->header, journal->commit.offset,
                     journal->commit.buffer, journal->commit.bytes);
    batch_run(batch, commit_is_durable);
}

/* Seals the dirty records and copies them after each other. */
static int copy_dirty_records(struct store *store, char *copy)
{
    list_for_each (record, &store->cache.lists[RECORD_DIRTY], struct record, state_link) {
        const char *fault = record_verify_content(&store->geometry, record->data);
        if (fault)
            return corrupt(record, "about to be written, but %s", fault);
        record_seal(&store->geometry, record->data, record->seed);
        copy = mempcpy(copy, record->data, record->size);
    }
    return 0;
}

static int prepare_commit(struct store *store)
{
    struct journal *journal = &store->journal;
    const struct geometry *geometry = &store->geometry;
    uint64_t record_bytes = dirty_bytes(store), bytes = commit_bytes(geometry, record_bytes);
    struct disk_commit *commit = xalloc_io(bytes);
    char *records = (char *)commit + geometry->inode_size;

    assert(journal->used + bytes <= journal->size);
    journal->commit.buffer = (char *)commit;
    TRY(copy_dirty_records(store, records));
    memset(records + record_bytes, 0, bytes - geometry->inode_size - record_bytes);
    cache_move_all(store, RECORD_DIRTY, RECORD_LOGGED);

    struct record_id id = {journal->head, get64(journal->header->header.owner), MAGIC_COMMIT, 0};
    record_init(geometry, commit, &id);
    commit->owner = journal->header->owner;
    commit->sequence = to_le64(journal->sequence++);
    commit->record_bytes = to_le32(record_bytes);
    commit->record_crc = to_le32(checksum(0, records, record_bytes));
    record_seal(geometry, commit, 0);

    journal->commit.offset = journal->head;
    journal->commit.bytes = bytes;
    journal->head = (journal->head + bytes) % journal->size;
    journal->used += bytes;
    return 0;
}

static void begin_commit(struct store *store, bool leads_checkpoint)
{
    struct journal *journal = &store->journal;

    if (prepare_commit(store)) {
        store->events->failed(store, -EUCLEAN);
        return;
    }
    if (leads_checkpoint)
        checkpoint_prepare(store);
    journal->commit.running = true;
    journal->commit.leads_checkpoint = leads_checkpoint;
    journal->commit.batch.purpose = journal->active_since_commit ? IO_JOURNAL : IO_ATIME;
    if (journal->data_unflushed)
        batch_flush(&journal->commit.batch);
    journal->changed = journal->data_unflushed = journal->active_since_commit = false;
    journal->commits++;
    store_wake(store, &journal->waiters); /* operations that waited for journal space */
    batch_run(&journal->commit.batch, data_is_durable);
}

/* A plain commit leaves half of the journal free, so one that leads a checkpoint always fits. */
static void start_what_is_wanted(struct timer *timer)
{
    struct store *store = container_of(timer, struct store, journal.start_timer);
    struct journal *journal = &store->journal;

    if (store->stopped || journal->commit.running)
        return;
    uint64_t used = journal->used + commit_bytes(&store->geometry, dirty_bytes(store));
    bool filling = used > journal->size / 4 ||
                   store->cache.state_bytes[RECORD_LOGGED] + dirty_bytes(store) > journal->limit;
    bool checkpoint = !journal->checkpoint.running &&
                      (journal->want_checkpoint || (journal->want_commit && filling));
    if (!checkpoint && (!journal->want_commit || used > journal->size / 2))
        return;
    if (journal->data_in_flight) {
        journal->awaits_data = true;
        return;
    }

    journal->want_commit = false;
    journal->want_checkpoint &= !checkpoint;
    if (journal->changed) {
        begin_commit(store, checkpoint);
    } else if (checkpoint && journal->used) {
        checkpoint_prepare(store);
        checkpoint_write(store);
    }
}

void journal_commit(struct store *store)
{
    store->journal.want_commit = true;
    timer_start_within(store->clock, &store->journal.start_timer, 0);
}

void journal_checkpoint(struct store *store)
{
    store->journal.want_checkpoint = true;
    timer_start_within(store->clock, &store->journal.start_timer, 0);
}

uint64_t journal_last_change(const struct store *store)
{
    return store->journal.sequence - !store->journal.changed;
}

uint64_t journal_last_change_of(const struct store *store, struct lock *lock,
                                const struct lock_set *sublocks)
{
    const struct lock_cache *lock_cache = lock_cache_of(lock);
    uint64_t sequence = lock_set_overlaps(&lock_cache->touched, sublocks)
                            ? lock_cache->touched_sequence
                        : lock_set_overlaps(&lock_cache->checkpointing, sublocks)
                            ? lock_cache->checkpointing_sequence
                            : 0;

    return sequence < store->journal.tail_sequence ? 0 : sequence;
}

int journal_await_durable(struct txn *txn, uint64_t sequence)
{
    struct journal *journal = &txn->store->journal;

    if (sequence < journal->durable_sequence)
        return 0;
    if (sequence == journal->sequence)
        journal_commit(txn->store);
    return txn_wait(txn, &journal->waiters);
}

static int wait_for_checkpoint(struct txn *txn, uint64_t sequence)
{
    struct journal *journal = &txn->store->journal;

    if (!journal->checkpoint.running || sequence >= journal->checkpoint.sequence)
        journal_checkpoint(txn->store);
    return txn_wait(txn, &journal->waiters);
}

int journal_await_home(struct txn *txn, uint64_t sequence)
{
    return sequence < txn->store->journal.home_sequence ? 0 : wait_for_checkpoint(txn, sequence);
}

int journal_await_checkpointed(struct txn *txn, uint64_t sequence)
{
    return sequence < txn->store->journal.tail_sequence ? 0 : wait_for_checkpoint(txn, sequence);
}

int journal_give_way(struct txn *txn, uint64_t checkpoints)
{
    struct journal *journal = &txn->store->journal;
    bool due = journal->checkpoint.running || (journal->want_checkpoint && journal->used);

    return due && journal->checkpoints <= checkpoints ? txn_wait(txn, &journal->waiters) : 0;
}

int journal_admit_data(struct txn *txn)
{
    struct journal *journal = &txn->store->journal;

    return journal->awaits_data ? txn_wait(txn, &journal->waiters) : 0;
}

void journal_note_data(struct store *store)
{
    store->journal.data_unflushed = true;
}

void journal_begin_data(struct store *store)
{
    store->journal.data_in_flight++;
    journal_note_data(store);
}

void journal_end_data(struct store *store)
{
    struct journal *journal = &store->journal;

    if (--journal->data_in_flight)
        return;
    store_wake(store, &journal->data_waiters);
    if (!journal->awaits_data)
        return;
    journal->awaits_data = false;
    store_wake(store, &journal->waiters);
    start_what_is_wanted(&journal->start_timer);
}

int journal_await_data(struct txn *txn)
{
    struct journal *journal = &txn->store->journal;

    return journal->data_in_flight ? txn_wait(txn, &journal->data_waiters) : 0;
}

bool journal_data_is_over(const struct store *store, uint64_t sequence)
{
    return sequence < store->journal.sequence || !store->journal.data_in_flight;
}

bool journal_can_hold(const struct store *store, uint64_t more_bytes)
{
    return commit_bytes(&store->geometry, dirty_bytes(store) + more_bytes) <=
           store->journal.size / 2;
}

bool journal_is_crowded(const struct store *store)
{
    return dirty_bytes(store) >= store->journal.limit;
}

int journal_wait_for_room(struct txn *txn)
{
    journal_commit(txn->store);
    return txn_wait(txn, &txn->store->journal.waiters);
}

void journal_touch(struct store *store, const struct record *record)
{
    struct lock_cache *lock_cache = record->lock_cache;

    if (lock_cache->touched_sequence < store->journal.checkpoint.sequence) {
        lock_cache->checkpointing = lock_cache->touched;
        lock_cache->checkpointing_sequence = lock_cache->touched_sequence;
        lock_cache->touched = (struct lock_set){0};
    }
    lock_set_add(&lock_cache->touched, record->sublock);
    lock_cache->touched_sequence = store->journal.sequence;
}

void journal_note_change(struct store *store, bool passive)
{
    struct journal *journal = &store->journal;

    if (!passive)
        journal->active_since_commit = journal->active_since_checkpoint = true;
    if (!journal->changed) {
        journal->changed = true;
        store->events->dirtied(store);
    }
    /* The commit starts early, so that it is written while work goes on. */
    if (!journal->want_commit && dirty_bytes(store) >= journal->limit / 4 * 3)
        journal_commit(store);
}

void journal_init(struct store *store)
{
    struct journal *journal = &store->journal;

    *journal = (struct journal){
        .sequence = 1,
        .durable_sequence = 1,
        .home_sequence = 1,
        .tail_sequence = 1,
        .start_timer.fire = start_what_is_wanted,
    };
    list_init(&journal->waiters);
    list_init(&journal->data_waiters);
    batch_init(&journal->commit.batch, store->device, IO_JOURNAL);
    journal->commit.batch.durable = true;
    batch_init(&journal->checkpoint.batch, store->device, IO_METADATA);
}

void journal_open(struct store *store, const struct disk_journal *header)
{
    struct journal *journal = &store->journal;

    static_assert(TXN_MAX_BYTES + 2 * BLOCK_BYTES <= MIN_JOURNAL_BYTES / 4, "a commit must fit");
    assert(get64(header->sequence));
    journal->header = memcpy(xalloc_io(BLOCK_BYTES), header, BLOCK_BYTES);
    journal->size = journal_bytes(header);
    journal->limit = MIN(journal->size / 4, store->cache.budget / 8);
    journal->head = get64(header->tail);
    journal->sequence = journal->durable_sequence = journal->home_sequence =
        journal->tail_sequence = get64(header->sequence);
}

void journal_destroy(struct store *store)
{
    struct journal *journal = &store->journal;

    timer_stop(&journal->start_timer);
    batch_abandon(&journal->commit.batch);
    batch_abandon(&journal->checkpoint.batch);
    free(journal->commit.buffer);
    free(journal->checkpoint.buffer);
    free(journal->header);
}
