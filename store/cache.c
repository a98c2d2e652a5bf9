#include <stdlib.h>

#include "store/store.h"

static void drop_all(struct store *store, enum record_state state)
{
    list_for_each (record, &store->cache.lists[state], struct record, state_link)
        cache_drop(store, record);
}

static void expire_bad_records(struct timer *timer)
{
    drop_all(container_of(timer, struct store, cache.expiry_timer), RECORD_BAD);
}

void cache_drop_clean(struct store *store)
{
    drop_all(store, RECORD_CLEAN);
    drop_all(store, RECORD_BAD);
}

void record_cache_init(struct store *store, uint64_t budget)
{
    struct record_cache *cache = &store->cache;

    *cache = (struct record_cache){.budget = budget, .expiry_timer.fire = expire_bad_records};
    for (unsigned state = 0; state < RECORD_STATES; state++)
        list_init(&cache->lists[state]);
    list_init(&cache->abandoned_fetches);
}

void record_cache_destroy(struct store *store)
{
    struct record_cache *cache = &store->cache;

    assert(!cache->records.count); /* they went with their locks */
    list_for_each (fetch, &cache->abandoned_fetches, struct fetch, link)
        fetch_free(fetch);
    timer_stop(&cache->expiry_timer);
    hash_destroy(&cache->records);
}

struct lock_cache *lock_cache_of(struct lock *lock)
{
    void **user = lock_user(lock);

    if (!*user) {
        struct lock_cache *lock_cache = xalloc(sizeof(*lock_cache));
        lock_cache->lock = lock;
        list_init(&lock_cache->records);
        list_init(&lock_cache->fetches);
        *user = lock_cache;
    }
    return *user;
}

struct record *cache_find(const struct store *store, uint64_t address)
{
    return hash_find(&store->cache.records, address, struct record, by_address);
}

struct record *cache_peek(const struct store *store, const struct record_id *id)
{
    struct record *record = cache_find(store, id->address);

    if (!record || record->state == RECORD_BAD || record_owner(record) != id->owner ||
        get32(record_header(record)->magic) != id->magic)
        return NULL;
    return record;
}

static void enlist(struct record_cache *cache, struct record *record, enum record_state state)
{
    record->state = state;
    list_append(&cache->lists[state], &record->state_link);
    cache->state_bytes[state] += record->size;
}

static void delist(struct record_cache *cache, struct record *record)
{
    list_remove(&record->state_link);
    cache->state_bytes[record->state] -= record->size;
}

struct record *cache_add(struct store *store, struct lock_cache *lock_cache, unsigned sublock,
                         const struct record_id *id, size_t size, enum record_state state)
{
    struct record_cache *cache = &store->cache;
    struct record *record = xalloc_raw(sizeof(*record) + size);

    *record = (struct record){
        .lock_cache = lock_cache,
        .seed = id->seed,
        .tick = cache->tick,
        .sublock = sublock,
        .size = size,
    };
    hash_insert(&cache->records, &record->by_address, id->address);
    lock_cache->store = store;
    list_append(&lock_cache->records, &record->lock_link);
    enlist(cache, record, state);
    cache->bytes += sizeof(*record) + size;
    if (cache->bytes > cache->budget)
        timer_start_within(store->clock, &store->run_timer, 0); /* which shrinks the cache */
    return record;
}

void cache_set_state(struct store *store, struct record *record, enum record_state state)
{
    delist(&store->cache, record);
    enlist(&store->cache, record, state);
}

void cache_move_all(struct store *store, enum record_state from, enum record_state to)
{
    list_for_each (record, &store->cache.lists[from], struct record, state_link)
        cache_set_state(store, record, to);
}

void cache_hide(struct store *store, struct record *record)
{
    hash_remove(&store->cache.records, &record->by_address);
}

void cache_unhide(struct store *store, struct record *record)
{
    hash_insert(&store->cache.records, &record->by_address, record_address(record));
}

static void free_record(struct store *store, struct record *record)
{
    delist(&store->cache, record);
    list_remove(&record->lock_link);
    store->cache.bytes -= sizeof(*record) + record->size;
    free(record);
}

void cache_free_hidden(struct store *store, struct record *record)
{
    /* A read in flight may have an older copy, which only this record kept out of the cache. */
    list_for_each (fetch, &record->lock_cache->fetches, struct fetch, link)
        if (fetch_at(fetch, record_address(record), 1))
            lock_set_remove(&fetch->sublocks, record->sublock);
    free_record(store, record);
}

void cache_undo_add(struct store *store, struct record *record)
{
    cache_hide(store, record);
    free_record(store, record);
}

void cache_drop(struct store *store, struct record *record)
{
    cache_hide(store, record);
    cache_free_hidden(store, record);
}

/* Operations that wait for a read keep the records that they have gathered. So do some that wait
 * for a lock, but that can take long, so only while the cache is not far over its budget. Returns
 * how many ticks back those records go. */
static uint32_t pinned_ticks(const struct store *store)
{
    bool has_room = store->cache.bytes < store->cache.budget + TXN_LARGE_WORK * BLOCK_BYTES;
    uint32_t ticks = 0;

    list_for_each (op, &store->ops, struct op, store_link)
        if (op->reading_tick && (has_room || list_linked(&op->link)))
            ticks = MAX(ticks, store->cache.tick - op->reading_tick + 1);
    return ticks;
}

void cache_shrink(struct store *store)
{
    struct record_cache *cache = &store->cache;

    if (cache->bytes <= cache->budget)
        return;
    uint32_t pinned = pinned_ticks(store);
    list_for_each (record, &cache->lists[RECORD_CLEAN], struct record, state_link) {
        if (cache->bytes <= cache->budget || cache->tick - record->tick < pinned)
            break;
        cache_drop(store, record);
        cache->evictions++;
    }
}

void cache_release(struct store *store, struct lock *lock, const struct lock_set *sublocks)
{
    struct lock_cache *lock_cache = lock_cache_of(lock);

    list_for_each (record, &lock_cache->records, struct record, lock_link) {
        if (lock_set_has(sublocks, record->sublock)) {
            assert(record->state == RECORD_CLEAN || record->state == RECORD_BAD);
            cache_drop(store, record);
        }
    }
    list_for_each (fetch, &lock_cache->fetches, struct fetch, link)
        lock_set_subtract(&fetch->sublocks, sublocks);
    lock_cache->misses = 0;
}

void cache_discard(struct store *store, struct lock *lock)
{
    struct lock_cache *lock_cache = *lock_user(lock);

    if (!lock_cache)
        return;
    list_for_each (record, &lock_cache->records, struct record, lock_link)
        cache_drop(store, record);
    list_for_each (fetch, &lock_cache->fetches, struct fetch, link)
        fetch->lock_cache = NULL;
    list_splice(&store->cache.abandoned_fetches, &lock_cache->fetches);
    free(lock_cache);
}
