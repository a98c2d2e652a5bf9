/* Quiescing inodes: keeping them unchanged over many steps of one operation.
 *
 * The operation adds each inode before it reads it, and none is let go before the end. If the
 * quiescence is unbroken then, all that was read is true at that instant.
 *
 * 1. Other nodes are kept out by pins on the shared sub-locks, and this node's writers wait in
 *    inode_read. Readers go on everywhere.
 * 2. As with any pin, only younger operations wait. So there is no deadlock, and no series of
 *    quiescences can starve a writer. An older operation goes ahead, which breaks the quiescence.
 * 3. Nobody waits beyond the time limit. From then on the first writer breaks it.
 *
 * Another node's overwrites under the shared lock go on, but only in blocks that are not shared
 * yet.
 */
#pragma once

#include "base/hash.h"
#include "fs/inode/inode.h"

/* It starts out zero but for `expired`. */
struct quiescence {
    void (*expired)(struct quiescence *quiescence); /* the limit has been reached */

    struct op *owner; /* NULL unless it has begun */
    bool enforced;    /* writers wait */
    bool broken;      /* an inode may have changed since it was added */
    bool overruled;   /* it broke while it was enforced, for an older operation */
    uint64_t began, deadline;

    struct list link, waiters;
    struct hash groups;
    struct locker pins;
    struct timer timer;
    uint64_t steps; /* of the owner, when the timer was started */
};

/* None of these takes part in rollback. The inode is locked in any mode. */
void quiescence_begin(struct quiescence *quiescence, struct txn *txn, uint64_t limit);
void quiescence_add(struct quiescence *quiescence, const struct inode *inode);

/* The owner calls this first in each step, and learns whether the quiescence is unbroken. */
bool quiescence_holds(struct quiescence *quiescence);

/* Returns for how long writers can have waited, which is 0 if it has not begun. */
uint64_t quiescence_end(struct quiescence *quiescence);

/* For an operation that has locked an inode in order to change it. */
int quiescences_admit(struct txn *txn, uint64_t ino);

/* These inodes of a group are going to another node. */
void quiescences_break(struct fs *fs, uint64_t group, const struct lock_set *inodes);
