#include "fs/file/punch.h"

#include "alloc/search.h"
#include "fs/file/edit.h"

int punch_edges(struct inode *inode, uint64_t from, uint64_t to)
{
    uint64_t size = inode_size(inode);
    uint64_t head_end = MIN(round_up(from, BLOCK_BYTES), to);
    uint64_t tail_start = MAX(to - to % BLOCK_BYTES, head_end);
    struct edit head, tail;

    TRY(inline_zero(inode, from, to));
    TRY(edit_plan_zeros(inode, &head, from, MIN(head_end, size)));
    TRY(edit_plan_zeros(inode, &tail, tail_start, MIN(to, size)));
    edit_apply(inode, &head, size);
    edit_apply(inode, &tail, size);
    return 0;
}

int punch_blocks(struct inode *inode, uint64_t *next, uint64_t end)
{
    uint64_t reached = *next;
    struct file *file = file_find(inode->fs, inode->ino);

    TRY(extent_free_range(inode, &reached, end));
    if (file)
        file_drop_pages(inode->fs, file, *next, reached);
    *next = reached;
    return 0;
}

/* The hole may have taken the anchor of what follows it. If the tree needs a block for a new one,
 * the search for space finds those that were just freed. */
int punch_finish(struct inode *inode, uint64_t hole_end)
{
    space_set_freeing(inode->tree.txn, true);
    return extent_anchor_at(inode, hole_end);
}
