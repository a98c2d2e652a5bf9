/* What the kernel has been told of each inode, and how many references to it there are. */
#include "daemon/kcache/kcache.h"
#include "daemon/kcache/notify.h"
#include "daemon/kcache/sizes.h"
#include "fs/export.h"

uint64_t vnode_describe(struct kcache *kcache, struct vnode *vnode, const struct fs_attr *attr,
                        bool lasting)
{
    struct open_file *file = open_file_find(&kcache->files, vnode);

    if (vnode->flags & VNODE_DIRECTORY) {
        lasting = lasting && !dentries_need_revalidation(&kcache->dentries, vnode);
        if (attr->st.st_mode & S_ISVTX)
            vnode->flags |= VNODE_STICKY;
    } else if (file) {
        size_described(file, attr->st.st_size);
        /* An invalidation makes the kernel ignore a reply, and uncached attributes need none. */
        lasting = lasting && !pages_are_stale(&file->pages) && !attr->contended;
        /* A read that has to fail must not be answered from pages. */
        lasting = lasting && !file->lost_handles && !file->hides_loss;
    }
    if (!lasting || attr->fleeting || kcache->env.uncached)
        return 0;
    vnode->flags |= VNODE_ATTRS;
    return KERNEL_TIMEOUT;
}

void vnode_describe_acl(struct vnode *vnode)
{
    vnode->flags |= VNODE_ATTRS;
}

struct kernel_entry vnode_hand_out(struct kcache *kcache, struct vnode *vnode,
                                   const struct fs_attr *attr, bool lasting)
{
    mode_t mode = attr->st.st_mode;

    if (!vnode)
        vnode = vnode_obtain(&kcache->vnodes, attr->st.st_ino, attr->generation);
    vnode_hold(vnode);
    if (attr->st.st_nlink)
        vnode->flags &= ~VNODE_UNCONFIRMED;
    vnode->handed_out = vnode_time(&kcache->env);
    prune_consider(&kcache->pruner);
    if (S_ISDIR(mode))
        vnode->flags |= VNODE_DIRECTORY;
    if (S_ISREG(mode))
        vnode->flags |= VNODE_REGULAR;
    if (S_ISFIFO(mode) || S_ISCHR(mode) || S_ISBLK(mode))
        vnode->flags |= VNODE_SPECIAL;
    return (struct kernel_entry){
        .vnode = vnode,
        .node_id = vnode_node_id(&kcache->vnodes, vnode),
        .attr_timeout = vnode_describe(kcache, vnode, attr, lasting),
    };
}

/* To find the inode counts as a lookup. So a working directory that nodes take turns at is in use
 * at each handover, and need not be confirmed after it. */
int vnode_confirm(struct kcache *kcache, struct txn *txn, struct vnode *vnode)
{
    struct fs_attr attr;

    if (!vnode_may_be_freed(&kcache->open_locks, vnode))
        return 0;
    TRY(fs_find_inode(txn, vnode_ref(vnode), &attr));
    if (attr.st.st_nlink) {
        vnode->flags &= ~VNODE_UNCONFIRMED;
        vnode->handed_out = vnode_time(&kcache->env);
    }
    return 0;
}

void vnode_file_changed(struct kcache *kcache, const struct vnode *vnode)
{
    vnode_for_each (alias, &kcache->vnodes, vnode->ino) {
        if (alias != vnode && !(alias->flags & VNODE_DIRECTORY)) {
            vnode_invalidate_attrs(&kcache->env, alias);
            files_invalidate(&kcache->files, alias);
        }
    }
}

void vnode_set_unnamed(struct vnode *vnode, bool unnamed)
{
    vnode->flags = (vnode->flags & ~VNODE_UNNAMED) | (unnamed ? VNODE_UNNAMED : 0);
}

void vnode_release(struct kcache *kcache, struct vnode *vnode, uint64_t count)
{
    struct vnode former = *vnode;

    if (vnode->references == VNODE_IMMORTAL)
        return;
    assert(count <= vnode->references);
    vnode->references -= count;
    if (vnode->references)
        return;
    vnode_remove(&kcache->vnodes, vnode);
    path_forgotten(&kcache->paths, former.ino);
    if (former.flags & VNODE_DIRECTORY)
        directory_forgotten(&kcache->aliases, vnode);
    open_lock_forgotten(&kcache->open_locks, &former);
}

void inodes_add_root(struct kcache *kcache)
{
    struct fs_ref ref = fs_root(kcache->env.fs);
    struct vnode *root = vnode_add_root(&kcache->vnodes, ref.ino, ref.generation);

    root->references = VNODE_IMMORTAL;
    root->flags |= VNODE_DIRECTORY;
}

/* The table is emptied first, since fs_unused may ask again whether an inode is in use. */
void inodes_forget_all(struct kcache *kcache)
{
    struct vnode_table gone = kcache->vnodes;

    kcache->vnodes = (struct vnode_table){0};
    for (uint32_t index = 1; index <= gone.last; index++)
        open_lock_forgotten(&kcache->open_locks, vnode_at(&gone, index));
    vnode_table_destroy(&gone);
}
