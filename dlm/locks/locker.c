/* Lockers. Acquiring what is held is the filesystem's hottest path, so it only notes the use,
 * in the lock and in the locker. Pins are worked out from those notes when another node needs the
 * lock. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "dlm/locks/cache.h"

enum {
    USES_SEARCHED = 8 /* for a use to merge with; a duplicate is harmless */
};

static struct lock_use *uses_of(struct locker *locker)
{
    return locker->more_uses ? locker->more_uses : locker->first_uses;
}

static struct lock_use *append_use(struct locker *locker)
{
    if (locker->more_uses || locker->use_count == ARRAY_SIZE(locker->first_uses)) {
        bool moving = !locker->more_uses;
        locker->more_uses = xgrow(locker->more_uses, locker->use_count, &locker->use_capacity,
                                  sizeof(struct lock_use));
        if (moving)
            memcpy(locker->more_uses, locker->first_uses, sizeof(locker->first_uses));
    }
    return &uses_of(locker)[locker->use_count++];
}

static inline void remember(struct locker *locker, const struct lock_use *use)
{
    struct lock_use *uses = uses_of(locker);

    for (size_t i = locker->use_count; i > 0 && locker->use_count - i < USES_SEARCHED; i--) {
        struct lock_use *old = &uses[i - 1];
        if (old->name == use->name && old->word == use->word && old->mode == use->mode &&
            old->request == use->request) {
            old->mask |= use->mask;
            return;
        }
    }
    *append_use(locker) = *use;
}

static inline void use_sublocks(struct locker *locker, struct lock *lock, unsigned word,
                                uint64_t mask, enum lock_mode mode)
{
    if (lock->used_at != lock->cache->coarse_now)
        lock_touch(lock);
    lock->used.current.words[word] |= mask;
    lock->idle = false;
    if (!list_empty(&lock->hold_times))
        hold_time_use(lock, word, mask);
    locker->cache = lock->cache;
    remember(locker, &(struct lock_use){lock->link.key, mask, 0, word, mode});
}

static void begin_waiting(struct locker *locker)
{
    struct lock_cache *cache = locker->cache;

    if (!locker->age)
        locker->age = ++cache->last_age;
    if (!list_linked(&locker->link))
        list_append(&cache->lockers, &locker->link);
}

bool lock_acquire_set(struct locker *locker, struct lock *lock, const struct lock_set *need,
                      enum lock_mode mode, const struct lock_set *opportunistic)
{
    if (lock_set_includes(holding_at(&lock->usable, mode), need)) {
        for (unsigned word = 0; word < ARRAY_SIZE(need->words); word++)
            if (need->words[word])
                use_sublocks(locker, lock, word, need->words[word], mode);
        return true;
    }

    locker->cache = lock->cache;
    locker->asking = true;
    begin_waiting(locker);
    uint32_t request =
        lock_request(lock, need, mode, opportunistic, locker->age, locker->background);
    for (unsigned word = 0; word < ARRAY_SIZE(need->words); word++)
        if (need->words[word])
            remember(locker,
                     &(struct lock_use){lock->link.key, need->words[word], request, word, mode});
    return false;
}

bool lock_acquire(struct locker *locker, struct lock *lock, unsigned sublock, enum lock_mode mode,
                  const struct lock_set *opportunistic)
{
    unsigned word = sublock / 64;
    uint64_t mask = htole64(UINT64_C(1) << sublock % 64);

    assert(sublock < LOCK_SUBLOCKS);
    if (holding_at(&lock->usable, mode)->words[word] & mask) {
        use_sublocks(locker, lock, word, mask, mode);
        return true;
    }

    struct lock_set need = lock_set_range(sublock, sublock + 1);
    return lock_acquire_set(locker, lock, &need, mode, opportunistic);
}

void lock_prefetch(struct lock *lock, unsigned sublock, enum lock_mode mode)
{
    if (lock_set_has(holding_at(&lock->usable, mode), sublock))
        return;

    struct lock_set need = lock_set_range(sublock, sublock + 1);
    lock_request(lock, &need, mode, NULL, ++lock->cache->last_age, true);
}

void locker_park(struct locker *locker)
{
    if (!locker->cache)
        return; /* it has nothing to pin */
    begin_waiting(locker);
    locker->parked = true;
}

void locker_pin(struct locker *pins, struct locker *owner, struct lock *lock, unsigned sublock)
{
    bool usable = lock_acquire(pins, lock, sublock, LOCK_SHARED, NULL);

    assert(usable);
    pins->age = owner->age;
    locker_park(pins);
    owner->age = pins->age;
}

void locker_restart(struct locker *locker)
{
    if (locker->parked && !list_empty(&locker->cache->wanted))
        settle_soon(locker->cache->endpoint);
    list_remove(&locker->link);
    list_remove(&locker->wake_link);
    locker->parked = locker->asking = false;
    locker->use_count = 0;
}

void locker_finish(struct locker *locker)
{
    locker_restart(locker);
    free(locker->more_uses);
    locker->more_uses = NULL;
    locker->use_capacity = 0;
    locker->age = 0;
    locker->cache = NULL;
}

/* Whether the locker has waited for that request, or for what has come with it. */
static bool is_served(struct locker *locker, const struct lock *lock, uint32_t request)
{
    bool waits = false, lacks = false;

    for (size_t i = 0; i < locker->use_count; i++) {
        const struct lock_use *use = &uses_of(locker)[i];
        if (!use->request || use->name != lock->link.key)
            continue;
        if (use->request == request)
            return true;
        waits = true;
        lacks |= (use->mask & ~holding_at(&lock->usable, use->mode)->words[use->word]) != 0;
    }
    return waits && !lacks;
}

void lockers_settle(struct lock_cache *cache)
{
    uint64_t stable = epoch_stable(cache->epoch);

    list_for_each (request, &cache->grants, struct lock_request, grant_link) {
        const struct lock *lock = request->lock;
        uint32_t id = request->asked.id;
        if (cache->endpoint->phase != PHASE_JOINED || request->position > stable)
            break;
        lock_take_grant(request);
        list_for_each (locker, &cache->lockers, struct locker, link)
            if (!list_linked(&locker->wake_link) && is_served(locker, lock, id))
                list_append(&cache->woken, &locker->wake_link);
    }
    while (cache->endpoint->phase == PHASE_JOINED && !list_empty(&cache->woken)) {
        struct locker *locker = list_pop(&cache->woken, struct locker, wake_link);
        locker->asking = false;
        locker->wake(locker);
    }
}

void lockers_abandon(struct lock_cache *cache)
{
    list_for_each (locker, &cache->lockers, struct locker, link) {
        locker_restart(locker);
        locker->cache = NULL;
    }
}

static void add_pins(struct pins *pins, const struct locker *locker, const struct lock_use *use)
{
    uint64_t pinned = le64toh(pins->all.words[use->word]);

    for (uint64_t mask = le64toh(use->mask); mask; mask &= mask - 1) {
        unsigned bit = __builtin_ctzll(mask);
        uint64_t *age = &pins->ages[use->word * 64 + bit];
        *age = pinned >> bit & 1 ? MIN(*age, locker->age) : locker->age;
    }
    pins->all.words[use->word] |= use->mask;
    pins->busy.words[use->word] |= locker->asking ? 0 : use->mask;
}

void lockers_pins(const struct lock *lock, enum lock_mode above, struct pins *pins)
{
    pins->all = pins->busy = (struct lock_set){0};
    list_for_each (locker, &lock->cache->lockers, struct locker, link) {
        for (size_t i = 0; locker->parked && i < locker->use_count; i++) {
            const struct lock_use *use = &uses_of(locker)[i];
            if (use->name == lock->link.key && use->mode > above)
                add_pins(pins, locker, use);
        }
    }
}
