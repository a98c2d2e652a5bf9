/* The volume's locks, and what each member covers. */
#pragma once

#include "store/store.h"

enum lock_kind {
    LOCK_MOUNT = 1, /* one member: mounting, or changing the superblock */
    LOCK_SLOT,      /* by slot; members are enum slot_member */
    LOCK_REGION,    /* by region; a member for each chunk's bitmap */
    LOCK_GROUP,     /* by first block; the header, and each inode with its tree and data */
};

enum slot_member {
    SLOT_SPACE, /* state, window and free log */
    SLOT_GROUPS,
    SLOT_ORPHANS,
    SLOT_MEMBERS,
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

/* Takes one member and wishes for no other. */
static inline int lock_only(struct txn *txn, struct lock *lock, unsigned member,
                            enum lock_mode mode)
{
    static const struct lock_set nothing;
    return txn_lock(txn, lock, member, mode, &nothing);
}
