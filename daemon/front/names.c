/* Requests that find, make, remove and move names. A missing name is never cached. */
#include <stdio.h>

#include "daemon/front/request.h"

struct request *request_begin_name(fuse_req_t req, const char *name)
{
    struct request *request = request_begin(req, NULL);

    request->entry.name = (struct fs_name){request->ref, name};
    return request;
}

struct request *request_begin_new(fuse_req_t req, const char *name, mode_t mode)
{
    const struct fuse_ctx *caller = fuse_req_ctx(req);
    struct request *request = request_begin_name(req, name);

    request->entry.new = (struct fs_new){
        .mode = mode,
        .umask = caller->umask,
        .uid = caller->uid,
        .gid = caller->gid,
    };
    return request;
}

struct fuse_entry_param request_entry(struct request *request, bool lasting)
{
    struct fuse_entry_param entry = vnode_hand_out(request->front, &request->attr, lasting);

    if (lease_grant(request->front, request->entry.name, &request->attr))
        entry.entry_timeout = KERNEL_TIMEOUT_SECONDS;
    return entry;
}

static void send_entry_as(struct request *request, bool lasting)
{
    struct fuse_entry_param entry = request_entry(request, lasting);

    fuse_reply_entry(request->req, &entry);
    request_end(request);
}

static void send_entry(struct request *request)
{
    send_entry_as(request, true);
}

/* ---- Finding and making */

int run_lookup(struct request *request, struct txn *txn)
{
    return fs_lookup(txn, request->entry.name, &request->attr);
}

static void on_lookup(fuse_req_t req, fuse_ino_t dir, const char *name)
{
    request_submit(request_begin_name(req, name), run_lookup, send_entry);
}

int run_create(struct request *request, struct txn *txn)
{
    return fs_create(txn, request->entry.name, &request->entry.new, &request->attr);
}

static void on_mknod(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode, dev_t device)
{
    struct request *request = request_begin_new(req, name, mode);

    request->entry.new.device = device;
    request_submit(request, run_create, send_entry);
}

static void on_mkdir(fuse_req_t req, fuse_ino_t dir, const char *name, mode_t mode)
{
    request_submit(request_begin_new(req, name, S_IFDIR | mode), run_create, send_entry);
}

static void on_symlink(fuse_req_t req, const char *target, fuse_ino_t dir, const char *name)
{
    struct request *request = request_begin_new(req, name, S_IFLNK | ACCESSPERMS);

    request->entry.new.target = target;
    request_submit(request, run_create, send_entry);
}

static int run_link(struct request *request, struct txn *txn)
{
    return fs_link(txn, request->entry.source, request->entry.name, &request->attr);
}

/* The kernel applies these attributes even over a later invalidation. */
static void send_link(struct request *request)
{
    send_entry_as(request, false);
}

static void on_link(fuse_req_t req, fuse_ino_t source, fuse_ino_t dir, const char *name)
{
    struct request *request = request_begin_name(req, name);

    request->entry.source = vnode_ref(request->front, source);
    request_submit(request, run_link, send_link);
}

/* ---- Removing and moving */

static int rename_checked(struct request *request, struct txn *txn)
{
    /* The kernel would cache the new name as the inode that it takes the old one for. ESTALE
     * makes it look both up again. */
    TRY(lease_check(request->front, txn, request->entry.name));
    if (request->entry.flags & RENAME_EXCHANGE)
        TRY(lease_check(request->front, txn, request->entry.new_name));
    return fs_rename(txn, request->entry.name, request->entry.new_name, request->entry.flags,
                     &request->entry.orphan);
}

static int run_removal(struct request *request, struct txn *txn)
{
    uint32_t opcode = request_header(request)->opcode;
    int result;

    request->front->removing = true;
    if (opcode == FUSE_UNLINK)
        result = fs_unlink(txn, request->entry.name, &request->entry.orphan);
    else if (opcode == FUSE_RMDIR)
        result = fs_rmdir(txn, request->entry.name, &request->entry.orphan);
    else
        result = rename_checked(request, txn);
    request->front->removing = false;
    return result;
}

static void finish_removal(struct request *request)
{
    if (request->entry.new_name.name)
        lease_move(request->front, request->entry.name, request->entry.new_name,
                   request->entry.flags & RENAME_EXCHANGE);
    else
        lease_end(request->front, request->entry.name);
    if (request->entry.orphan)
        vnode_orphaned(request->front, request->entry.orphan);
    request_succeed(request);
}

static void on_remove(fuse_req_t req, fuse_ino_t dir, const char *name)
{
    request_submit(request_begin_name(req, name), run_removal, finish_removal);
}

static void on_rename(fuse_req_t req, fuse_ino_t dir, const char *name, fuse_ino_t new_dir,
                      const char *new_name, unsigned flags)
{
    struct request *request = request_begin_name(req, name);

    request->entry.new_name = (struct fs_name){vnode_ref(request->front, new_dir), new_name};
    request->entry.flags = flags;
    if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
        request_fail(request, -EINVAL);
    else
        request_submit(request, run_removal, finish_removal);
}

void names_install(struct fuse_lowlevel_ops *handlers)
{
    handlers->lookup = on_lookup;
    handlers->mknod = on_mknod;
    handlers->mkdir = on_mkdir;
    handlers->symlink = on_symlink;
    handlers->link = on_link;
    handlers->unlink = handlers->rmdir = on_remove;
    handlers->rename = on_rename;
}
