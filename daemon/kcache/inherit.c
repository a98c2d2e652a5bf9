/* Taking over the inodes that a predecessor has handed out, and the names that it knew them by. */
#include <stdlib.h>
#include <string.h>

#include "daemon/kcache/kcache.h"

/* The other flags are about work of the predecessor's own, or are assumed. VNODE_OPEN comes back
 * with the handles. */
#define INHERITED_FLAGS                                                                            \
    (VNODE_DIRECTORY | VNODE_REGULAR | VNODE_SPECIAL | VNODE_UNNAMED | VNODE_STICKY |              \
     VNODE_ATTRS | VNODE_ORPHAN | VNODE_OPEN_LOCK)

static_assert(INHERITED_FLAGS == 0x307e && VNODE_OPEN == 0x200,
              "the saved state's format has changed");

static int inherit_vnode(struct kcache *kcache, const struct saved_vnode *saved,
                         const struct saved_node_id *listed, bool quiescent)
{
    if (!saved->references)
        return 0; /* it was being added or removed */

    struct vnode *vnode = saved->ino ? vnode_inherit(&kcache->vnodes, saved, listed) : NULL;
    if (!vnode)
        return saved_damage("two inodes have one node id");
    vnode->references = saved->references;
    vnode->flags |= (saved->flags & INHERITED_FLAGS) | VNODE_INVALIDATED | VNODE_UNCONFIRMED;
    if (vnode->flags & VNODE_REGULAR)
        vnode->flags |= VNODE_DEMOTED | (quiescent ? VNODE_STALE_PAGES : VNODE_PAGES);

    /* An open file's own hold is taken again by its handles. */
    if (saved->flags & VNODE_OPEN && vnode->references > 1 && vnode->references != VNODE_IMMORTAL)
        vnode->references--;
    open_lock_let_expire(&kcache->open_locks, vnode);
    return 0;
}

static int inherit_vnodes(struct kcache *kcache, const struct saved_view *view)
{
    size_t count = view->header.tables[SAVED_VNODES].count;
    const struct saved_node_id **listed = xalloc((count + 1) * sizeof(struct saved_node_id *));
    int err = 0;

    saved_for_each (id, view, SAVED_NODE_IDS, struct saved_node_id)
        if (id->index <= count)
            listed[id->index] = id;
    saved_for_each (saved, view, SAVED_VNODES, struct saved_vnode)
        if (!err)
            err = inherit_vnode(kcache, saved, listed[saved_index], view->header.front.quiescent);
    free(listed);
    return err;
}

static int inherit_names(struct kcache *kcache, const struct saved_view *view, enum saved_kind kind)
{
    size_t room = kcache->vnodes.saved->tables[kind].extent->stride - sizeof(struct saved_name);

    saved_for_each (saved, view, kind, struct saved_name) {
        if (!memchr(saved->name, '\0', room))
            return saved_damage("a name has no end");
        path_note(&kcache->paths, saved->ino, (struct fs_name){{saved->parent, 0}, saved->name});
    }
    return 0;
}

int kcache_inherit(struct kcache *kcache, const struct saved_view *view)
{
    TRY(inherit_vnodes(kcache, view));

    const struct vnode *root = vnode_by_node_id(&kcache->vnodes, ROOT_NODE_ID);
    if (!root || root->references != VNODE_IMMORTAL || !(root->flags & VNODE_DIRECTORY))
        return saved_damage("it has no root");
    binds_refresh(kcache->open_locks.binds);
    return 0;
}

/* A directory that is not where we take it to be only costs the kernel a move (aliases.h). */
int kcache_inherit_names(struct kcache *kcache, const struct saved_view *view)
{
    struct vnode_table *vnodes = &kcache->vnodes;

    TRY(inherit_names(kcache, view, SAVED_SHORT_NAMES));
    TRY(inherit_names(kcache, view, SAVED_LONG_NAMES));
    for (uint32_t index = 1; index <= vnodes->last; index++) {
        struct vnode *dir = vnode_at(vnodes, index);
        if (dir->flags & VNODE_DIRECTORY && vnode_find(vnodes, dir->ino) == dir)
            directory_inherited(&kcache->aliases, dir,
                                vnode_find(vnodes, path_parent(&kcache->paths, dir->ino)));
    }
    return 0;
}
