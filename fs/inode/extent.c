#include "fs/inode/extent.h"

#include "alloc/freelog.h"
#include "alloc/window.h"

enum {
    EXTENTS_PER_STEP = 256,

    /* A file whose growth runs into another's blocks is left this much room to grow on. */
    HEADROOM_FACTOR = 8,
    MOST_HEADROOM = 48 * MIB / BLOCK_BYTES,

    /* Bounds the zeros that one write on a full volume may have to wait for. */
    LONGEST_UNWRITTEN = CHUNK_BLOCKS,
};

static uint64_t key_at(uint64_t index)
{
    return make_key(KEY_EXTENT, index);
}

struct extent extent_of(struct item item)
{
    const struct disk_extent *stored = item.value;

    return (struct extent){key_number(item.key), get64(stored->start), get32(stored->blocks),
                           get32(stored->flags) & EXTENT_UNWRITTEN,
                           get32(stored->flags) & EXTENT_SHARED};
}

static int put(struct inode *inode, struct extent extent)
{
    uint32_t flags = extent.unwritten ? EXTENT_UNWRITTEN : extent.shared ? EXTENT_SHARED : 0;
    struct disk_extent stored = {to_le64(extent.start), to_le32(extent.blocks), to_le32(flags)};

    return tree_put(&inode->tree, key_at(extent.index), &stored, sizeof(stored));
}

/* The last extent that starts at or before `index`; an empty one at 0 if there is none. */
static int find_before(struct inode *inode, uint64_t index, struct extent *extent)
{
    struct item item;
    int err = tree_last(&inode->tree, key_at(0), key_at(index), &item);

    *extent = err ? (struct extent){0} : extent_of(item);
    return tree_end(err);
}

int extent_find(struct inode *inode, uint64_t index, struct extent *extent)
{
    struct item item;

    TRY(find_before(inode, index, extent));
    if (extent_end(*extent) > index)
        return 0;
    int err = tree_first(&inode->tree, key_at(index), key_at(KEY_NUMBER_MAX), &item);
    *extent = err ? (struct extent){.index = NO_INDEX} : extent_of(item);
    return tree_end(err);
}

static bool adjoins(struct extent first, struct extent second)
{
    return first.blocks && second.blocks && extent_end(first) == second.index &&
           first.start + first.blocks == second.start && first.shared == second.shared;
}

int extent_find_adjoining(struct inode *inode, struct extent extent, struct extent *before)
{
    *before = (struct extent){0};
    if (extent.index)
        TRY(find_before(inode, extent.index - 1, before));
    if (!adjoins(*before, extent))
        *before = (struct extent){0};
    return 0;
}

static bool continues(struct extent first, struct extent second)
{
    return adjoins(first, second) && !first.unwritten && !second.unwritten &&
           first.blocks + second.blocks <= MAX_EXTENT_BLOCKS;
}

/* Maps written blocks, joining the neighbours where the disk allows. They are a hole, or the whole
 * of an unwritten extent. */
static int insert(struct inode *inode, struct extent extent)
{
    struct extent before, after;

    TRY(extent_find_adjoining(inode, extent, &before));
    TRY(extent_find(inode, extent_end(extent), &after));
    if (continues(before, extent)) {
        TRY(tree_end(tree_delete(&inode->tree, key_at(extent.index))));
        before.blocks += extent.blocks;
        extent = before;
    }
    if (continues(extent, after)) {
        TRY(tree_delete(&inode->tree, key_at(after.index)));
        extent.blocks += after.blocks;
    }
    return put(inode, extent);
}

static int unmap(struct inode *inode, struct extent extent, uint64_t from, uint64_t to)
{
    if (from > extent.index)
        TRY(put(inode, extent_part(extent, extent.index, from)));
    else
        TRY(tree_delete(&inode->tree, key_at(extent.index)));
    return to < extent_end(extent) ? put(inode, extent_part(extent, to, extent_end(extent))) : 0;
}

int extent_anchor(struct inode *inode, struct extent extent)
{
    struct extent before;

    if (!extent.unwritten || extent.blocks == 1)
        return 0;
    TRY(extent_find_adjoining(inode, extent, &before));
    if (extent_is_anchor(before))
        return 0;
    TRY(put(inode, extent_part(extent, extent.index, extent.index + 1)));
    return put(inode, extent_part(extent, extent.index + 1, extent_end(extent)));
}

/* Maps a hole as unwritten. The new extent joins the previous extent only if that has an anchor,
 * and never joins the next extent, which may be an anchor itself. */
static int insert_unwritten(struct inode *inode, struct extent extent)
{
    struct extent before, anchor = {0};

    TRY(extent_find_adjoining(inode, extent, &before));
    if (before.unwritten && before.blocks + extent.blocks <= LONGEST_UNWRITTEN)
        TRY(extent_find_adjoining(inode, before, &anchor));
    if (extent_is_anchor(anchor)) {
        before.blocks += extent.blocks;
        return put(inode, before);
    }
    TRY(put(inode, extent));
    return extent_anchor(inode, extent);
}

int extent_allocate(struct inode *inode, uint64_t index, uint64_t most, bool unwritten,
                    struct extent *extent)
{
    struct window_request request = {.blocks = most};
    struct extent before;
    struct run run;

    TRY(find_before(inode, index, &before));
    if (before.blocks && extent_end(before) == index) {
        request.goal = before.start + before.blocks;
        request.headroom = MIN(HEADROOM_FACTOR * get64(inode->disk->blocks), MOST_HEADROOM);
    }
    TRY(window_take(inode->tree.txn, request, &run));
    *extent = (struct extent){index, run.start, run.blocks, unwritten, false};
    TRY(inode_add_blocks(inode, (int64_t)run.blocks));
    return unwritten ? insert_unwritten(inode, *extent) : insert(inode, *extent);
}

int extent_preallocate(struct inode *inode, uint64_t index, struct run run)
{
    TRY(window_take(inode->tree.txn, (struct window_request){run.start, run.blocks, 0}, &run));
    TRY(inode_add_blocks(inode, (int64_t)run.blocks));
    return insert_unwritten(
        inode, (struct extent){
                   .index = index, .start = run.start, .blocks = run.blocks, .unwritten = true});
}

int extent_add_shared(struct inode *inode, struct extent extent)
{
    extent.shared = true;
    TRY(inode_add_blocks(inode, (int64_t)extent.blocks));
    return insert(inode, extent);
}

int extent_mark_written(struct inode *inode, struct extent extent, uint64_t from, uint64_t to)
{
    struct extent written = extent_part(extent, from, to);

    /* An item that goes and comes back might find no room, so the rest of the extent is moved. */
    if (from > extent.index) {
        TRY(unmap(inode, extent, from, to));
    } else if (to < extent_end(extent)) {
        TRY(tree_raise_key(&inode->tree, key_at(from), key_at(to)));
        TRY(put(inode, extent_part(extent, to, extent_end(extent))));
    }
    written.unwritten = false;
    return insert(inode, written);
}

/* Puts `middle` in the place of that part of the extent. */
static int replace(struct inode *inode, struct extent extent, struct extent middle)
{
    if (middle.index > extent.index)
        TRY(put(inode, extent_part(extent, extent.index, middle.index)));
    if (extent_end(middle) < extent_end(extent))
        TRY(put(inode, extent_part(extent, extent_end(middle), extent_end(extent))));
    return put(inode, middle);
}

int extent_mark_unwritten(struct inode *inode, struct extent extent, uint64_t from, uint64_t to)
{
    struct extent middle = extent_part(extent, from, to);

    middle.unwritten = true;
    return replace(inode, extent, middle);
}

int extent_anchor_at(struct inode *inode, uint64_t index)
{
    struct extent extent;

    TRY(extent_find(inode, index, &extent));
    return extent.index == index ? extent_anchor(inode, extent) : 0;
}

int extent_mark_shared(struct inode *inode, struct extent extent, uint64_t from, uint64_t to,
                       bool shared)
{
    struct extent middle = extent_part(extent, from, to);

    middle.shared = shared;
    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    TRY(replace(inode, extent, middle));
    return shared ? extent_anchor_at(inode, to) : 0;
}

static int unmap_and_free(struct inode *inode, struct extent extent, uint64_t from, uint64_t to)
{
    struct run run = {extent_block(extent, from), to - from};

    TRY(unmap(inode, extent, from, to));
    return (extent.shared ? space_free_shared : space_free)(inode->tree.txn, run);
}

int extent_move(struct inode *inode, struct extent extent, uint64_t from, uint64_t to,
                uint64_t goal, struct extent *moved)
{
    struct extent before = {0};
    struct run run;

    if (!goal && from)
        TRY(find_before(inode, from - 1, &before));
    if (before.blocks && extent_end(before) == from && !before.shared)
        goal = before.start + before.blocks;
    TRY(window_take(inode->tree.txn, (struct window_request){.goal = goal, .blocks = to - from},
                    &run));
    *moved = (struct extent){from, run.start, run.blocks, extent.unwritten, false};
    TRY(unmap_and_free(inode, extent, from, extent_end(*moved)));
    return extent.unwritten ? insert_unwritten(inode, *moved) : insert(inode, *moved);
}

int extent_move_back(struct inode *inode, struct extent extent, struct extent former)
{
    struct txn *txn = inode->tree.txn;

    TRY(space_unfree(txn, (struct run){former.start, former.blocks}, former.shared));
    TRY(space_free(txn, (struct run){extent_block(extent, former.index), former.blocks}));
    return replace(inode, extent, former);
}

int extent_free(struct inode *inode, struct extent extent, uint64_t from, uint64_t to)
{
    space_set_freeing(inode->tree.txn, true);
    TRY(unmap_and_free(inode, extent, from, to));
    return inode_add_blocks(inode, -(int64_t)(to - from));
}

int extent_free_range(struct inode *inode, uint64_t *from, uint64_t to)
{
    for (unsigned count = 0; *from < to && count < EXTENTS_PER_STEP; count++) {
        struct extent extent;
        if (count && inode->tree.txn->bytes >= TXN_LARGE_BYTES)
            break;
        TRY(extent_find(inode, *from, &extent));
        uint64_t end = MIN(extent_end(extent), to);
        if (extent.index < to)
            TRY(extent_free(inode, extent, MAX(*from, extent.index), end));
        *from = end;
    }
    return 0;
}
