/* Cluster-wide advisory locks for applications: fcntl's ranges and flock. They live in a
 * replicated table of their own, and go with their node. A node that alone locks a file, or nodes
 * that all lock it shared, soon grant those locks without messages. */
#pragma once

#include "base/treap.h"
#include "dlm/dlm.h"

enum filelock_family {
    FILELOCK_RANGE, /* fcntl, with process or open-file owners */
    FILELOCK_FLOCK, /* whole files; a conversion first drops the old lock, as on Linux */
};

struct filelock {
    uint64_t file;
    uint32_t generation; /* tells apart files that had the same number */
    enum filelock_family family;
    uint64_t owner;       /* unique within its node */
    uint32_t pid;         /* reported to its own node; others see 0 */
    uint64_t first, last; /* inclusive */
    enum lock_mode mode;  /* LOCK_NONE unlocks */
};

/* The kernel ends a range at INT64_MAX. */
static inline bool filelock_is_whole(const struct filelock *lock)
{
    return !lock->first && lock->last >= INT64_MAX;
}

struct filelock_request {
    struct filelock lock;
    bool wait;
    bool ofd;      /* its owner is known to be an open file, so it never gets -EDEADLK */
    uint32_t user; /* whose share of the node's locks it takes; 0 is root */

    /* If not 0, the incarnation of an earlier mount that held this lock: see filelock_list. While
     * that mount is a member, its locks are still ours to take, and the request is granted over
     * them. Otherwise it is a request like any other, but for taking no notice of shares. */
    uint64_t reclaims;

    /* 0, -EAGAIN (a conflict, without `wait`), -EDEADLK, -EINTR (cancelled), -ENOLCK (too
     * many) or -EIO (this node is out). Never called from within these functions. */
    void (*done)(struct filelock_request *request, int err);

    /* The lock manager's. */
    struct list link;
    struct treap_node by_id;
    enum filelock_stage {
        FILELOCK_BACKLOGGED,    /* it waits for its user's turn */
        FILELOCK_IN_FLIGHT,     /* sent or awaiting a delegation; in its user's `in_flight` */
        FILELOCK_ASKED,         /* it waits for the table's answer */
        FILELOCK_ANSWERED,      /* it waits for that answer to be stable */
        FILELOCK_QUEUED_HERE,   /* it waits for a lock on a delegated file */
        FILELOCK_ANSWERED_HERE, /* it has an answer under a delegation, and waits for the lease */
        FILELOCK_DEFERRED,      /* an open file's wait that version 1 would refuse */
        FILELOCK_TESTING,       /* a test that waits for a look at the table */
        FILELOCK_DECIDED,       /* it has an answer that needs no message */
    } stage;
    struct list stage_link, file_link, wait_link;
    struct cached_file *file;
    struct file_usage *usage;
    uint32_t reserved; /* the most ranges that it can add */
    uint64_t id, made_at, answered_at;
    int answer;
    bool is_test, cancelled;
    bool retried;             /* it has been refused once, and sent again */
    bool held_nothing;        /* its owner had no lock on the file at `answered_at` */
    struct filelock conflict; /* what a test met at `answered_at`; LOCK_NONE for nothing */
};

void filelock_set(struct dlm *dlm, struct filelock_request *request);

/* Replaces `lock` with one that conflicts with it, or sets its mode to LOCK_NONE. A test of
 * LOCK_NONE finds the owner's own lock instead, as F_OFD_GETLK does. */
void filelock_test(struct dlm *dlm, struct filelock_request *request);

/* Hurries a waiting request to its `done`, which may still report success. */
void filelock_cancel(struct dlm *dlm, struct filelock_request *request);

/* Sets `ofd` of a request that has been made. Its `done` will then not report -EDEADLK. */
void filelock_mark_ofd(struct dlm *dlm, struct filelock_request *request);

/* A program may see its unlock done before the daemon hears of it. `catch_up` is called
 * when another node's request has met a conflict, and passes on every such unlock. */
void filelock_on_refusal(struct dlm *dlm, void (*catch_up)(void *context), void *context);

/* Whether the lock's owner may hold anything of that family on that file. Sends nothing, so a
 * close costs nothing when it does not. */
bool filelock_may_hold(const struct dlm *dlm, const struct filelock *lock);

/* Whether the lock's owner holds any of its range exclusively. Sends nothing. */
bool filelock_holds_exclusive(const struct dlm *dlm, const struct filelock *lock);

/* Whether the lock's owner holds anything of that family on that file. Sends nothing. */
bool filelock_holds(const struct dlm *dlm, const struct filelock *lock);

/* ---- Keeping locks for a later mount. These send nothing, and work until dlm_destroy. */

/* Visits the locks that this node holds, each with the user whose share it takes. Other nodes may
 * have acted on a request that has no answer yet, so whatever such a request would give up counts
 * as given up, and whatever it would gain counts only if this node has granted it. */
void filelock_list(const struct dlm *dlm,
                   void (*visit)(const struct filelock *lock, uint32_t user, void *context),
                   void *context);

/* Forgets every open request without calling its `done`, so that it can be made again in another
 * lock manager. This one must be about to drop out. */
void filelock_detach(struct dlm *dlm);

/* The ranges that a node has locked; or if those do not fit, a Bloom filter of their files. */
struct filelock_summary {
    uint8_t bits[128];
};

/* The node must grant nothing afterwards: other nodes will take this for all that its
 * delegations stand for. */
void filelock_summarize(const struct dlm *dlm, struct filelock_summary *summary);
