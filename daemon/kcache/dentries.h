/* The dentries that the kernel may be caching, and the revalidation that keeps them true.
 *
 * A name that is handed out with a timeout is remembered for REPLY_LIFE. When its directory's lock
 * is demoted, the name becomes suspect. The directory's next GETATTR, holding the lock again, looks
 * each suspect name up and has the kernel drop those that have changed. Only those are dropped,
 * because dropping a name detaches mounts on it and breaks getcwd below it. A negative dentry,
 * which says that a name is missing, is treated in the same way.
 *
 * Dropping a name needs the kernel's lock on the directory, which that GETATTR's own caller may
 * hold. The GETATTR then waits until the names have expired. That stays rare because no name of a
 * directory is cached for a while after a demotion.
 */
#pragma once

#include "base/workers.h"
#include "daemon/kcache/env.h"
#include "daemon/kcache/waiter.h"

/* A name as the kernel has it. */
struct kernel_name {
    struct vnode *dir;
    const char *name;
};

struct dentries {
    const struct kcache_env *env;
    struct workers *workers;
    struct hash names, directories, accounts;
    size_t negative_count; /* of `names` */
    uint64_t seed;
    struct timer sweep;
    unsigned jobs;
    uint64_t timeouts_awaited; /* how often names had to expire since the kernel kept them */
};

void dentries_init(struct dentries *dentries, const struct kcache_env *env,
                   struct workers *workers);
void dentries_close(struct dentries *dentries);

/* Returns whether the kernel may cache that name for KERNEL_TIMEOUT, and if so remembers it. */
bool dentry_add(struct dentries *dentries, struct kernel_name name, const struct fs_attr *attr);

/* The same for a name that is missing. `account` stands for the user who asked, and who gets only a
 * share of all negative dentries. */
bool dentry_add_negative(struct dentries *dentries, struct kernel_name name, uint32_t account);

/* A reply is giving the name an inode, but dentry_add has not recorded that. The reply is either
 * to a LOOKUP, or to a request that has made the name. */
void dentry_remove_negative(struct dentries *dentries, struct kernel_name name, bool by_lookup);

/* This node has removed the name, or renamed it. */
void dentry_remove(struct dentries *dentries, struct kernel_name name);
void dentry_move(struct dentries *dentries, struct kernel_name from, struct kernel_name to,
                 bool exchange);

/* Returns -ESTALE if the kernel takes that name for another inode than it now is. */
int dentry_check(struct dentries *dentries, struct txn *txn, struct kernel_name name);

/* The directory may change without the kernel's knowledge. */
void dentries_invalidate(struct dentries *dentries, struct vnode *dir);
bool dentries_need_revalidation(const struct dentries *dentries, const struct vnode *dir);

/* Finds out which of the directory's suspect names have changed. */
int dentries_revalidate(struct dentries *dentries, struct txn *txn, struct vnode *dir);

/* Counts the directory's names for that inode as changed. */
void dentries_disown(struct dentries *dentries, const struct vnode *dir, uint64_t ino);

/* Has the kernel drop the changed names. Returns true if the waiter has to wait for that. */
bool dentries_drop_changed(struct dentries *dentries, struct vnode *dir, struct waiter *waiter);

/* The kernel has forgotten the directory, and so its names. */
void dentries_forget(struct dentries *dentries, const struct vnode *dir);
