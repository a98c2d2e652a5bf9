/* Running operations. */
#include "store/store.h"

#include <stdlib.h>

enum {
    STEPS_IN_A_ROW = 8, /* of a chain, before other work gets a turn */
    LONG_WALK = 256,
};

struct op_local {
    struct op_local *next;
    const void *key;
    uint64_t data[];
};

void *op_find_local(const struct op *op, const void *key)
{
    struct op_local *local = op->locals;

    while (local && local->key != key)
        local = local->next;
    return local ? local->data : NULL;
}

void *op_local(struct op *op, const void *key, size_t size)
{
    if (!op_find_local(op, key)) {
        struct op_local *local = xalloc(sizeof(*local) + size);
        *local = (struct op_local){op->locals, key};
        op->locals = local;
    }
    return op_find_local(op, key);
}

void store_wake(struct store *store, struct list *queue)
{
    if (list_empty(queue))
        return;
    list_splice(&store->ready, queue);
    timer_start_within(store->clock, &store->run_timer, 0);
}

static void make_ready(struct op *op)
{
    list_move_to_end(&op->store->ready, &op->link);
    timer_start_within(op->store->clock, &op->store->run_timer, 0);
}

static void lock_granted(struct locker *locker)
{
    make_ready(container_of(locker, struct op, locker));
}

static void finish(struct op *op, int err)
{
    list_remove(&op->link);
    list_remove(&op->store_link);
    locker_finish(&op->locker);
    for (struct op_local *local; (local = op->locals); free(local))
        op->locals = local->next;
    op->done(op, err);
}

static bool may_answer(struct store *store)
{
    return dlm_lease_valid(store->dlm) && clock_now(store->clock) < store->disk_lease;
}

static int attempt(struct op *op, struct txn *txn)
{
    if (!op->leaseless && !may_answer(op->store))
        return txn_yield(txn, &op->store->lease_waiters);
    TRY(prefetch_run(txn));
    return op->run(op, txn);
}

static int run_step(struct store *store, struct op *op)
{
    struct txn *txn = &store->txn;
    uint32_t walk_tick = op->prefetch.resume ? op->reading_tick : 0;

    locker_restart(&op->locker);
    op->reading_tick = 0;
    txn_begin(txn, op);
    int result = attempt(op, txn);
    assert(result == OP_WAIT || !(txn->blocked || list_linked(&op->link)));
    if (op->reading_tick) {
        op->wasted += txn->work;
        store->most_wasted = MAX(store->most_wasted, op->wasted);
        if (op->prefetch.resume && walk_tick) /* what the walk has passed stays cached */
            op->reading_tick = walk_tick;
    } else if (txn->blocked && op->wasted >= TXN_LARGE_WORK) {
        /* If it had to read its records again, it could lose the lock before it got back to it. */
        op->reading_tick = store->cache.tick;
    }
    if (!result || result == OP_MORE) {
        op->wasted = op->prefetch.count = 0;
        op->steps++;
        txn_commit(txn);
    } else {
        txn_roll_back(txn);
    }
    return result;
}

static bool run(struct store *store, struct op *op)
{
    int result = store->stopped ? -EIO : OP_MORE;

    for (unsigned step = 0; result == OP_MORE && step < STEPS_IN_A_ROW; step++)
        result = run_step(store, op);
    if (result <= 0) {
        finish(op, result);
        return false;
    }
    if (store->txn.yielding)
        locker_restart(&op->locker);
    locker_park(&op->locker);
    if (result == OP_MORE)
        make_ready(op);
    else if (!store->txn.sleeping)
        store->retries++;
    return true;
}

static void adopt(struct store *store, struct op *op)
{
    assert(!op_under_way(op));
    op->store = store;
    op->locker = (struct locker){.wake = lock_granted, .background = op->background};
    op->locals = NULL;
    op->steps = op->wasted = op->reading_tick = 0;
    op->prefetch = (struct prefetch){0};
    list_append(&store->ops, &op->store_link);
}

bool op_start(struct store *store, struct op *op)
{
    adopt(store, op);
    return run(store, op);
}

void op_schedule(struct store *store, struct op *op)
{
    if (op_under_way(op) || store->stopped)
        return;
    adopt(store, op);
    make_ready(op);
}

void op_resume(struct op *op)
{
    list_remove(&op->link);
    if (op->store->txn.op)
        make_ready(op);
    else
        run(op->store, op);
}

void op_cancel(struct op *op)
{
    assert(op_under_way(op) && !op->store->txn.op);
    finish(op, -EINTR);
}

static void run_ready(struct timer *timer)
{
    struct store *store = container_of(timer, struct store, run_timer);
    struct list turn;

    list_init(&turn);
    list_splice(&turn, &store->ready);
    for (struct op *op; (op = list_pop(&turn, struct op, link));)
        run(store, op);
    cache_shrink(store);
}

void store_init(struct store *store, struct clock *clock, struct device *device,
                struct geometry geometry, uint64_t cache_bytes, const struct store_events *events)
{
    *store = (struct store){
        .clock = clock,
        .device = device,
        .geometry = geometry,
        .events = events,
        .txn.store = store,
        .run_timer.fire = run_ready,
        .disk_lease = NEVER,
        .long_walk = LONG_WALK,
    };
    list_init(&store->ops);
    list_init(&store->ready);
    list_init(&store->lease_waiters);
    list_init(&store->held_changes);
    record_cache_init(store, cache_bytes);
    journal_init(store);
}

void store_set_dlm(struct store *store, struct dlm *dlm)
{
    store->dlm = dlm;
}

void store_set_geometry(struct store *store, struct geometry geometry)
{
    store->geometry = geometry;
}

void store_lease_renewed(struct store *store)
{
    store_wake(store, &store->lease_waiters);
}

void store_renew_disk_lease(struct store *store, uint64_t until)
{
    store->disk_lease = until;
    store_lease_renewed(store);
}

void store_stop(struct store *store)
{
    assert(!store->txn.op);
    store->stopped = true;
    for (struct op *op; (op = list_first(&store->ops, struct op, store_link));)
        finish(op, -EIO);
}

void store_destroy(struct store *store)
{
    timer_stop(&store->run_timer);
    journal_destroy(store);
    record_cache_destroy(store);
    free(store->txn.undo);
    free(store->txn.images);
}
