/* The state of this node's file locks, and the stages of its requests. filelocks.h explains it. */
#pragma once

#include "dlm/membership/heartbeat.h"
#include "dlm/posix/filecache.h"
#include "dlm/posix/fileusers.h"

enum {
    OWN = 0 /* our member index in the table `own` */
};

struct filelocks {
    struct endpoint *endpoint;
    struct epoch *epoch;
    const struct net_heartbeat *heartbeat;

    /* Replicated. */
    struct filetable table;
    struct delegations delegations;
    uint64_t answers;     /* a sum over this epoch's answers, for its fingerprints */
    uint64_t fingerprint; /* of the table, after the last batch */
    uint64_t changed_at;  /* the position at which `fingerprint` last changed */

    /* All the locks that this node holds by a stable answer or under a delegation, and the waiters
     * for delegated files. No round changes it. */
    struct filetable own;
    struct file_cache cache;

    struct list requests; /* oldest first */
    struct treap by_id;
    uint64_t last_id;
    struct list stages[FILELOCK_DECIDED + 1]; /* so that settling never looks at a mere waiter */
    uint64_t retry_at;                        /* of the first deferred request */
    struct file_users users;

    /* The waits for ranges, which alone can deadlock: those in `table`, and those in `own`. */
    struct list sent_waits, local_waits;
    size_t local_wait_count;

    void (*catch_up)(void *context); /* see filelock_on_refusal */
    void *catch_up_context;
    bool must_catch_up;
};

static inline bool speaks_version_2(const struct filelocks *files)
{
    return files->epoch->membership.protocol >= DLM_PROTOCOL_2;
}

static inline bool waits_for_range(const struct filelock_request *request)
{
    return request->wait && !request->is_test && request->lock.family == FILELOCK_RANGE;
}

static inline struct filelock_request *first_in(const struct list *stage)
{
    return list_first(stage, struct filelock_request, stage_link);
}

struct filelock_request *request_find(const struct filelocks *files, uint64_t id);
void request_move(struct filelocks *files, struct filelock_request *request,
                  enum filelock_stage stage);

/* Gives the request its answer, in one of the stages that settling ends without a message. */
void request_decide(struct filelocks *files, struct filelock_request *request,
                    enum filelock_stage stage, int answer);
