#include "alloc/alloc.h"

#include "alloc/bitmap.h"
#include "alloc/freelog.h"
#include "alloc/window.h"

enum {
    ORPHANS_PER_BLOCK = 160, /* in half-full leaves, with their share of the nodes above */
    MOST_RESERVED = 32 * MIB / BLOCK_BYTES,
};

void allocator_init(struct allocator *alloc, const struct disk_super *super, unsigned mechanisms)
{
    alloc->super = super;
    alloc->mechanisms = mechanisms;
    bitmap_init(alloc);
    freelog_init(alloc);
}

void allocator_destroy(struct allocator *alloc)
{
    bitmap_destroy(alloc);
}

void allocator_set_slot(struct allocator *alloc, unsigned slot)
{
    alloc->slot = slot;
}

void allocator_set_others_usage(struct allocator *alloc, uint64_t blocks, uint64_t inodes)
{
    alloc->others_blocks_used = blocks;
    alloc->others_inodes_used = inodes;
}

uint64_t allocator_free_blocks(const struct allocator *alloc)
{
    uint64_t total = alloc->store.geometry.blocks - get64(alloc->super->fixed_blocks);

    /* Counts from different moments can sum to a little less than nothing. */
    int64_t used =
        (int64_t)(alloc->blocks_used + alloc->others_blocks_used + alloc->delalloc_blocks);
    return total - MIN((uint64_t)MAX(used, 0), total);
}

uint64_t allocator_reserved_blocks(const struct allocator *alloc)
{
    int64_t inodes = (int64_t)(alloc->inodes_used + alloc->others_inodes_used);

    inodes = MAX(inodes, (int64_t)alloc->inodes_counted);
    return inodes > 0 ? MIN(inodes / ORPHANS_PER_BLOCK, MOST_RESERVED) : 0;
}

uint64_t allocator_available_blocks(const struct allocator *alloc)
{
    uint64_t total = alloc->store.geometry.blocks - get64(alloc->super->fixed_blocks);
    uint64_t reserve = total * get32(alloc->super->root_reserve) / PARTS_PER_PERCENT / 100;
    uint64_t free = allocator_free_blocks(alloc);

    return free - MIN(free, reserve + allocator_reserved_blocks(alloc));
}

static enum slot_sublock sublock_of(unsigned area_block)
{
    return area_block == AREA_GROUPS    ? SLOT_GROUPS
           : area_block == AREA_ORPHANS ? SLOT_ORPHANS
                                        : SLOT_SPACE;
}

static void unpack_area(struct fetch *fetch)
{
    for (unsigned block = AREA_STATE; block < AREA_BLOCKS; block++) {
        struct record_id id = area_id(fetch->id.owner, fetch->range.detail, block);
        fetch_offer(fetch, sublock_of(block), &id);
    }
}

static int read_with_neighbours(struct txn *txn, unsigned slot, unsigned area_block, unsigned end,
                                struct record **record)
{
    uint64_t start = get64(allocator_of(txn)->super->slot_start[slot]);
    struct lock *lock = lock_of(txn, LOCK_SLOT, slot);
    struct record_id id = area_id(slot, start, area_block);
    enum slot_sublock sublock = sublock_of(area_block);
    struct read_ahead area = {(start + AREA_STATE) * BLOCK_BYTES, (start + end) * BLOCK_BYTES,
                              unpack_area, start};

    TRY(lock_only(txn, lock, sublock, LOCK_EXCLUSIVE));
    return txn_read(txn, lock, sublock, &id, sublock == SLOT_SPACE ? &area : NULL, record);
}

/* The free log is read apart: it is most of an area, and in another slot it is mostly empty. */
int area_read(struct txn *txn, unsigned slot, unsigned area_block, struct record **record)
{
    unsigned end = area_block < AREA_FREE_LOG ? AREA_FREE_LOG : AREA_BLOCKS;
    return read_with_neighbours(txn, slot, area_block, end, record);
}

int allocator_open(struct txn *txn)
{
    struct allocator *alloc = allocator_of(txn);
    struct lock_set all = lock_set_range(0, SLOT_SUBLOCKS);
    struct record *record;

    TRY(txn_lock_set(txn, lock_of(txn, LOCK_SLOT, alloc->slot), &all, LOCK_EXCLUSIVE, &all));
    TRY(read_with_neighbours(txn, alloc->slot, AREA_STATE, AREA_BLOCKS, &record));
    const struct disk_slot_state *state = record_data(record);
    alloc->blocks_used = get64(state->blocks_used);
    alloc->inodes_used = get64(state->inodes_used);
    alloc->has_freed = true;
    return 0;
}

static int allocate_node(struct tree *tree, uint64_t *block)
{
    return window_take_block(tree->txn, block);
}

static int release_node(struct tree *tree, uint64_t block)
{
    return space_free(tree->txn, (struct run){block, 1});
}

int area_tree(struct txn *txn, unsigned slot, unsigned area_block, struct tree *tree)
{
    static const struct tree_ops ops = {allocate_node, release_node};

    *tree = (struct tree){.txn = txn, .ops = &ops};
    return area_read(txn, slot, area_block, &tree->root);
}

int slot_state_read(struct txn *txn, const struct disk_slot_state **state)
{
    struct record *record;

    TRY(area_read(txn, allocator_of(txn)->slot, AREA_STATE, &record));
    *state = record_data(record);
    return 0;
}

int slot_state_modify(struct txn *txn, struct disk_slot_state **state)
{
    struct record *record;

    TRY(area_read(txn, allocator_of(txn)->slot, AREA_STATE, &record));
    *state = record_data(record);
    return txn_modify(txn, record);
}

int usage_add(struct txn *txn, int64_t blocks, int64_t inodes)
{
    struct allocator *alloc = allocator_of(txn);
    struct disk_slot_state *state;

    TRY(slot_state_modify(txn, &state));
    add64(&state->blocks_used, blocks);
    add64(&state->inodes_used, inodes);
    txn_assign(txn, &alloc->blocks_used, get64(state->blocks_used));
    txn_assign(txn, &alloc->inodes_used, get64(state->inodes_used));
    return 0;
}
