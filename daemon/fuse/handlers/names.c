/* Requests that find and make names. */
#include <string.h>

#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"

void request_name_new(struct request *request, const char *name, mode_t mode, mode_t umask)
{
    request->entry.name = (struct fs_name){request->ref, name};
    request->entry.new = (struct fs_new){
        .mode = mode,
        .umask = umask,
        .uid = request->header.uid,
        .gid = request->header.gid,
    };
}

struct kernel_entry request_entry(struct request *request, bool lasting)
{
    struct kcache *kcache = request->kcache;
    const struct fs_attr *attr = &request->attr;
    struct kernel_name name = request_kernel_name(request);
    struct vnode *dir = NULL;

    if (S_ISDIR(attr->st.st_mode) &&
        !(dir = directory_if_reconnecting(&kcache->aliases, request->header.pid, name.dir, attr)) &&
        !(dir = directory_if_unmoved(&kcache->aliases, name.dir, attr))) {
        dir = directory_move(&kcache->aliases, request->header.pid, name.dir, attr);
        lasting = false;
    }

    struct kernel_entry entry = vnode_hand_out(kcache, dir, attr, lasting);
    path_note(&kcache->paths, attr->st.st_ino, request->entry.name);
    if (!(dir && directory_has_disconnected_alias(&kcache->aliases, dir->ino)) &&
        dentry_add(&kcache->dentries, name, attr))
        entry.name_timeout = KERNEL_TIMEOUT;
    else
        dentry_remove_negative(&kcache->dentries, name, request->header.opcode == FUSE_LOOKUP);
    return entry;
}

void request_reply_entry(struct request *request, struct kernel_entry entry)
{
    struct fuse_entry_out reply = wire_entry(entry, &request->attr);

    request_reply(request, &reply, sizeof(reply));
}

static void send_entry(struct request *request)
{
    request_reply_entry(request, request_entry(request, true));
}

/* ---- Finding */

int run_lookup(struct request *request, struct txn *txn)
{
    int result = fs_lookup(txn, request->entry.name, &request->attr);
    uint64_t ino;

    /* A report of this wait needs the inode's path. */
    if (result == OP_WAIT && !fs_resolve(txn, request->entry.name, &ino))
        path_note(&request->kcache->paths, ino, request->entry.name);
    return result;
}

/* An entry without a node id is an ENOENT that the kernel may cache. */
static void lookup_failed(struct request *request, int err)
{
    if (err == -ENOENT &&
        dentry_add_negative(&request->kcache->dentries, request_kernel_name(request),
                            account_of(&request->requests->accounts, request->header.uid)))
        request_reply_entry(request, (struct kernel_entry){.name_timeout = KERNEL_TIMEOUT});
    else
        request_fail(request, err);
}

static struct vnode *winner_of(const struct request *request)
{
    return race_winner(&handlers_of(request)->races, request->header.pid, request->entry.name);
}

static int run_lookup_after_race(struct request *request, struct txn *txn)
{
    struct vnode *winner = winner_of(request);

    return winner ? fs_getattr(txn, vnode_ref(winner), &request->attr) : run_lookup(request, txn);
}

/* The name may have gone since, so the kernel may not cache it. */
static void send_winner(struct request *request)
{
    struct kernel_entry entry = vnode_hand_out(request->kcache, NULL, &request->attr, true);

    race_settled(&handlers_of(request)->races, request->header.pid);
    dentry_remove_negative(&request->kcache->dentries, request_kernel_name(request), true);
    request_reply_entry(request, entry);
}

void on_lookup(struct request *request)
{
    request->entry.name = (struct fs_name){request->ref, request_arguments(request)};
    if (wire_is_lookup_of(&request->header, "."))
        on_lookup_self(request);
    else if (wire_is_lookup_of(&request->header, ".."))
        on_lookup_parent(request);
    else if (winner_of(request))
        request_submit(request, run_lookup_after_race, send_winner);
    else
        request_try(request, run_lookup, send_entry, lookup_failed);
}

/* ---- Making */

int run_create(struct request *request, struct txn *txn)
{
    TRY(check_new_mode(request, txn));
    return fs_create(txn, request->entry.name, &request->entry.new, &request->attr);
}

void on_mknod(struct request *request)
{
    const struct fuse_mknod_in *arguments = request_arguments(request);

    request_name_new(request, (const char *)(arguments + 1), arguments->mode, arguments->umask);
    request->entry.new.device = arguments->rdev;
    request_submit(request, run_create, send_entry);
}

void on_mkdir(struct request *request)
{
    const struct fuse_mkdir_in *arguments = request_arguments(request);

    request_name_new(request, (const char *)(arguments + 1), S_IFDIR | arguments->mode,
                     arguments->umask);
    request_submit(request, run_create, send_entry);
}

void on_symlink(struct request *request)
{
    const char *name = request_arguments(request);

    request_name_new(request, name, S_IFLNK | ACCESSPERMS, 0);
    request->entry.new.target = name + strlen(name) + 1;
    request_submit(request, run_create, send_entry);
}

static int run_link(struct request *request, struct txn *txn)
{
    struct vnode *source = request->entry.source;

    TRY(vnode_confirm(request->kcache, txn, source));
    if (source->flags & VNODE_UNNAMED)
        return fs_link_unnamed(txn, vnode_ref(source), request->entry.name, &request->attr);
    return fs_link(txn, vnode_ref(source), request->entry.name, &request->attr);
}

/* The kernel applies these attributes even over a later invalidation. */
static void send_link(struct request *request)
{
    vnode_set_unnamed(request->entry.source, false);
    request_reply_entry(request, request_entry(request, false));
}

void on_link(struct request *request)
{
    const struct fuse_link_in *arguments = request_arguments(request);

    request->entry.name = (struct fs_name){request->ref, (const char *)(arguments + 1)};
    request->entry.source = requests_vnode(request->requests, arguments->oldnodeid);
    request_submit(request, run_link, send_link);
}
