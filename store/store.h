/* A node's store: its cache of metadata records, the transactions that change them, and the
 * journal that makes the changes durable.
 *
 * 1. A record is cached only while its sub-lock is held, and was held throughout the read.
 * 2. A record differs from its home on disk only while the sub-lock is held exclusively.
 * 3. A changed record reaches its home only after a durable commit holds it.
 * 4. A sub-lock is given up only when the journal holds no live image of any of its records. While
 *    it is only shared, the newest such image is the same as the record's home.
 */
#pragma once

#include "store/cache.h"
#include "store/journal.h"
#include "store/txn.h"

struct store_events {
    void (*dirtied)(struct store *store);      /* there is something to commit */
    void (*checkpointed)(struct store *store); /* the journal's tail has moved */
    void (*damaged)(struct store *store);      /* a record, as logged; perhaps within a run */
    void (*failed)(struct store *store, int err);
};

struct store {
    struct clock *clock;
    struct device *device;
    struct dlm *dlm;
    struct geometry geometry;
    const struct store_events *events;

    struct record_cache cache;
    struct journal journal;
    struct txn txn; /* the only one: its `op` is set while it runs */

    struct list ops, ready, lease_waiters;
    struct timer run_timer;
    uint64_t disk_lease; /* until when the disk heartbeat keeps foreign mounts from fencing us */
    uint64_t long_walk;  /* work after which a walk prefetches (see prefetch.h) */
    uint64_t retries;
    uint64_t damage;      /* reports of it */
    uint64_t most_wasted; /* by any operation (see struct op) */
    bool stopped;

    /* While the volume is frozen, only write-back and its reverts may change a record. */
    bool holds_changes;
    struct list held_changes;
    unsigned writes_in_flight; /* see store_begin_write */
};

void store_init(struct store *store, struct clock *clock, struct device *device,
                struct geometry geometry, uint64_t cache_bytes, const struct store_events *events);

/* Until this call, only leaseless operations that take no lock may run. */
void store_set_dlm(struct store *store, struct dlm *dlm);
void store_set_geometry(struct store *store, struct geometry geometry);

/* Operations run only while both the lock manager's lease and the disk heartbeat's are valid. */
void store_lease_renewed(struct store *store);
void store_renew_disk_lease(struct store *store, uint64_t until);

/* Call this once the device is closed and the lock manager is gone. */
void store_destroy(struct store *store);

/* Ends every operation, now and later, with -EIO, and writes nothing more. Not within a run. */
void store_stop(struct store *store);

/* Returns true if the operation is still under way, and false if its `done` has been called.
 * Not within a run. */
bool op_start(struct store *store, struct op *op);

/* Has the operation start soon, unless it is under way. Safe anywhere. */
void op_schedule(struct store *store, struct op *op);

/* Ends an operation that is under way with -EINTR. Not within a run. */
void op_cancel(struct op *op);

/* Runs an operation that is on a wait queue: at once, or soon if another is running. */
void op_resume(struct op *op);

/* Memory that a layer above keeps for an operation, under a key of that layer's choice. It starts
 * out zero, takes no part in rollback, and is freed when the operation ends. */
void *op_local(struct op *op, const void *key, size_t size);
void *op_find_local(const struct op *op, const void *key); /* NULL if there is none yet */

/* These bracket a write to the disk that no commit waits for, so that a freeze can. The transaction
 * that submits it has passed txn_admit_change. */
static inline void store_begin_write(struct store *store)
{
    store->writes_in_flight++;
}

static inline void store_end_write(struct store *store)
{
    store->writes_in_flight--;
}

static inline bool op_under_way(const struct op *op)
{
    return list_linked(&op->store_link);
}

/* Has every operation on the queue run again soon. Safe anywhere. */
void store_wake(struct store *store, struct list *queue);
