/* Keeping the kernel's caches true.
 *
 * The kernel caches attributes, names and pages, and answers from them without asking. Before
 * another node may change an inode, we must see to it that no call which starts later is answered
 * so. The catch is that the kernel drops a name or a page only under a lock of its own, which a
 * request may hold while it waits for the very cluster lock that we are demoting. So:
 *
 *   1. Attributes are invalidated at once, which never blocks (demote.h). Every later path walk
 *      through a directory, and every read of a file, then begins with a GETATTR.
 *   2. That GETATTR revalidates. It is answered only once the names that have changed (dentries.h)
 *      or the pages (files.h) are gone, which a worker thread sees to.
 *   3. Until then every other reply gives that inode's attributes no lifetime, or the kernel would
 *      not send the GETATTR (inodes.c).
 *
 * Mappings and sendfile send no GETATTR, so a demotion also waits for the pages to go
 * (pagecache.h). For a daemon that is frozen or cut off, names and attributes expire after
 * KERNEL_TIMEOUT, and pages are dropped when the lease ends (expiry.h).
 */
#pragma once

#include "daemon/kcache/aliases.h"
#include "daemon/kcache/demote.h"
#include "daemon/kcache/expiry.h"
#include "daemon/kcache/open_locks.h"
#include "daemon/kcache/paths.h"
#include "daemon/kcache/prune.h"

/* Each part uses only parts that come before it. */
struct kcache {
    struct vnode_table vnodes;
    struct kcache_env env;
    struct workers *name_workers, *page_workers;
    struct path_cache paths;
    struct open_locks open_locks;
    struct pruner pruner;
    struct dentries dentries;
    struct aliases aliases;
    struct open_files files;
    struct lease_expiry expiry;
    struct invalidations invalidations;
};

/* ---- kcache.c, in the order of a mount's life */

/* Logs the cause of a failure. kcache_close and kcache_destroy follow in either case. */
int kcache_init(struct kcache *kcache, struct loop *loop, struct saved_state *saved,
                const struct kcache_events *events, void *context);

void kcache_bind(struct kcache *kcache, struct fs *fs);

/* The volume has gone. Saved pages that have been compared are kept if it has been `parked`. */
void kcache_unbind(struct kcache *kcache, bool parked);

void kcache_discard_saved_pages(struct kcache *kcache);

/* Other nodes may change anything while the volume is away, so nothing cached is trusted. */
void kcache_invalidate_all(struct kcache *kcache);

/* Invalidates the attributes of the vnodes from that index on, until the deadline. Returns the
 * index to go on from, or 0 after the last. */
uint32_t kcache_invalidate_attrs(struct kcache *kcache, uint32_t from, uint64_t deadline);

/* `fd` has been mounted as `dev`. Then the root is added, or a predecessor's vnodes are. */
int kcache_connect(struct kcache *kcache, struct loop *loop, int fd, dev_t dev);

/* Call before each step of the loop. */
void kcache_watch_lease(struct kcache *kcache, struct open_table *table);

/* The volume has stopped, so the kernel must answer nothing more from its caches. */
void kcache_fail(struct kcache *kcache);

void kcache_disconnect(struct kcache *kcache);
bool kcache_busy(const struct kcache *kcache);

/* When it is not busy and no file is open. Nothing is in use afterwards. */
void kcache_close(struct kcache *kcache);
void kcache_destroy(struct kcache *kcache);

/* ---- inherit.c: what a predecessor has told the kernel. Logs what is wrong with its state. */

int kcache_inherit(struct kcache *kcache, const struct saved_view *view);

/* After the handles, since the path cache keeps the names of open files. */
int kcache_inherit_names(struct kcache *kcache, const struct saved_view *view);

/* ---- inodes.c: what replies tell the kernel of inodes */

struct kernel_entry {
    struct vnode *vnode;
    uint64_t node_id;
    uint64_t attr_timeout, name_timeout;
};

/* For a reply that gives the kernel these attributes. Returns how long the kernel may trust them,
 * which is not at all unless they are `lasting`. */
uint64_t vnode_describe(struct kcache *kcache, struct vnode *vnode, const struct fs_attr *attr,
                        bool lasting);

/* For a reply that gives the kernel an ACL, or the lack of one. It keeps that without a timeout. */
void vnode_describe_acl(struct vnode *vnode);

/* For a reply that also names the inode, which the kernel will FORGET in the end. A directory's
 * vnode comes from aliases.h; for any other inode NULL will do. `name_timeout` is left at 0. */
struct kernel_entry vnode_hand_out(struct kcache *kcache, struct vnode *vnode,
                                   const struct fs_attr *attr, bool lasting);

/* Comes before an operation's first use of the vnode. Returns -ESTALE if its inode has been freed,
 * whatever has been written in its place. */
int vnode_confirm(struct kcache *kcache, struct txn *txn, struct vnode *vnode);

/* This node has changed the vnode. If it is a file's, its aliases must not hide that. */
void vnode_file_changed(struct kcache *kcache, const struct vnode *vnode);

void vnode_set_unnamed(struct vnode *vnode, bool unnamed);
void vnode_release(struct kcache *kcache, struct vnode *vnode, uint64_t count);

void inodes_add_root(struct kcache *kcache);
void inodes_forget_all(struct kcache *kcache); /* the kernel sends no FORGET at an unmount */
