/* The ioctls of chattr, lsattr and xfs_io: FS_IOC_GETFLAGS, FS_IOC_FSGETXATTR and their setters.
 * The kernel handles these itself, and passes on an int for the first and a struct fsxattr for the
 * second. */
#include <linux/capability.h>
#include <linux/fs.h>

#include "base/log.h"
#include "daemon/fuse/handlers/ioctls.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/notify.h"
#include "fs/maintenance.h"

enum dialect {
    OURS,
    FLAGS,
    XFLAGS,
    DIALECTS,
};

static const uint32_t flag_names[][DIALECTS] = {
    {INODE_IMMUTABLE, FS_IMMUTABLE_FL, FS_XFLAG_IMMUTABLE},
    {INODE_APPEND, FS_APPEND_FL, FS_XFLAG_APPEND},
    {INODE_NODUMP, FS_NODUMP_FL, FS_XFLAG_NODUMP},
    {INODE_NOATIME, FS_NOATIME_FL, FS_XFLAG_NOATIME},
    {INODE_PROJECT_INHERIT, FS_PROJINHERIT_FL, FS_XFLAG_PROJINHERIT},
};

/* Drops the flags that it does not know. */
static uint32_t translate(uint32_t flags, enum dialect from, enum dialect to)
{
    uint32_t result = 0;

    for (size_t i = 0; i < ARRAY_SIZE(flag_names); i++)
        if (flags & flag_names[i][from])
            result |= flag_names[i][to];
    return result;
}

static enum dialect dialect_of(const struct request *request)
{
    const struct fuse_ioctl_in *arguments = request_arguments(request);

    return arguments->cmd == FS_IOC_GETFLAGS || arguments->cmd == FS_IOC_SETFLAGS ? FLAGS : XFLAGS;
}

static void send_fileattr(struct request *request)
{
    uint32_t flags = translate(request->attr.flags, OURS, dialect_of(request));

    if (dialect_of(request) == FLAGS)
        *(uint32_t *)ioctl_payload(request) = flags;
    else
        *(struct fsxattr *)ioctl_payload(request) =
            (struct fsxattr){.fsx_xflags = flags, .fsx_projid = request->attr.project};
    ioctl_send_payload(request);
}

void on_get_fileattr(struct request *request)
{
    request_submit(request, run_getattr, send_fileattr);
}

/* An owner who could change a file's project, or stop it from being inherited, would escape its
 * tree's quota. */
static bool may_change_project(const struct request *request)
{
    return !(get64(fs_super(request->kcache->env.fs)->incompat) & FEATURE_QUOTA) ||
           caller_is_administrator(request);
}

/* The kernel has checked the capability against flags that another node may have changed since. */
static int run_set(struct request *request, struct txn *txn)
{
    struct fs_fileattr *wanted = &request->fileattr;

    TRY(check_owner(request, txn));
    TRY(run_getattr(request, txn));
    if ((wanted->flags ^ request->attr.flags) & PROTECTING_FLAGS &&
        !caller_is_capable(request, CAP_LINUX_IMMUTABLE))
        return -EPERM;
    if (dialect_of(request) == FLAGS)
        wanted->project = request->attr.project;
    if ((wanted->project != request->attr.project ||
         (wanted->flags ^ request->attr.flags) & INODE_PROJECT_INHERIT) &&
        !may_change_project(request))
        return -EPERM;
    return fs_set_fileattr(txn, request->ref, wanted);
}

static void finish_set(struct request *request)
{
    vnode_invalidate_attrs(&request->kcache->env, request->vnode); /* for its ctime */
    ioctl_send_payload(request);
}

static void set_failed(struct request *request, int err)
{
    if (err == -EOPNOTSUPP && caller_is_administrator(request) &&
        !(get64(fs_super(request->kcache->env.fs)->incompat) & FEATURE_INODE_FLAGS))
        log_notice("flags and projects need 'shoalctl tune --enable inode_flags'");
    request_fail(request, err);
}

static void set(struct request *request)
{
    request_try(request, run_set, finish_set, set_failed);
}

void on_set_fileattr(struct request *request)
{
    const struct fsxattr *extended = ioctl_payload(request);
    enum dialect dialect = dialect_of(request);
    uint32_t given = dialect == FLAGS ? *(uint32_t *)ioctl_payload(request) : extended->fsx_xflags;
    struct open_file *file = open_file_find(&request->kcache->files, request->vnode);

    request->fileattr =
        (struct fs_fileattr){.flags = translate(given, dialect, OURS),
                             .project = dialect == FLAGS ? 0 : extended->fsx_projid};
    if (translate(request->fileattr.flags, OURS, dialect) != given ||
        (dialect == XFLAGS && (extended->fsx_extsize || extended->fsx_cowextsize))) {
        request_fail(request, -EOPNOTSUPP);
        return;
    }

    /* What has been stored to this node's mappings so far is written first. */
    bool flushes = file && file->updaters && request->fileattr.flags & PROTECTING_FLAGS;
    if (flushes)
        open_file_invalidate(file);
    if (!flushes || !request_await_pages(request, file, set))
        set(request);
}
