/* Cluster-wide advisory locks for applications: fcntl's ranges and flock. They live in a
 * replicated table of their own, and go with their node. */
#pragma once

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

struct filelock_request {
    struct filelock lock;
    bool wait;

    /* 0, -EAGAIN (a conflict, without `wait`), -EDEADLK, -EINTR (cancelled), -ENOLCK (too
     * many) or -EIO (this node is out). Never called from within these functions. */
    void (*done)(struct filelock_request *request, int err);

    /* The lock manager's. */
    struct list link;
    uint64_t id, made_at, answered_at;
    int answer;
    bool is_test, cancelled;
    bool doubted; /* it has met a conflict before */
};

void filelock_set(struct dlm *dlm, struct filelock_request *request);

/* Replaces `lock` with one that conflicts with it, or sets its mode to LOCK_NONE. */
void filelock_test(struct dlm *dlm, struct filelock_request *request);

/* Hurries a waiting request to its `done`, which may still report success. */
void filelock_cancel(struct dlm *dlm, struct filelock_request *request);

/* The user may hear of an unlock only after its program has seen it done. `catch_up` is called
 * when another node's request has met a conflict, and passes on all that the user can know of. */
void filelock_on_refusal(struct dlm *dlm, void (*catch_up)(void *context), void *context);

/* Whether the lock's owner may hold anything of that family on that file. Sends nothing, so a
 * close costs nothing when it does not. */
bool filelock_may_hold(const struct dlm *dlm, const struct filelock *lock);
