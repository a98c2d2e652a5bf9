/* Which inodes are in use here, and so keep an open lock that lets them outlive their last name.
 *
 * A program that has looked a name up goes on to open it by node id. If another node replaced and
 * freed the file in between, the program would meet ESTALE, which no local filesystem gives. So an
 * inode is in use for a while after it was last handed out, as well as while it is open. The
 * program may instead have bind-mounted it, so that while lasts until a scan has ruled that out.
 */
#pragma once

#include "daemon/kcache/binds.h"
#include "daemon/kcache/env.h"

struct open_locks {
    const struct kcache_env *env;
    struct binds *binds;
    struct vnode **expiring; /* those that are in use only because they were handed out lately */
    size_t count, capacity;
    struct timer review;
    bool removing;
    uint64_t *owed; /* inodes for which fs_unused waits until the volume is back */
    size_t owed_count, owed_capacity;
};

/* For the filesystem that has just been mounted as `dev`. */
int open_locks_start(struct open_locks *locks, struct loop *loop, dev_t dev);
void open_locks_close(struct open_locks *locks); /* once the kernel has gone */
void open_locks_destroy(struct open_locks *locks);

/* Answers `in_use` of struct fs_events. After a yes, fs_unused follows in time. */
bool open_lock_wanted(struct open_locks *locks, uint64_t ino);

/* The volume has gone. A program that has looked an inode up may be held up before it opens it, so
 * no open lock expires until a while after open_locks_resume. */
void open_locks_suspend(struct open_locks *locks);

/* Keeps the inode in use likewise, for a request that is being held. */
void open_lock_keep(struct open_locks *locks, struct vnode *vnode);

/* Returns the numbers of the inodes that a new mount of the volume has to keep; to be freed. */
uint64_t *open_locks_list(struct open_locks *locks, size_t *count);

/* The volume is back. */
void open_locks_resume(struct open_locks *locks);

/* Set while an operation removes a name: one that had to wait may come long after its lookup, so
 * every inode that the kernel knows is in use then. */
void open_locks_set_removing(struct open_locks *locks, bool removing);

/* This node has removed the inode's last name. */
void open_lock_orphaned(struct open_locks *locks, uint64_t ino);

/* Whether the kernel's reference may have outlived the inode, since nothing has kept it in use. */
bool vnode_may_be_freed(const struct open_locks *locks, const struct vnode *vnode);

/* Call when the vnode may no longer be pinned. */
void open_lock_let_expire(struct open_locks *locks, struct vnode *vnode);

/* The kernel has forgotten the vnode of which `former` is a copy. */
void open_lock_forgotten(struct open_locks *locks, const struct vnode *former);

/* Whether a program may be using the inode, however long ago it was handed out. */
static inline bool vnode_is_pinned(const struct vnode *vnode)
{
    return vnode->flags & (VNODE_OPEN | VNODE_ORPHAN | VNODE_SPECIAL);
}
