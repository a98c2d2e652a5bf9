/* The volume's locks, and what each sub-lock covers. */
#pragma once

#include "store/store.h"

enum lock_kind {
    LOCK_MOUNT = 1, /* one sub-lock: mounting, or changing the superblock */
    LOCK_SLOT,      /* by slot; sub-locks are enum slot_sublock */
    LOCK_REGION,    /* by region; a sub-lock for each chunk's bitmap */
    LOCK_GROUP,     /* by first block; the header, and each inode with its tree and data */

    LOCK_FREEZE = 15, /* one sub-lock: changing anything (fs/mount/hold.h) */

    /* These two are named like LOCK_GROUP, and carry only open locks (fs/inode/direct_file.h). */
    LOCK_DIRECT_WRITERS = 16,
    LOCK_OVERWRITERS,
};

enum slot_sublock {
    SLOT_SPACE, /* state, window and free log */
    SLOT_GROUPS,
    SLOT_ORPHANS,
    SLOT_SUBLOCKS,
};

enum {
    LOCK_KIND_SHIFT = 56
};

static inline uint64_t lock_name_of(enum lock_kind kind, uint64_t number)
{
    return (uint64_t)kind << LOCK_KIND_SHIFT | number;
}

static inline struct lock *lock_of(const struct txn *txn, enum lock_kind kind, uint64_t number)
{
    return dlm_lock(txn->store->dlm, lock_name_of(kind, number));
}

static inline enum lock_kind lock_kind(const struct lock *lock)
{
    return lock_name(lock) >> LOCK_KIND_SHIFT;
}

static inline uint64_t lock_number(const struct lock *lock)
{
    return lock_name(lock) & ((UINT64_C(1) << LOCK_KIND_SHIFT) - 1);
}

/* Takes one sub-lock, and no other opportunistically. */
static inline int lock_only(struct txn *txn, struct lock *lock, unsigned sublock,
                            enum lock_mode mode)
{
    static const struct lock_set nothing;
    return txn_lock(txn, lock, sublock, mode, &nothing);
}
