#include <stdlib.h>

#include "dlm/locks/cache.h"
#include "dlm/parking.h"

#define LINGER (2 * SECOND) /* as long as contention is remembered */
#define HANDOVER_COST_MAX (10 * SECOND)

static void enlist(struct list *list, struct list *link)
{
    if (!list_linked(link))
        list_append(list, link);
}

static struct lock *find_lock(const struct lock_cache *cache, uint64_t name)
{
    return hash_find(&cache->locks, name, struct lock, link);
}

struct lock *dlm_find_lock(struct dlm *dlm, uint64_t name)
{
    return find_lock(dlm->locks, name);
}

static void consider_freeing(struct lock *lock)
{
    enlist(&lock->cache->spare, &lock->spare_link);
    settle_soon(lock->cache->endpoint);
}

struct lock *dlm_lock(struct dlm *dlm, uint64_t name)
{
    struct lock_cache *cache = dlm->locks;
    struct lock *lock = find_lock(cache, name);

    if (lock)
        return lock;
    lock = xalloc(sizeof(*lock));
    lock->cache = cache;
    list_init(&lock->hold_times);
    list_init(&lock->requests);
    hash_insert(&cache->locks, &lock->link, name);
    consider_freeing(lock);
    return lock;
}

uint64_t lock_name(const struct lock *lock)
{
    return lock->link.key;
}

void **lock_user(struct lock *lock)
{
    return &lock->user;
}

const struct lock_set *lock_usable(const struct lock *lock, enum lock_mode mode)
{
    return holding_at(&lock->usable, mode);
}

const struct lock_set *lock_held(const struct lock *lock, enum lock_mode mode)
{
    return holding_at(&lock->held, mode);
}

void lock_uncache(struct lock *lock)
{
    lock->cache->stats.cached_locks -= list_linked(&lock->cached_link);
    list_remove(&lock->cached_link);
}

static void free_request(struct lock_request *request)
{
    list_remove(&request->link);
    list_remove(&request->cache_link);
    list_remove(&request->grant_link);
    free(request);
}

static void free_lock(struct lock *lock)
{
    struct lock_cache *cache = lock->cache;

    cache->endpoint->config.events->free_lock(cache->endpoint->config.context, lock);
    list_for_each (hold, &lock->hold_times, struct hold_time, link)
        free(hold);
    list_for_each (request, &lock->requests, struct lock_request, link)
        free_request(request);
    lock_uncache(lock);
    list_remove(&lock->wanted_link);
    list_remove(&lock->closed_link);
    list_remove(&lock->spare_link);
    hash_remove(&cache->locks, &lock->link);
    free(lock);
}

static void free_spare(struct lock_cache *cache)
{
    if (!list_empty(&cache->lingering) && endpoint_now(cache->endpoint) >= cache->linger_until)
        list_splice(&cache->spare, &cache->lingering);
    for (struct lock *lock; (lock = list_pop(&cache->spare, struct lock, spare_link));) {
        if (lock->state != LOCK_STEADY || !list_empty(&lock->requests) ||
            !lock_set_empty(&lock->held.shared) || !lock_set_empty(&lock->open_locks))
            continue;
        if (!lock_contended(lock) && !list_linked(&lock->closed_link)) {
            free_lock(lock);
            continue;
        }
        if (list_empty(&cache->lingering))
            cache->linger_until = endpoint_now(cache->endpoint) + LINGER;
        list_append(&cache->lingering, &lock->spare_link);
    }
    if (!list_empty(&cache->lingering))
        settle_at(cache->endpoint, cache->linger_until);
}

/* ---- Requests and grants */

/* A request for what we are demoting is held back: the table would grant it at once, and our
 * release would then undo the grant. */
static void send_request(struct lock_request *request)
{
    const struct table_request *asked = &request->asked;
    struct lock *lock = request->lock;

    if (request->state != REQUEST_UNSENT || lock->cache->endpoint->phase != PHASE_JOINED ||
        (lock->state == LOCK_DEMOTING && lock_set_overlaps(&asked->need, &lock->demoted)))
        return;

    struct writer *change = epoch_change(lock->cache->epoch, CHANGE_REQUEST);
    put_number(change, asked->name);
    put_number(change, asked->id);
    put_number(change, asked->age);
    put_number(change, asked->mode);
    put_set(change, &asked->need);
    put_set(change, &asked->opportunistic);
    request->state = REQUEST_SENT;
}

/* Waiting behind a younger request could close a cycle of pins. */
static bool will_serve(const struct lock_request *request, const struct lock_set *need,
                       enum lock_mode mode, uint64_t age)
{
    const struct table_request *asked = &request->asked;

    if (asked->age > age)
        return false;
    if (request->state == REQUEST_GRANTED)
        return lock_set_includes(holding_at(&request->grant, mode), need);
    return asked->mode >= mode && lock_set_equal(&asked->need, need);
}

uint32_t lock_request(struct lock *lock, const struct lock_set *need, enum lock_mode mode,
                      const struct lock_set *opportunistic, uint64_t age, bool background)
{
    struct lock_cache *cache = lock->cache;

    assert(mode != LOCK_NONE);
    list_for_each (request, &lock->requests, struct lock_request, link)
        if (will_serve(request, need, mode, age))
            return request->asked.id;

    struct lock_request *request = xalloc(sizeof(*request));
    cache->last_request = cache->last_request % UINT32_MAX + 1;
    request->lock = lock;
    request->cut_short =
        !background && lock->state != LOCK_STEADY && lock_set_overlaps(&lock->demoted, need);
    request->asked = (struct table_request){
        .name = lock_name(lock),
        .id = cache->last_request,
        .age = age,
        .mode = mode,
        .need = *need,
        .opportunistic = opportunistic ? *opportunistic : lock_set_range(0, LOCK_SUBLOCKS),
    };
    request->made_at = lock_now(lock);
    list_append(&lock->requests, &request->link);
    list_append(&cache->requests, &request->cache_link);
    cache->stats.requests++;
    hold_times_shorten(lock, need);
    send_request(request);
    return request->asked.id;
}

/* Our request with that id, if it has been sent and not yet granted. */
static struct lock_request *find_sent(const struct lock *lock, const struct table_request *asked)
{
    if (!lock)
        return NULL;
    list_for_each (request, &lock->requests, struct lock_request, link)
        if (request->asked.id == asked->id && request->state == REQUEST_SENT)
            return request;
    return NULL;
}

static void apply_request(struct lock_cache *cache, unsigned member, struct reader *reader)
{
    struct table_request request = {.name = take_number(reader, UINT64_MAX), .member = member};

    request.id = take_number(reader, UINT32_MAX);
    request.age = take_number(reader, UINT64_MAX);
    request.mode = take_number(reader, LOCK_EXCLUSIVE);
    request.need = take_set(reader);
    request.opportunistic = take_set(reader);
    if (!reader_expect(reader, request.mode != LOCK_NONE))
        return;
    cache->last_age = MAX(cache->last_age, MIN(request.age, INT64_MAX)); /* cannot wrap */
    table_request(&cache->table, &request);

    struct lock *lock = find_lock(cache, request.name);
    struct lock_request *own = find_sent(lock, &request);
    if (lock && member != cache->epoch->self) {
        enlist(&cache->wanted, &lock->wanted_link);
    } else if (own) {
        own->queued = true;
        own->obstacle =
            table_first_obstacle(table_find(&cache->table, request.name), member, &request);
    }
}

static void on_grant(struct table *table, const struct table_request *asked,
                     const struct lock_set *sublocks)
{
    struct lock_cache *cache = container_of(table, struct lock_cache, table);
    struct lock_request *request = find_sent(find_lock(cache, asked->name), asked);

    if (asked->member != cache->epoch->self) {
        epoch_owe_batch(cache->epoch);
    } else if (request) {
        request->state = REQUEST_GRANTED;
        request->position = cache->epoch->position;
        request->granted_at = endpoint_now(cache->endpoint);
        holding_raise(&request->grant, sublocks, asked->mode);
        list_append(&cache->grants, &request->grant_link);
    }
}

void lock_take_grant(struct lock_request *request)
{
    struct lock *lock = request->lock;
    struct lock_cache *cache = lock->cache;

    /* A release that follows the grant in the order will undo this much of it. */
    if (lock->state != LOCK_STEADY)
        holding_lower(&request->grant, &lock->demoted, lock->keep);
    holding_unite(&lock->held, &request->grant);
    holding_unite(&lock->usable, &request->grant);

    cache->stats.cached_locks += !list_linked(&lock->cached_link);
    list_move_to_end(&cache->cached, &lock->cached_link);
    enlist(&cache->wanted, &lock->wanted_link);
    enlist(&cache->spare, &lock->spare_link);
    lock_touch(lock);
    hold_time_begin(request);
    if (request->queued)
        count_wait(request);
    free_request(request);
}

/* ---- Open locks */

static void send_open_locks(struct lock_cache *cache, uint64_t name,
                            const struct lock_set *open_locks)
{
    struct writer *change = epoch_change(cache->epoch, CHANGE_OPEN_LOCKS);

    put_number(change, name);
    put_set(change, open_locks);
}

void open_lock_publish(struct lock *lock, unsigned sublock)
{
    lock_set_add(&lock->open_locks, sublock);
    send_open_locks(lock->cache, lock_name(lock), &lock->open_locks);
}

void open_lock_drop(struct lock *lock, unsigned sublock)
{
    if (!lock_set_has(&lock->open_locks, sublock))
        return;
    lock_set_remove(&lock->open_locks, sublock);
    enlist(&lock->cache->closed, &lock->closed_link);
    consider_freeing(lock);
}

/* How many other members have an open lock on the sub-lock or, without `open`, hold it. */
static unsigned count_others(const struct lock *lock, unsigned sublock, bool open)
{
    const struct table_lock *entry = table_find(&lock->cache->table, lock_name(lock));
    unsigned count = 0;

    if (!entry)
        return 0;
    list_for_each (holder, &entry->holders, struct table_holder, link)
        if (holder->member != lock->cache->epoch->self)
            count += lock_set_has(open ? &holder->open_locks : &holder->holding.shared, sublock);
    return count;
}

bool open_lock_held_elsewhere(const struct lock *lock, unsigned sublock)
{
    return count_others(lock, sublock, true) > 0;
}

struct lock_set dlm_open_elsewhere(const struct dlm *dlm, uint64_t name)
{
    const struct table_lock *entry = table_find(&dlm->locks->table, name);
    struct lock_set sublocks = {0};

    if (entry)
        list_for_each (holder, &entry->holders, struct table_holder, link)
            if (holder->member != dlm->locks->epoch->self)
                lock_set_unite(&sublocks, &holder->open_locks);
    return sublocks;
}

unsigned lock_other_holders(const struct lock *lock, unsigned sublock)
{
    return count_others(lock, sublock, false);
}

static void apply_open_locks(struct lock_cache *cache, unsigned member, struct reader *reader)
{
    uint64_t name = take_number(reader, UINT64_MAX);
    struct lock_set open_locks = take_set(reader);

    if (!reader->bad && table_set_open_locks(&cache->table, name, member, &open_locks) &&
        member != cache->epoch->self)
        cache->open_locks_dropped = true;
}

void open_locks_settle(struct lock_cache *cache)
{
    if (cache->endpoint->phase != PHASE_JOINED || !cache->open_locks_dropped)
        return;
    cache->open_locks_dropped = false;
    cache->endpoint->config.events->open_locks_dropped(cache->endpoint->config.context);
}

/* ---- Releases */

static struct writer *send_release(struct lock_cache *cache, enum change kind, uint64_t name,
                                   const struct lock_set *sublocks, enum lock_mode keep)
{
    struct writer *change = epoch_change(cache->epoch, kind);

    put_number(change, name);
    put_set(change, sublocks);
    put_number(change, keep);
    return change;
}

void lock_begin_demotion(struct lock *lock, const struct lock_set *sublocks, enum lock_mode keep)
{
    const struct dlm_config *config = &lock->cache->endpoint->config;

    assert(lock->state == LOCK_STEADY);
    lock->state = LOCK_DEMOTING;
    lock->demoted = *sublocks;
    lock->keep = keep;
    lock->demotion_began = lock_now(lock);
    holding_lower(&lock->usable, sublocks, keep);
    if (lock_set_empty(&lock->usable.shared))
        lock_uncache(lock);
    config->events->demote(config->context, lock, &lock->demoted, keep);
}

void lock_demoted(struct lock *lock, const struct lock_set *open_locks)
{
    struct lock_cache *cache = lock->cache;
    struct lock_set before = lock->open_locks,
                    kept = open_locks ? *open_locks : (struct lock_set){0};

    assert(lock->state == LOCK_DEMOTING);
    lock->state = LOCK_RELEASING;
    holding_lower(&lock->held, &lock->demoted, lock->keep);
    lock_set_intersect(&kept, &lock->demoted);
    lock_set_subtract(&lock->open_locks, &lock->demoted);
    lock_set_unite(&lock->open_locks, &kept);
    if (cache->endpoint->phase != PHASE_JOINED)
        return;

    if (!lock_set_equal(&before, &lock->open_locks))
        send_open_locks(cache, lock_name(lock), &lock->open_locks);
    put_number(send_release(cache, CHANGE_RELEASE, lock_name(lock), &lock->demoted, lock->keep),
               MIN(endpoint_now(cache->endpoint) - lock->demotion_began, HANDOVER_COST_MAX));
    list_for_each (request, &lock->requests, struct lock_request, link)
        send_request(request);
}

static void end_release(struct lock *lock)
{
    list_for_each (request, &lock->requests, struct lock_request, link)
        holding_lower(&request->grant, &lock->demoted, lock->keep);
    lock->state = LOCK_STEADY;
    enlist(&lock->cache->wanted, &lock->wanted_link);
    consider_freeing(lock);
}

static void apply_release(struct lock_cache *cache, unsigned member, bool was_used,
                          struct reader *reader)
{
    uint64_t name = take_number(reader, UINT64_MAX);
    struct lock_set sublocks = take_set(reader);
    enum lock_mode keep = take_number(reader, LOCK_SHARED);
    uint64_t cost = was_used ? take_number(reader, HANDOVER_COST_MAX) : 0;
    struct lock *lock = find_lock(cache, name);

    if (reader->bad)
        return;
    if (lock && was_used) {
        /* Readers hand over cheaply, which must not hide what the writers pay. */
        lock->handover_cost = MAX(cost, (3 * lock->handover_cost + cost) / 4);
        if (member == cache->epoch->self && lock->state == LOCK_RELEASING)
            end_release(lock);
    }
    table_release(&cache->table, name, member, &sublocks, keep);
}

/* ---- Rounds */

void lock_cache_write_table(struct lock_cache *cache, struct writer *snapshot)
{
    if (!cache->endpoint->established)
        table_clear(&cache->table);
    cache->table.now = endpoint_now(cache->endpoint);
    table_write(&cache->table, snapshot);
}

void lock_cache_adopt_table(struct lock_cache *cache, const struct table *table)
{
    table_clear(&cache->table);
    cache->table = *table;
    cache->table.granted = on_grant;
}

static void release_unused(struct lock_cache *cache, uint64_t name, const struct holding *recorded,
                           const struct holding *held, enum lock_mode keep)
{
    struct lock_set surplus = *holding_above(recorded, keep);

    lock_set_subtract(&surplus, holding_above(held, keep));
    if (!lock_set_empty(&surplus))
        send_release(cache, CHANGE_RELEASE_UNUSED, name, &surplus, keep);
}

/* The snapshot may lack our latest releases and open locks, and have grants that we never took. New
 * open locks go first, since whoever gets a released lock may count on seeing them. */
static void correct_table(struct lock_cache *cache)
{
    static const struct lock unknown;

    hash_for_each (lock, &cache->locks, struct lock, link) {
        const struct table_holder *holder =
            table_holder(table_find(&cache->table, lock_name(lock)), cache->epoch->self);
        if (!lock_set_equal(holder ? &holder->open_locks : &unknown.open_locks, &lock->open_locks))
            send_open_locks(cache, lock_name(lock), &lock->open_locks);
    }
    hash_for_each (entry, &cache->table.locks, struct table_lock, link) {
        const struct table_holder *holder = table_holder(entry, cache->epoch->self);
        const struct lock *lock = find_lock(cache, entry->link.key);
        if (!holder)
            continue;
        if (!lock && !lock_set_empty(&holder->open_locks))
            send_open_locks(cache, entry->link.key, &unknown.open_locks);
        if (!lock)
            lock = &unknown;
        release_unused(cache, entry->link.key, &holder->holding, &lock->held, LOCK_NONE);
        release_unused(cache, entry->link.key, &holder->holding, &lock->held, LOCK_SHARED);
    }
}

static bool is_recorded(const struct lock *lock)
{
    const struct lock_cache *cache = lock->cache;
    const struct table_holder *holder =
        table_holder(table_find(&cache->table, lock_name(lock)), cache->epoch->self);

    if (!holder)
        return lock_set_empty(&lock->held.shared);
    return lock_set_includes(&holder->holding.shared, &lock->held.shared) &&
           lock_set_includes(&holder->holding.exclusive, &lock->held.exclusive);
}

void lock_cache_resume(struct lock_cache *cache, bool joining)
{
    cache->open_locks_dropped = !joining;
    correct_table(cache);
    hash_for_each (lock, &cache->locks, struct lock, link) {
        if (!is_recorded(lock)) {
            endpoint_drop_out(
                cache->endpoint,
                fail(-EPROTO, "the cluster has no record of our lock %#" PRIx64, lock_name(lock)));
            return;
        }
        if (lock->state == LOCK_RELEASING)
            end_release(lock);
        list_for_each (request, &lock->requests, struct lock_request, link) {
            list_remove(&request->grant_link);
            request->grant = (struct holding){0};
            request->state = REQUEST_UNSENT;
            send_request(request);
        }
    }
}

/* ---- The cache as a whole */

void lock_cache_apply(struct lock_cache *cache, unsigned member, enum change change,
                      struct reader *reader)
{
    cache->table.now = endpoint_now(cache->endpoint);
    if (change == CHANGE_REQUEST)
        apply_request(cache, member, reader);
    else if (change == CHANGE_OPEN_LOCKS)
        apply_open_locks(cache, member, reader);
    else
        apply_release(cache, member, change == CHANGE_RELEASE, reader);
}

void lock_cache_remove_member(struct lock_cache *cache, unsigned member)
{
    cache->table.now = endpoint_now(cache->endpoint);
    table_remove_member(&cache->table, member);
    cache->open_locks_dropped = true;
}

void lock_cache_settle(struct lock_cache *cache)
{
    if (cache->endpoint->phase != PHASE_JOINED)
        return;
    for (struct lock *lock; (lock = list_pop(&cache->closed, struct lock, closed_link));)
        send_open_locks(cache, lock_name(lock), &lock->open_locks);
    free_spare(cache);
}

void lock_cache_init(struct lock_cache *cache, struct epoch *epoch)
{
    cache->endpoint = epoch->endpoint;
    cache->epoch = epoch;
    list_init(&cache->cached);
    list_init(&cache->wanted);
    list_init(&cache->closed);
    list_init(&cache->spare);
    list_init(&cache->lingering);
    list_init(&cache->requests);
    list_init(&cache->grants);
    list_init(&cache->lockers);
    list_init(&cache->woken);
    cache->coarse_now = NEVER;
}

void lock_cache_destroy(struct lock_cache *cache)
{
    hash_for_each (lock, &cache->locks, struct lock, link)
        free_lock(lock);
    hash_destroy(&cache->locks);
    table_clear(&cache->table);
    timer_stop(&cache->coarse_timer);
}
