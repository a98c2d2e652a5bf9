#include "fs/admin/statfs.h"

#include <stdlib.h>

#include "fs/dir/orphan.h"
#include "fs/dir/project.h"
#include "fs/file/delayed.h"
#include "fs/mount/heartbeat.h"
#include "fs/quotas.h"

enum {
    LARGE_SHARE = 512 /* of the volume */
};

uint64_t usage_publish(struct fs *fs)
{
    if (fs->phase != FS_MOUNTED || dlm_stats(dlm_of(fs)).members < 2)
        return 0;

    const struct disk_slot_entry *entry = &newest_slot_table(fs)->slots[fs->alloc.slot].entry;
    uint64_t change = llabs((int64_t)(fs->alloc.blocks_used - get64(entry->blocks_used)));
    return change > fs_store(fs)->geometry.blocks / LARGE_SHARE ? heartbeat_publish(fs) : 0;
}

int usage_exchange(struct txn *txn, uint64_t wanted)
{
    struct fs *fs = fs_of(txn);
    uint64_t used = fs->alloc.blocks_used + fs->alloc.delalloc_blocks + wanted;
    uint64_t change = llabs((int64_t)(used - fs->alloc.used_at_exchange));

    if (change <= txn->store->geometry.blocks / LARGE_SHARE || fs->phase != FS_MOUNTED ||
        dlm_stats(dlm_of(fs)).members < 2)
        return 0;

    struct {
        uint64_t step, progress;
    } *read = op_local(txn->op, &fs->alloc.used_at_exchange, sizeof(*read));
    if (!read->progress || read->step != txn->op->steps) {
        read->step = txn->op->steps;
        read->progress = 0;
        usage_publish(fs);
    }
    TRY(heartbeat_await_read(txn, &read->progress));
    fs->alloc.used_at_exchange = used;
    return 0;
}

int fs_statfs(struct txn *txn, uint64_t *progress, struct statvfs *out)
{
    struct fs *fs = fs_of(txn);
    const struct allocator *alloc = &fs->alloc;
    const struct geometry *geometry = &txn->store->geometry;

    reaper_hurry(fs); /* what was just removed is mostly freed while the table is read */
    TRY(heartbeat_await_read(txn, progress));

    /* Groups are made on demand, so any free block could hold inodes. */
    uint64_t free = allocator_free_blocks(alloc);
    uint64_t free_inodes = free * (BLOCK_BYTES / geometry->inode_size);
    int64_t inodes = (int64_t)(alloc->inodes_used + alloc->others_inodes_used);
    *out = (struct statvfs){
        .f_bsize = BLOCK_BYTES,
        .f_frsize = BLOCK_BYTES,
        .f_blocks = geometry->blocks - get64(alloc->super->fixed_blocks),
        .f_bfree = free,
        .f_bavail = allocator_available_blocks(alloc),
        .f_files = MAX(inodes, 0) + free_inodes,
        .f_ffree = free_inodes,
        .f_favail = free_inodes,
        .f_namemax = MAX_NAME_BYTES,
    };
    return 0;
}

static uint64_t left_under(uint64_t most, int64_t used)
{
    return most - MIN(most, (uint64_t)MAX(used, 0));
}

/* The innermost limit on each resource gives the size, and every limit bounds the available blocks.
 */
static int show_limit(struct txn *txn, uint64_t id, const struct disk_limit *limit,
                      bool shown[QUOTA_RESOURCES], struct statvfs *out)
{
    uint64_t blocks = get64(limit->most[QUOTA_BLOCKS]), inodes = get64(limit->most[QUOTA_INODES]);
    struct quota_usage sum;
    uint64_t delayed;

    TRY(quota_sum(txn, id, LOCK_SHARED, &sum));
    TRY(delayed_blocks(txn, id, 0, &delayed));
    uint64_t blocks_left = left_under(blocks, sum.used[QUOTA_BLOCKS] + (int64_t)delayed);
    uint64_t inodes_left = left_under(inodes, sum.used[QUOTA_INODES]);
    if (blocks && !shown[QUOTA_BLOCKS]) {
        out->f_blocks = blocks;
        out->f_bfree = blocks_left;
    }
    if (blocks)
        out->f_bavail = MIN(out->f_bavail, blocks_left);
    if (inodes && !shown[QUOTA_INODES]) {
        out->f_files = inodes;
        out->f_ffree = out->f_favail = inodes_left;
    }
    shown[QUOTA_BLOCKS] |= blocks != 0;
    shown[QUOTA_INODES] |= inodes != 0;
    return 0;
}

int fs_statfs_at(struct txn *txn, struct fs_ref ref, uint64_t *progress, struct statvfs *out)
{
    bool shown[QUOTA_RESOURCES] = {false};
    struct disk_limit limit;
    struct inode inode;

    TRY(fs_statfs(txn, progress, out));
    if (!quotas_enabled(txn))
        return 0;
    int err = inode_get(txn, ref, LOCK_SHARED, &inode);
    if (err)
        return MAX(err, 0); /* an inode that is gone or damaged still has a volume */
    TRY(project_limit(&inode, &limit));

    uint64_t id = quota_id(QUOTA_PROJECT, get32(inode.disk->project));
    for (unsigned depth = 0; depth < MAX_TREE_NESTING; depth++) {
        if (limit_is_set(&limit))
            TRY(show_limit(txn, id, &limit, shown, out));
        if (!limit_step_out(&limit, &id))
            break;
        TRY(quota_limit(txn, id, &limit));
    }
    return 0;
}
