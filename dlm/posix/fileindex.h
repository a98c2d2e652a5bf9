/* The inside of the table of applications' locks.
 *
 *   filetable.c     the rules for granting, and snapshots
 *   fileindex.c     who holds what: interval trees that find a conflict in logarithmic time
 *   filequeue.c     who waits for what
 *   filedeadlock.c  the search for a cycle of waits
 *
 * Invariants between requests:
 *   1. A holder's ranges never overlap, and those of one mode never touch.
 *   2. Each waiter is queued on one range that blocks it. So only the end of that range can make
 *      it grantable, and no other change looks at it.
 *
 * Which blocker a waiter is queued on depends on the shape of a treap, which differs from node to
 * node and which no user can foresee. No answer may depend on it.
 */
#pragma once

#include "dlm/posix/filetable.h"

/* Arrays of two are by mode: shared, and then exclusive. */
#define BY_MODE(mode) ((mode) == LOCK_EXCLUSIVE)

/* One family of locks on one file. */
struct locked_file {
    struct treap_node node;
    struct treap holders; /* by member and owner */
    struct treap ranges[2];
    unsigned waiters;
};

/* A process or an open file. */
struct file_owner {
    struct treap_node node;
    unsigned holders, range_count;
    struct list waiters; /* in order of arrival */
    uint64_t visit;      /* the last search for a deadlock that reached it */
};

/* One owner's part in one file. */
struct file_holder {
    struct treap_node node;
    struct locked_file *file;
    struct file_owner *owner;
    unsigned references, range_count, waiters;
    struct treap ranges[2];
};

struct held_range {
    struct file_entry entry;
    struct treap_node in_file, in_holder;

    /* In the subtree at `in_file`: the range that ends last, and the range that ends last among
     * other holders' ranges. A search can thus pass over any number of the asker's own. */
    const struct file_entry *furthest[2];

    struct wait_queue *queues[2];
};

struct file_waiter {
    struct file_entry entry;
    struct treap_node by_id, in_queue;
    struct list owner_link;
    struct wait_queue *queue;
    uint64_t greatest_first, least_last; /* in the subtree at `in_queue` */
};

/* ---- fileindex.c */

struct locked_file *locked_file_find(const struct filetable *table, const struct filelock *lock);
struct file_owner *owner_find(const struct filetable *table, unsigned member,
                              const struct filelock *lock);
struct file_holder *holder_find(const struct locked_file *file, unsigned member, uint64_t owner);

/* The first holder from that key on, if its member index is below `below`. `file` may be NULL. */
struct file_holder *holder_from(const struct locked_file *file, struct treap_key from,
                                unsigned below);

/* Finds or makes the holder, with a reference. The last holder_put frees it. */
struct file_holder *holder_get(struct filetable *table, unsigned member,
                               const struct filelock *lock);
void holder_put(struct filetable *table, struct file_holder *holder);

/* Counts an entry into the table, or out of it. An entry does not change in between. */
void entry_enter(struct filetable *table, struct file_entry *entry);
void entry_leave(struct filetable *table, struct file_entry *entry);

void range_add(struct filetable *table, const struct file_entry *entry); /* copies it */
void range_drop(struct filetable *table, struct held_range *range);      /* its queues are gone */

/* Takes a range out of the searches for blockers, and puts it back. */
void range_hide(struct held_range *range);
void range_show(struct held_range *range);

/* The holder's lowest range of that mode that overlaps `first` to `last`. `holder` may be NULL. */
struct held_range *holder_overlap(const struct file_holder *holder, enum lock_mode mode,
                                  uint64_t first, uint64_t last);

/* The holder's lowest range of at least that mode that overlaps `lock`. */
struct held_range *holder_lowest(const struct file_holder *holder, enum lock_mode least,
                                 const struct filelock *lock);

/* A range that conflicts with `lock` and is not `except`'s. With `lock->first` above `lock->last`,
 * the range covers all that lies between them. */
struct held_range *any_blocker(const struct locked_file *file, const struct file_holder *except,
                               const struct filelock *lock);
struct held_range *lowest_blocker(const struct locked_file *file, const struct file_holder *except,
                                  const struct filelock *lock);

/* ---- filequeue.c */

struct file_waiter *waiter_find(const struct filetable *table, unsigned member, uint64_t id);
void waiter_add(struct filetable *table, const struct file_entry *entry); /* copies it */
void waiter_drop(struct filetable *table, struct file_waiter *waiter);

/* The range is about to go, so its waiters need another look. */
void waiters_wake(struct filetable *table, struct held_range *range);

/* The earliest waiter that nothing blocks, or NULL. The caller must drop it. */
struct file_waiter *waiters_next_grantable(struct filetable *table);
