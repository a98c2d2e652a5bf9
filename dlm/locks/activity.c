/* What has happened to a lock lately.
 *
 * A minimum hold time makes contention cheap: a sub-lock that has just been handed over stays for a
 * multiple of what the handover cost, as long as it is in steady use.
 *
 * Nodes that take turns want the opposite: each asks only when the other has finished, and then
 * needs all that the other has used. There are two signs of that, and each is believed for
 * TURNS_MEMORY, or until this node works through most of a hold time while another waits:
 *
 * - Another node has waited out a hold time in which the sub-lock was not used again. The lock is
 *   then handed over promptly, without waiting for a pause.
 * - A writer has needed sub-locks that were used lately, twice, and this node has neither used the
 *   lock in between nor asked for it. The lock is then migratory: all that this node holds
 *   exclusively is handed over together.
 */
#include <stdlib.h>

#include "dlm/locks/cache.h"

#define HOLD_FACTOR 5
#define BUSY_HOLD_FACTOR 20 /* a node that had more work to do also has more to read again */
#define HOLD_MIN (4 * MILLISECOND)
#define HOLD_MAX (150 * MILLISECOND) /* three other nodes' turns come to under half a second */
#define HOLD_IDLE (2 * MILLISECOND)
#define TURNS_MEMORY SECOND

static void recent_advance(struct recent *recent, uint64_t now)
{
    uint64_t second = now / SECOND;

    if (second <= recent->second)
        return;
    recent->previous = second == recent->second + 1 ? recent->current : (struct lock_set){0};
    recent->current = (struct lock_set){0};
    recent->second = second;
}

static struct lock_set recent_sublocks(const struct recent *recent, uint64_t now)
{
    struct recent copy = *recent;

    recent_advance(&copy, now);
    lock_set_unite(&copy.current, &copy.previous);
    return copy.current;
}

static void expire_coarse_now(struct timer *timer)
{
    container_of(timer, struct lock_cache, coarse_timer)->coarse_now = NEVER;
}

void lock_touch(struct lock *lock)
{
    struct lock_cache *cache = lock->cache;

    if (cache->coarse_now == NEVER) {
        cache->coarse_now = endpoint_now(cache->endpoint);
        cache->coarse_timer.fire = expire_coarse_now;
        timer_start(cache->endpoint->config.clock, &cache->coarse_timer, COARSE_TICK);
    }
    lock->used_at = cache->coarse_now;
    recent_advance(&lock->used, cache->coarse_now);
    if (list_linked(&lock->cached_link))
        list_move_to_end(&cache->cached, &lock->cached_link);
}

bool lock_contended(const struct lock *lock)
{
    return lock->revoked.second && lock_now(lock) / SECOND <= lock->revoked.second + 1;
}

bool sublock_contended(const struct lock *lock, unsigned sublock)
{
    if (!lock_contended(lock))
        return false;

    struct lock_set revoked = recent_sublocks(&lock->revoked, lock_now(lock));
    return lock_set_has(&revoked, sublock);
}

struct lock_set lock_revoke(struct lock *lock, const struct lock_set *needed, enum lock_mode keep)
{
    uint64_t now = lock_now(lock);
    struct lock_set used = recent_sublocks(&lock->used, now);

    recent_advance(&lock->revoked, now);
    lock_set_unite(&lock->revoked.current, needed);
    if (!lock_set_overlaps(&used, needed))
        return used;

    /* Once the work has moved to the other node, what is kept would follow one by one. */
    bool abandoned = lock->used_at + COARSE_TICK <= lock->revoked_in_use_at;
    if (keep == LOCK_NONE && lock->idle && list_empty(&lock->requests))
        lock->migratory_until = now + TURNS_MEMORY;
    lock->revoked_in_use_at = now;
    lock->idle = true;
    if (abandoned)
        return (struct lock_set){0};

    /* What the nodes only read, such as the directories on the way, stays with all of them. */
    if (keep == LOCK_NONE && now < lock->migratory_until)
        lock_set_subtract(&used, holding_above(&lock->held, LOCK_SHARED));
    return used;
}

/* ---- Minimum hold times */

static void free_hold_time(struct hold_time *hold)
{
    list_remove(&hold->link);
    free(hold);
}

static void expire_hold_times(struct lock *lock, uint64_t now)
{
    list_for_each (hold, &lock->hold_times, struct hold_time, link)
        if (now >= hold->start + (hold->used ? hold->length : HOLD_MAX))
            free_hold_time(hold);
}

void hold_time_begin(const struct lock_request *request)
{
    struct lock *lock = request->lock;

    if (lock->cache->endpoint->config.transport->standalone)
        return;

    struct hold_time *hold = xalloc(sizeof(*hold));
    uint64_t now = lock_now(lock);
    uint64_t trip = now - request->granted_at; /* the acknowledgements'; a release takes as long */

    expire_hold_times(lock, now);
    hold->sublocks = request->asked.need;
    hold->length = clamp((request->cut_short ? BUSY_HOLD_FACTOR : HOLD_FACTOR) *
                             (lock->handover_cost + 2 * trip),
                         HOLD_MIN, HOLD_MAX);
    /* A user that had more to do last time has not finished when it pauses, but is held up. */
    hold->longest_pause = request->cut_short         ? hold->length / 2
                          : now < lock->prompt_until ? 0
                                                     : HOLD_IDLE;
    hold->start = hold->last_use = now;
    list_append(&lock->hold_times, &hold->link);
}

void hold_time_use(struct lock *lock, unsigned word, uint64_t mask)
{
    uint64_t now = lock_now(lock);

    expire_hold_times(lock, now);
    list_for_each (hold, &lock->hold_times, struct hold_time, link) {
        if (!(hold->sublocks.words[word] & mask))
            continue;
        if (!hold->used)
            hold->start = now;
        hold->used = true;
        hold->last_use = now;
    }
}

void hold_times_shorten(struct lock *lock, const struct lock_set *sublocks)
{
    list_for_each (hold, &lock->hold_times, struct hold_time, link)
        if (lock_set_overlaps(&hold->sublocks, sublocks))
            hold->longest_pause = MIN(hold->longest_pause, HOLD_IDLE);
}

static uint64_t end_of(const struct hold_time *hold, const struct lock_set *busy)
{
    uint64_t end = hold->start + hold->length;
    uint64_t pause = hold->used ? hold->longest_pause : MIN(hold->longest_pause, HOLD_IDLE);

    return lock_set_overlaps(&hold->sublocks, busy) ? end : MIN(end, hold->last_use + pause);
}

struct lock_set hold_times_running(const struct lock *lock, const struct lock_set *busy,
                                   uint64_t now)
{
    struct lock_set sublocks = {0};

    list_for_each (hold, &lock->hold_times, struct hold_time, link)
        if (now < end_of(hold, busy))
            lock_set_unite(&sublocks, &hold->sublocks);
    return sublocks;
}

void hold_times_await(struct lock *lock, const struct lock_set *sublocks,
                      const struct lock_set *busy, uint64_t now)
{
    uint64_t earliest = NEVER;

    list_for_each (hold, &lock->hold_times, struct hold_time, link) {
        if (!lock_set_overlaps(&hold->sublocks, sublocks) || end_of(hold, busy) <= now)
            continue;
        earliest = MIN(earliest, end_of(hold, busy));
        if (!hold->awaited_at)
            hold->awaited_at = now;
    }
    settle_at(lock->cache->endpoint, earliest);
}

void hold_times_end(struct lock *lock, const struct lock_set *sublocks)
{
    list_for_each (hold, &lock->hold_times, struct hold_time, link) {
        if (!lock_set_overlaps(&hold->sublocks, sublocks))
            continue;
        if (hold->used && hold->last_use < hold->awaited_at)
            lock->prompt_until = lock_now(lock) + TURNS_MEMORY;
        else if (hold->awaited_at && hold->last_use > hold->awaited_at + hold->length / 2)
            lock->prompt_until = lock->migratory_until = 0;
        free_hold_time(hold);
    }
}

/* ---- The record of waits, for dlm_contended */

void count_wait(const struct lock_request *request)
{
    struct lock_cache *cache = request->lock->cache;
    struct contended *entry = cache->contended, *stalest = entry;
    uint64_t now = lock_now(request->lock);

    while (entry->name != request->asked.name || entry->sublock != request->obstacle) {
        if (entry->last < stalest->last)
            stalest = entry;
        if (++entry == cache->contended + CONTENDED_MAX) {
            entry = stalest;
            *entry = (struct contended){.name = request->asked.name, .sublock = request->obstacle};
        }
    }
    entry->waits++;
    entry->waited += now - request->made_at;
    entry->last = now;
    cache->stats.waits++;
    cache->stats.waited += now - request->made_at;
}

const struct contended *dlm_contended(const struct dlm *dlm)
{
    return dlm->locks->contended;
}
