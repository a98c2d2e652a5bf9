/* Finding inodes without a name, as the file handles of NFS and open_by_handle_at need. */
#pragma once

#include "fs/fs.h"

/* Like fs_getattr, for a reference that may be of any age, or made up. Whatever lies where it
 * points, the result is an inode that exists, or -ESTALE. An inode without a name exists only while
 * some node uses it. */
int fs_find_inode(struct txn *txn, struct fs_ref ref, struct fs_attr *attr);

/* Comes before a step uses an inode that an earlier step has found, and that nothing keeps in use.
 * Its group may have been freed since, and a user may have written a copy of the group there.
 * -ESTALE unless the number is an inode's. It is free while the inode has stayed in the cache. */
int fs_confirm_inode(struct txn *txn, uint64_t ino);

/* Describes the directory that holds `dir`. The root is its own parent. */
int fs_find_parent(struct txn *txn, struct fs_ref dir, struct fs_attr *attr);
