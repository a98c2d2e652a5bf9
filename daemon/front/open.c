/* Requests that open and close. An open takes the inode's lock, so that the next surrender tells
 * the other nodes that it is in use. */
#include <fcntl.h>

#include "daemon/front/request.h"

static void take_flags(struct request *request, int flags, uint32_t fuse_flags)
{
    request->entry.flags = flags;
    request->entry.truncation.fields =
        FS_SET_SIZE | (fuse_flags & FUSE_OPEN_KILL_SUIDGID ? FS_KILL_SETID : 0);
}

static int run_truncate(struct request *request, struct txn *txn)
{
    return fs_setattr(txn, request->ref, &request->entry.truncation, &request->attr);
}

static void send_handle(struct request *request)
{
    struct fuse_file_info info =
        handle_open(request->front, request->id, request->entry.flags, &request->attr);

    /* The kernel expects a truncation to change the size and times, but not the mode. */
    if (request->entry.flags & O_TRUNC && request->entry.truncation.fields & FS_KILL_SETID)
        vnode_invalidate_attrs(request->front, request->id);
    fuse_reply_open(request->req, &info);
    request_end(request);
}

static void on_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
    struct request *request = request_begin(req, NULL);
    const struct fuse_open_in *arguments = request_arguments(request);

    take_flags(request, info->flags, arguments->open_flags);
    request_submit(request, info->flags & O_TRUNC ? run_truncate : run_getattr, send_handle);
}

/* ---- CREATE
 *
 * The kernel found the name missing, but another node may have made it since. Whatever we answer
 * with, the kernel takes for new and checks no permission on. So we open an existing file only for
 * its owner, whose rights the mode alone tells. Anyone else gets ESTALE, which makes the kernel
 * start over, but only once.
 */

static void send_created_as(struct request *request, bool lasting)
{
    struct fuse_entry_param entry = request_entry(request, lasting);
    struct fuse_file_info info =
        handle_open(request->front, entry.ino, request->entry.flags, &request->attr);

    fuse_reply_create(request->req, &entry, &info);
    request_end(request);
}

static void send_created(struct request *request)
{
    send_created_as(request, true);
}

/* The kernel may know the inode, and would apply these attributes over a later invalidation. */
static void send_existing(struct request *request)
{
    send_created_as(request, false);
}

static bool is_open_to_owner(const struct request *request)
{
    const struct stat *status = &request->attr.st;
    unsigned flags = request->entry.flags, access = flags & O_ACCMODE;
    mode_t needed =
        (access != O_WRONLY ? S_IRUSR : 0) | (access != O_RDONLY || flags & O_TRUNC ? S_IWUSR : 0);

    return S_ISREG(status->st_mode) && status->st_uid == request->entry.new.uid &&
           (status->st_mode & needed) == needed;
}

static int run_open_existing(struct request *request, struct txn *txn)
{
    if (!request->entry.truncation.applied) {
        TRY(run_lookup(request, txn));
        if (!is_open_to_owner(request))
            return -ESTALE;
        request->ref = (struct fs_ref){request->attr.st.st_ino, request->attr.generation};
    }
    return request->entry.flags & O_TRUNC ? run_truncate(request, txn) : 0;
}

/* Each further round needs another node to have made or removed the name in between. */
static void create_failed(struct request *request, int err)
{
    if (err == -EEXIST && !(request->entry.flags & O_EXCL))
        request_try(request, run_open_existing, send_existing, create_failed);
    else if (err == -ENOENT && request->run == run_open_existing)
        request_try(request, run_create, send_created, create_failed);
    else
        request_fail(request, err);
}

static void on_create(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct request *request = request_begin_new(req, name, mode);
    const struct fuse_create_in *arguments = request_arguments(request);

    take_flags(request, info->flags, arguments->open_flags);
    request_try(request, run_create, send_created, create_failed);
}

static void on_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
    locks_release(handle_of(info), info);
    handle_close(handle_of(info));
    fuse_reply_err(req, 0);
}

void open_install(struct fuse_lowlevel_ops *handlers)
{
    handlers->open = handlers->opendir = on_open;
    handlers->create = on_create;
    handlers->release = handlers->releasedir = on_release;
}
