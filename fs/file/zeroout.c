#include "fs/file/zeroout.h"

#include "alloc/search.h"
#include "fs/file/edit.h"

int file_write_zeros(struct inode *inode, uint64_t from, uint64_t to)
{
    uint64_t size = inode_size(inode), end = to * BLOCK_BYTES;
    struct item inlined = {0};
    struct edit gap, zeros;

    if (!from)
        TRY(inline_find(inode, &inlined));
    zeros.offset = from * BLOCK_BYTES + inlined.length;
    zeros.length = end - zeros.offset;
    zeros.data = NULL;
    TRY(edit_plan_growth(inode, &gap, end));
    TRY(edit_plan(inode, &zeros, false));
    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    edit_apply(inode, &gap, size);
    edit_apply(inode, &zeros, MAX(size, end));
    return OP_MORE;
}

int file_zero_out(struct inode *inode, uint64_t index)
{
    const struct file *file = file_find(inode->fs, inode->ino);
    struct extent extent, before;

    TRY(extent_find(inode, index, &extent));
    TRY(extent_find_adjoining(inode, extent, &before));

    /* Older releases made no anchors, and repair makes none. */
    if (extent.unwritten && extent.blocks > 1 && !extent_is_anchor(before)) {
        space_set_freeing(inode->tree.txn, true);
        TRY(extent_anchor(inode, extent));
        return OP_MORE;
    }
    uint64_t from = extent.index - before.unwritten, to;
    while (from < index && page_is_dirty(page_find(file, from)))
        from++;
    if (from >= index || !extent.unwritten)
        return corrupt(inode->tree.root, "its extents overlap");
    for (to = from; to < MIN(index, from + FS_MAX_IO / BLOCK_BYTES); to++)
        if (page_is_dirty(page_find(file, to)))
            break;
    return file_write_zeros(inode, from, to);
}
