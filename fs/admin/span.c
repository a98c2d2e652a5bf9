#include "fs/admin/span.h"

#include "alloc/search.h"
#include "fs/export.h"
#include "fs/file/readahead.h"
#include "fs/file/relocate.h"
#include "fs/file/resize.h"
#include "fs/file/writeback.h"

enum {
    STEP_BLOCKS = FS_MAX_IO / BLOCK_BYTES,
    FETCH_BLOCKS = 2 * STEP_BLOCKS,
    FETCH_EXTENTS = 128,
};

void span_clear(struct span *span)
{
    span->count = span->next = span->fetched = span->blocks = 0;
}

void span_add(struct span *span, const struct file_extent *extent)
{
    span->extents[span->count++] = *extent;
    span->blocks += extent_is_movable(extent->extent) ? extent->extent.blocks : 0;
}

/* ---- Judging */

static bool follows(const struct span *span, size_t index)
{
    const struct file_extent *extent = &span->extents[index];
    return index && extent[-1].extent.start + extent[-1].extent.blocks == extent->extent.start;
}

uint64_t span_runs(const struct span *span)
{
    uint64_t runs = 0;

    for (size_t i = 0; i < span->count; i++)
        runs += !follows(span, i);
    return runs;
}

/* Moving must save a run for each free run that it takes. So what has been moved is left alone. */
uint64_t span_gain(const struct span *span, uint64_t run_blocks)
{
    uint64_t taken = div_round_up(span->blocks, run_blocks), runs = span_runs(span), after = taken;

    if (!taken)
        return 0;
    for (size_t i = 1; i < span->count; i++) {
        bool moves = extent_is_movable(span->extents[i].extent);
        after += moves != extent_is_movable(span->extents[i - 1].extent) ||
                 (!moves && !follows(span, i));
    }
    return runs >= after + taken ? runs - after : 0;
}

/* ---- Moving */

void span_skip(struct span *span)
{
    struct extent extent = span->extents[span->next++].extent;

    span->blocks -= extent_is_movable(extent) ? extent.blocks : 0;
}

uint64_t span_left(struct span *span)
{
    while (span->next < span->count && !extent_is_movable(span->extents[span->next].extent))
        span->next++;
    return span->blocks;
}

static int get_file(struct txn *txn, const struct file_extent *found, struct inode *inode)
{
    TRY(fs_confirm_inode(txn, found->file.ino));
    return inode_get_file(txn, found->file, LOCK_EXCLUSIVE, inode);
}

static int add_reads(struct txn *txn, const struct file_extent *found, struct page_io *io)
{
    struct inode inode;

    TRY(get_file(txn, found, &inode));
    read_ahead_pages(&inode, io, found->extent.index,
                     MIN(extent_end(found->extent), div_round_up(inode_size(&inode), BLOCK_BYTES)));
    return 0;
}

/* Reads scattered extents side by side. Whatever goes wrong here, the move meets it in its turn. */
static int fetch(struct txn *txn, struct span *span)
{
    struct page_io *io = page_io_create(fs_of(txn));
    size_t end = MIN(span->count, span->next + FETCH_EXTENTS);
    uint64_t blocks = 0;
    int err = 0;

    for (span->fetched = span->next; span->fetched < end && blocks < FETCH_BLOCKS;
         span->fetched++) {
        const struct file_extent *found = &span->extents[span->fetched];
        if (!extent_is_movable(found->extent))
            continue;
        err = add_reads(txn, found, io);
        if (err == OP_WAIT)
            break;
        blocks += found->extent.blocks;
    }
    page_io_submit_read(io);
    return err == OP_WAIT ? OP_WAIT : 0;
}

/* Preallocated blocks move with the data around them, or later writes would scatter the file. The
 * move before this one may have split an anchor off them, so they can be several extents. */
static int move_unwritten(struct inode *inode, uint64_t from, struct run *space)
{
    uint64_t index = from, end = from + space->blocks;
    struct extent extent, moved;

    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    for (uint64_t goal = space->start; index < end; index = extent_end(moved), goal = 0) {
        TRY(extent_find(inode, index, &extent));
        if (extent.index > index || !extent.unwritten)
            break;
        TRY(extent_move(inode, extent, index, MIN(end, extent_end(extent)), goal, &moved));
    }
    space->blocks = index - from;
    return extent_anchor_at(inode, index);
}

/* Moves what the file has now at the start of the extent that was found, and says how much that is.
 * -ENOENT if that is nothing that may move. */
static int move_some(struct txn *txn, const struct file_extent *found, struct run *space)
{
    uint64_t from = found->extent.index;
    struct extent extent;
    struct inode inode;

    TRY(get_file(txn, found, &inode));
    TRY(file_finish_truncate(&inode));
    TRY(file_write_back(&inode));
    TRY(extent_find_own(&inode, from, &extent));
    if (extent.index != from || extent.shared)
        return -ENOENT;
    space->blocks = MIN(MIN(space->blocks, STEP_BLOCKS), found->extent.blocks);
    space_forbid_search(txn);
    if (extent.unwritten)
        return move_unwritten(&inode, from, space);
    space->blocks = MIN(space->blocks, extent.blocks);
    return file_relocate(&inode, from, from + space->blocks, space->start);
}

int span_move(struct txn *txn, struct span *span, struct run *space)
{
    struct file_extent *found = &span->extents[span->next];
    struct run taken = *space;

    if (span->fetched <= span->next)
        return fetch(txn, span);
    TRY(move_some(txn, found, &taken));
    *space = (struct run){run_end(taken), space->blocks - taken.blocks};
    span->blocks -= taken.blocks;
    found->extent =
        extent_part(found->extent, found->extent.index + taken.blocks, extent_end(found->extent));
    span->next += !found->extent.blocks;
    return 0;
}
