/* What a request's caller may do, in the cases that the kernel leaves open.
 *
 * The kernel checks permissions, but some against the attributes that it last saw, without asking
 * again, and another node may have changed those since. These checks repeat the kernel's under the
 * cluster lock. User 0 is privileged only by its capabilities, as it is to the kernel.
 */
#pragma once

#include "daemon/fuse/request/request.h"

/* Fills in and returns the request's `caller`. The kernel itself says whether a WRITE or SETATTR is
 * to clear set-id bits; for other requests `may_keep_setid` has CAP_FSETID decide. */
const struct fs_caller *request_caller(struct request *request, bool may_keep_setid);

bool caller_is_capable(const struct request *request, unsigned capability);
bool caller_has_owners_rights(const struct request *request, const struct stat *st);

/* Root with CAP_SYS_ADMIN beyond doubt, for what the kernel does not check at all. */
bool caller_is_administrator(const struct request *request);

/* Whether the kernel's NFS server sent the request, on behalf of a client. */
bool caller_is_nfsd(const struct request *request);

/* -EPERM if the directory's sticky bit protects that name. */
int check_sticky(struct request *request, struct txn *txn, struct kernel_name name);

/* -EPERM unless the caller may do that to the request's inode. These overwrite `attr`. */
int check_owner(struct request *request, struct txn *txn);
int check_capable(struct request *request, struct txn *txn, unsigned capability);
int check_chown(struct request *request, struct txn *txn, const struct fs_change *change);

/* Whether the caller may have set-group-ID with that inode's group. */
int check_setgid(struct request *request, struct txn *txn, bool *allowed);

/* Takes set-group-ID from `entry.new` if the directory would give it a group not the caller's. */
int check_new_mode(struct request *request, struct txn *txn);
