#include "fs/admin/statfs.h"

#include <stdlib.h>

#include "fs/dir/orphan.h"
#include "fs/mount/heartbeat.h"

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
        .f_bavail = free - MIN(free, allocator_reserved_blocks(alloc)),
        .f_files = MAX(inodes, 0) + free_inodes,
        .f_ffree = free_inodes,
        .f_favail = free_inodes,
        .f_namemax = MAX_NAME_BYTES,
    };
    return 0;
}
