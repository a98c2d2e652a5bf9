/* Reading records into the cache. */
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "store/store.h"

/* How long a record that could not be read fails without another try. */
#define BAD_RECORD_MEMORY SECOND

const void *fetch_at(const struct fetch *fetch, uint64_t address, size_t size)
{
    if (address < fetch->range.from || address + size > fetch->range.to)
        return NULL;
    return fetch->buffer + (address - fetch->range.from);
}

static bool is_wanted(const struct fetch *fetch, unsigned sublock, const struct record_id *id)
{
    return lock_set_has(&fetch->sublocks, sublock) && !cache_find(fetch->store, id->address);
}

/* Returns NULL, or why the buffer's copy is no good. */
static const char *admit(struct fetch *fetch, unsigned sublock, const struct record_id *id,
                         const void *copy)
{
    struct store *store = fetch->store;
    size_t size = record_size(&store->geometry, id->magic);
    const char *fault = record_verify(&store->geometry, copy, id);

    if (!fault)
        memcpy(cache_add(store, fetch->lock_cache, sublock, id, size, RECORD_CLEAN)->data, copy,
               size);
    return fault;
}

void fetch_offer(struct fetch *fetch, unsigned sublock, const struct record_id *id)
{
    const void *copy =
        fetch_at(fetch, id->address, record_size(&fetch->store->geometry, id->magic));

    if (copy && is_wanted(fetch, sublock, id))
        admit(fetch, sublock, id, copy);
}

/* What is left of a freed group's header may have been partly overwritten. */
static bool is_displaced(const struct fetch *fetch)
{
    const struct record_header *header = fetch_at(fetch, fetch->id.address, 1);

    return get32(header->magic) != fetch->id.magic ||
           get64(header->volume) != fetch->store->geometry.volume ||
           get64(header->address) != fetch->id.address ||
           (fetch->id.magic == MAGIC_GROUP && !get16(((const struct disk_group *)header)->records));
}

static void admit_missing_record(struct fetch *fetch, int err)
{
    struct store *store = fetch->store;

    if (!is_wanted(fetch, fetch->sublock, &fetch->id))
        return;
    const char *fault =
        err ? "the disk cannot read it"
            : admit(fetch, fetch->sublock, &fetch->id, fetch_at(fetch, fetch->id.address, 1));
    if (!fault)
        return;
    struct record *record = cache_add(store, fetch->lock_cache, fetch->sublock, &fetch->id,
                                      sizeof(struct bad_record), RECORD_BAD);
    *(struct bad_record *)record_data(record) = (struct bad_record){
        .id = fetch->id, .fault = fault, .displaced = !err && is_displaced(fetch)};
    timer_start_within(store->clock, &store->cache.expiry_timer, BAD_RECORD_MEMORY);
}

void fetch_free(struct fetch *fetch)
{
    batch_abandon(&fetch->batch);
    list_remove(&fetch->link);
    free(fetch->buffer);
    free(fetch);
}

static batch_done was_read;

static void read_range(struct fetch *fetch, const struct read_ahead *ahead)
{
    uint64_t address = fetch->id.address;
    uint64_t end = address + record_size(&fetch->store->geometry, fetch->id.magic);

    fetch->range = ahead ? *ahead : (struct read_ahead){.from = address, .to = end};
    assert(fetch->range.from <= address && end <= fetch->range.to);
    free(fetch->buffer);
    fetch->buffer = xalloc_io(fetch->range.to - fetch->range.from);
    batch_read(&fetch->batch, fetch->range.from, fetch->buffer,
               fetch->range.to - fetch->range.from);
    batch_run(&fetch->batch, was_read);
}

static void finish(struct fetch *fetch, int err)
{
    if (fetch->lock_cache) {
        admit_missing_record(fetch, err);
        if (!err && fetch->range.unpack)
            fetch->range.unpack(fetch);
    }
    store_wake(fetch->store, &fetch->waiters);
    fetch_free(fetch);
}

static void disk_was_tried(struct batch *batch, int err)
{
    struct fetch *fetch = container_of(batch, struct fetch, batch);
    struct store *store = fetch->store;

    if (err && !store->stopped) {
        log_error("%s: cannot read metadata: %s", store->device->name, strerror(-err));
        store->events->failed(store, err);
    }
    finish(fetch, -EIO);
}

/* The filesystem works around an unreadable record, and writes off the blocks that the record kept.
 * That would be wrong if the whole disk had gone, so a flush checks that the disk is there. */
static void was_read(struct batch *batch, int err)
{
    struct fetch *fetch = container_of(batch, struct fetch, batch);

    if (!err || fetch->store->stopped) {
        finish(fetch, err);
    } else if (fetch->range.unpack) {
        read_range(fetch, NULL); /* the bad sector may be a neighbour's */
    } else {
        batch_flush(batch);
        batch_run(batch, disk_was_tried);
    }
}

struct fetch *fetch_start(struct store *store, struct lock *lock, unsigned sublock,
                          const struct record_id *id, const struct read_ahead *ahead)
{
    struct lock_cache *lock_cache = lock_cache_of(lock);

    list_for_each (other, &lock_cache->fetches, struct fetch, link)
        if (fetch_at(other, id->address, 1) && lock_set_has(&other->sublocks, sublock))
            return other;

    struct fetch *fetch = xalloc(sizeof(*fetch));
    *fetch = (struct fetch){
        .store = store,
        .id = *id,
        .sublock = sublock,
        .sublocks = *lock_held(lock, LOCK_SHARED),
        .lock_cache = lock_cache,
    };
    list_init(&fetch->waiters);
    list_append(&lock_cache->fetches, &fetch->link);
    batch_init(&fetch->batch, store->device, IO_METADATA);
    store->cache.misses++;
    lock_cache->misses++;
    read_range(fetch, ahead);
    return fetch;
}
