/* Requests about extended attributes, POSIX ACLs among them. */
#include <linux/capability.h>
#include <string.h>

#include "base/text.h"
#include "control/protocol.h"
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"
#include "fs/maintenance.h"

static bool is_acl(const char *name)
{
    return !strcmp(name, "system.posix_acl_access") || !strcmp(name, "system.posix_acl_default");
}

static bool is_supported(const char *name)
{
    return has_prefix(name, "user.") || has_prefix(name, "trusted.") || is_acl(name) ||
           has_prefix(name, "security.");
}

/* After ENOSYS the kernel sends no such request again, and enforces no ACL, until it unmounts. */
static bool refuse_for_good(struct request *request)
{
    const struct fs *fs = request->kcache->env.fs;

    if (!fs || !(get64(fs_super(fs)->incompat) & FEATURE_NO_XATTR))
        return false;
    request_fail(request, -ENOSYS);
    return true;
}

static void submit_if_supported(struct request *request, request_run *run, request_step *next)
{
    if (is_supported(request->xattr.name))
        request_submit(request, run, next);
    else
        request_fail(request, -EOPNOTSUPP);
}

/* ---- Reading */

static size_t room_of(const struct request *request)
{
    const struct fuse_getxattr_in *arguments = request_arguments(request);
    return MIN(arguments->size, MAX_XATTR_BYTES);
}

static void send_value(struct request *request)
{
    struct fuse_getxattr_out size = {.size = request->xattr.size};

    if (!room_of(request))
        request_reply(request, &size, sizeof(size));
    else if (request->xattr.size > room_of(request))
        request_fail(request, -ERANGE);
    else
        request_reply(request, request->xattr.value, request->xattr.size);
}

static void prepare_value(struct request *request)
{
    request->xattr.size = room_of(request);
    request->xattr.value = request_scratch(request, request->xattr.size);
}

static int run_getxattr(struct request *request, struct txn *txn)
{
    prepare_value(request);
    int result = fs_getxattr(txn, request->ref, request->xattr.name, request->xattr.value,
                             &request->xattr.size);

    if (result <= 0 && is_acl(request->xattr.name))
        vnode_describe_acl(request->vnode);

    /* One file without a label stops ls from asking for every other file's. */
    if (result == -ENODATA && !strcmp(request->xattr.name, "security.selinux") &&
        !(request->vnode->flags & VNODE_DIRECTORY))
        return -EOPNOTSUPP;
    return result;
}

void request_reply_xattr(struct request *request, char *value, size_t size)
{
    request->xattr.value = value;
    request->xattr.size = size;
    send_value(request);
}

void on_getxattr(struct request *request)
{
    const struct fuse_getxattr_in *arguments = request_arguments(request);
    const char *name = (const char *)(arguments + 1);

    if (refuse_for_good(request))
        return;
    request->xattr.name = name;
    if (has_prefix(name, CONTROL_XATTR_PREFIX))
        request_start_call(request, name + strlen(CONTROL_XATTR_PREFIX));
    else
        submit_if_supported(request, run_getxattr, send_value);
}

/* The caller's capabilities are looked up only if there is a trusted name to hide. */
static int run_listxattr(struct request *request, struct txn *txn)
{
    size_t all = 0, untrusted = 0;

    TRY(fs_listxattr(txn, request->ref, true, NULL, &all));
    if (all)
        TRY(fs_listxattr(txn, request->ref, false, NULL, &untrusted));

    bool with_trusted = all != untrusted && caller_is_capable(request, CAP_SYS_ADMIN);
    prepare_value(request);
    return fs_listxattr(txn, request->ref, with_trusted, request->xattr.value,
                        &request->xattr.size);
}

void on_listxattr(struct request *request)
{
    if (!refuse_for_good(request))
        request_submit(request, run_listxattr, send_value);
}

/* ---- Changing */

static int run_setxattr(struct request *request, struct txn *txn)
{
    const char *name = request->xattr.name;
    bool setgid_allowed = true;

    if (is_acl(name)) {
        TRY(check_owner(request, txn));
        TRY(check_setgid(request, txn, &setgid_allowed));
    } else if (!strcmp(name, "security.capability")) {
        TRY(check_capable(request, txn, CAP_SETFCAP));
    }
    return fs_setxattr(txn, request->ref, name, name + strlen(name) + 1, request->xattr.size,
                       request->xattr.flags | (setgid_allowed ? 0 : FS_XATTR_KILL_SETGID));
}

void on_setxattr(struct request *request)
{
    const struct fuse_setxattr_in *arguments = request_arguments(request);

    if (refuse_for_good(request))
        return;
    request->xattr.name = (const char *)(arguments + 1);
    request->xattr.size = arguments->size;
    request->xattr.flags =
        (int)arguments->flags |
        (arguments->setxattr_flags & FUSE_SETXATTR_ACL_KILL_SGID ? FS_XATTR_KILL_SETGID : 0);
    submit_if_supported(request, run_setxattr, request_succeed);
}

static int run_removexattr(struct request *request, struct txn *txn)
{
    if (is_acl(request->xattr.name))
        TRY(check_owner(request, txn));
    return fs_removexattr(txn, request->ref, request->xattr.name);
}

/* It is no error to remove an ACL that is not there. */
static void removal_failed(struct request *request, int err)
{
    request_fail(request, err == -ENODATA ? 0 : err);
}

void on_removexattr(struct request *request)
{
    const char *name = request_arguments(request);

    if (refuse_for_good(request))
        return;
    request->xattr.name = name;
    if (is_acl(name))
        request_try(request, run_removexattr, request_succeed, removal_failed);
    else
        submit_if_supported(request, run_removexattr, request_succeed);
}
