/* What every part of kcache reads and none changes: the kernel's connection, the volume, and the
 * timeouts that the kernel is given. kcache.c fills it in. */
#pragma once

#include "daemon/kcache/vnodes.h"
#include "fs/fs.h"

enum {
    /* The kernel's limit for asynchronous direct I/O, read-ahead and write-back together. It is
     * high so that they queue in the daemon, which can be fair. */
    MOST_BACKGROUND_REQUESTS = 2048,
    MOST_WORKERS = 32, /* in a pool whose jobs cannot wait for each other */
};

/* How long the kernel may cache a name or attributes. The rest of the grace is for the kernel's
 * rounding, and for the caller to wake. */
#define KERNEL_TIMEOUT (DLM_CACHE_GRACE * 9 / 10)

/* How long after a reply we reckon that the kernel may still rely on it. KERNEL_TIMEOUT starts only
 * when the caller runs again, which on a loaded machine takes a while. */
#define REPLY_LIFE (KERNEL_TIMEOUT + SECOND)

struct open_file;

/* Whether the kernel's dropping of a file's pages may be waiting for a request that in turn waits
 * for the cluster. */
enum deadlock_risk {
    DEADLOCK_IMPOSSIBLE,
    DEADLOCK_CONCEIVABLE,
    DEADLOCK_LIKELY,
};

/* What kcache has to ask of the server of requests. */
struct kcache_events {
    /* Serves the requests that the kernel has queued. Never called from within a handler. */
    void (*serve_queued)(void *context);

    enum deadlock_risk (*deadlock_risk)(void *context, const struct open_file *file);
};

struct kcache_env {
    struct clock *clock;
    struct vnode_table *vnodes;
    const struct kcache_events *events;
    void *context;

    int fd;    /* of the FUSE device */
    dev_t dev; /* of the mount */
    bool connected;

    struct fs *fs; /* NULL while the volume is away, and once it has gone */
    bool failed;   /* the volume has stopped for good */
    bool uncached; /* no reply may let the kernel cache a name or attributes */
};

static inline bool volume_is_usable(const struct kcache_env *env)
{
    return env->fs && !env->failed;
}

static inline struct fs_ref vnode_ref(const struct vnode *vnode)
{
    return (struct fs_ref){vnode->ino, vnode->generation};
}

/* The time for a vnode's `handed_out`. It wraps after 49 days, which at worst makes an old vnode
 * look recent for a moment. */
static inline uint32_t vnode_time(const struct kcache_env *env)
{
    return clock_now(env->clock) / MILLISECOND;
}

static inline bool handed_out_within(const struct kcache_env *env, const struct vnode *vnode,
                                     uint64_t time)
{
    return vnode_time(env) - vnode->handed_out < time / MILLISECOND;
}
