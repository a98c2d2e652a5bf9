/* POSIX ACLs. The kernel enforces them; what is left to a filesystem is inheriting them, and
 * keeping the access ACL and the mode in step. The inode is ready for a change in each case. */
#pragma once

#include "fs/inode/inode.h"

enum {
    ACL_VERSION = 2
};

/* An attribute's value is the version as an le32, and then these. */
struct acl_entry {
    le16 tag, permissions;
    le32 id;
};

bool acl_is_named(const char *xattr_name);

int acl_set(struct inode *inode, const char *name, const void *value, size_t size,
            bool kill_setgid);

/* After a change of mode. */
int acl_follow_mode(struct inode *inode);

/* Gives a new inode its parent's default ACL, or else applies the umask. */
int acl_inherit(struct inode *parent, struct inode *child, mode_t umask);
