/* What an operation can do within its transaction (see op.h).
 *
 * Each function that returns int returns 0, OP_WAIT or a negative errno, and the caller passes
 * OP_WAIT on. -EUCLEAN means that the disk is damaged, and has been logged. Pointers to records
 * last until the transaction's `done`.
 */
#pragma once

#include "store/cache.h"
#include "store/op.h"

/* A long operation ends its step once txn_is_large, so that no step comes near TXN_MAX_BYTES, and
 * none has much to repeat after a wait. */
#define TXN_LARGE_BYTES (128 * KIB)
#define TXN_LARGE_WORK 8192
#define TXN_MAX_BYTES (768 * KIB)

struct undo;

enum txn_kind {
    TXN_ORDINARY,
    TXN_PASSIVE, /* changes nothing but an access time */

    /* Write-back may use sub-locks whose demotion is waiting for it, and must need no others. */
    TXN_WRITEBACK,

    /* Reverts a failed write. The commit waits for this, so it cannot wait for journal space. */
    TXN_REVERT,
};

struct txn {
    struct store *store;
    struct op *op;
    uint64_t number; /* counts runs, from 1 */
    enum txn_kind kind;

    bool blocked, yielding, sleeping; /* how it came to return OP_WAIT */
    uint64_t bytes;                   /* of the records changed */
    uint64_t work; /* records looked up, and other things that a walk has passed */
    struct undo *undo;
    size_t undo_count, undo_capacity;
    char *images; /* of records as they were */
    size_t image_bytes, image_capacity;
};

/* `opportunistic` names more sub-locks to be granted if no other node needs them; NULL is all. */
int txn_lock(struct txn *txn, struct lock *lock, unsigned sublock, enum lock_mode mode,
             const struct lock_set *opportunistic);
int txn_lock_set(struct txn *txn, struct lock *lock, const struct lock_set *need,
                 enum lock_mode mode, const struct lock_set *opportunistic);

/* The record if it is cached and good. Its sub-lock is locked. */
struct record *txn_cached(struct txn *txn, const struct record_id *id);

/* `ahead` may be NULL. */
int txn_read(struct txn *txn, struct lock *lock, unsigned sublock, const struct record_id *id,
             const struct read_ahead *ahead, struct record **record);

/* Like txn_read, for a record that may no longer exist. Returns -ESTALE, and logs nothing, if
 * something else is in its place. */
int txn_probe(struct txn *txn, struct lock *lock, unsigned sublock, const struct record_id *id,
              const struct read_ahead *ahead, struct record **record);

/* Yields while the volume is frozen. txn_modify and txn_create do so too, except in write-back. */
int txn_admit_change(struct txn *txn);

/* Each of these needs the sub-lock exclusively. txn_modify comes before the change. */
int txn_modify(struct txn *txn, struct record *record);
int txn_create(struct txn *txn, struct lock *lock, unsigned sublock, const struct record_id *id,
               struct record **record);
void txn_forget(struct txn *txn, struct record *record); /* freed: it need not be written */

/* Sets a variable in memory, and sets it back if the transaction is rolled back. */
void txn_assign(struct txn *txn, uint64_t *variable, uint64_t value);

static inline void txn_set_kind(struct txn *txn, enum txn_kind kind)
{
    txn->kind = kind;
}

static inline bool txn_is_writeback(const struct txn *txn)
{
    return txn->kind >= TXN_WRITEBACK;
}

static inline bool txn_is_large(const struct txn *txn)
{
    return txn->bytes >= TXN_LARGE_BYTES || txn->work >= TXN_LARGE_WORK;
}

/* Both return OP_WAIT, and store_wake has the operation run again. txn_wait keeps the locks
 * gathered so far, so it is for waits that need nothing but the disk. txn_yield lets them go. */
int txn_wait(struct txn *txn, struct list *queue);
int txn_yield(struct txn *txn, struct list *queue);

/* Yields between the steps of a task, which does not count as a retry. */
int txn_sleep(struct txn *txn, struct list *queue);

/* Logs what is wrong with a record. `corrupt` also yields -EUCLEAN. */
void log_damage(const struct record *record, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
#define corrupt(record, ...) (log_damage(record, __VA_ARGS__), -EUCLEAN)

/* For store.c. */
void txn_begin(struct txn *txn, struct op *op);
void txn_commit(struct txn *txn);
void txn_roll_back(struct txn *txn);
