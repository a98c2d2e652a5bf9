#include "fs/admin/fileattr.h"

#include "fs/dir/project.h"
#include "fs/mount/heartbeat.h"

/* A mount that had not heard of the feature would take the inode for damaged. */
int feature_await_agreement(struct txn *txn, uint64_t feature, uint64_t *table_read)
{
    const struct fs *fs = fs_of(txn);

    if (!(txn->store->geometry.features & feature))
        return -EOPNOTSUPP;
    if (!(fs->agreed_features & feature))
        TRY(heartbeat_await_read(txn, table_read));
    return fs->agreed_features & feature ? 0 : -EAGAIN;
}

int fs_set_fileattr(struct txn *txn, struct fs_ref ref, struct fs_fileattr *wanted)
{
    struct inode inode;
    bool is_top;

    TRY(inode_get(txn, ref, LOCK_EXCLUSIVE, &inode));
    uint32_t flags = get32(inode.disk->flags);
    if (wanted->flags == (flags & USER_FLAGS) && wanted->project == get32(inode.disk->project))
        return 0;
    TRY(feature_await_agreement(txn, FEATURE_INODE_FLAGS, &wanted->table_read));
    if (wanted->flags &
        ~(USER_FLAGS & inode_flags_allowed(&txn->store->geometry, inode_mode(&inode))))
        return -EOPNOTSUPP;
    if (wanted->flags & INODE_IMMUTABLE)
        TRY(inode_refuse(&inode, INODE_IMMUTABLE));
    TRY(project_is_top(&inode, &is_top));
    if (is_top &&
        (wanted->project != get32(inode.disk->project) || !(wanted->flags & INODE_PROJECT_INHERIT)))
        return -EBUSY;

    struct disk_inode before = *inode.disk;
    TRY(inode_touch(&inode, TOUCH_CHANGE));
    inode.disk->flags = to_le32((flags & ~USER_FLAGS) | wanted->flags);
    inode.disk->project = to_le32(wanted->project);
    return quota_transfer(txn, &before, inode.disk, WITHIN_LIMITS);
}
