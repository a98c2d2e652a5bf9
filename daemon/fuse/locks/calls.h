/* Calls about flock and fcntl locks, which the lock manager keeps for the whole cluster.
 *
 * A call passes through sqlite.h and unlocks.h, either of which may hold it up, and is then
 * submitted to the lock manager here. It is no struct request, which is too large to keep through a
 * long wait.
 */
#pragma once

#include "daemon/fuse/locks/owners.h"
#include "daemon/fuse/request/request.h"
#include "dlm/filelock.h"

struct lock_calls {
    struct requests *requests;
    struct lock_owners owners;
    struct hash interruptible; /* by the kernel's number */
    struct list submitted;
    struct list held;         /* while the volume is away, or the front is draining */
    struct list unidentified; /* waits for a range whose owner may be an open file */
    struct timer identify_timer;
};

struct lock_call {
    struct filelock_request request;
    struct lock_calls *calls;
    struct handle *handle; /* valid until the kernel has been answered */
    uint64_t unique;       /* the kernel's number for the request; 0 if nobody waits */
    uid_t uid;
    bool is_test, submitted, interrupted, held;
    bool recalled;               /* it has been cancelled only to be submitted again */
    bool is_release;             /* which closes the handle before it is answered */
    struct saved_message *saved; /* until the kernel has been answered */

    struct hash_link by_unique;
    struct list link; /* among the submitted, or on a list of whoever holds the call up */
    struct list unidentified_link;
    struct signal_poll poll;

    /* unlocks.c */
    struct waiter waiter;
    void (*next)(struct lock_call *call);

    struct op *op; /* that a close is waiting for */
};

void lock_calls_init(struct lock_calls *calls, struct requests *requests);
void lock_calls_close(struct lock_calls *calls);

/* An unlock of the whole file, for the caller to adjust. */
struct filelock whole_file_unlock(const struct open_file *file, enum filelock_family family,
                                  uint64_t owner);

/* `header` is NULL for a call of our own. */
struct lock_call *lock_call_create(struct lock_calls *calls, const struct fuse_in_header *header,
                                   struct handle *handle, struct filelock lock, bool wait);

/* Has `dying` called if the caller is being killed, or if `even_at_exit` is exiting. */
void lock_call_poll(struct lock_call *call, bool even_at_exit,
                    void (*dying)(struct signal_poll *poll));

/* Each answers the kernel and frees the call, at once or later. */
void lock_call_submit(struct lock_call *call);
void lock_call_submit_if_held(struct lock_call *call); /* for the unlock that a close implies */
void lock_call_answer(struct lock_call *call, int err);

/* Ends a wait for a lock. Any other request is left to run. */
void lock_calls_interrupt(struct lock_calls *calls, uint64_t unique);
void lock_calls_cancel_waits(struct lock_calls *calls);

/* Cancels the waits for locks, which are then held like new calls. */
void lock_calls_recall_waits(struct lock_calls *calls);

/* The lock manager has forgotten the submitted calls, which are held from now on. */
void lock_calls_take_back(struct lock_calls *calls);

/* Has each call that is held go on, fail, or be held again. */
void lock_calls_resume(struct lock_calls *calls);

static inline bool lock_calls_have_volume(const struct lock_calls *calls)
{
    return calls->requests->kcache->env.fs;
}

static inline struct dlm *lock_calls_dlm(const struct lock_calls *calls)
{
    return fs_dlm(calls->requests->kcache->env.fs);
}
