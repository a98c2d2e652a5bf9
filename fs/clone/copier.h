/* What a caller may copy, and what the copy gets. The reference is `cp -a`, run by that caller. */
#pragma once

#include "fs/clone/clone.h"
#include "fs/inode/inode.h"

/* Whether the caller may read the inode and make its like. */
int copier_check_source(struct txn *txn, const struct clone_caller *caller,
                        const struct fs_attr *source);

/* Checks X_OK and `wanted`. */
int copier_check_search(struct txn *txn, const struct clone_caller *caller,
                        const struct fs_attr *directory, unsigned wanted);

/* Whether the caller may make the name. `group` receives the group of what it would make there. */
int copier_check_name(struct txn *txn, const struct clone_caller *caller, struct fs_name name,
                      gid_t *group);

/* The copy's owner, mode and times. `group` is the one that it has unless it keeps its source's. */
struct fs_change copier_attributes(const struct clone_caller *caller, const struct stat *source,
                                   gid_t group);

/* Each does a step, and returns OP_MORE if another is needed. `*next` starts at 0. */
int copier_clear_xattrs(struct inode *copy);
int copier_copy_xattrs(const struct clone_caller *caller, struct inode *source, struct inode *copy,
                       uint64_t *next);
