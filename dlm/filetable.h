/* The replicated table of applications' locks.
 *
 * As on Linux, only a held lock stands in a request's way: queueing behind a mere waiter would
 * deadlock programs that are correct on a local filesystem. When a lock comes free, waiters get
 * it in order of arrival, ahead of any newcomer.
 */
#pragma once

#include "base/hash.h"
#include "dlm/filelock.h"
#include "dlm/roster.h"

enum {
    FILELOCKS_PER_SEAT = 65536 /* held ranges and waiters; beyond it comes -ENOLCK */
};

struct file_entry {
    struct list link;
    unsigned seat;
    uint64_t id; /* of a waiter's request */
    struct filelock lock;
    uint64_t since; /* its last change; for display only */
    uint64_t visit; /* the last search for a deadlock that came by */
};

struct filetable {
    struct hash files;
    struct list waiters; /* of all files, in order of arrival */
    uint32_t entries[SEATS];
    uint64_t searches;
    uint64_t now; /* by this node's clock; no answer depends on it */

    /* Each request ends here, once. It must not call back into the table. */
    void (*answered)(struct filetable *table, unsigned seat, uint64_t id, int err);
};

void filetable_init(struct filetable *table);

/* Repeating a request that waits or has succeeded changes nothing. */
void filetable_set(struct filetable *table, unsigned seat, uint64_t id, const struct filelock *lock,
                   bool wait);
void filetable_cancel(struct filetable *table, unsigned seat, uint64_t id);

/* The lowest held lock that stands in the way of `lock`, or NULL. */
const struct file_entry *filetable_conflict(const struct filetable *table, unsigned seat,
                                            const struct filelock *lock);

/* Whether the lock's owner holds anything of that family on that file. */
bool filetable_holds(const struct filetable *table, unsigned seat, const struct filelock *lock);

void filetable_vacate(struct filetable *table, unsigned seat);
void filetable_clear(struct filetable *table);

/* Same file and family. */
bool filelock_same_space(const struct filelock *a, const struct filelock *b);

void put_filelock(struct writer *writer, const struct filelock *lock);
struct filelock take_filelock(struct reader *reader);

/* Leaves out the waiters of those who are not present. */
void filetable_write(const struct filetable *table, const struct roster *roster,
                     struct writer *writer);
void filetable_read(struct filetable *table, const struct roster *roster, struct reader *reader);
