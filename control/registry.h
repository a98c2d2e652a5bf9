/* The registry: a file in /run/shoal for each daemon of this host.
 *
 * The registry is how other programs find a mount's daemon, wait for it to leave and learn how that
 * went, from any network namespace and after the mount itself is gone. The first line of an entry
 * says who the daemon is, and a second, added at the end, gives the outcome. The daemon holds a
 * lock on the file for each stage that it has not yet left, so a death shows at once.
 *
 * While the volume is being mounted, which may wait for the administrator, the daemon has a
 * provisional entry.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "base/clock.h"

#define REGISTRY_FOLDER "/run/shoal"

enum daemon_stage {
    STAGE_SERVING, /* the mount is in place and works */
    STAGE_HOLDING, /* the daemon may still write to the volume */

    /* A daemon enters these two later, if at all. They end with STAGE_HOLDING, and have no lock. */
    STAGE_AWAY,     /* it is waiting to mount the volume again, and calls pause */
    STAGE_REJOINED, /* its mount has met a failure that would have ended it with rejoin=no */
};

struct registry_entry {
    int fd;
    char name[32]; /* of the file, and of the daemon's control socket */
    pid_t pid;
    dev_t dev;                /* of the mount, and reused once that is gone; 0 if provisional */
    uint64_t created;         /* CLOCK_BOOTTIME */
    bool local;               /* the volume is for one node at a time */
    bool snapshot;            /* it is mounted with the option of that name */
    char *device, *directory; /* as text_escape gives them */
    bool away, rejoined;      /* for registry_publish: the stages to start in */
};

/* ---- For the daemon */

/* Creates or replaces the file. Before the first call, set `fd` to -1 and fill in the other fields.
 * Logs a failure. */
int registry_publish(struct registry_entry *entry);

void registry_enter_stage(struct registry_entry *entry, enum daemon_stage stage);
void registry_leave_stage(struct registry_entry *entry, enum daemon_stage stage);

/* `err` is 0 if everything is on disk and the slot is free. */
void registry_set_outcome(struct registry_entry *entry, int err, json_t *stats);

/* Processes that have the entry open can still read it. */
void registry_remove(const char *name);

/* ---- For other programs */

/* Calls `visit` for each entry, and closes it afterwards. */
void registry_scan(void (*visit)(struct registry_entry *entry, void *context), void *context);

/* Opens the newest entry for that mount, if there is one. After a death, this waits briefly for a
 * successor. */
bool registry_find(dev_t dev, struct registry_entry *entry);

/* Opens the provisional entry of a daemon that is mounting on that absolute path. */
bool registry_find_mounting(const char *directory, struct registry_entry *entry);

bool registry_in_stage(const struct registry_entry *entry, enum daemon_stage stage);

/* Returns false if the daemon is still in that stage when `timeout` has run out. */
bool registry_await_stage_end(const struct registry_entry *entry, enum daemon_stage stage,
                              uint64_t timeout);

/* What registry_set_outcome was given, or -ESRCH if the daemon ended without calling it. `stats` is
 * set to a new reference, or to NULL. */
int registry_outcome(const struct registry_entry *entry, json_t **stats);

bool registry_has_died(const struct registry_entry *entry);

/* Each network namespace has its own corosync, and so is a node of its own. */
bool registry_is_on_this_node(const struct registry_entry *entry);

void registry_close(struct registry_entry *entry);
