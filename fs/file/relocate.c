#include "fs/file/relocate.h"

#include "fs/file/read.h"
#include "fs/file/resize.h"
#include "fs/file/writeback.h"

int file_relocate(struct inode *inode, uint64_t from, uint64_t to, uint64_t goal)
{
    struct txn *txn = inode->tree.txn;
    struct extent former, rest, moved[FS_MAX_IO / BLOCK_BYTES];
    unsigned count = 0;

    TRY(file_finish_truncate(inode));
    TRY(file_write_back(inode));
    TRY(extent_find(inode, from, &former));
    assert(from < to && to - from <= ARRAY_SIZE(moved));
    assert(extent_has_data(former, from) && to <= extent_end(former));
    if ((to - 1) * BLOCK_BYTES >= inode_size(inode))
        return corrupt(inode->tree.root, "it has data past its size");
    TRY(inode_expect_blocks(inode, 0)); /* for the nodes that a revert may add */
    TRY(file_load(inode, from, to, false));

    const struct file *file = file_find(inode->fs, inode->ino);
    for (uint64_t index = from; index < to; index++)
        if (page_find(file, index)->state == PAGE_WRITING)
            return txn_wait(txn, &page_find(file, index)->io->waiters);
    TRY(journal_admit_data(txn));
    TRY(txn_modify(txn, inode->tree.root));
    for (uint64_t index = from; index < to; index = extent_end(moved[count++]), goal = 0) {
        TRY(extent_find(inode, index, &rest));
        TRY(extent_move(inode, rest, index, to, goal, &moved[count]));
    }
    TRY(extent_anchor_at(inode, to));

    for (const struct extent *piece = moved; piece < moved + count; piece++)
        for (uint64_t index = piece->index; index < extent_end(*piece); index++)
            page_write_moved(inode, page_find(file, index), former, *piece);
    return 0;
}
