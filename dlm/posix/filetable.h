/* The replicated table of applications' locks.
 *
 * As on Linux, only a held lock stands in a request's way: queueing behind a mere waiter would
 * deadlock programs that are correct on a local filesystem. When a lock comes free, waiters get
 * it in order of arrival, ahead of any newcomer.
 *
 * `member` is always a member index.
 *
 * Every node applies every user's requests, so no request may cost much. fileindex.h has the
 * structures that see to it.
 */
#pragma once

#include "base/treap.h"
#include "dlm/filelock.h"
#include "dlm/membership/membership.h"

enum {
    FILELOCKS_PER_MEMBER = 65536, /* held ranges and waiters; beyond it comes -ENOLCK */
    DEADLOCK_SEARCH_MAX = 1024,   /* ranges and waiters that a search looks at, from version 2 */
};

enum file_wait {
    FILE_NO_WAIT,
    FILE_WAIT,
    FILE_WAIT_OFD, /* from version 2: for an open file's lock, which never gets -EDEADLK */
};

/* A held range or a waiter. */
struct file_entry {
    struct list link;
    struct file_holder *holder;
    uint64_t serial; /* in order of making */
    unsigned member;
    uint64_t id; /* of a waiter's request; 0 if held */
    bool ofd;    /* it waits with FILE_WAIT_OFD */
    struct filelock lock;
    uint64_t since; /* its last change; for display only */
};

struct filetable {
    enum dlm_protocol protocol; /* whose rules apply; a snapshot sets it */
    uint32_t entries[DLM_MEMBERS_MAX];
    uint64_t fingerprint; /* the sum of the entries' hashes: equal in equal tables */
    uint64_t now;         /* by this node's clock; no answer depends on it */

    struct list held[DLM_MEMBERS_MAX];
    struct list waiters; /* in order of arrival */
    struct treap files, owners, waiters_by_id;
    struct treap woken; /* queues whose blocker has gone, by their first arrival */
    uint64_t last_serial, searches;

    /* Each request ends here, once. It must not call back into the table. */
    void (*answered)(struct filetable *table, unsigned member, uint64_t id, int err);
};

/* Names one family of locks on one file. */
static inline struct treap_key file_key(const struct filelock *lock)
{
    return TREAP_KEY(lock->file, lock->generation, lock->family);
}

void filetable_init(struct filetable *table);

/* Repeating a request that waits or has succeeded changes nothing. */
void filetable_set(struct filetable *table, unsigned member, uint64_t id,
                   const struct filelock *lock, enum file_wait wait);
void filetable_cancel(struct filetable *table, unsigned member, uint64_t id);

/* Sets or clears a lock that has been granted elsewhere, so whatever conflicts and limits say. */
void filetable_assign(struct filetable *table, unsigned member, const struct filelock *lock);

/* These take entries out without an answer: one waiter, all of a member's waiters, or all of its
 * ranges and waiters on a file where no other member waits. */
void filetable_forget_waiter(struct filetable *table, unsigned member, uint64_t id);
void filetable_forget_waiters(struct filetable *table, unsigned member);
void filetable_withdraw(struct filetable *table, unsigned member, const struct filelock *name);

/* If the request waits, it now does so with FILE_WAIT_OFD. */
void filetable_mark_ofd(struct filetable *table, unsigned member, uint64_t id);

/* The lowest held lock that stands in the way of `lock`, or NULL. */
const struct file_entry *filetable_conflict(const struct filetable *table, unsigned member,
                                            const struct filelock *lock);

/* The lowest of the owner's own ranges that overlaps `lock` and has at least that mode, or NULL. */
const struct file_entry *filetable_own(const struct filetable *table, unsigned member,
                                       const struct filelock *lock, enum lock_mode least);

/* How many ranges the lock's owner holds of that family on that file. */
uint32_t filetable_ranges(const struct filetable *table, unsigned member,
                          const struct filelock *lock);

/* Whether the lock's owner holds anything of that family, on any file. */
bool filetable_owner_holds(const struct filetable *table, unsigned member,
                           const struct filelock *lock);

/* Whether anybody holds any of those bytes of the file. */
bool filetable_any_between(const struct filetable *table, const struct filelock *name,
                           uint64_t first, uint64_t last);

struct file_census {
    bool has_others; /* a member other than the one that asks holds or awaits something */
    bool has_exclusive;
    unsigned waiters;
};

struct file_census filetable_census(const struct filetable *table, unsigned member,
                                    const struct filelock *name);

/* Visits the file's held ranges. `visit` must not change the table. */
void filetable_visit(const struct filetable *table, const struct filelock *name,
                     void (*visit)(const struct file_entry *range, void *context), void *context);

/* Whether `lock` lies strictly inside one of its owner's ranges. */
bool filetable_splits(const struct filetable *table, unsigned member, const struct filelock *lock);

/* Whether waiting for `lock` would close a cycle. It leaves the table's contents as they are. */
bool filetable_would_deadlock(struct filetable *table, unsigned member,
                              const struct filelock *lock);

void filetable_remove_member(struct filetable *table, unsigned member);
void filetable_clear(struct filetable *table);

void put_file_name(struct writer *writer, const struct filelock *name);
struct filelock take_file_name(struct reader *reader);
void put_filelock(struct writer *writer, const struct filelock *lock);
struct filelock take_filelock(struct reader *reader);

/* Leaves out the waiters of absent members. */
void filetable_write(const struct filetable *table, const struct membership *membership,
                     struct writer *writer);
void filetable_check(const struct membership *membership, struct reader *reader); /* only reads */
void filetable_read(struct filetable *table, const struct membership *membership,
                    struct reader *reader);
