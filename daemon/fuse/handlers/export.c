/* The lookups with which the kernel opens a file handle, for nfsd or open_by_handle_at.
 *
 * A handle is a node id and a generation. If the kernel lacks that inode, it looks "." up in the
 * id, which may come from another node or an earlier mount, or be made up. The reply must have the
 * same id, and the kernel compares the generations. For a directory the kernel then looks ".." up,
 * finds the directory's name there and looks that up, until it has a path from the root.
 */
#include "fs/export.h"

#include "daemon/fuse/handlers/handlers.h"

/* The kernel turns nearly every error into ESTALE, which an NFS client takes for final. nfsd
 * answers ETIMEDOUT with "try again", and by then the export may have moved to a node that works.
 */
static void search_failed(struct request *request, int err)
{
    request_fail(request, request->requests->refusal ? -ETIMEDOUT : err);
}

/* ---- "." */

static int run_find_inode(struct request *request, struct txn *txn)
{
    return fs_find_inode(txn, request->ref, &request->attr);
}

/* The root goes only by ROOT_NODE_ID, which the kernel never has to look up. */
static void send_inode(struct request *request)
{
    struct kcache *kcache = request->kcache;
    const struct fs_attr *attr = &request->attr;
    struct vnode *vnode =
        attr->st.st_ino == request->vnode->ino
            ? NULL
            : vnode_obtain_as(&kcache->vnodes, request->header.nodeid, attr->generation);

    if (!vnode) {
        request_fail(request, -ESTALE);
        return;
    }
    if (S_ISDIR(attr->st.st_mode))
        directory_disconnected(&kcache->aliases, vnode);
    request_reply_entry(request, vnode_hand_out(kcache, vnode, attr, true));
}

void on_lookup_self(struct request *request)
{
    request->ref = (struct fs_ref){node_id_ino(request->header.nodeid), 0};
    request_try(request, run_find_inode, send_inode, search_failed);
}

/* ---- ".." */

static int run_find_parent(struct request *request, struct txn *txn)
{
    return fs_find_parent(txn, request->ref, &request->attr);
}

/* This may have waited, so the attributes get no lifetime. */
static void send_parent(struct request *request)
{
    uint64_t id = vnode_node_id(&request->kcache->vnodes, request->entry.new_dir);

    request_reply_entry(request, (struct kernel_entry){.node_id = id});
}

static void reconnect(struct request *request)
{
    struct kcache *kcache = request->kcache;
    struct vnode *parent =
        directory_reconnect(&kcache->aliases, request->header.pid, request->vnode, &request->attr);

    request->entry.new_dir = vnode_hand_out(kcache, parent, &request->attr, false).vnode;
    if (!dentries_drop_changed(&kcache->dentries, parent, request_waiter(request, send_parent)))
        send_parent(request);
}

void on_lookup_parent(struct request *request)
{
    request_try(request, run_find_parent, reconnect, search_failed);
}
