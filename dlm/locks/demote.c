/* When to give up what.
 *
 * A sub-lock that another node needs is demoted, unless an older operation has pinned it or its
 * minimum hold time is running. The sub-locks that the other node would take opportunistically are
 * demoted with it, except those that are in use. One demotion serves all the requests that are
 * waiting, so its cost is shared by more of them the longer it takes.
 */
#include "dlm/locks/cache.h"

#define SHRINK_AGE (2 * COARSE_TICK) /* a lock that was used since stays in a full cache */

/* A demotion that is being put together, for the rivals that tolerate one mode. */
struct plan {
    bool begun;
    uint64_t now;
    struct pins pins;
    struct lock_set holding;               /* whose minimum hold times are running */
    struct lock_set needed, opportunistic; /* by the rivals that can be served now */
    struct lock_set put_off;               /* needed by rivals that wait for a hold time */
};

/* The sub-locks of grants that are not stable yet. */
static struct lock_set pending_grants(const struct lock *lock)
{
    struct lock_set sublocks = {0};

    list_for_each (request, &lock->requests, struct lock_request, link)
        lock_set_unite(&sublocks, &request->grant.shared);
    return sublocks;
}

/* Adds `rival`, another node's request, to the plan. Returns false if the rival has to wait. */
static bool admit(struct plan *plan, const struct lock *lock, const struct table_request *rival,
                  const struct lock_set *needed)
{
    if (!plan->begun) {
        plan->begun = true;
        plan->now = lock_now(lock);
        lockers_pins(lock, mode_tolerates(rival->mode), &plan->pins);
        plan->holding = hold_times_running(lock, &plan->pins.busy, plan->now);
    }
    lock_set_for_each (sublock, needed)
        if (lock_set_has(&plan->pins.all, sublock) &&
            is_older(plan->pins.ages[sublock], lock->cache->epoch->self, rival))
            return false;
    if (lock_set_overlaps(&plan->holding, needed)) {
        lock_set_unite(&plan->put_off, needed);
        return false;
    }
    lock_set_unite(&plan->needed, needed);
    lock_set_unite(&plan->opportunistic, &rival->opportunistic);
    return true;
}

static void give_way(struct lock *lock, const struct plan *plan, enum lock_mode keep)
{
    struct lock_set sublocks = plan->opportunistic;
    struct lock_set in_use = lock_revoke(lock, &plan->needed, keep);

    lock_set_intersect(&sublocks, holding_above(&lock->held, keep));
    lock_set_subtract(&sublocks, &in_use);
    lock_set_subtract(&sublocks, &plan->pins.all);
    lock_set_subtract(&sublocks, &plan->holding);
    lock_set_unite(&sublocks, &plan->needed);
    hold_times_end(lock, &sublocks);
    lock->cache->stats.revocations++;
    lock_begin_demotion(lock, &sublocks, keep);
}

/* Returns whether a request is kept waiting. end_release puts the lock on `wanted` again. The
 * oldest rival that can be served decides the mode, so neither readers nor writers starve. */
static bool review(struct lock *lock)
{
    const struct table_lock *entry = table_find(&lock->cache->table, lock_name(lock));

    if (!entry || list_empty(&entry->waiters) || lock->state != LOCK_STEADY)
        return false;

    struct lock_set pending = pending_grants(lock);
    struct plan plans[LOCK_EXCLUSIVE] = {0}; /* by the mode to keep */
    const struct table_request *oldest = NULL;
    bool kept_waiting = false;

    list_for_each (waiter, &entry->waiters, struct table_waiter, link) {
        const struct table_request *rival = &waiter->request;
        enum lock_mode keep = mode_tolerates(rival->mode);
        struct lock_set needed = *holding_above(&lock->held, keep);
        lock_set_intersect(&needed, &rival->need);
        if (rival->member == lock->cache->epoch->self || lock_set_empty(&needed))
            continue;
        if (lock_set_overlaps(&pending, &needed) || !admit(&plans[keep], lock, rival, &needed))
            kept_waiting = true;
        else if (!oldest)
            oldest = rival;
    }
    for (const struct plan *plan = plans; plan < plans + ARRAY_SIZE(plans); plan++)
        if (!lock_set_empty(&plan->put_off))
            hold_times_await(lock, &plan->put_off, &plan->pins.busy, plan->now);
    if (oldest)
        give_way(lock, &plans[mode_tolerates(oldest->mode)], mode_tolerates(oldest->mode));
    return kept_waiting && !oldest;
}

void lock_keep_cached(struct lock *lock)
{
    lock->kept = true;
}

/* The lock to give up when the cache is over its size. */
static struct lock *shrink_victim(struct lock_cache *cache)
{
    uint64_t now = endpoint_now(cache->endpoint);

    list_for_each (lock, &cache->cached, struct lock, cached_link) {
        if (lock->kept)
            continue;
        if (now < lock->used_at + SHRINK_AGE)
            break;

        struct pins pins;
        lockers_pins(lock, LOCK_NONE, &pins);
        if (lock->state == LOCK_STEADY && list_empty(&lock->requests) && lock_set_empty(&pins.all))
            return lock;
    }
    return NULL;
}

void demote_settle(struct lock_cache *cache)
{
    list_for_each (lock, &cache->wanted, struct lock, wanted_link)
        if (cache->endpoint->phase == PHASE_JOINED && cache->epoch->id && !review(lock))
            list_remove(&lock->wanted_link);

    while (cache->endpoint->phase == PHASE_JOINED &&
           cache->stats.cached_locks > cache->endpoint->config.cached_locks) {
        struct lock *lock = shrink_victim(cache);
        if (!lock) {
            settle_at(cache->endpoint, endpoint_now(cache->endpoint) + SHRINK_AGE);
            return;
        }

        struct lock_set sublocks = lock->held.shared;
        if (lock_set_empty(&sublocks))
            lock_uncache(lock);
        else
            lock_begin_demotion(lock, &sublocks, LOCK_NONE);
    }
}
