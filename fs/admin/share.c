/* fs_share. It is here because it may have to wait for the other mounts to hear of the feature. */
#include "fs/file/share.h"

#include "fs/admin/fileattr.h"
#include "fs/inode/xattr.h"

int fs_share(struct txn *txn, struct fs_ref source_ref, struct fs_ref destination_ref,
             const struct fs_caller *caller, struct fs_share *share)
{
    static const char table_read_key;
    struct inode source, destination;

    TRY(feature_await_agreement(txn, FEATURE_REFLINK,
                                op_local(txn->op, &table_read_key, sizeof(uint64_t))));
    TRY(inode_get_file(txn, destination_ref, LOCK_EXCLUSIVE, &destination));
    TRY(inode_get_file(txn, source_ref, LOCK_SHARED, &source));
    TRY(inode_refuse(&destination, PROTECTING_FLAGS));
    if (!share_bytes_left(&source, share))
        return 0;
    TRY(inode_touch(&destination, TOUCH_CONTENT));
    inode_kill_setid(&destination, caller);
    TRY(xattr_drop_capability(&destination));
    return file_share(&source, &destination, share);
}
