#include "daemon/fuse/request/permissions.h"

#include <linux/capability.h>

#include "daemon/fuse/callers/procfs.h"

static pid_t thread_of(const struct request *request)
{
    return (pid_t)request->header.pid;
}

/* /proc says nothing of a caller outside our PID namespace, and the wrong thing of a caller that
 * the kernel has lent other credentials, as overlayfs and nfsd do. Only its user is known then. */
static bool is_known(const struct request *request)
{
    return thread_acts_as(thread_of(request), request->header.uid);
}

bool caller_is_capable(const struct request *request, unsigned capability)
{
    return is_known(request) ? thread_is_capable(thread_of(request), capability)
                             : !request->header.uid;
}

static bool is_capable_over(const struct request *request, unsigned capability, uid_t owner,
                            gid_t group)
{
    return is_known(request) ? thread_is_capable_over(thread_of(request), capability, owner, group)
                             : !request->header.uid;
}

bool caller_is_administrator(const struct request *request)
{
    return !request->header.uid && thread_is_capable(thread_of(request), CAP_SYS_ADMIN);
}

bool caller_is_nfsd(const struct request *request)
{
    return thread_is_nfsd(&request->requests->nfsd_threads, thread_of(request),
                          request->received_at);
}

static bool is_in_group(const struct request *request, gid_t group)
{
    return request->header.gid == group || thread_in_group(thread_of(request), group);
}

static bool caller_in_group(const struct fs_caller *caller, uid_t owner, gid_t group)
{
    const struct request *request = container_of(caller, struct request, caller);

    return is_in_group(request, group) || is_capable_over(request, CAP_FSETID, owner, group);
}

static bool caller_keeps_setid(const struct fs_caller *caller)
{
    return caller_is_capable(container_of(caller, struct request, caller), CAP_FSETID);
}

const struct fs_caller *request_caller(struct request *request, bool may_keep_setid)
{
    request->caller =
        (struct fs_caller){caller_in_group, may_keep_setid ? caller_keeps_setid : NULL};
    return &request->caller;
}

static bool owns(const struct request *request, const struct stat *st)
{
    return st->st_uid == request->header.uid;
}

bool caller_has_owners_rights(const struct request *request, const struct stat *st)
{
    return owns(request, st) || is_capable_over(request, CAP_FOWNER, st->st_uid, st->st_gid);
}

/* Another node may have given the name to another file. */
int check_sticky(struct request *request, struct txn *txn, struct kernel_name name)
{
    struct fs_ref dir = vnode_ref(name.dir);
    struct fs_attr attr;

    if (!(name.dir->flags & VNODE_STICKY))
        return 0;
    TRY(fs_getattr(txn, dir, &attr));
    if (!(attr.st.st_mode & S_ISVTX) || owns(request, &attr.st))
        return 0;

    int result = fs_lookup(txn, (struct fs_name){dir, name.name}, &attr);
    if (result)
        return MAX(result, 0); /* an error is the removal's to report */
    return caller_has_owners_rights(request, &attr.st) ? 0 : -EPERM;
}

/* ---- Checks on the request's own inode */

/* The kernel's check was exact unless the inode has been changed behind its back. That spares tar
 * and cp, run as root, a visit to /proc for each call. */
static bool is_in_doubt(const struct request *request)
{
    return request->header.uid || request->vnode->flags & VNODE_INVALIDATED;
}

/* Unlike for the sticky bit, CAP_FOWNER counts even if the group is foreign to the caller's
 * namespace. */
int check_owner(struct request *request, struct txn *txn)
{
    const struct stat *st = &request->attr.st;

    if (!is_in_doubt(request))
        return 0;
    TRY(run_getattr(request, txn));
    return owns(request, st) || is_capable_over(request, CAP_FOWNER, st->st_uid, ANY_GROUP)
               ? 0
               : -EPERM;
}

int check_capable(struct request *request, struct txn *txn, unsigned capability)
{
    const struct stat *st = &request->attr.st;

    if (!is_in_doubt(request))
        return 0;
    TRY(run_getattr(request, txn));
    return is_capable_over(request, capability, st->st_uid, st->st_gid) ? 0 : -EPERM;
}

/* Only the kernel knows an NFS client's groups, and it has checked the new group against them. */
int check_chown(struct request *request, struct txn *txn, const struct fs_change *change)
{
    const struct stat *st = &request->attr.st;

    if (!is_in_doubt(request))
        return 0;
    TRY(run_getattr(request, txn));
    if (owns(request, st) && (!(change->fields & FS_SET_UID) || change->uid == st->st_uid) &&
        (!(change->fields & FS_SET_GID) || change->gid == st->st_gid ||
         is_in_group(request, change->gid) || caller_is_nfsd(request)))
        return 0;
    return check_capable(request, txn, CAP_CHOWN);
}

/* The kernel's own check of an NFS client's groups stands if its attributes are still true. */
int check_setgid(struct request *request, struct txn *txn, bool *allowed)
{
    const struct stat *st = &request->attr.st;

    *allowed = true;
    if (!is_in_doubt(request))
        return 0;
    TRY(run_getattr(request, txn));
    bool kernel_is_right =
        (request->vnode->flags & (VNODE_INVALIDATED | VNODE_ATTRS)) != VNODE_INVALIDATED;
    *allowed = caller_in_group(&request->caller, st->st_uid, st->st_gid) ||
               (kernel_is_right && caller_is_nfsd(request));
    return 0;
}

int check_new_mode(struct request *request, struct txn *txn)
{
    mode_t *mode = &request->entry.new.mode;
    bool allowed;

    if (S_ISDIR(*mode) || (*mode & (S_ISGID | S_IXGRP)) != (S_ISGID | S_IXGRP))
        return 0;
    TRY(check_setgid(request, txn, &allowed));
    if (!allowed && request->attr.st.st_mode & S_ISGID)
        *mode &= ~S_ISGID;
    return 0;
}
