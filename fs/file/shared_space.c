#include "fs/shared_space.h"

#include "alloc/refcount.h"
#include "fs/file/writeback.h"

enum {
    RUNS_PER_STEP = 64 /* each may wait for a lock and a block, and start the step again */
};

static int count_step(struct inode *inode, struct fs_sharing *sharing)
{
    for (unsigned count = 0; count < RUNS_PER_STEP; count++) {
        uint64_t references = 1;
        struct extent extent;

        TRY(extent_find(inode, sharing->next, &extent));
        if (!extent.blocks)
            return 0;

        uint64_t from = MAX(sharing->next, extent.index);
        struct run run = {extent_block(extent, from), extent_end(extent) - from};
        if (extent.shared)
            TRY(refcount_get(inode->tree.txn, &run, &references));
        sharing->blocks += references > 1 ? run.blocks : 0;
        sharing->next = from + run.blocks;
    }
    return OP_MORE;
}

int fs_count_shared(struct txn *txn, struct fs_ref ref, struct fs_sharing *sharing)
{
    struct inode inode;

    TRY(inode_get_file(txn, ref, LOCK_SHARED, &inode));
    if (!(txn->store->geometry.features & FEATURE_REFLINK) || sharing->next >= NO_INDEX)
        return 0;
    if (!sharing->next)
        TRY(file_write_back(&inode));
    return count_step(&inode, sharing);
}

int fs_count_shared_briefly(struct txn *txn, struct fs_ref ref, uint64_t *blocks)
{
    struct fs_sharing sharing = {0};
    struct inode inode;

    *blocks = 0;
    if (!(txn->store->geometry.features & FEATURE_REFLINK))
        return 0;
    TRY(inode_get_file(txn, ref, LOCK_SHARED, &inode));

    const struct file *file = file_find(inode.fs, inode.ino);
    int result = count_step(&inode, &sharing);
    *blocks = sharing.blocks;
    return result == OP_MORE || (!result && *blocks && file && file->dirty_count) ? -E2BIG : result;
}
