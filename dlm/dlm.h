/* The lock manager, as its user sees it. parts.h maps the inside.
 *
 * A lock has a 64-bit name and LOCK_SUBLOCKS sub-locks, each held shared or exclusive on its own.
 * A request names the sub-locks that it needs, and others that it would take opportunistically.
 * It is granted once the needed ones are free, together with every opportunistic one that is.
 * When a needed sub-lock is revoked, its holder demotes the opportunistic ones too, except those
 * that it has used lately. So a node that works alone gets a whole lock for one message, and nodes
 * that work on different sub-locks soon need no messages.
 *
 * What is granted stays cached until another node needs it. Operations are atomic, so nothing
 * is ever "unlocked": only an operation that has to wait keeps what it has gathered, and it
 * yields that to an older operation.
 *
 * No callback is called from within a function of this header, except `free_lock` from
 * dlm_destroy. Of the callbacks, only `failed` and `left` may call dlm_destroy.
 */
#pragma once

#include "base/clock.h"
#include "dlm/lockset.h"

enum lock_mode {
    LOCK_NONE,
    LOCK_SHARED,
    LOCK_EXCLUSIVE,
};

struct dlm;
struct lock;
struct transport;

/* ---- Versions of the protocol
 *
 * Each epoch runs the newest version that all of its members speak. The version therefore falls
 * when an older mount joins, and rises once the last such mount has left or been recovered. */

enum dlm_protocol {
    DLM_PROTOCOL_1 = 1,
    DLM_PROTOCOL_2, /* members compare their tables */
    DLM_PROTOCOL_NEWEST = DLM_PROTOCOL_2,
};

/* The version of the latest epoch; the first version until this node has joined. */
enum dlm_protocol dlm_protocol(const struct dlm *dlm);

/* ---- Membership */

enum {
    DLM_HOST_BYTES = 65 /* with the NUL */
};

struct dlm_events {
    /* Locks may be requested from now on. */
    void (*joined)(void *context);

    /* The join failed or this node has been evicted; the cause has been logged. Nothing is
     * granted any more, and the user must write nothing more. */
    void (*failed)(void *context, int err);

    /* dlm_leave has finished. */
    void (*left)(void *context);

    /* The sub-locks can no longer be acquired above `keep`. The user makes its changes visible,
     * drops what it may no longer cache, and calls lock_demoted, perhaps at once. One demotion
     * of a lock runs at a time. */
    void (*demote)(void *context, struct lock *lock, const struct lock_set *sublocks,
                   enum lock_mode keep);

    /* Nothing of the lock is held, open or awaited, and it is about to be freed. */
    void (*free_lock)(void *context, struct lock *lock);

    /* Another node has dropped an open lock, has left, or has been recovered. */
    void (*open_locks_dropped)(void *context);

    /* This node is to fence a dead member and replay its journal, and then call dlm_recovered.
     * Until then the dead member's locks stay taken. One recovery runs at a time. It must
     * not wait for a lock: none is granted while a member that may be running is unfenced. */
    void (*recover)(void *context, uint64_t incarnation, uint32_t node_id);

    /* dlm_lease_valid has turned true again. */
    void (*lease_renewed)(void *context);
};

struct dlm_config {
    struct clock *clock;
    struct transport *transport; /* stays the caller's, to close after dlm_destroy */
    uint64_t incarnation;        /* of this mount: random and nonzero */
    size_t cached_locks;         /* beyond this many, the least recently used are demoted */
    const struct dlm_events *events;
    void *context;
    const char *host;           /* for the others to fence it by; may be NULL */
    enum dlm_protocol protocol; /* the newest to speak; 0 for DLM_PROTOCOL_NEWEST */
};

/* How long a user may let others (the kernel) answer from what it read under a valid lease. */
#define DLM_CACHE_GRACE SECOND

struct dlm *dlm_join(const struct dlm_config *config);

/* Gives up everything without demoting: the user's changes are all on disk. */
void dlm_leave(struct dlm *dlm);

/* Drops out with everything still held, so that the others recover this node as a dead one. No
 * event follows, and file lock requests fail. */
void dlm_abandon(struct dlm *dlm);

/* Without dlm_leave first, the others see a death. Calls `free_lock` for every lock. */
void dlm_destroy(struct dlm *dlm);

/* While this is false the node may have been evicted: it must not answer from its caches. */
bool dlm_lease_valid(struct dlm *dlm);
uint64_t dlm_lease_end(const struct dlm *dlm); /* when it turns false, unless it is renewed */

/* Whether that mount is a member, counting a dead member that awaits recovery. */
bool dlm_knows(const struct dlm *dlm, uint64_t incarnation);
const char *dlm_host(const struct dlm *dlm, uint64_t incarnation); /* "" for an unknown mount */

/* Whether a running member other than that mount is on that node and host. */
bool dlm_has_successor(const struct dlm *dlm, uint64_t incarnation, uint32_t node_id,
                       const char *host);

uint32_t dlm_node_id(const struct dlm *dlm);
bool dlm_is_standalone(const struct dlm *dlm); /* no other node can ever join */

/* Steps of a recovery. dlm_fenced is optional, and lets grants go on during the replay. */
void dlm_fenced(struct dlm *dlm, uint64_t incarnation);
void dlm_recovered(struct dlm *dlm, uint64_t incarnation);

/* From when a dead member can no longer answer from its caches; 0 for a mount that is no member. */
uint64_t dlm_caches_expire(struct dlm *dlm, uint64_t incarnation);

struct dlm_stats {
    uint64_t requests, revocations;            /* made by this node; demotions that others caused */
    uint64_t messages_sent, messages_received; /* without heartbeats and their acks */
    uint64_t heartbeats_sent;                  /* with acks */
    uint64_t waits, waited; /* granted requests that queued behind another node; their time */
    uint64_t cached_locks, members;
};

struct dlm_stats dlm_stats(const struct dlm *dlm);

/* ---- Locks */

/* Finds or makes the local state of a lock. It lasts until `free_lock`. */
struct lock *dlm_lock(struct dlm *dlm, uint64_t name);
struct lock *dlm_find_lock(struct dlm *dlm, uint64_t name);
uint64_t lock_name(const struct lock *lock);

/* A pointer for the user, at first NULL. */
void **lock_user(struct lock *lock);

/* The sub-locks that can be acquired in `mode` without waiting. */
const struct lock_set *lock_usable(const struct lock *lock, enum lock_mode mode);

/* The usable sub-locks, plus those whose demotion is under way. */
const struct lock_set *lock_held(const struct lock *lock, enum lock_mode mode);

/* Whether another node has lately revoked this sub-lock from us, or any sub-lock of the lock. */
bool sublock_contended(const struct lock *lock, unsigned sublock);
bool lock_contended(const struct lock *lock);

/* For as long as the lock lasts, it is not given up to keep within `cached_locks`. */
void lock_keep_cached(struct lock *lock);

/* How many other nodes hold the sub-lock. */
unsigned lock_other_holders(const struct lock *lock, unsigned sublock);

/* Ends a demotion. `open_locks` are those of its sub-locks whose inodes the user still has open.
 * Open locks are published with the release, and block nobody. */
void lock_demoted(struct lock *lock, const struct lock_set *open_locks);

/* Withdraws a published open lock. Cheap if there is none. */
void open_lock_drop(struct lock *lock, unsigned sublock);

/* Whether another node, even a dead one that awaits recovery, has an open lock on the sub-lock.
 * No open lock can appear while we hold the sub-lock exclusively. */
bool open_lock_held_elsewhere(const struct lock *lock, unsigned sublock);

/* All such sub-locks of the lock of that name. */
struct lock_set dlm_open_elsewhere(const struct dlm *dlm, uint64_t name);

/* ---- Lockers: one for each operation */

/* Some of 64 neighbouring sub-locks, acquired or asked for. */
struct lock_use {
    uint64_t name, mask;
    uint32_t request;
    uint8_t word, mode;
};

struct locker {
    void (*wake)(struct locker *locker); /* something that it asked for has been granted */
    bool background; /* no program waits for it, so it earns this node no longer hold time */

    /* The rest is the lock manager's, and starts out zero. */
    struct lock_cache *cache;
    struct list link, wake_link;
    uint64_t age;
    bool parked, asking;
    size_t use_count, use_capacity;
    struct lock_use *more_uses, first_uses[8];
};

/* Returns true if every needed sub-lock is usable, and counts that as a use. Otherwise asks for
 * them, and for `opportunistic` (NULL: all sub-locks), unless an equal request is under way. */
bool lock_acquire(struct locker *locker, struct lock *lock, unsigned sublock, enum lock_mode mode,
                  const struct lock_set *opportunistic);
bool lock_acquire_set(struct locker *locker, struct lock *lock, const struct lock_set *need,
                      enum lock_mode mode, const struct lock_set *opportunistic);

/* Asks for a sub-lock ahead of need. Nobody is woken. */
void lock_prefetch(struct lock *lock, unsigned sublock, enum lock_mode mode);

/* The operation waits. What it has acquired or asked for since it last restarted is pinned
 * against younger operations, on whichever node. Its first wait gives it its age. */
void locker_park(struct locker *locker);

/* The operation runs again from the top, or waits for something that may take other locks:
 * its pins and its interest in requests go, and its age stays. */
void locker_restart(struct locker *locker);

/* The operation is over. */
void locker_finish(struct locker *locker);

/* Pins a usable sub-lock against younger writers than `owner`, however often that restarts. `pins`
 * is a locker of its own, which never asks for anything. locker_finish ends its pins. */
void locker_pin(struct locker *pins, struct locker *owner, struct lock *lock, unsigned sublock);

/* A locker that has never waited is the youngest. */
static inline bool locker_is_older(const struct locker *locker, const struct locker *other)
{
    return locker->age && locker->age < other->age;
}
