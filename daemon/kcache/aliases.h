/* Directories that another node has given a new parent.
 *
 * The kernel has each directory in one place. When a lookup finds it in another, the kernel moves
 * it there, which keeps getcwd true. But the kernel gives up with ESTALE if a lock for that is
 * taken, as one always is inside a rename, and with ELOOP if the move would close a circle.
 *
 * So we note where the kernel has each directory. A thread may try one move at a time, since a call
 * starts over once after ESTALE; its next request about the directory shows that the move worked.
 * Otherwise the directory gets a further vnode, an alias. To each alias, a change that is made
 * through another is like a change on another node.
 *
 * A directory that comes from a file handle is disconnected: it has no place until the kernel has
 * looked its name up and got that very vnode. If another alias has the name, that one lookup gets
 * the handle's alias instead, and the name is not cached meanwhile.
 */
#pragma once

#include "daemon/kcache/dentries.h"

/* A thread's lookup has asked the kernel to move a directory. */
struct directory_move {
    uint32_t thread;
    const struct vnode *dir, *parent;
    uint64_t expiry;
};

/* A thread is about to look up the name that a disconnected alias shares with another. */
struct directory_reconnection {
    uint32_t thread;
    const struct vnode *dir, *parent;
    bool named; /* it has, and may do so once more if that only revalidated the other's dentry */
};

struct aliases {
    const struct kcache_env *env;
    struct dentries *dentries;
    struct hash positions;
    uint64_t path_changes; /* counts the replies that may have made the kernel move a directory */
    struct directory_move moves[256]; /* by thread, as are the next */
    struct directory_reconnection reconnections[256];
};

void aliases_close(struct aliases *aliases);

/* The vnode to hand a directory out as, or NULL if the kernel has it elsewhere. */
struct vnode *directory_if_unmoved(struct aliases *aliases, const struct vnode *parent,
                                   const struct fs_attr *attr);

/* The vnode for a directory that the kernel has elsewhere. The reply must give its attributes no
 * lifetime. */
struct vnode *directory_move(struct aliases *aliases, uint32_t thread, const struct vnode *parent,
                             const struct fs_attr *attr);

/* The kernel is getting the directory by a handle. */
void directory_disconnected(struct aliases *aliases, struct vnode *dir);
bool directory_has_disconnected_alias(const struct aliases *aliases, uint64_t ino);

/* Returns the vnode to hand out as the directory's "..", which `parent` describes. The reply must
 * wait for dentries_drop_changed in that vnode. */
struct vnode *directory_reconnect(struct aliases *aliases, uint32_t thread, struct vnode *dir,
                                  const struct fs_attr *parent);

/* The alias that the thread's lookup has to give to reconnect it, or NULL. */
struct vnode *directory_if_reconnecting(struct aliases *aliases, uint32_t thread,
                                        const struct vnode *parent, const struct fs_attr *attr);

/* Call for every request, with the vnode that it is about. */
void directory_reached(struct aliases *aliases, uint32_t thread, const struct vnode *vnode);

/* A predecessor last saw the directory in that parent. */
void directory_inherited(struct aliases *aliases, struct vnode *dir, const struct vnode *parent);

void directory_forgotten(struct aliases *aliases, const struct vnode *dir);

/* This node changes the vnode, which may be a directory. */
void directory_changed(struct aliases *aliases, const struct vnode *vnode);

/* This node has renamed or removed the inode, which may be a directory. */
void directory_renamed(struct aliases *aliases, uint64_t ino, const struct vnode *from,
                       const struct vnode *to);
