/* The metadata cache: records by address, each covered by a sub-lock. */
#pragma once

#include "base/hash.h"
#include "device/batch.h"
#include "dlm/dlm.h"
#include "format/record.h"

struct store;

/* The cache has a list for each state. */
enum record_state {
    RECORD_CLEAN,         /* as at home; evicted least recently used first */
    RECORD_DIRTY,         /* changed since the last commit began */
    RECORD_LOGGED,        /* as in the journal */
    RECORD_CHECKPOINTING, /* as the running checkpoint writes it */
    RECORD_BAD,           /* could not be read; remembered briefly, so that its readers fail */
    RECORD_STATES,
};

/* What the store keeps for one lock. */
struct lock_cache {
    struct lock *lock;
    struct store *store; /* once it has had a record */
    struct list records, fetches;
    uint64_t misses; /* since sub-locks were last given up */

    /* `touched` has the sub-locks changed by commits up to `touched_sequence`, unless the journal's
     * tail has passed that. The sub-locks that a running checkpoint covers are kept apart, or one
     * busy sub-lock would hold up the demotion of all the others. */
    struct lock_set touched, checkpointing;
    uint64_t touched_sequence, checkpointing_sequence;
};

/* Millions of these are cached, so every byte counts. */
struct record {
    struct hash_link by_address;
    struct list state_link, lock_link;
    struct lock_cache *lock_cache;
    uint32_t seed;
    uint32_t tick; /* of the last transaction that used the record */
    uint16_t sublock;
    uint16_t size;
    uint8_t state;
    bool saved;   /* the running transaction can undo changes to it */
    bool known;   /* its user has had evidence that it is not file data which looks like a record */
    uint8_t user; /* the store zeroes this byte, and leaves it to the record's user */
    uint64_t data[];
};

/* The content of a RECORD_BAD. */
struct bad_record {
    struct record_id id;
    const char *fault;
    bool displaced; /* something else is there, which may be because the record was freed */
    bool reported;
};

static inline void *record_data(const struct record *record)
{
    return (void *)record->data;
}

static inline const struct record_header *record_header(const struct record *record)
{
    return record_data(record);
}

static inline uint64_t record_address(const struct record *record)
{
    return record->by_address.key;
}

static inline uint64_t record_owner(const struct record *record)
{
    return get64(record_header(record)->owner);
}

static inline struct lock *record_lock(const struct record *record)
{
    return record->lock_cache->lock;
}

struct fetch;

/* A wider range to read along with a record that is missing. */
struct read_ahead {
    uint64_t from, to; /* byte addresses */

    /* Calls fetch_offer for each record that is known to exist in the range. */
    void (*unpack)(struct fetch *fetch);
    uint64_t detail; /* for `unpack` */
};

/* A read in flight. */
struct fetch {
    struct store *store;
    struct record_id id; /* of the record that was missing */
    unsigned sublock;
    struct read_ahead range;
    char *buffer;
    struct lock_set sublocks; /* under which the buffer is current */

    struct lock_cache *lock_cache; /* NULL once the lock is gone */
    struct list link;              /* on the holder's list, or else the cache's */
    struct list waiters;
    struct batch batch;
};

struct record_cache {
    struct hash records;
    struct list lists[RECORD_STATES];
    uint64_t state_bytes[RECORD_STATES]; /* of the records themselves */
    uint64_t bytes, budget;              /* overhead included */
    struct list abandoned_fetches;
    struct timer expiry_timer;
    uint32_t tick;
    uint64_t hits, misses, evictions;
};

void record_cache_init(struct store *store, uint64_t budget);
void record_cache_destroy(struct store *store);

struct lock_cache *lock_cache_of(struct lock *lock);

/* Whatever record is cached at the address, even a bad one. */
struct record *cache_find(const struct store *store, uint64_t address);

/* The record if it is cached and good. */
struct record *cache_peek(const struct store *store, const struct record_id *id);

/* A record with undefined content, in the table and under its lock. */
struct record *cache_add(struct store *store, struct lock_cache *lock_cache, unsigned sublock,
                         const struct record_id *id, size_t size, enum record_state state);
void cache_set_state(struct store *store, struct record *record, enum record_state state);
void cache_move_all(struct store *store, enum record_state from, enum record_state to);

/* Hiding takes a record out of the table but leaves it on its lists, so that it can be undone. */
void cache_hide(struct store *store, struct record *record);
void cache_unhide(struct store *store, struct record *record);
void cache_free_hidden(struct store *store, struct record *record);
void cache_drop(struct store *store, struct record *record);

/* Drops a record that the running transaction created. Reads in flight stay good: one of them may
 * be what the operation waits for, and it would create the record again at each attempt. */
void cache_undo_add(struct store *store, struct record *record);

/* Drops every record that the disk has, so that each is read and verified again. */
void cache_drop_clean(struct store *store);

/* Evicts down to the budget. */
void cache_shrink(struct store *store);

/* The sub-locks are about to be given up. All their changes have been checkpointed. */
void cache_release(struct store *store, struct lock *lock, const struct lock_set *sublocks);

/* The lock is about to be freed. */
void cache_discard(struct store *store, struct lock *lock);

/* Returns the read that will bring the record, and starts it unless it is in flight. */
struct fetch *fetch_start(struct store *store, struct lock *lock, unsigned sublock,
                          const struct record_id *id, const struct read_ahead *ahead);

/* The buffer's copy of what is at an address, or NULL if that is out of range. */
const void *fetch_at(const struct fetch *fetch, uint64_t address, size_t size);

/* Caches the buffer's copy of a record, if it is in range, current, new and good. */
void fetch_offer(struct fetch *fetch, unsigned sublock, const struct record_id *id);

/* For a fetch whose device has been closed. */
void fetch_free(struct fetch *fetch);
