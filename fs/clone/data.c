#include "fs/clone/data.h"

#include "fs/file/resize.h"
#include "fs/file/share.h"
#include "fs/file/writeback.h"

/* A writer on another node has had the source's tree dropped from the cache, and its leaves lie
 * scattered among the data. It waits while they are read, so many are read at once. */
enum {
    LEAVES_AHEAD = 128
};

/* Goes through the extents of a file. */
struct scan {
    struct tree_cursor cursor;
    struct extent extent; /* an empty one at NO_INDEX after the last */
};

static int scan_settle(struct scan *scan, int err, struct item item, uint64_t index)
{
    for (; !err; err = tree_next(&scan->cursor, &item)) {
        scan->extent = extent_of(item);
        scan->cursor.tree->txn->work++;
        if (extent_end(scan->extent) > index)
            return 0;
    }
    scan->extent = (struct extent){.index = NO_INDEX};
    return tree_end(err);
}

static int scan_begin(struct scan *scan, struct inode *inode, uint64_t index)
{
    struct item item;

    TRY(extent_find(inode, index, &scan->extent));
    int err = tree_scan(&inode->tree, make_key(KEY_EXTENT, scan->extent.index),
                        make_key(KEY_EXTENT, KEY_NUMBER_MAX), &scan->cursor, &item);
    if (!err)
        tree_prefetch_leaves(&scan->cursor, LEAVES_AHEAD);
    return scan_settle(scan, err, item, index);
}

/* Moves to the first extent that ends after `index`. */
static int scan_advance(struct scan *scan, uint64_t index)
{
    struct item item;

    if (extent_end(scan->extent) > index)
        return 0;
    int err = tree_next(&scan->cursor, &item);
    return scan_settle(scan, err, item, index);
}

/* Where the file's block `index` is on the disk, or 0 if it reads as zeros. */
static uint64_t block_at(const struct scan *scan, uint64_t index)
{
    return extent_has_data(scan->extent, index) ? extent_block(scan->extent, index) : 0;
}

/* Where the extent or the hole ends that `index` is in. */
static uint64_t boundary_after(const struct scan *scan, uint64_t index)
{
    return scan->extent.index > index ? scan->extent.index : extent_end(scan->extent);
}

/* Advances `*from` over what is the same in both files, for at most a step's work. The blocks from
 * there up to `*to` differ. `*from` is right after a wait too. */
static int find_difference(struct inode *source, struct inode *copy, uint64_t end, uint64_t *from,
                           uint64_t *to)
{
    struct scan ours, theirs;

    TRY(scan_begin(&ours, copy, *from));
    TRY(scan_begin(&theirs, source, *from));
    while (*from < end && !txn_is_large(copy->tree.txn)) {
        *to = MIN(end, MIN(boundary_after(&ours, *from), boundary_after(&theirs, *from)));
        if (block_at(&ours, *from) != block_at(&theirs, *from)) {
            if (ours.extent.index > *from) /* all of the copy's hole is done in one go */
                *to = MIN(end, ours.extent.index);
            return 0;
        }
        *from = *to;
        if (*from < end) {
            TRY(scan_advance(&ours, *from));
            TRY(scan_advance(&theirs, *from));
        }
    }
    *to = *from;
    return 0;
}

static int share(struct inode *source, struct inode *copy, uint64_t *from, uint64_t to)
{
    static const char
        key; /* a rollback restores the range's progress, so that outlasts this call */
    struct fs_share *range = op_local(copy->tree.txn->op, &key, sizeof(*range));
    uint64_t offset = *from * BLOCK_BYTES;

    *range = (struct fs_share){offset, offset, .length = to * BLOCK_BYTES - offset};
    int result = file_share(source, copy, range);
    if (!result || result == OP_MORE)
        *from = result ? *from + range->done / BLOCK_BYTES : to;
    return result;
}

/* A partial last block goes before the file grows, since the rest of it would have to be zeroed. */
static int match_size(struct inode *copy, uint64_t size)
{
    uint64_t old = inode_size(copy);

    TRY(txn_modify(copy->tree.txn, copy->tree.root));
    return file_resize(copy, size > old && old % BLOCK_BYTES ? old - old % BLOCK_BYTES : size);
}

/* Inline data is in no extent, so it is copied in every pass. */
static int share_inline(struct inode *source, struct inode *copy, uint64_t *from)
{
    struct item ours, theirs;

    TRY(inline_find(copy, &ours));
    TRY(inline_find(source, &theirs));
    return ours.length || theirs.length ? share(source, copy, from, 1) : 0;
}

/* Pages show that the copy's owner is using it. Writes without pages may be those of a deleted file
 * that had the same inode number. */
static int await_unused(const struct inode *copy)
{
    const struct file *file = file_find(copy->fs, copy->ino);

    if (file && file->pages.count)
        return -EBUSY;
    return file && file->detached_writes ? txn_wait(copy->tree.txn, &copy->fs->page_cache->waiters)
                                         : 0;
}

int clone_data_step(struct inode *source, struct inode *copy, uint64_t *next)
{
    struct txn *txn = copy->tree.txn;
    uint64_t size = inode_size(source), end = div_round_up(size, BLOCK_BYTES), from = *next, to;
    int result = 0;

    TRY(await_unused(copy));
    TRY(file_write_back(source));
    TRY(file_finish_truncate(copy));
    if (inode_size(copy) != size) {
        TRY(match_size(copy, size));
        return OP_MORE;
    }
    if (!from)
        result = share_inline(source, copy, &from);
    while (!result && from < end && !txn_is_large(txn)) {
        result = find_difference(source, copy, end, &from, &to);
        if (!txn->bytes)
            *next = from; /* a rollback would undo nothing that this relies on */
        if (!result && from < to)
            result = share(source, copy, &from, to);
    }
    if (result != OP_MORE)
        TRY(result);
    *next = from;
    return from < end ? OP_MORE : 0;
}
