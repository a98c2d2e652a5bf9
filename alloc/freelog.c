#include "alloc/freelog.h"

#include "alloc/bitmap.h"
#include "alloc/refcount.h"

enum {
    /* The last quarter is for write-back, which cannot wait for a drain. Beyond its
     * reservations it frees only the tree nodes that merging extents empties, far fewer than that
     * for a whole cache of pages. */
    ORDINARY_ENTRIES = FREE_LOG_ENTRIES / 4 * 3,
    HURRY_ENTRIES = FREE_LOG_ENTRIES / 2,

    /* Files are freed in about the order of their blocks, but not exactly. */
    MERGE_CANDIDATES = 8,
    ENTRIES_PER_STEP = 1024,
};

static int entry_at(struct txn *txn, unsigned slot, uint64_t position, struct record **record,
                    struct disk_freed **entry)
{
    unsigned index = position % FREE_LOG_ENTRIES;

    TRY(area_read(txn, slot, AREA_FREE_LOG + index / FREED_PER_BLOCK, record));
    *entry = &((struct disk_free_log *)record_data(*record))->entries[index % FREED_PER_BLOCK];
    return 0;
}

static struct run run_of(const struct disk_freed *entry)
{
    return (struct run){get64(entry->start), get32(entry->blocks)};
}

static void set_run(struct disk_freed *entry, struct run run)
{
    entry->start = to_le64(run.start);
    entry->blocks = to_le32(run.blocks);
}

static bool is_shared(const struct disk_freed *entry)
{
    return get32(entry->flags) & FREED_SHARED;
}

static int read_ring(struct txn *txn, struct record **record, struct disk_free_ring **ring)
{
    TRY(area_read(txn, allocator_of(txn)->slot, AREA_FREE_RING, record));
    *ring = record_data(*record);
    return 0;
}

static uint64_t entry_count(const struct disk_free_ring *ring)
{
    return get64(ring->tail) - get64(ring->head);
}

/* The entry that is `back` from the tail, or -ENOENT if there is none of the next commit. */
static int recent_entry(struct txn *txn, const struct disk_free_ring *ring, uint64_t back,
                        struct record **record, struct disk_freed **entry)
{
    if (back > entry_count(ring))
        return -ENOENT;
    TRY(entry_at(txn, allocator_of(txn)->slot, get64(ring->tail) - back, record, entry));
    return get64((*entry)->sequence) == txn->store->journal.sequence ? 0 : -ENOENT;
}

/* Adds the run to a recent entry of the same commit that it adjoins; else -ENOENT. */
static int merge(struct txn *txn, const struct disk_free_ring *ring, struct run run, bool shared)
{
    for (uint64_t back = 1; back <= MERGE_CANDIDATES; back++) {
        struct record *record;
        struct disk_freed *entry;
        TRY(recent_entry(txn, ring, back, &record, &entry));
        struct run other = run_of(entry);
        if (is_shared(entry) == shared &&
            (run_end(other) == run.start || run_end(run) == other.start)) {
            TRY(txn_modify(txn, record));
            set_run(entry, (struct run){MIN(other.start, run.start), other.blocks + run.blocks});
            return 0;
        }
    }
    return -ENOENT;
}

static bool has_room(const struct txn *txn, const struct disk_free_ring *ring, uint64_t entries)
{
    uint64_t count = entry_count(ring) + entries;

    return txn_is_writeback(txn) ? count <= FREE_LOG_ENTRIES
                                 : count + allocator_of(txn)->reserved_entries <= ORDINARY_ENTRIES;
}

static int await_room(struct txn *txn, const struct disk_free_ring *ring, uint64_t entries)
{
    struct allocator *alloc = allocator_of(txn);

    if (has_room(txn, ring, entries))
        return 0;
    if (txn->kind == TXN_REVERT)
        return -ENOBUFS;
    TRY(alloc->drain_error);
    journal_checkpoint(txn->store);
    op_schedule(txn->store, &alloc->drain);
    return txn_yield(txn, &alloc->drain_waiters);
}

int freelog_provide(struct txn *txn, uint64_t entries)
{
    struct record *record;
    struct disk_free_ring *ring;

    /* Write-back may come to any of the blocks, and damage that it meets ends the mount. */
    for (unsigned block = 0; block < FREE_LOG_BLOCKS; block++)
        TRY(area_read(txn, allocator_of(txn)->slot, AREA_FREE_LOG + block, &record));
    TRY(read_ring(txn, &record, &ring));
    return await_room(txn, ring, entries);
}

int freelog_is_full(struct txn *txn, bool *full)
{
    struct record *record;
    struct disk_free_ring *ring;

    TRY(read_ring(txn, &record, &ring));
    *full = !has_room(txn, ring, 1);
    return 0;
}

static int add_entry(struct txn *txn, struct run run, bool shared)
{
    struct allocator *alloc = allocator_of(txn);
    struct record *ring_record, *record;
    struct disk_free_ring *ring;
    struct disk_freed *entry;

    TRY(read_ring(txn, &ring_record, &ring));
    alloc->has_freed = true;
    int err = merge(txn, ring, run, shared);
    if (err != -ENOENT)
        return err;

    if (entry_count(ring) == HURRY_ENTRIES)
        journal_checkpoint(txn->store);
    TRY(await_room(txn, ring, 1));
    TRY(entry_at(txn, alloc->slot, get64(ring->tail), &record, &entry));
    TRY(txn_modify(txn, record));
    TRY(txn_modify(txn, ring_record));
    *entry = (struct disk_freed){to_le64(run.start), to_le32(run.blocks),
                                 to_le32(shared ? FREED_SHARED : 0),
                                 to_le64(txn->store->journal.sequence)};
    add64(&ring->tail, 1);
    return 0;
}

int space_free(struct txn *txn, struct run run)
{
    TRY(usage_add(txn, -(int64_t)run.blocks, 0));
    return add_entry(txn, run, false);
}

int space_free_shared(struct txn *txn, struct run run)
{
    return add_entry(txn, run, true);
}

/* Cuts the run's first blocks out of an entry that has them, and advances the run past them. */
static int cut_out(struct txn *txn, struct run *run, bool shared)
{
    struct record *record;
    struct disk_free_ring *ring;
    struct disk_freed *entry;
    struct run found = {0};

    TRY(read_ring(txn, &record, &ring));
    for (uint64_t back = 1; run->start - found.start >= found.blocks; back++) {
        TRY(recent_entry(txn, ring, back, &record, &entry));
        if (is_shared(entry) == shared)
            found = run_of(entry);
    }
    uint64_t end = MIN(run_end(*run), run_end(found));
    struct run head = {found.start, run->start - found.start}, tail = {end, run_end(found) - end};

    TRY(txn_modify(txn, record));
    set_run(entry, head.blocks ? head : tail);
    *run = (struct run){end, run_end(*run) - end};
    return head.blocks && tail.blocks ? add_entry(txn, tail, shared) : 0;
}

int space_unfree(struct txn *txn, struct run run, bool shared)
{
    if (!shared)
        TRY(usage_add(txn, (int64_t)run.blocks, 0));
    while (run.blocks)
        TRY(cut_out(txn, &run, shared));
    return 0;
}

/* Another slot's entries are all settled, since its lock came with a checkpoint or a replay. */
static bool is_settled(const struct txn *txn, unsigned slot, const struct disk_freed *entry)
{
    const struct journal *journal = &txn->store->journal;
    uint64_t sequence = get64(entry->sequence);

    return slot != allocator_of(txn)->slot || sequence < journal->tail_sequence ||
           sequence > journal->sequence;
}

/* Gives back as much of the log's first entry as lies in its first chunk. */
static int give_first(struct txn *txn, struct record *ring, struct record *block,
                      struct disk_freed *entry)
{
    struct run whole = run_of(entry), run = run_in_first_chunk(whole);

    if (run.blocks < whole.blocks) {
        TRY(txn_modify(txn, block));
        set_run(entry, (struct run){run_end(run), whole.blocks - run.blocks});
    } else {
        TRY(txn_modify(txn, ring));
        add64(&((struct disk_free_ring *)record_data(ring))->head, 1);
    }
    if (!run.blocks)
        return 0;
    TRY(is_shared(entry) ? refcount_drop(txn, run) : bitmap_give(txn, run));
    bitmap_set_freed(allocator_of(txn), run.start / CHUNK_BLOCKS, true);
    return 0;
}

int freelog_drain(struct txn *txn, unsigned slot)
{
    struct allocator *alloc = allocator_of(txn);
    struct record *ring_record;
    uint64_t chunk = 0;

    TRY(area_read(txn, slot, AREA_FREE_RING, &ring_record));
    const struct disk_free_ring *ring = record_data(ring_record);

    /* A step keeps to one chunk, so that waiting for the next undoes nothing. */
    for (unsigned count = 0; get64(ring->head) < get64(ring->tail); count++) {
        struct record *block;
        struct disk_freed *entry;
        TRY(entry_at(txn, slot, get64(ring->head), &block, &entry));
        if (!is_settled(txn, slot, entry))
            return 0;
        if (count == ENTRIES_PER_STEP || (count && get64(entry->start) / CHUNK_BLOCKS != chunk))
            return OP_MORE;
        chunk = get64(entry->start) / CHUNK_BLOCKS;
        TRY(give_first(txn, ring_record, block, entry));
        if (!count)
            store_wake(txn->store, &alloc->drain_waiters);
    }
    if (slot == alloc->slot) {
        txn_assign(txn, &alloc->has_freed, false);
        store_wake(txn->store, &alloc->drain_waiters);
    }
    return 0;
}

static int run_drain(struct op *op, struct txn *txn)
{
    return freelog_drain(txn, allocator_of(txn)->slot);
}

static void drain_done(struct op *op, int err)
{
    struct allocator *alloc = container_of(op, struct allocator, drain);

    alloc->drain_error = err;
    if (err)
        store_wake(&alloc->store, &alloc->drain_waiters);
}

void freelog_init(struct allocator *alloc)
{
    alloc->drain = (struct op){.run = run_drain, .done = drain_done, .background = true};
    list_init(&alloc->drain_waiters);
}

void freelog_checkpointed(struct allocator *alloc)
{
    if (alloc->has_freed)
        op_schedule(&alloc->store, &alloc->drain);
}
