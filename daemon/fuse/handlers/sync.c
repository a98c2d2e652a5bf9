/* Making changes durable: those to one inode, or all that this node has made.
 *
 * Most kernels keep syncfs from a FUSE daemon, so an fsync of the volume's root and an ioctl stand
 * in for it. Before those two the kernel has not written back what was stored to mappings.
 */
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"

static int run_sync(struct request *request, struct txn *txn)
{
    return (request->sync.data_only ? fs_sync_data : fs_sync)(txn, request->sync.ref,
                                                              &request->sync.progress);
}

static void synced(struct request *request)
{
    if (request_report_loss(request, false))
        return;
    changes_synced(&request->requests->changes, request->sync.ref.ino, request->sync.serial);
    request->sync.then(request);
}

void request_sync(struct request *request, struct handle *handle, request_step *next)
{
    request->sync.ref = handle ? vnode_ref(handle->file->vnode) : request->ref;
    request->sync.progress.errors.cursor = handle ? &handle->sync_cursor : NULL;
    request->sync.serial = request->requests->changes.serial;
    request->sync.then = next;
    request_submit(request, run_sync, synced);
}

void request_sync_if_asked(struct request *request, struct handle *handle, request_step *next)
{
    if ((handle && handle->sync) || request->requests->sync || caller_is_nfsd(request))
        request_sync(request, handle, next);
    else
        next(request);
}

/* Pages that were saved from mappings can be merged only under a lease. */
static int run_sync_volume(struct request *request, struct txn *txn)
{
    struct open_files *files = &request->kcache->files;
    bool unmerged = files->pagecache.saved_pages, lease_expired = request->kcache->expiry.expired;

    if (unmerged && !lease_expired && !request->sync.progress.sequence)
        hash_for_each (file, &files->by_vnode, struct open_file, link)
            TRY(pages_await_merge(&file->pages, txn));
    TRY(fs_sync_volume(txn, &request->sync.progress));
    return unmerged && lease_expired ? -EIO : 0;
}

static void volume_synced(struct request *request)
{
    if (request_report_loss(request, true))
        return;
    changes_all_synced(&request->requests->changes, request->sync.serial);
    request->sync.then(request);
}

/* The host's sync(2) waits for this operation, which therefore must not wait for quorum. Like
 * the periodic commit it can do without: it needs no lock, and a node that has been fenced cannot
 * write. */
static void sync_volume(struct request *request)
{
    request->leaseless = true;
    request->sync.serial = request->requests->changes.serial;
    request_submit(request, run_sync_volume, volume_synced);
}

/* Each file's drop is waited for once, so that those who go on writing cannot prolong the sync. */
static void await_mappings(struct request *request)
{
    for (const struct vnode *vnode; (vnode = request->sync.files[request->sync.awaited_files++]);) {
        struct open_file *file = open_file_find(&request->kcache->files, vnode);
        if (file && request_await_pages(request, file, await_mappings))
            return;
    }
    sync_volume(request);
}

void request_sync_all(struct request *request, request_step *next)
{
    struct vnode **vnodes = files_list(&request->kcache->files), **kept = vnodes;

    for (struct vnode **vnode = vnodes; *vnode; vnode++) {
        struct open_file *file = open_file_find(&request->kcache->files, *vnode);
        if (file && file->updaters) {
            open_file_invalidate(file);
            *kept++ = *vnode;
        }
    }
    *kept = NULL;
    request->sync.files = vnodes;
    request->sync.then = next;
    await_mappings(request);
}

static void sync_all_for_root(struct request *request)
{
    request_sync_all(request, request_succeed);
}

/* To take the root's lock makes another node commit what it has changed there. */
void on_fsync(struct request *request)
{
    const struct fuse_fsync_in *arguments = request_arguments(request);
    struct handle *handle = request_use_handle(request, arguments->fh);

    if (request->header.nodeid == FUSE_ROOT_ID) {
        request->sync.progress.errors.cursor = &handle->sync_cursor;
        request_submit(request, run_getattr, sync_all_for_root);
    } else {
        request->sync.data_only = arguments->fsync_flags & FUSE_FSYNC_FDATASYNC;
        request_sync(request, handle, request_succeed);
    }
}

void on_syncfs(struct request *request)
{
    request->sync.then = request_succeed;
    sync_volume(request);
}
