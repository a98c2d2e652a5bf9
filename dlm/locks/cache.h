/* The lock cache: what this node may use, what it has asked for, and when it gives way. Each of
 * these files calls only those above it:
 *
 *   table.c     the replicated table, which decides the grants
 *   activity.c  what has happened to a lock lately: use, contention, minimum hold times
 *   cache.c     locks, and their requests, grants, releases and open locks
 *   locker.c    operations: acquiring, pinning and waking
 *   demote.c    when to give up what
 *
 * Invariant: `usable` lies within `held`, and `held` within what every unfenced member's table
 * records for us. Sub-locks enter the tables first, and `held` and `usable` once the grant is
 * stable. They leave `usable` when a demotion begins, `held` when it ends, and the tables when
 * the release is applied.
 */
#pragma once

#include "dlm/locks/table.h"
#include "dlm/membership/epoch.h"
#include "dlm/waits.h"

#define COARSE_TICK (50 * MILLISECOND)

/* Sub-locks for which something happened in this second or the last. */
struct recent {
    uint64_t second;
    struct lock_set current, previous;
};

struct lock_request {
    struct list link, cache_link; /* in its lock's requests, and in the cache's */
    struct lock *lock;
    enum {
        REQUEST_UNSENT,
        REQUEST_SENT,
        REQUEST_GRANTED /* but not yet stable */
    } state;
    struct table_request asked;
    uint64_t made_at;
    bool cut_short;    /* made for a program while we were still demoting those sub-locks */
    bool queued;       /* the table did not grant it at once */
    unsigned obstacle; /* the sub-lock that was in the way then */

    /* Once granted. */
    struct list grant_link;
    struct holding grant;
    uint64_t position, granted_at;
};

/* A minimum hold time, for which a grant's needed sub-locks are not revoked. */
struct hold_time {
    struct list link;
    struct lock_set sublocks;
    uint64_t length, longest_pause;
    uint64_t start, last_use; /* both the time of the grant, until the first use */
    uint64_t awaited_at;      /* when it first kept another node waiting, or 0 */
    bool used;
};

enum lock_state {
    LOCK_STEADY,
    LOCK_DEMOTING,  /* the user is at work */
    LOCK_RELEASING, /* our release has not come back yet */
};

struct lock {
    struct hash_link link; /* by name */
    struct lock_cache *cache;
    void *user;
    uint64_t used_at;           /* by the cache's `coarse_now` */
    uint64_t revoked_in_use_at; /* when another node last needed a sub-lock that was used lately */
    bool idle;                  /* it has not been used since then */
    bool kept;                  /* see lock_keep_cached */
    struct list hold_times;
    struct holding usable;
    struct recent used;

    struct holding held;
    struct lock_set open_locks;
    struct list requests;
    struct recent revoked;
    uint64_t handover_cost;

    /* While nodes take turns (see activity.c), until these times a hold time allows no pause, and
     * a writer is also given the exclusive sub-locks that have been used lately. */
    uint64_t prompt_until, migratory_until;

    enum lock_state state;
    struct lock_set demoted; /* down to `keep`, unless the lock is steady */
    enum lock_mode keep;
    uint64_t demotion_began;

    struct list cached_link, wanted_link, closed_link, spare_link;
};

struct lock_cache {
    struct endpoint *endpoint;
    struct epoch *epoch;
    struct table table;

    struct hash locks;
    struct list cached;    /* locks that hold something, least recently used first */
    struct list wanted;    /* locks that another node may be waiting for */
    struct list closed;    /* locks that have lost an open lock, which is yet to be published */
    struct list spare;     /* locks that may be fit to free */
    struct list lingering; /* spare locks that are kept for their record of contention */
    uint64_t linger_until;
    bool open_locks_dropped; /* that event is due */

    struct list requests; /* all of them, oldest first */
    struct list grants;   /* requests awaiting stability, in order */
    struct list lockers;  /* that are parked or have asked for something */
    struct list woken;
    uint64_t last_age; /* a logical clock, which every request that we see moves on */
    uint32_t last_request;

    uint64_t coarse_now; /* within COARSE_TICK, or NEVER; spares lock_acquire reading the clock */
    struct timer coarse_timer;
    struct dlm_stats stats; /* those about locks */
    struct contended contended[CONTENDED_MAX];
};

static inline uint64_t lock_now(const struct lock *lock)
{
    return endpoint_now(lock->cache->endpoint);
}

/* ---- activity.c */

/* Brings `used_at`, `used` and the lock's place among the cached up to date. */
void lock_touch(struct lock *lock);

/* Notes that `needed` is about to be demoted for other nodes. Returns the sub-locks that are in
 * use, and so should not go with it. */
struct lock_set lock_revoke(struct lock *lock, const struct lock_set *needed, enum lock_mode keep);

void hold_time_begin(const struct lock_request *request);
void hold_time_use(struct lock *lock, unsigned word, uint64_t mask);

/* This node asks for those sub-locks. If it shares them, its pause is a wait for the upgrade. */
void hold_times_shorten(struct lock *lock, const struct lock_set *sublocks);

/* The sub-locks that may not be revoked yet. A sub-lock in `busy` does not count as idle. */
struct lock_set hold_times_running(const struct lock *lock, const struct lock_set *busy,
                                   uint64_t now);

/* Another node waits for those sub-locks: has the cache settle when a hold time of theirs ends. */
void hold_times_await(struct lock *lock, const struct lock_set *sublocks,
                      const struct lock_set *busy, uint64_t now);
void hold_times_end(struct lock *lock, const struct lock_set *sublocks); /* which are demoted */

void count_wait(const struct lock_request *request); /* which was queued, and has been granted */

/* ---- cache.c */

void lock_cache_init(struct lock_cache *cache, struct epoch *epoch);
void lock_cache_destroy(struct lock_cache *cache);
void lock_cache_apply(struct lock_cache *cache, unsigned member, enum change change,
                      struct reader *reader);
void lock_cache_remove_member(struct lock_cache *cache, unsigned member);
void lock_cache_write_table(struct lock_cache *cache, struct writer *snapshot);
void lock_cache_adopt_table(struct lock_cache *cache, const struct table *table);
void lock_cache_resume(struct lock_cache *cache, bool joining);
void lock_cache_settle(struct lock_cache *cache);
void open_locks_settle(struct lock_cache *cache);

/* Returns the id of a request, new or under way, that will bring `need` no later than a request of
 * that age would. */
uint32_t lock_request(struct lock *lock, const struct lock_set *need, enum lock_mode mode,
                      const struct lock_set *opportunistic, uint64_t age, bool background);
void lock_take_grant(struct lock_request *request); /* which is stable; frees the request */

/* Has the user give up sub-locks, down to `keep`. */
void lock_begin_demotion(struct lock *lock, const struct lock_set *sublocks, enum lock_mode keep);
void lock_uncache(struct lock *lock);

/* ---- locker.c */

void lockers_settle(struct lock_cache *cache); /* takes stable grants, and wakes their lockers */
void lockers_abandon(struct lock_cache *cache);

/* The sub-locks of a lock that parked lockers have acquired or asked for above some mode. */
struct pins {
    struct lock_set all;
    struct lock_set busy; /* by lockers that wait for no lock: for the disk, or for their turn */
    uint64_t ages[LOCK_SUBLOCKS]; /* for each of `all`, that of the oldest such locker */
};

void lockers_pins(const struct lock *lock, enum lock_mode above, struct pins *pins);

/* ---- demote.c */

void demote_settle(struct lock_cache *cache);
