/* The fence seam: making sure that another mount can no longer write to the disk.
 *
 * Each mount has an incarnation, a random nonzero number that is never used again. It names
 * the mount to the lock manager, in the slot table and here. One call runs at a time, and its
 * callback is never called from within it.
 */
#pragma once

#include "disk/format.h"

struct fence_target {
    uint64_t incarnation;
    uint32_t node_id; /* corosync's; 0 on a local volume */
    const char *host;
    bool succeeded; /* a later mount on its node has enrolled, perhaps this one */

    /* Incarnations that are condemned too. A method that has to wait for late writes may shut
     * them out now, so that it need not wait again when their turn comes. */
    const uint64_t *others;
    size_t other_count;
};

struct fence;
typedef void fence_done(void *context, int err);

struct fence_ops {
    /* Makes this mount one that others can fence. Comes before its first write. */
    void (*enroll)(struct fence *fence, uint64_t incarnation, fence_done *done, void *context);

    /* 0: no write of the target's will land from now on, those in flight included. -ENOLINK:
     * this mount has itself been fenced; of two that expel each other, one gets this. Any
     * other error has been logged and is worth a retry. Expelling twice is harmless. */
    void (*expel)(struct fence *fence, const struct fence_target *target, fence_done *done,
                  void *context);

    /* Undoes enroll, after the last write. */
    void (*withdraw)(struct fence *fence, fence_done *done, void *context);

    /* Optional. True only if that mount is known to have ended, which spares watching its
     * heartbeat. */
    bool (*has_ended)(struct fence *fence, const struct fence_target *target);

    /* Abandons a call in progress. Comes before the device is closed. */
    void (*close)(struct fence *fence);
};

struct fence {
    const struct fence_ops *ops;
    enum fence_method method;

    /* Set by the user before `enroll`: names this volume on this node. Fit for a file's name. */
    char post[64];

    /* Set by the user: a mount that was fenced may still be running, so whatever keeps it from
     * writing has to outlast `withdraw`. */
    bool stays_up;
};

static inline const char *fence_method_name(unsigned method)
{
    static const char *const names[FENCE_METHODS] = {
        [FENCE_NONE] = "none",           [FENCE_RESERVATIONS] = "reservations",
        [FENCE_SAME_HOST] = "same-host", [FENCE_AGENT] = "agent",
        [FENCE_MANUAL] = "manual",
    };

    return method < FENCE_METHODS ? names[method] : "unknown";
}
