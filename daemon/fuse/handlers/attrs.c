/* Requests about an inode's attributes, and the volume's. */
#include <string.h>
#include <sys/syscall.h>

#include "daemon/fuse/callers/procfs.h"
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/sizes.h"
#include "fs/quotas.h"

/* How long a caller may take to fall asleep. After an aborted connection it never need. */
#define CALLER_PATIENCE (5 * SECOND)

static void send_attr(struct request *request, bool lasting)
{
    uint64_t timeout = vnode_describe(request->kcache, request->vnode, &request->attr, lasting);

    if (request->header.opcode == FUSE_STATX) {
        struct wire_statx reply = wire_statx(&request->attr, timeout);
        request_reply(request, &reply, sizeof(reply));
    } else {
        struct fuse_attr_out reply = wire_attr(&request->attr.st, timeout);
        request_reply(request, &reply, sizeof(reply));
    }
}

/* For attributes that were true at some time during the call, but may not be any more. */
static void send_fleeting_attr(struct request *request)
{
    send_attr(request, false);
}

/* ---- GETATTR and STATX, which revalidate (see kcache.h) */

static int run_getattr_directory(struct request *request, struct txn *txn)
{
    TRY(run_getattr(request, txn));
    return dentries_revalidate(&request->kcache->dentries, txn, request->vnode);
}

static void finish_directory(struct request *request)
{
    if (!dentries_drop_changed(&request->kcache->dentries, request->vnode,
                               request_waiter(request, send_fleeting_attr)))
        send_attr(request, true);
}

/* A directory that another node has freed is reached only as a working directory, which programs
 * expect to give ENOENT, or by a file handle. The caller's system call shows once it sleeps. */
static void report_freed_directory(struct timer *timer)
{
    struct request *request = container_of(timer, struct request, timer);
    struct thread_syscall call = {0};

    if (thread_syscall_read((pid_t)request->header.pid, &call) == -EAGAIN &&
        request_age(request) < CALLER_PATIENCE) {
        timer->fire = report_freed_directory;
        timer_start(request->kcache->env.clock, timer, MILLISECOND);
        return;
    }
    bool by_handle = call.number == SYS_open_by_handle_at || caller_is_nfsd(request);
    request_fail(request, by_handle ? -ESTALE : -ENOENT);
}

static void directory_failed(struct request *request, int err)
{
    if (err == -ESTALE)
        report_freed_directory(&request->timer);
    else
        request_fail(request, err);
}

/* Only read and lseek name a handle. Other callers do without a repair, after which the kernel
 * ignores the answer and would check permissions against the old mode. */
static int run_getattr_file(struct request *request, struct txn *txn)
{
    struct fs_read *read = &request->io.read;

    *read = (struct fs_read){0};
    if (request->handle && request->handle->marks_access)
        TRY(fs_note_access(txn, request->ref)); /* a cached read shows in no other way */
    TRY(run_getattr(request, txn));

    uint64_t size = request->attr.st.st_size;
    if (!request->handle || !size_wants_repair(request->handle->file, size))
        return 0;
    *read = (struct fs_read){.offset = size - 1, .length = 1, .flags = FS_IO_NOATIME};
    int result = fs_read(txn, request->ref, read);
    if (result < 0)
        read->segment_count = 0; /* one bad block must not make the whole file unreadable */
    return MAX(result, 0);
}

static void finish_file(struct request *request)
{
    const struct fs_read *read = &request->io.read;

    if (!read->segment_count) {
        send_attr(request, true);
        return;
    }
    size_repair(request->handle->file, request->attr.st.st_size,
                *(const char *)read->segments[0].iov_base,
                request_waiter(request, send_fleeting_attr));
    request_stay_killable(request);
}

static void getattr_file(struct request *request)
{
    request_submit(request, run_getattr_file, finish_file);
}

void on_getattr(struct request *request)
{
    const struct fuse_getattr_in *arguments = request_arguments(request);
    struct open_file *file = open_file_find(&request->kcache->files, request->vnode);

    if (arguments->getattr_flags & FUSE_GETATTR_FH)
        request_use_handle(request, arguments->fh);
    if (request->vnode->flags & VNODE_DIRECTORY)
        request_try(request, run_getattr_directory, finish_directory, directory_failed);
    else if (!file || !request_await_pages(request, file, getattr_file))
        getattr_file(request);
}

/* ---- SETATTR */

static bool sets_chosen_time(const struct fs_change *change)
{
    return (change->fields & FS_SET_ATIME && change->atime.tv_nsec != UTIME_NOW) ||
           (change->fields & FS_SET_MTIME && change->mtime.tv_nsec != UTIME_NOW);
}

static int run_setattr(struct request *request, struct txn *txn)
{
    struct fs_change *change = &request->change;
    bool setgid_allowed = true;

    if (change->fields & (FS_SET_UID | FS_SET_GID))
        TRY(check_chown(request, txn, change));
    if (change->fields & FS_SET_MODE || sets_chosen_time(change))
        TRY(check_owner(request, txn));
    if (change->fields & FS_SET_MODE && change->mode & S_ISGID)
        TRY(check_setgid(request, txn, &setgid_allowed));
    if (!setgid_allowed)
        change->mode &= ~S_ISGID;
    return fs_setattr(txn, request->ref, change, &request->attr);
}

/* An empty SETATTR is the kernel's way to ask that set-id bits be cleared, before a write or for
 * chown(-1, -1). The kernel has checked no permission for that chown, so only an owner
 * clears the bits here; a WRITE clears them itself. */
static int run_empty_setattr(struct request *request, struct txn *txn)
{
    TRY(run_getattr(request, txn));
    request->change.fields =
        caller_has_owners_rights(request, &request->attr.st) ? FS_KILL_SETID : 0;
    return run_setattr(request, txn);
}

/* Linux 6.1 applies this answer even over a later invalidation. */
static void finish_setattr(struct request *request)
{
    struct open_file *file = open_file_find(&request->kcache->files, request->vnode);

    if (file && request->change.fields & FS_SET_SIZE)
        size_reached(file, request->change.size);
    if (request->handle || request->change.fields & FS_SET_SIZE) /* a commit covers the rest */
        request_sync_if_asked(request, request->handle, send_fleeting_attr);
    else
        send_fleeting_attr(request);
}

static struct timespec time_to_set(bool now, uint64_t seconds, uint32_t nanoseconds)
{
    return (struct timespec){(time_t)seconds, now ? UTIME_NOW : nanoseconds};
}

void on_setattr(struct request *request)
{
    static const struct {
        uint32_t valid;
        enum fs_change_field field;
    } fields[] = {
        {FATTR_MODE, FS_SET_MODE},
        {FATTR_UID, FS_SET_UID},
        {FATTR_GID, FS_SET_GID},
        {FATTR_SIZE, FS_SET_SIZE},
        {FATTR_ATIME, FS_SET_ATIME},
        {FATTR_MTIME, FS_SET_MTIME},
        {FATTR_KILL_SUIDGID, FS_KILL_SETID},
    };
    const struct fuse_setattr_in *to = request_arguments(request);

    if (to->valid & FATTR_FH)
        request_use_handle(request, to->fh);
    request->change = (struct fs_change){
        .mode = to->mode & ALLPERMS,
        .uid = to->uid,
        .gid = to->gid,
        .size = to->size,
        .atime = time_to_set(to->valid & FATTR_ATIME_NOW, to->atime, to->atimensec),
        .mtime = time_to_set(to->valid & FATTR_MTIME_NOW, to->mtime, to->mtimensec),
        .caller = request_caller(request, false),
    };
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        if (to->valid & fields[i].valid)
            request->change.fields |= fields[i].field;
    request_submit(request, request->change.fields ? run_setattr : run_empty_setattr,
                   finish_setattr);
}

/* ---- The rest */

static char *link_target(struct request *request)
{
    return request_scratch(request, MAX_TARGET_BYTES + 1);
}

static int run_readlink(struct request *request, struct txn *txn)
{
    return fs_readlink(txn, request->ref, link_target(request));
}

static void send_target(struct request *request)
{
    request_reply(request, link_target(request), strlen(link_target(request)));
}

void on_readlink(struct request *request)
{
    request_submit(request, run_readlink, send_target);
}

static int run_statfs(struct request *request, struct txn *txn)
{
    return fs_statfs_at(txn, request->ref, &request->statfs.progress, &request->statfs.result);
}

static void send_statfs(struct request *request)
{
    const struct statvfs *found = &request->statfs.result;
    struct fuse_kstatfs reply = {
        .blocks = found->f_blocks,
        .bfree = found->f_bfree,
        .bavail = found->f_bavail,
        .files = found->f_files,
        .ffree = found->f_ffree,
        .bsize = found->f_bsize,
        .namelen = found->f_namemax,
        .frsize = found->f_frsize,
    };

    request_reply(request, &reply, sizeof(reply));
}

void on_statfs(struct request *request)
{
    request_submit(request, run_statfs, send_statfs);
}

static void forget(struct requests *requests, uint64_t node_id, uint64_t count)
{
    vnode_release(requests->kcache, requests_vnode(requests, node_id), count);
}

void on_forget(struct handlers *handlers, const struct fuse_in_header *header)
{
    const struct fuse_forget_in *arguments = wire_arguments(header);

    forget(&handlers->requests, header->nodeid, arguments->nlookup);
}

void on_batch_forget(struct handlers *handlers, const struct fuse_in_header *header)
{
    const struct fuse_batch_forget_in *arguments = wire_arguments(header);
    const struct fuse_forget_one *batch = (const void *)(arguments + 1);

    for (uint32_t i = 0; i < arguments->count; i++)
        forget(&handlers->requests, batch[i].nodeid, batch[i].nlookup);
}
