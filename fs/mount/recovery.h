/* Recovering a dead mount: fence it, replay its journal, and mark its slot free and in need of
 * cleanup. Ordinary transactions later clean up its window, free log and orphans (fs/dir/orphan.c).
 *
 * A member that is still writing its heartbeat is first asked to park (park.h), which spares it all
 * of that.
 *
 * Nothing here takes a lock, and every step may be repeated, on this node or on another. */
#pragma once

#include "fs/mount/follow.h"
#include "fs/status.h"
#include "volume/replay.h"

struct recovery_job {
    uint64_t incarnation; /* 0: there is none */
    uint32_t node_id;
    uint64_t watched_beat; /* at which a foreign mount stood still */
};

struct slot_recovery {
    struct task task;
    struct recovery_job member, foreign;
    struct task *mount;     /* that waits for the foreign job */
    const uint64_t *others; /* see recovery_of_foreign */
    bool open;
    uint64_t opened_at, ended_at, retry_delay;
    char *obstacle; /* why the last try failed, or NULL */
    struct timer timer;
    struct list waiters;

    struct recovery_job *current; /* NULL when idle */
    bool fenced, parked, gave_way;
    uint64_t asked_at, first_read_at, parked_seen_at;
    uint64_t last_beat; /* the highest that the dead mount can have written, if its fence holds */
    int slot;           /* the dead mount's, or -1 */
    struct slot_reader slots, intents;
    struct replay replay;
    struct timer drain; /* after a write that has failed with `write_err` */
    int write_err;
};

void recovery_init(struct fs *fs);
void recovery_destroy(struct fs *fs);

/* The lock manager's `recover`. The recovery is tried again until it works. */
void recovery_of_member(void *context, uint64_t incarnation, uint32_t node_id);

/* For a step of mounting to return: tries once to recover a foreign mount. `others` has, by slot,
 * the incarnations of the foreign mounts that are to be recovered after this one, or 0. */
int recovery_of_foreign(struct task *task, const struct slot_view *slot,
                        const uint64_t others[MAX_SLOTS], task_step *next);

/* Recoveries start only while this is open. If this node leaves, another is asked. */
void recovery_set_open(struct fs *fs, bool open);

/* For parking, and not within a run. No further step begins, but a call may still be under way. */
void recovery_abandon(struct fs *fs);
bool recovery_is_calling(const struct fs *fs);

bool recovery_is_busy(const struct fs *fs);
int recovery_await_idle(struct txn *txn);
uint64_t recovery_ended_at(const struct fs *fs); /* the last try */

/* Fills in `status->recovery` and returns true, if this node has a mount to recover. */
bool recovery_describe(const struct fs *fs, struct fs_status *status);
