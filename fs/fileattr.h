/* An inode's flags and its project, as chattr(1) knows them. struct fs_attr reports both.
 *
 * FUSE does not tell the kernel of them, so every call of fs/fs.h enforces them itself, under the
 * inode's lock, and fails with -EPERM:
 *
 * - An INODE_IMMUTABLE inode cannot be changed, linked, renamed or removed.
 * - Nor can an INODE_APPEND one, except that a file can be appended to or preallocated, a directory
 *   can get new names, and either can be touched.
 *
 * A directory with INODE_PROJECT_INHERIT passes its project on to new inodes. Linking or moving an
 * inode of another project into it fails with -EXDEV. fs/dir/project.h has the rules of the trees
 * that have quotas.
 */
#pragma once

#include "fs/fs.h"

enum {
    PROTECTING_FLAGS = INODE_IMMUTABLE | INODE_APPEND
};

struct fs_fileattr {
    uint32_t flags; /* of USER_FLAGS */
    uint32_t project;

    uint64_t table_read; /* progress; starts at 0 */
};

/* A change fails with -EOPNOTSUPP unless the volume has FEATURE_INODE_FLAGS, and with -EAGAIN while
 * a mount has yet to hear of that. The top of a tree that has a quota keeps its project: -EBUSY. */
int fs_set_fileattr(struct txn *txn, struct fs_ref ref, struct fs_fileattr *wanted);
