/* Writing logged records home, in as few commands as their places allow. */
#include <stdlib.h>
#include <string.h>

#include "store/store.h"

/* Unchanged records are written too if that joins two commands across no more than this. */
#define LONGEST_BRIDGE (64 * KIB)

static int by_address(const void *left, const void *right)
{
    uint64_t a = record_address(*(struct record *const *)left);
    uint64_t b = record_address(*(struct record *const *)right);
    return a < b ? -1 : a > b;
}

/* The records in that state, in disk order. */
static struct record **sorted_records(struct store *store, enum record_state state, size_t *count)
{
    struct record **records = NULL;
    size_t capacity = 0;

    *count = 0;
    list_for_each (record, &store->cache.lists[state], struct record, state_link) {
        records = xgrow(records, *count, &capacity, sizeof(struct record *));
        records[(*count)++] = record;
    }
    if (records)
        qsort(records, *count, sizeof(struct record *), by_address);
    return records;
}

/* Whether the gap between two records is all clean ones that this node may write. */
static bool can_bridge(const struct store *store, const struct record *left,
                       const struct record *right)
{
    uint64_t at = record_address(left) + left->size, end = record_address(right);

    if (left->lock_cache != right->lock_cache || end - at > LONGEST_BRIDGE)
        return false;
    const struct lock_set *writable = lock_usable(record_lock(left), LOCK_EXCLUSIVE);
    while (at < end) {
        const struct record *record = cache_find(store, at);
        if (!record || record->state != RECORD_CLEAN || record->lock_cache != left->lock_cache ||
            get32(record_header(record)->magic) != MAGIC_INODE ||
            !lock_set_has(writable, record->sublock))
            return false;
        at += record->size;
    }
    return true;
}

/* A bridging record is not in the journal, which is safe because its bytes do not change. */
static void add_bridges(struct store *store)
{
    struct journal *journal = &store->journal;
    size_t count;
    struct record **records = sorted_records(store, RECORD_CHECKPOINTING, &count);

    for (size_t i = 1; i < count; i++) {
        if (store->cache.state_bytes[RECORD_CHECKPOINTING] > 2 * journal->limit)
            break;
        if (!can_bridge(store, records[i - 1], records[i]))
            continue;
        for (uint64_t at = record_address(records[i - 1]) + records[i - 1]->size;
             at < record_address(records[i]);) {
            struct record *record = cache_find(store, at);
            cache_set_state(store, record, RECORD_CHECKPOINTING);

            /* The record's sub-lock must not be given up while the write is in flight. */
            lock_set_add(&record->lock_cache->touched, record->sublock);
            at += record->size;
        }
    }
    free(records);
}

void checkpoint_prepare(struct store *store)
{
    struct journal *journal = &store->journal;
    struct batch *batch = &journal->checkpoint.batch;
    size_t count;

    cache_move_all(store, RECORD_LOGGED, RECORD_CHECKPOINTING);
    add_bridges(store);

    struct record **records = sorted_records(store, RECORD_CHECKPOINTING, &count);
    char *copy = xalloc_io(store->cache.state_bytes[RECORD_CHECKPOINTING]);
    journal->checkpoint.buffer = copy;
    batch->purpose = journal->active_since_checkpoint ? IO_METADATA : IO_ATIME;
    batch->durable = false;
    for (size_t i = 0; i < count; i++) {
        batch_write(batch, record_address(records[i]), copy, records[i]->size);
        copy = mempcpy(copy, records[i]->data, records[i]->size);
    }
    free(records);

    journal->active_since_checkpoint = false;
    journal->checkpoint.running = true;
    journal->checkpoint.tail = journal->head;
    journal->checkpoint.sequence = journal->sequence;
    journal->checkpoint.used = journal->used;
}

static struct store *store_of(struct batch *batch)
{
    return container_of(batch, struct store, journal.checkpoint.batch);
}

static void tail_has_moved(struct batch *batch, int err)
{
    struct store *store = store_of(batch);
    struct journal *journal = &store->journal;

    if (journal_cannot_go_on(store, err))
        return;
    cache_move_all(store, RECORD_CHECKPOINTING, RECORD_CLEAN);
    journal->tail_sequence = journal->checkpoint.sequence;
    journal->used -= journal->checkpoint.used;
    journal->checkpoint.running = false;
    journal->checkpoints++;
    journal_progressed(store);
    store->events->checkpointed(store);
}

static void home_is_durable(struct batch *batch, int err)
{
    struct store *store = store_of(batch);
    struct journal *journal = &store->journal;
    struct disk_journal *header = journal->header;

    if (journal_cannot_go_on(store, err))
        return;
    header->tail = to_le64(journal->checkpoint.tail);
    header->sequence = to_le64(journal->checkpoint.sequence);
    record_seal(&store->geometry, header, 0);
    batch->durable = true;
    batch_write(batch, get64(header->header.address), header, BLOCK_BYTES);
    batch_run(batch, tail_has_moved);
}

static void home_was_written(struct batch *batch, int err)
{
    struct store *store = store_of(batch);
    struct journal *journal = &store->journal;

    if (journal_cannot_go_on(store, err))
        return;
    free(journal->checkpoint.buffer);
    journal->checkpoint.buffer = NULL;
    journal->home_sequence = journal->checkpoint.sequence;
    store_wake(store, &journal->waiters);
    batch_flush(batch);
    batch_run(batch, home_is_durable);
}

void checkpoint_write(struct store *store)
{
    batch_run(&store->journal.checkpoint.batch, home_was_written);
}
