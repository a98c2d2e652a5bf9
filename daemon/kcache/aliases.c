#include "daemon/kcache/aliases.h"

#include <stdlib.h>

#include "daemon/kcache/notify.h"

enum {
    DEEPEST = 4096 /* no move is tried below this */
};

struct directory_position {
    struct hash_link link;      /* by vnode */
    const struct vnode *parent; /* NULL while a move is in doubt, or it is disconnected */
    bool disconnected;
};

static struct directory_position *position_of(const struct aliases *aliases,
                                              const struct vnode *dir)
{
    return hash_find(&aliases->positions, (uintptr_t)dir, struct directory_position, link);
}

static const struct vnode *parent_of(const struct aliases *aliases, const struct vnode *dir)
{
    const struct directory_position *position = position_of(aliases, dir);
    return position ? position->parent : NULL;
}

static struct vnode *put_at(struct aliases *aliases, struct vnode *dir, const struct vnode *parent)
{
    struct directory_position *position = position_of(aliases, dir);

    if (!position) {
        position = xalloc(sizeof(*position));
        hash_insert(&aliases->positions, &position->link, (uintptr_t)dir);
    }
    position->parent = parent;
    position->disconnected = false;
    return dir;
}

void directory_inherited(struct aliases *aliases, struct vnode *dir, const struct vnode *parent)
{
    put_at(aliases, dir, parent);
}

void directory_forgotten(struct aliases *aliases, const struct vnode *dir)
{
    struct directory_position *position = position_of(aliases, dir);

    if (position)
        hash_remove(&aliases->positions, &position->link);
    free(position);
    dentries_forget(aliases->dentries, dir);
}

void aliases_close(struct aliases *aliases)
{
    hash_for_each (position, &aliases->positions, struct directory_position, link)
        free(position);
    hash_destroy(&aliases->positions);
}

static struct vnode *alias_at(const struct aliases *aliases, uint64_t ino,
                              const struct vnode *parent)
{
    vnode_for_each (alias, aliases->env->vnodes, ino)
        if (parent_of(aliases, alias) == parent)
            return alias;
    return NULL;
}

/* ---- File handles */

void directory_disconnected(struct aliases *aliases, struct vnode *dir)
{
    position_of(aliases, put_at(aliases, dir, NULL))->disconnected = true;
}

static struct vnode *disconnected_alias(const struct aliases *aliases, uint64_t ino)
{
    vnode_for_each (alias, aliases->env->vnodes, ino) {
        const struct directory_position *position = position_of(aliases, alias);
        if (position && position->disconnected)
            return alias;
    }
    return NULL;
}

bool directory_has_disconnected_alias(const struct aliases *aliases, uint64_t ino)
{
    return disconnected_alias(aliases, ino);
}

static struct directory_reconnection *reconnection_of(struct aliases *aliases, uint32_t thread)
{
    return &aliases->reconnections[thread % ARRAY_SIZE(aliases->reconnections)];
}

static struct vnode *obtain_parent(struct aliases *aliases, const struct fs_attr *attr)
{
    struct vnode *root = vnode_by_node_id(aliases->env->vnodes, ROOT_NODE_ID);
    if (attr->st.st_ino == root->ino)
        return root;

    struct vnode *parent = vnode_obtain(aliases->env->vnodes, attr->st.st_ino, attr->generation);
    if (!parent->references)
        directory_disconnected(aliases, parent);
    return parent;
}

struct vnode *directory_reconnect(struct aliases *aliases, uint32_t thread, struct vnode *dir,
                                  const struct fs_attr *parent)
{
    struct vnode *holder = obtain_parent(aliases, parent);
    const struct vnode *named = alias_at(aliases, dir->ino, holder);

    if (!named) {
        put_at(aliases, dir, holder);
    } else if (named != dir) {
        directory_disconnected(aliases, dir);
        dentries_disown(aliases->dentries, holder, dir->ino);
        *reconnection_of(aliases, thread) =
            (struct directory_reconnection){thread, dir, holder, false};
    }
    return holder;
}

struct vnode *directory_if_reconnecting(struct aliases *aliases, uint32_t thread,
                                        const struct vnode *parent, const struct fs_attr *attr)
{
    struct directory_reconnection *reconnection = reconnection_of(aliases, thread);

    if (reconnection->thread != thread || reconnection->parent != parent)
        return NULL;
    vnode_for_each (alias, aliases->env->vnodes, attr->st.st_ino) {
        if (alias == reconnection->dir && alias->generation == attr->generation) {
            reconnection->named = true;
            return alias;
        }
    }
    return NULL;
}

/* ---- Lookups */

struct vnode *directory_if_unmoved(struct aliases *aliases, const struct vnode *parent,
                                   const struct fs_attr *attr)
{
    struct vnode *dir = vnode_obtain(aliases->env->vnodes, attr->st.st_ino, attr->generation);
    struct vnode *unmoved = dir->references ? alias_at(aliases, dir->ino, parent) : NULL;
    if (unmoved)
        return unmoved;

    struct vnode *unplaced = dir->references ? disconnected_alias(aliases, dir->ino) : dir;
    return unplaced ? put_at(aliases, unplaced, parent) : NULL;
}

static bool may_lie_within(const struct aliases *aliases, const struct vnode *dir,
                           const struct vnode *ancestor)
{
    for (unsigned depth = 0; depth < DEEPEST && dir && dir != ancestor; depth++) {
        if (vnode_node_id(aliases->env->vnodes, dir) == ROOT_NODE_ID)
            return false;
        dir = parent_of(aliases, dir);
    }
    return true;
}

static struct directory_move *move_of(struct aliases *aliases, uint32_t thread)
{
    return &aliases->moves[thread % ARRAY_SIZE(aliases->moves)];
}

struct vnode *directory_move(struct aliases *aliases, uint32_t thread, const struct vnode *parent,
                             const struct fs_attr *attr)
{
    struct vnode *dir = vnode_find(aliases->env->vnodes, attr->st.st_ino);
    struct directory_move *move = move_of(aliases, thread);
    uint64_t now = clock_now(aliases->env->clock);

    if (!thread || now < move->expiry || may_lie_within(aliases, parent, dir))
        return put_at(aliases, vnode_add_alias(aliases->env->vnodes, dir), parent);
    *move = (struct directory_move){thread, dir, parent, now + REPLY_LIFE};
    aliases->path_changes++;
    return put_at(aliases, dir, NULL);
}

void directory_reached(struct aliases *aliases, uint32_t thread, const struct vnode *vnode)
{
    struct directory_reconnection *reconnection = reconnection_of(aliases, thread);
    struct directory_move *move = move_of(aliases, thread);

    if (reconnection->named && reconnection->thread == thread && reconnection->parent != vnode)
        *reconnection = (struct directory_reconnection){0};
    if (move->dir != vnode || move->thread != thread)
        return;
    struct directory_position *position = position_of(aliases, vnode);
    if (position && !position->parent && clock_now(aliases->env->clock) < move->expiry)
        position->parent = move->parent;
    *move = (struct directory_move){0};
}

/* ---- This node's own changes */

static void invalidate_others(struct aliases *aliases, uint64_t ino, const struct vnode *except)
{
    vnode_for_each (alias, aliases->env->vnodes, ino) {
        if (alias != except) {
            dentries_invalidate(aliases->dentries, alias);
            vnode_invalidate_attrs(aliases->env, alias);
        }
    }
}

void directory_changed(struct aliases *aliases, const struct vnode *vnode)
{
    invalidate_others(aliases, vnode->ino, vnode);
}

void directory_renamed(struct aliases *aliases, uint64_t ino, const struct vnode *from,
                       const struct vnode *to)
{
    const struct vnode *any = vnode_find(aliases->env->vnodes, ino);
    if (!any || !(any->flags & VNODE_DIRECTORY))
        return;

    struct vnode *moved = alias_at(aliases, ino, from);
    aliases->path_changes++;
    if (moved)
        put_at(aliases, moved, to);
    invalidate_others(aliases, ino, moved);
}
