/* Requests that remove and move names. */
#include <stdio.h>
#include <string.h>

#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"

static struct kernel_name new_name_of(const struct request *request)
{
    return (struct kernel_name){request->entry.new_dir, request->entry.new_name.name};
}

static int rename_checked(struct request *request, struct txn *txn)
{
    /* The kernel would cache the new name as the inode that it takes the old name for. ESTALE
     * makes it look both names up again. */
    TRY(dentry_check(&request->kcache->dentries, txn, request_kernel_name(request)));
    if (request->entry.flags & RENAME_EXCHANGE)
        TRY(dentry_check(&request->kcache->dentries, txn, new_name_of(request)));
    if (request->entry.flags & RENAME_WHITEOUT)
        return fs_rename_leaving(txn, request->entry.name, request->entry.new_name,
                                 request->entry.flags & ~RENAME_WHITEOUT, &request->entry.new,
                                 &request->entry.orphan);
    return fs_rename(txn, request->entry.name, request->entry.new_name, request->entry.flags,
                     &request->entry.orphan);
}

/* This comes after the rename, since asking first would take the locks shared and then upgrade. */
static int note_movers(struct request *request, struct txn *txn)
{
    TRY(fs_resolve(txn, request->entry.new_name, &request->entry.ino));
    if (request->entry.flags & RENAME_EXCHANGE)
        TRY(fs_resolve(txn, request->entry.name, &request->entry.new_ino));
    return 0;
}

static int run_removal(struct request *request, struct txn *txn)
{
    uint32_t opcode = request->header.opcode;
    int result;

    if (request->entry.new_dir)
        TRY(vnode_confirm(request->kcache, txn, request->entry.new_dir));
    TRY(check_sticky(request, txn, request_kernel_name(request)));
    if (request->entry.new_dir && !(request->entry.flags & RENAME_NOREPLACE))
        TRY(check_sticky(request, txn, new_name_of(request)));
    open_locks_set_removing(&request->kcache->open_locks, true);
    if (opcode == FUSE_UNLINK)
        result = fs_unlink(txn, request->entry.name, &request->entry.orphan);
    else if (opcode == FUSE_RMDIR)
        result = fs_rmdir(txn, request->entry.name, &request->entry.orphan);
    else
        result = rename_checked(request, txn);
    open_locks_set_removing(&request->kcache->open_locks, false);
    return !result && request->entry.new_dir ? note_movers(request, txn) : result;
}

static void finish_rename(struct request *request)
{
    struct vnode *dir = request->vnode, *new_dir = request->entry.new_dir;
    bool exchange = request->entry.flags & RENAME_EXCHANGE;

    dentry_move(&request->kcache->dentries, request_kernel_name(request), new_name_of(request),
                exchange);
    directory_changed(&request->kcache->aliases, new_dir);
    directory_renamed(&request->kcache->aliases, request->entry.ino, dir, new_dir);
    path_note(&request->kcache->paths, request->entry.ino, request->entry.new_name);
    if (exchange) {
        directory_renamed(&request->kcache->aliases, request->entry.new_ino, new_dir, dir);
        path_note(&request->kcache->paths, request->entry.new_ino, request->entry.name);
    }
}

static void finish_removal(struct request *request)
{
    struct vnode *last_dir = request->entry.new_dir ? request->entry.new_dir : request->vnode;

    if (request->entry.new_dir)
        finish_rename(request);
    else
        dentry_remove(&request->kcache->dentries, request_kernel_name(request));
    if (request->entry.orphan) {
        directory_renamed(&request->kcache->aliases, request->entry.orphan, last_dir, last_dir);
        open_lock_orphaned(&request->kcache->open_locks, request->entry.orphan);
    }
    request_succeed(request);
}

void on_remove(struct request *request)
{
    request->entry.name = (struct fs_name){request->ref, request_arguments(request)};
    request_submit(request, run_removal, finish_removal);
}

/* RENAME's arguments are the start of RENAME2's. */
void on_rename(struct request *request)
{
    const struct fuse_rename2_in *arguments = request_arguments(request);
    bool has_flags = request->header.opcode == FUSE_RENAME2;
    const char *name =
        (const char *)arguments + (has_flags ? sizeof(*arguments) : sizeof(struct fuse_rename_in));
    struct vnode *new_dir = requests_vnode(request->requests, arguments->newdir);

    request_name_new(request, name, S_IFCHR, 0); /* the mode is a whiteout's */
    request->entry.new_name = (struct fs_name){vnode_ref(new_dir), name + strlen(name) + 1};
    request->entry.new_dir = new_dir;
    request->entry.flags = has_flags ? arguments->flags : 0;
    request_submit(request, run_removal, finish_removal);
}
