/* Requests that open. An open takes the inode's lock, so that the next demotion tells the
 * other nodes that the inode is in use. */
#include <fcntl.h>

#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/notify.h"
#include "fs/clone/clone.h"

/* The attributes of an open must be fresh, so the sync is a further step of this operation. */
static int run_truncate(struct request *request, struct txn *txn)
{
    bool wants_sync = request->entry.flags & O_DSYNC || request->requests->sync;
    bool truncated = request->entry.truncation.applied;

    TRY(fs_setattr(txn, request->ref, &request->entry.truncation, &request->attr));
    if (!wants_sync)
        return 0;
    return truncated ? fs_sync(txn, request->ref, &request->sync.progress) : OP_MORE;
}

/* Each write is checked too, but programs expect the refusal from the open. */
static int run_open(struct request *request, struct txn *txn)
{
    unsigned flags = request->entry.flags;

    TRY(run_getattr(request, txn));
    if ((flags & O_ACCMODE) == O_RDONLY)
        return 0;
    if ((flags & O_ACCMODE) == O_RDWR)
        TRY(fs_clones_admit_mapping(txn, request->ref.ino));
    return request->attr.flags & (flags & O_APPEND ? INODE_IMMUTABLE : PROTECTING_FLAGS) ? -EPERM
                                                                                         : 0;
}

static struct fuse_open_out open_handle(struct request *request, struct vnode *vnode)
{
    struct requests *requests = request->requests;
    struct fuse_open_out reply =
        handle_open(&requests->handles, vnode, request->entry.flags, &request->attr);

    if (request->flags & MESSAGE_CHANGED) { /* it has made the file, or emptied it */
        changes_clear_error(&requests->changes, vnode_ref(vnode));
        changes_note_handle(&requests->changes, handle_find(&requests->handles, reply.fh));
    }
    return reply;
}

static void send_handle(struct request *request)
{
    struct fuse_open_out reply = open_handle(request, request->vnode);

    /* The kernel expects a truncation to change the size and times, but not the mode. */
    if (request->entry.flags & O_TRUNC && request->entry.truncation.fields & FS_KILL_SETID)
        vnode_invalidate_attrs(&request->kcache->env, request->vnode);
    request_reply(request, &reply, sizeof(reply));
}

void on_open(struct request *request)
{
    const struct fuse_open_in *arguments = request_arguments(request);

    request->entry.flags = arguments->flags;
    request->entry.truncation = (struct fs_change){
        .fields =
            FS_SET_SIZE | (arguments->open_flags & FUSE_OPEN_KILL_SUIDGID ? FS_KILL_SETID : 0),
        .caller = request_caller(request, false),
    };
    request_submit(request, arguments->flags & O_TRUNC ? run_truncate : run_open, send_handle);
}

/* ---- CREATE and TMPFILE
 *
 * The kernel found the name missing, but another node may have made it since. The kernel takes
 * any file in our reply for new, and checks no permission on it. ESTALE makes the kernel start
 * over, but only once, so that second lookup must not fail to find a file (races.h).
 */

static void send_new_file(struct request *request, struct kernel_entry entry)
{
    struct {
        struct fuse_entry_out entry;
        struct fuse_open_out open;
    } reply = {wire_entry(entry, &request->attr), open_handle(request, entry.vnode)};

    request_reply(request, &reply, sizeof(reply));
}

static int run_create_unless_there(struct request *request, struct txn *txn)
{
    int result = run_create(request, txn);

    if (result != -EEXIST || request->entry.flags & O_EXCL)
        return result;
    TRY(run_lookup(request, txn));
    return S_ISDIR(request->attr.st.st_mode) ? -EISDIR : -EEXIST;
}

static void send_created(struct request *request)
{
    send_new_file(request, request_entry(request, true));
}

static void create_failed(struct request *request, int err)
{
    if (err == -EEXIST && !(request->entry.flags & O_EXCL)) {
        race_lost(&handlers_of(request)->races, request->header.pid, request->entry.name,
                  &request->attr);
        err = -ESTALE;
    }
    request_fail(request, err);
}

static int run_create_unnamed(struct request *request, struct txn *txn)
{
    TRY(check_new_mode(request, txn));
    return fs_create_unnamed(txn, request->ref, &request->entry.new, &request->attr);
}

static void send_unnamed(struct request *request)
{
    struct kernel_entry entry = vnode_hand_out(request->kcache, NULL, &request->attr, true);

    vnode_set_unnamed(entry.vnode, true);
    send_new_file(request, entry);
}

void on_create(struct request *request)
{
    const struct fuse_create_in *arguments = request_arguments(request);

    request_name_new(request, (const char *)(arguments + 1), arguments->mode, arguments->umask);
    request->entry.flags = arguments->flags;
    if (request->header.opcode == FUSE_TMPFILE)
        request_submit(request, run_create_unnamed, send_unnamed);
    else
        request_try(request, run_create_unless_there, send_created, create_failed);
}
