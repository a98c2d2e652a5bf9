#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "store/store.h"

struct undo {
    enum {
        UNDO_MODIFY,
        UNDO_CREATE,
        UNDO_FORGET,
        UNDO_ASSIGN,
    } kind;
    void *target;    /* a record or a variable */
    uint64_t before; /* where the record's image is, or the variable's value */
};

static void remember(struct txn *txn, struct undo undo)
{
    txn->undo = xgrow(txn->undo, txn->undo_count, &txn->undo_capacity, sizeof(undo));
    txn->undo[txn->undo_count++] = undo;
}

int txn_wait(struct txn *txn, struct list *queue)
{
    list_move_to_end(queue, &txn->op->link);
    return OP_WAIT;
}

int txn_yield(struct txn *txn, struct list *queue)
{
    txn->yielding = true;
    return txn_wait(txn, queue);
}

int txn_sleep(struct txn *txn, struct list *queue)
{
    txn->sleeping = true;
    return txn_yield(txn, queue);
}

static int block(struct txn *txn)
{
    txn->blocked = true;
    return OP_WAIT;
}

int txn_lock(struct txn *txn, struct lock *lock, unsigned sublock, enum lock_mode mode,
             const struct lock_set *opportunistic)
{
    if (txn_is_writeback(txn)) {
        assert(lock_set_has(lock_held(lock, mode), sublock));
        return 0;
    }
    return lock_acquire(&txn->op->locker, lock, sublock, mode, opportunistic) ? 0 : block(txn);
}

int txn_lock_set(struct txn *txn, struct lock *lock, const struct lock_set *need,
                 enum lock_mode mode, const struct lock_set *opportunistic)
{
    assert(!txn_is_writeback(txn));
    return lock_acquire_set(&txn->op->locker, lock, need, mode, opportunistic) ? 0 : block(txn);
}

static void report(struct store *store, enum record_magic magic, uint64_t address, uint64_t owner,
                   const char *fault)
{
    const char *owner_kind = magic == MAGIC_INODE || magic == MAGIC_GROUP        ? "inode"
                             : magic == MAGIC_BITMAP || magic == MAGIC_REFCOUNTS ? "chunk"
                             : magic == MAGIC_NODE && owner >= MAX_SLOTS         ? "inode"
                                                                                 : "slot";

    log_error("damaged %s at byte %" PRIu64 " (%s %" PRIu64 "): %s; run fsck.shoal",
              record_kind(magic), address, owner_kind, owner, fault);
    store->damage++;
    store->events->damaged(store);
}

void log_damage(const struct record *record, const char *format, ...)
{
    char fault[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(fault, sizeof(fault), format, arguments);
    va_end(arguments);
    report(record->lock_cache->store, get32(record_header(record)->magic), record_address(record),
           record_owner(record), fault);
}

struct record *txn_cached(struct txn *txn, const struct record_id *id)
{
    struct record_cache *cache = &txn->store->cache;
    struct record *record = cache_peek(txn->store, id);

    txn->work++;
    if (record && record->tick != cache->tick) {
        record->tick = cache->tick;
        if (record->state == RECORD_CLEAN)
            list_move_to_end(&cache->lists[RECORD_CLEAN], &record->state_link);
        cache->hits++;
    }
    return record;
}

/* A block that was freed may be cached as what it used to be. Returns false if what is cached
 * there is in use, so that the disk must have two things in one place. */
static bool evict_former_use(struct txn *txn, uint64_t address)
{
    struct record *record = cache_find(txn->store, address);

    if (!record)
        return true;
    bool unused = record->state == RECORD_CLEAN && record->tick != txn->store->cache.tick;
    if (!unused && record->state != RECORD_BAD)
        return false;
    cache_drop(txn->store, record);
    return true;
}

static struct bad_record *known_bad(const struct store *store, const struct record_id *id)
{
    struct record *record = cache_find(store, id->address);

    if (!record || record->state != RECORD_BAD)
        return NULL;
    struct bad_record *bad = record_data(record);
    return bad->id.magic == id->magic && bad->id.owner == id->owner ? bad : NULL;
}

static int report_bad(struct store *store, const struct record_id *id)
{
    struct bad_record *bad = known_bad(store, id);

    if (!bad || !bad->reported)
        report(store, id->magic, id->address, id->owner,
               bad ? bad->fault : "something else is there");
    if (bad) {
        bad->reported = true;
        cache_find(store, id->address)->tick = store->cache.tick;
    }
    return -EUCLEAN;
}

/* Whether this step has already passed over damage at the address. Reading the address as another
 * kind of record would forget the damage, the next step would read the damaged record again, and
 * the two reads would take turns for ever. */
static bool has_passed_damage(const struct store *store, uint64_t address)
{
    struct record *record = cache_find(store, address);

    return record && record->state == RECORD_BAD && record->tick == store->cache.tick &&
           ((const struct bad_record *)record_data(record))->reported;
}

int txn_probe(struct txn *txn, struct lock *lock, unsigned sublock, const struct record_id *id,
              const struct read_ahead *ahead, struct record **record)
{
    assert(lock_set_has(lock_held(lock, LOCK_SHARED), sublock));
    *record = txn_cached(txn, id);
    if (*record)
        return 0;

    const struct bad_record *bad = known_bad(txn->store, id);
    if (bad)
        return bad->displaced ? -ESTALE : report_bad(txn->store, id);
    if (has_passed_damage(txn->store, id->address) || !evict_former_use(txn, id->address))
        return -ESTALE;
    txn->op->reading_tick = txn->store->cache.tick;
    return txn_wait(txn, &fetch_start(txn->store, lock, sublock, id, ahead)->waiters);
}

int txn_read(struct txn *txn, struct lock *lock, unsigned sublock, const struct record_id *id,
             const struct read_ahead *ahead, struct record **record)
{
    int err = txn_probe(txn, lock, sublock, id, ahead, record);
    return err == -ESTALE ? report_bad(txn->store, id) : err;
}

int txn_admit_change(struct txn *txn)
{
    return txn->store->holds_changes ? txn_yield(txn, &txn->store->held_changes) : 0;
}

static int account(struct txn *txn, size_t size)
{
    if (!txn_is_writeback(txn))
        TRY(txn_admit_change(txn));
    if (txn->kind == TXN_REVERT && !journal_can_hold(txn->store, txn->bytes + size))
        return -ENOBUFS;
    if (txn->kind != TXN_REVERT && !txn->bytes && journal_is_crowded(txn->store))
        return journal_wait_for_room(txn);
    txn->bytes += size;
    assert(txn->bytes <= TXN_MAX_BYTES);
    return 0;
}

int txn_modify(struct txn *txn, struct record *record)
{
    if (record->saved)
        return 0;
    assert(lock_set_has(lock_held(record_lock(record), LOCK_EXCLUSIVE), record->sublock));
    TRY(account(txn, record->size));

    txn->images = xgrow(txn->images, txn->image_bytes + record->size, &txn->image_capacity, 1);
    memcpy(txn->images + txn->image_bytes, record->data, record->size);
    remember(txn, (struct undo){UNDO_MODIFY, record, txn->image_bytes});
    txn->image_bytes += record->size;
    record->saved = true;
    return 0;
}

int txn_create(struct txn *txn, struct lock *lock, unsigned sublock, const struct record_id *id,
               struct record **record)
{
    struct store *store = txn->store;
    size_t size = record_size(&store->geometry, id->magic);

    assert(lock_set_has(lock_held(lock, LOCK_EXCLUSIVE), sublock));
    TRY(account(txn, size));
    if (!evict_former_use(txn, id->address))
        return corrupt(cache_find(store, id->address), "its place is marked free");

    *record = cache_add(store, lock_cache_of(lock), sublock, id, size, RECORD_CLEAN);
    record_init(&store->geometry, record_data(*record), id);
    (*record)->saved = true;
    remember(txn, (struct undo){UNDO_CREATE, *record, 0});
    return 0;
}

void txn_forget(struct txn *txn, struct record *record)
{
    assert(lock_set_has(lock_held(record_lock(record), LOCK_EXCLUSIVE), record->sublock));
    cache_hide(txn->store, record);
    remember(txn, (struct undo){UNDO_FORGET, record, 0});
}

void txn_assign(struct txn *txn, uint64_t *variable, uint64_t value)
{
    remember(txn, (struct undo){UNDO_ASSIGN, variable, *variable});
    *variable = value;
}

void txn_begin(struct txn *txn, struct op *op)
{
    struct record_cache *cache = &txn->store->cache;

    assert(!txn->op);
    txn->op = op;
    txn->number++;
    txn->kind = TXN_ORDINARY;
    txn->blocked = txn->yielding = txn->sleeping = false;
    txn->bytes = txn->work = txn->image_bytes = txn->undo_count = 0;
    cache->tick = cache->tick + 1 ? cache->tick + 1 : 1;
}

void txn_commit(struct txn *txn)
{
    struct store *store = txn->store;

    for (size_t i = 0; i < txn->undo_count; i++) {
        if (txn->undo[i].kind == UNDO_ASSIGN)
            continue;
        struct record *record = txn->undo[i].target;
        journal_touch(store, record);
        if (txn->undo[i].kind == UNDO_FORGET) {
            assert(txn->bytes); /* whatever pointed to it has changed */
            cache_free_hidden(store, record);
            continue;
        }
        record->saved = false;
        if (record->state != RECORD_DIRTY)
            cache_set_state(store, record, RECORD_DIRTY);
    }
    txn->op = NULL;
    if (txn->bytes)
        journal_note_change(store, txn->kind == TXN_PASSIVE);
}

void txn_roll_back(struct txn *txn)
{
    while (txn->undo_count) {
        const struct undo *undo = &txn->undo[--txn->undo_count];
        struct record *record = undo->target;

        switch (undo->kind) {
        case UNDO_MODIFY:
            memcpy(record->data, txn->images + undo->before, record->size);
            record->saved = false;
            break;
        case UNDO_CREATE:
            cache_undo_add(txn->store, record);
            break;
        case UNDO_FORGET:
            cache_unhide(txn->store, record);
            break;
        case UNDO_ASSIGN:
            *(uint64_t *)undo->target = undo->before;
            break;
        }
    }
    txn->op = NULL;
}
