#include "alloc/window.h"

#include "alloc/bitmap.h"

enum {
    /* Left for transactions that need a tree node in order to free space. */
    SPARE_BLOCKS = 16,

    LEAST_REFILL = 256,
    LONG_RUN = 2048,
    SHORT_RUN = 16,
};

struct window {
    struct record *bitmaps[LOCAL_BITMAPS];
    uint64_t free;
};

static struct disk_bitmap *local_bitmap(const struct window *window, unsigned index)
{
    return record_data(window->bitmaps[index]);
}

static int load(struct txn *txn, unsigned slot, struct window *window)
{
    TRY(area_read(txn, slot, AREA_LOCAL_BITMAPS, &window->bitmaps[0]));
    struct record_id id = {record_address(window->bitmaps[0]), slot, MAGIC_LOCAL_BITMAP, 0};

    window->free = get32(local_bitmap(window, 0)->free);
    for (unsigned i = 1; i < LOCAL_BITMAPS; i++) {
        id.address += BLOCK_BYTES;
        window->bitmaps[i] = txn_cached(txn, &id);
        if (!window->bitmaps[i])
            TRY(area_read(txn, slot, AREA_LOCAL_BITMAPS + i, &window->bitmaps[i]));
        window->free += get32(local_bitmap(window, i)->free);
    }
    return 0;
}

/* The local bitmap that has blocks of this block's chunk, or -1. */
static int local_covering(const struct window *window, uint64_t block)
{
    for (int i = 0; i < LOCAL_BITMAPS; i++)
        if (get32(local_bitmap(window, i)->free) &&
            get64(local_bitmap(window, i)->chunk) == block / CHUNK_BLOCKS)
            return i;
    return -1;
}

static int emptiest_local(const struct window *window)
{
    int emptiest = 0;

    for (int i = 1; i < LOCAL_BITMAPS; i++)
        if (get32(local_bitmap(window, i)->free) < get32(local_bitmap(window, emptiest)->free))
            emptiest = i;
    return emptiest;
}

/* A local bitmap that can take blocks of this block's chunk, or -1. */
static int local_for(const struct window *window, uint64_t block)
{
    int covering = local_covering(window, block), emptiest = emptiest_local(window);

    return covering < 0 && !get32(local_bitmap(window, emptiest)->free) ? emptiest : covering;
}

static int fullest_local(const struct window *window)
{
    int fullest = 0;

    for (int i = 1; i < LOCAL_BITMAPS; i++)
        if (get32(local_bitmap(window, i)->free) > get32(local_bitmap(window, fullest)->free))
            fullest = i;
    return fullest;
}

/* The window's first run from `from` to the end of that chunk. */
static struct run run_from(const struct window *window, uint64_t from, uint64_t least)
{
    int index = local_covering(window, from);
    return index < 0 ? (struct run){0} : bitmap_next_run(local_bitmap(window, index), from, least);
}

static bool has_blocks_from(const struct window *window, uint64_t from)
{
    int index = local_covering(window, from);
    return index >= 0 && bits_find(local_bitmap(window, index)->bits, from % CHUNK_BLOCKS,
                                   CHUNK_BLOCKS, true) < CHUNK_BLOCKS;
}

/* Long runs are used before short ones, so holes are left to grow while there is room. The
 * reserves come last; near the end, when they are most of what is free, without a long search. */
static int find_space(struct txn *txn, uint64_t goal, struct record **bitmap, struct run *run,
                      struct bitmap_search *search)
{
    const struct allocator *alloc = allocator_of(txn);
    const struct disk_super *super = alloc->super;
    uint64_t directory = (uint64_t)get32(super->expected_files) * get32(super->expected_file_size);
    bool spare = alloc->mechanisms & ALLOC_RESERVE;
    bool mostly_free =
        allocator_free_blocks(alloc) > 2 * alloc->store.geometry.blocks / RESERVE_SHARE;
    const struct bitmap_search searches[] = {
        {LONG_RUN, REACH_NEAR, spare},
        {clamp(directory / BLOCK_BYTES, SHORT_RUN, LONG_RUN), REACH_NEAR, spare},
        {SHORT_RUN, REACH_NEAR, spare},
        {SHORT_RUN / 4, REACH_NEAR, spare},
        {1, mostly_free ? REACH_ALL : REACH_NEAR, spare},
        {1, REACH_ALL, false},
    };
    int err = -ENOSPC;

    for (size_t i = 0; i < ARRAY_SIZE(searches) && err == -ENOSPC; i++) {
        *search = searches[i];
        err = bitmap_find(txn, goal, *search, bitmap, run);
    }
    return err;
}

/* Windows shrink as the volume fills, so that little is out of others' reach. */
static uint64_t fair_share(const struct allocator *alloc)
{
    return MAX(allocator_free_blocks(alloc) / (4 * alloc->store.geometry.slot_count), LEAST_REFILL);
}

/* Moves a free run from the global bitmap to a local one, which is empty or of the same chunk. */
static int move_in(struct txn *txn, struct window *window, int index, struct record *bitmap,
                   struct run run)
{
    TRY(txn_modify(txn, bitmap));
    TRY(txn_modify(txn, window->bitmaps[index]));

    struct disk_bitmap *from = record_data(bitmap), *to = local_bitmap(window, index);
    to->chunk = from->chunk;
    if (bitmap_next_run(to, run.start, 1).start < run.start + run.blocks)
        return corrupt(bitmap, "it shares free blocks with slot %u's window",
                       allocator_of(txn)->slot);
    bitmap_mark(from, run, false);
    bitmap_mark(to, run, true);
    window->free += run.blocks;
    return 0;
}

/* Gives all that a local bitmap has back to the global one. */
static int move_out(struct txn *txn, struct window *window, int index)
{
    struct disk_bitmap *bitmap = local_bitmap(window, index);

    TRY(txn_modify(txn, window->bitmaps[index]));
    for (struct run run = {0}; (run = bitmap_next_run(bitmap, run.start, 1)).blocks;) {
        TRY(bitmap_give(txn, run));
        bitmap_mark(bitmap, run, false);
        window->free -= run.blocks;
    }
    return 0;
}

/* Moves blocks of one chunk into the window. -ENOSPC if there are none, and -ENOBUFS if there is no
 * local bitmap for them. */
static int refill(struct txn *txn, struct window *window, uint64_t shortfall)
{
    struct allocator *alloc = allocator_of(txn);
    const struct disk_slot_state *seen;
    struct disk_slot_state *state;
    struct record *bitmap;
    struct run run;
    struct bitmap_search search;
    uint64_t taken = 0, quota = MAX(shortfall, fair_share(alloc));

    TRY(slot_state_read(txn, &seen));
    TRY(find_space(txn, get64(seen->window_goal), &bitmap, &run, &search));
    int index = local_for(window, run.start);
    if (index < 0)
        return -ENOBUFS;
    TRY(slot_state_modify(txn, &state));
    if (!has_blocks_from(window, alloc->cursor))
        txn_assign(txn, &alloc->cursor, run.start);

    for (; run.blocks && taken < quota;
         run = bitmap_find_next(record_data(bitmap), run.start, search)) {
        run.blocks = MIN(run.blocks, quota - taken);
        TRY(move_in(txn, window, index, bitmap, run));
        state->window_goal = to_le64(run.start + run.blocks);
        taken += run.blocks;
    }
    txn_assign(txn, &alloc->low_water, taken / 2);
    return 0;
}

/* How many blocks the window should have beyond those needed. Once the cursor has passed all of the
 * window, the rest is mostly the headroom of growing files, so the margin is wider. */
static uint64_t margin(const struct allocator *alloc, const struct window *window, uint64_t needed)
{
    uint64_t wide = 4 * alloc->low_water;
    bool passed = window->free < needed + wide && !has_blocks_from(window, alloc->cursor);

    return passed ? wide : alloc->low_water;
}

/* Free blocks that the window does not have, as far as this node knows. */
static uint64_t free_elsewhere(const struct allocator *alloc, const struct window *window)
{
    uint64_t free = allocator_free_blocks(alloc) + alloc->delalloc_blocks;
    return free - MIN(window->free, free);
}

/* Leaves `spare` blocks in the window, and allocator_reserved_blocks too. Only having the blocks in
 * the window proves that they exist, whatever other nodes are allocating. */
static int provide_sparing(struct txn *txn, struct window *window, uint64_t spare, uint64_t least,
                           uint64_t wanted, uint64_t *available)
{
    struct allocator *alloc = allocator_of(txn);
    uint64_t reserved = space_is_freeing(txn) ? 0 : allocator_reserved_blocks(alloc);
    uint64_t withheld = alloc->delalloc_blocks + spare + reserved;
    uint64_t needed = withheld + wanted;

    TRY(load(txn, alloc->slot, window));
    for (uint64_t aim = needed + (space_is_freeing(txn) ? 0 : margin(alloc, window, needed));
         window->free < aim; aim = needed) {
        int err = refill(txn, window, needed - MIN(window->free, needed));

        /* No local bitmap would ever empty if the reserved blocks had to stay. */
        if (err == -ENOBUFS)
            withheld -= MIN(reserved, free_elsewhere(alloc, window));
        if (err == -ENOSPC || err == -ENOBUFS) {
            txn_assign(txn, &alloc->low_water, 0);
            break;
        }
        TRY(err);
    }
    *available = MIN(window->free - MIN(window->free, withheld), wanted);
    TRY(space_spare_root_reserve(txn, available));
    return *available < least ? space_shortage(txn) : 0;
}

static int provide(struct txn *txn, struct window *window, uint64_t least, uint64_t wanted,
                   uint64_t *available)
{
    return provide_sparing(txn, window, space_is_freeing(txn) ? 0 : SPARE_BLOCKS, least, wanted,
                           available);
}

int window_provide(struct txn *txn, uint64_t least, uint64_t wanted, uint64_t *available)
{
    struct window window;
    return provide(txn, &window, least, wanted, available);
}

/* Half of the spare blocks may become reserved ones, so a volume that is full of data can still use
 * its free inodes for a while. */
int window_hold_reserved(struct txn *txn)
{
    struct window window;
    uint64_t available;

    if (!allocator_reserved_blocks(allocator_of(txn)) &&
        !get32(allocator_of(txn)->super->root_reserve))
        return 0;
    return provide_sparing(txn, &window, 0, SPARE_BLOCKS / 2, SPARE_BLOCKS / 2, &available);
}

static struct run run_at_cursor(const struct allocator *alloc, const struct window *window,
                                uint64_t least)
{
    struct run run = run_from(window, alloc->cursor, least);
    return run.blocks ? run
                      : bitmap_next_run(local_bitmap(window, fullest_local(window)), 0, least);
}

int window_take(struct txn *txn, struct window_request request, struct run *run)
{
    struct allocator *alloc = allocator_of(txn);
    struct window window;

    if (txn_is_writeback(txn))
        TRY(load(txn, alloc->slot, &window));
    else
        TRY(provide(txn, &window, 1, MIN(request.blocks, CHUNK_BLOCKS), &request.blocks));
    if (!window.free)
        return -ENOSPC;

    *run = run_from(&window, request.goal, 1);
    bool at_goal = run->blocks && run->start == request.goal;
    if (!at_goal)
        *run = run_at_cursor(alloc, &window, 1);
    run->blocks = MIN(run->blocks, request.blocks);

    int index = local_covering(&window, run->start);
    TRY(txn_modify(txn, window.bitmaps[index]));
    bitmap_mark(local_bitmap(&window, index), *run, false);

    /* A file that grows into its headroom leaves the cursor alone until it gets there. */
    uint64_t end = run->start + run->blocks;
    if (!at_goal && request.goal && alloc->mechanisms & ALLOC_STREAMS)
        txn_assign(txn, &alloc->cursor, end + request.headroom);
    else if (!at_goal || (alloc->cursor >= run->start && alloc->cursor < end))
        txn_assign(txn, &alloc->cursor, end);
    return usage_add(txn, (int64_t)run->blocks, 0);
}

int window_take_block(struct txn *txn, uint64_t *block)
{
    struct run run;

    TRY(window_take(txn, (struct window_request){.blocks = 1}, &run));
    *block = run.start;
    return 0;
}

static struct run any_run(const struct allocator *alloc, const struct window *window,
                          uint64_t least)
{
    struct run run = run_at_cursor(alloc, window, least);

    for (unsigned i = 0; i < LOCAL_BITMAPS && !run.blocks; i++)
        run = bitmap_next_run(local_bitmap(window, i), 0, least);
    return run;
}

int window_find(struct txn *txn, uint64_t least, uint64_t most, struct run *run)
{
    struct window window;
    uint64_t available;

    TRY(provide(txn, &window, 0, most, &available));
    *run = any_run(allocator_of(txn), &window, least);
    run->blocks = MIN(run->blocks, available);
    return run->blocks < least ? -ENOSPC : 0;
}

/* Those who take only long runs leave scraps in every local bitmap, so the emptiest makes way,
 * unless the reservations need its blocks. */
int window_add(struct txn *txn, struct record *bitmap, struct run run)
{
    struct allocator *alloc = allocator_of(txn);
    struct window window;

    TRY(load(txn, alloc->slot, &window));
    int index = local_for(&window, run.start);
    if (index < 0) {
        uint64_t kept = alloc->delalloc_blocks + SPARE_BLOCKS + allocator_reserved_blocks(alloc);
        index = emptiest_local(&window);
        if (window.free + run.blocks - get32(local_bitmap(&window, index)->free) <
            MIN(window.free, kept))
            return -ENOSPC;
        TRY(move_out(txn, &window, index));
    }
    return move_in(txn, &window, index, bitmap, run);
}

static int add_long_run(struct txn *txn, uint64_t least, struct run *run)
{
    struct allocator *alloc = allocator_of(txn);
    struct bitmap_search search = {least, REACH_NEAR, alloc->mechanisms & ALLOC_RESERVE};
    const struct disk_slot_state *state;
    struct record *bitmap;

    TRY(slot_state_read(txn, &state));
    TRY(bitmap_find(txn, get64(state->window_goal), search, &bitmap, run));
    run->blocks = MIN(run->blocks, MAX(least, fair_share(alloc)));
    return window_add(txn, bitmap, *run);
}

int window_find_at(struct txn *txn, uint64_t start, uint64_t most, struct run *run)
{
    struct allocator *alloc = allocator_of(txn);
    struct bitmap_search search = {1, REACH_NEAR, alloc->mechanisms & ALLOC_RESERVE};
    struct window window;
    struct record *bitmap;

    TRY(load(txn, alloc->slot, &window));
    *run = run_from(&window, start, 1);
    bool has_it = run->blocks && run->start == start;
    if (!has_it)
        TRY(bitmap_find(txn, start, search, &bitmap, run));
    if (run->start != start)
        return -ENOSPC;
    run->blocks = MIN(run->blocks, most);
    return has_it ? 0 : window_add(txn, bitmap, *run);
}

int window_find_run(struct txn *txn, uint64_t goal, uint64_t blocks, struct run *run)
{
    struct window window;
    uint64_t available;

    TRY(provide(txn, &window, 0, blocks, &available));
    *run = run_from(&window, goal, 1);
    if (run->start != goal || run->blocks < blocks)
        *run = any_run(allocator_of(txn), &window, blocks);
    if (!run->blocks) {
        TRY(add_long_run(txn, blocks, run));
        TRY(provide(txn, &window, 0, blocks, &available));
    }
    run->blocks = blocks;
    return available < blocks ? -ENOSPC : 0;
}

int window_return(struct txn *txn, unsigned slot)
{
    struct allocator *alloc = allocator_of(txn);
    struct window window;

    TRY(load(txn, slot, &window));
    if (!window.free)
        return 0;
    TRY(move_out(txn, &window, fullest_local(&window)));
    if (slot == alloc->slot && alloc->cursor) {
        struct disk_slot_state *state;
        assert(!alloc->delalloc_blocks);
        TRY(slot_state_modify(txn, &state));
        state->window_goal = to_le64(alloc->cursor); /* the next mount carries on from here */
    }
    return OP_MORE;
}
