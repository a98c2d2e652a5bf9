/* Whether the kernel would surely let a batch's caller do something. Each function that returns int
 * returns 0 for yes, and otherwise OP_WAIT or a negative errno. */
#pragma once

#include <unistd.h>

#include "fs/bulk/bulk.h"

static inline struct fs_ref attr_ref(const struct fs_attr *attr)
{
    return (struct fs_ref){attr->st.st_ino, attr->generation};
}

bool access_is_capable(const struct bulk_caller *caller, unsigned capability);
bool access_is_in_group(const struct bulk_caller *caller, gid_t group);
bool access_has_owners_rights(const struct bulk_caller *caller, uid_t owner);

/* `wanted` is made of R_OK, W_OK and, for a directory, X_OK. */
int access_check(struct txn *txn, const struct bulk_caller *caller, const struct fs_attr *attr,
                 unsigned wanted);

/* Reads the directory's attributes, and checks X_OK and `wanted`. */
int access_check_directory(struct txn *txn, const struct bulk_caller *caller, struct fs_ref ref,
                           unsigned wanted, struct fs_attr *attr);

/* -EXDEV for a name that may be a mount point. */
int access_check_name(const struct bulk_caller *caller, const char *name);

/* One step of a path. */
int access_lookup(struct txn *txn, const struct bulk_caller *caller, struct fs_name name,
                  struct fs_attr *attr);

/* For giving the inode all the attributes of a BULK_MAKE or BULK_SET, exactly as they stand. */
int access_check_attributes(struct txn *txn, const struct bulk_caller *caller,
                            const struct fs_attr *attr, const struct bulk_entry *entry);
