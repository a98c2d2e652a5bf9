#include "fs/file/sparse.h"

#include "alloc/window.h"
#include "fs/file/writeback.h"
#include "fs/file/zeroout.h"

enum {
    DEFAULT_UNIT_BLOCKS = FS_MAX_IO / BLOCK_BYTES,
    LEAST_UNITS = 4, /* a smaller file is left alone */
    DENSE_SHARE = 8, /* a file with blocks for this share of its size is being filled */

    /* Nothing is preallocated once only this share of the volume is free, up to a limit. */
    LOW_SPACE_SHARE = 16,
    MOST_LOW_SPACE = 4 * GIB / BLOCK_BYTES,

    /* An anchor, the extent after it, and the two more that a write into its middle makes. */
    NEW_EXTENTS = 4,

    ZEROING_SHARE = 8, /* of a unit: the largest write that is not worth a commit of its own */
    WRITES_BEFORE_ZEROING = 3,
};

/* Blocks of a file, from `first` up to `end`. */
struct range {
    uint64_t first, end;
};

struct small_write {
    struct inode *inode;
    struct range blocks, unit;
    uint64_t file_end; /* in blocks, after the write */
    bool direct;
};

static uint64_t length_of(struct range range)
{
    return range.end - range.first;
}

static uint64_t unit_blocks(const struct inode *inode)
{
    return inode->fs->config.unit_blocks ? inode->fs->config.unit_blocks : DEFAULT_UNIT_BLOCKS;
}

static bool is_dirty(const struct inode *inode, uint64_t index)
{
    return page_is_dirty(page_find(file_find(inode->fs, inode->ino), index));
}

/* ---- Preallocating */

/* Whether the file has no dirty page after that index. A file in doubt has. */
static bool is_last_dirty(const struct inode *inode, uint64_t index)
{
    const struct file *file = file_find(inode->fs, inode->ino);
    const struct page *last = file ? list_last(&file->dirty, struct page, link) : NULL;

    return !last || (file->dirty_is_sorted && page_index(last) < index);
}

/* Whether more writes to the unit are likely: the file is dense, or has something in this unit or
 * the next on either side. So a file of a few scattered blocks stays as small as they are. */
static int is_being_filled(const struct small_write *write, bool *filled)
{
    struct inode *inode = write->inode;
    uint64_t reach = length_of(write->unit), end = write->unit.end + reach;
    uint64_t index = write->unit.first - MIN(write->unit.first, reach);
    struct extent extent;

    TRY(extent_find(inode, index, &extent));
    *filled = extent.index < end || get64(inode->disk->blocks) >= write->file_end / DENSE_SHARE;
    for (; !*filled && index < end; index++)
        *filled = is_dirty(inode, index);
    return 0;
}

/* Near the end of the volume or of a quota, what is left is kept for the blocks that are written.
 */
static int find_room(struct inode *inode, bool *room)
{
    const struct allocator *alloc = &inode->fs->alloc;
    uint64_t wanted = 2 * unit_blocks(inode), allowed;

    *room = allocator_free_blocks(alloc) >
            MIN(alloc->store.geometry.blocks / LOW_SPACE_SHARE, MOST_LOW_SPACE);
    if (!*room)
        return 0;
    TRY(inode_allow_blocks(inode, 0, wanted, &allowed));
    *room = allowed == wanted;
    return 0;
}

/* The part of the hole that lies in the unit and in the file. `goal` would continue the extent
 * before it, or is 0. */
static int find_hole(const struct small_write *write, struct range *hole, uint64_t *goal)
{
    struct extent extent = {.index = write->unit.first - MIN(write->unit.first, 1)};

    *hole = write->unit;
    *goal = 0;
    for (;;) {
        TRY(extent_find(write->inode, extent_end(extent), &extent));
        if (extent.index > write->blocks.first)
            break;
        hole->first = extent_end(extent);
        *goal = extent.start + extent.blocks;
    }
    hole->end = MIN(MIN(hole->end, extent.index), write->file_end);
    return 0;
}

/* A small write adds at most a unit to its file. That includes its own blocks beyond the hole, and
 * new nodes of the tree, so the end of the hole that is further from the write may have to go. */
static int keep_within_a_unit(const struct small_write *write, struct range *hole)
{
    struct tree_cursor cursor;
    uint64_t others = write->blocks.end - MIN(write->blocks.end, hole->end);

    TRY(tree_descend(&write->inode->tree, make_key(KEY_EXTENT, write->blocks.first), &cursor));
    const struct tree_step *leaf = &cursor.path[cursor.depth];
    unsigned size = record_node_size(record_data(leaf->record), leaf->record->size);
    if (others || node_free_bytes(step_node(leaf), size) <
                      NEW_EXTENTS * item_bytes(sizeof(struct disk_extent)))
        others += cursor.depth + 2;

    uint64_t most = length_of(write->unit) - MIN(others, length_of(write->unit));
    uint64_t excess = length_of(*hole) - MIN(most, length_of(*hole));
    uint64_t before = MIN(excess, write->blocks.first - hole->first);
    hole->first += before;
    hole->end -= excess - before;
    return 0;
}

static bool is_worth_zeroing_for(const struct small_write *write)
{
    return write->direct &&
           length_of(write->blocks) <= div_round_up(length_of(write->unit), ZEROING_SHARE);
}

/* `next` is the extent after the write's first block, which is a hole. */
static int preallocate(const struct small_write *write, struct extent next)
{
    struct inode *inode = write->inode;
    struct range hole;
    struct run run;
    uint64_t goal;
    bool filled, room;

    /* A file that is written in ascending order, as by cp or tar, lies in order anyway. */
    bool ascends = !next.blocks && is_last_dirty(inode, write->blocks.first);
    if ((ascends && !write->direct) || is_dirty(inode, write->blocks.first))
        return 0;
    TRY(is_being_filled(write, &filled));
    if (!filled)
        return 0;
    TRY(find_hole(write, &hole, &goal));
    if (ascends && goal && hole.first == write->blocks.first && !is_worth_zeroing_for(write))
        return 0;
    TRY(keep_within_a_unit(write, &hole));
    if (hole.end <= write->blocks.first ||
        (hole.first == write->blocks.first && hole.end <= write->blocks.end))
        return 0;

    TRY(find_room(inode, &room));
    if (!room)
        return 0;

    int err = window_find_run(inode->tree.txn, goal, length_of(hole), &run);
    if (err)
        return err == -ENOSPC ? 0 : err;

    /* Dirty pages go first, since their reservations go by the extents that they found. */
    TRY(file_write_back(inode));
    TRY(extent_preallocate(inode, hole.first, run));
    return OP_MORE;
}

/* ---- Zeroing */

static int count_written(const struct small_write *write, uint64_t *written)
{
    struct extent extent = {.index = write->unit.first};

    for (*written = 0; extent_end(extent) < write->unit.end;) {
        TRY(extent_find(write->inode, extent_end(extent), &extent));
        if (extent.index < write->unit.end && !extent.unwritten)
            *written +=
                MIN(extent_end(extent), write->unit.end) - MAX(extent.index, write->unit.first);
    }
    return 0;
}

/* Does the unit's next run of unwritten blocks. The operation passes over the unit only once, even
 * if the disk refuses the zeros. */
static int zero_unit(const struct small_write *write)
{
    static const char position_key;
    struct inode *inode = write->inode;
    uint64_t end = MIN(write->unit.end, inode_size(inode) / BLOCK_BYTES), written;
    struct extent extent = {0};

    TRY(count_written(write, &written));
    if (written < WRITES_BEFORE_ZEROING * length_of(write->blocks))
        return 0;

    uint64_t *position = op_local(inode->tree.txn->op, &position_key, sizeof(*position));
    for (uint64_t from = MAX(*position, write->unit.first), to; from < end; from++) {
        if (from >= extent_end(extent))
            TRY(extent_find(inode, from, &extent));
        if (extent.index > from || !extent.unwritten || is_dirty(inode, from))
            continue;
        for (to = from; to < MIN(end, extent_end(extent)) && !is_dirty(inode, to);)
            to++;
        txn_assign(inode->tree.txn, position, to);
        return file_write_zeros(inode, from, to);
    }
    return 0;
}

int sparse_prepare_write(struct inode *inode, const struct fs_write *write)
{
    uint64_t unit = unit_blocks(inode), size = inode_size(inode),
             first = write->offset / BLOCK_BYTES;
    uint64_t limit = write->flags & FS_IO_WRITEBACK ? size : MAX_FILE_BYTES;
    struct extent extent;

    if (write->written || write->flags & FS_IO_APPEND || write->length >= unit * BLOCK_BYTES ||
        write->offset >= limit || write->offset == size)
        return 0;

    uint64_t end = div_round_up(MIN(write->offset + write->length, limit), BLOCK_BYTES);
    struct small_write small = {
        .inode = inode,
        .blocks = {first, end},
        .unit = {first - first % unit, first - first % unit + unit},
        .file_end = MAX(div_round_up(size, BLOCK_BYTES), end),
        .direct = write->flags & FS_IO_DIRECT,
    };
    if (small.file_end < LEAST_UNITS * unit)
        return 0;
    TRY(extent_find(inode, first, &extent));
    if (extent.index > first)
        return preallocate(&small, extent);
    return extent.unwritten && is_worth_zeroing_for(&small) ? zero_unit(&small) : 0;
}

int sparse_zeroing_start(struct inode *inode, uint64_t from, uint64_t to, uint64_t *first)
{
    uint64_t unit = unit_blocks(inode), file_end = div_round_up(inode_size(inode), BLOCK_BYTES);
    bool room = false;

    if (file_end >= unit / 4 && file_end < from / BLOCK_BYTES && to / BLOCK_BYTES < file_end + unit)
        TRY(find_room(inode, &room));
    *first = room ? file_end : from / BLOCK_BYTES;
    return 0;
}
