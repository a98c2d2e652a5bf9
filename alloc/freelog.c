#include "alloc/freelog.h"

#include "alloc/bitmap.h"

enum {
    /* The last quarter is for write-back, which cannot wait for a drain. It frees only the tree
     * nodes that merging extents empties, far fewer than that for a whole cache of pages. */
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

/* Adds the run to a recent entry of the same commit that it adjoins; else -ENOENT. */
static int merge(struct txn *txn, const struct disk_free_ring *ring, struct run run)
{
    uint64_t tail = get64(ring->tail);
    uint64_t candidates = MIN(tail - get64(ring->head), MERGE_CANDIDATES);

    for (uint64_t back = 1; back <= candidates; back++) {
        struct record *record;
        struct disk_freed *entry;
        TRY(entry_at(txn, allocator_of(txn)->slot, tail - back, &record, &entry));
        uint64_t start = get64(entry->start), blocks = get64(entry->blocks);
        if (get64(entry->sequence) != txn->store->journal.sequence)
            break;
        if (start + blocks == run.start || run.start + run.blocks == start) {
            TRY(txn_modify(txn, record));
            entry->start = to_le64(MIN(start, run.start));
            entry->blocks = to_le64(blocks + run.blocks);
            return 0;
        }
    }
    return -ENOENT;
}

int space_free(struct txn *txn, struct run run)
{
    struct allocator *alloc = allocator_of(txn);
    struct record *ring_record, *record;
    struct disk_freed *entry;

    TRY(area_read(txn, alloc->slot, AREA_FREE_RING, &ring_record));
    TRY(usage_add(txn, -(int64_t)run.blocks, 0));
    alloc->has_freed = true;

    struct disk_free_ring *ring = record_data(ring_record);
    int err = merge(txn, ring, run);
    if (err != -ENOENT)
        return err;

    uint64_t count = get64(ring->tail) - get64(ring->head);
    if (count == HURRY_ENTRIES)
        journal_checkpoint(txn->store);
    if (count >= (txn_is_writeback(txn) ? FREE_LOG_ENTRIES : ORDINARY_ENTRIES)) {
        TRY(alloc->drain_error);
        journal_checkpoint(txn->store);
        op_schedule(txn->store, &alloc->drain);
        return txn_yield(txn, &alloc->drain_waiters);
    }
    TRY(entry_at(txn, alloc->slot, get64(ring->tail), &record, &entry));
    TRY(txn_modify(txn, record));
    TRY(txn_modify(txn, ring_record));
    *entry = (struct disk_freed){to_le64(run.start), to_le64(run.blocks),
                                 to_le64(txn->store->journal.sequence)};
    add64(&ring->tail, 1);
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
    struct run run = {get64(entry->start), get64(entry->blocks)};
    uint64_t in_chunk = CHUNK_BLOCKS - run.start % CHUNK_BLOCKS;

    if (run.blocks > in_chunk) {
        run.blocks = in_chunk;
        TRY(txn_modify(txn, block));
        add64(&entry->start, (int64_t)in_chunk);
        add64(&entry->blocks, -(int64_t)in_chunk);
    } else {
        TRY(txn_modify(txn, ring));
        add64(&((struct disk_free_ring *)record_data(ring))->head, 1);
    }
    if (!run.blocks)
        return 0;
    TRY(bitmap_give(txn, run));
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
