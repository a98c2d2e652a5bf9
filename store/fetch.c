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

static bool is_wanted(const struct fetch *fetch, unsigned member, const struct record_id *id)
{
    return lock_set_has(&fetch->members, member) && !cache_find(fetch->store, id->address);
}

/* Returns NULL, or why the buffer's copy is no good. */
static const char *admit(struct fetch *fetch, unsigned member, const struct record_id *id,
                         const void *copy)
{
    struct store *store = fetch->store;
    size_t size = record_size(&store->geometry, id->magic);
    const char *fault = record_verify(&store->geometry, copy, id);

    if (!fault)
        memcpy(cache_add(store, fetch->holder, member, id, size, RECORD_CLEAN)->data, copy, size);
    return fault;
}

void fetch_offer(struct fetch *fetch, unsigned member, const struct record_id *id)
{
    const void *copy =
        fetch_at(fetch, id->address, record_size(&fetch->store->geometry, id->magic));

    if (copy && is_wanted(fetch, member, id))
        admit(fetch, member, id, copy);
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

    if (!is_wanted(fetch, fetch->member, &fetch->id))
        return;
    const char *fault =
        err ? "the disk cannot read it"
            : admit(fetch, fetch->member, &fetch->id, fetch_at(fetch, fetch->id.address, 1));
    if (!fault)
        return;
    struct record *record = cache_add(store, fetch->holder, fetch->member, &fetch->id,
                                      sizeof(struct bad_record), RECORD_BAD);
    *(struct bad_record *)record_data(record) = (struct bad_record){
        .id = fetch->id, .fault = fault, .displaced = !err && is_displaced(fetch)};
    timer_start_within(store->clock, &store->cache.forgive_timer, BAD_RECORD_MEMORY);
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
    if (fetch->holder) {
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

/* A record that cannot be read is worked around, and the blocks that it kept are written off. That
 * is wrong if it is the whole disk that has gone, which a flush tells. */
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

struct fetch *fetch_start(struct store *store, struct lock *lock, unsigned member,
                          const struct record_id *id, const struct read_ahead *ahead)
{
    struct holder *holder = holder_of(lock);

    list_for_each (other, &holder->fetches, struct fetch, link)
        if (fetch_at(other, id->address, 1) && lock_set_has(&other->members, member))
            return other;

    struct fetch *fetch = xalloc(sizeof(*fetch));
    *fetch = (struct fetch){
        .store = store,
        .id = *id,
        .member = member,
        .members = *lock_held(lock, LOCK_SHARED),
        .holder = holder,
    };
    list_init(&fetch->waiters);
    list_append(&holder->fetches, &fetch->link);
    batch_init(&fetch->batch, store->device, IO_METADATA);
    store->cache.misses++;
    read_range(fetch, ahead);
    return fetch;
}
