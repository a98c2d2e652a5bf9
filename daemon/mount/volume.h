/* The daemon's volume: the filesystem layer, with its device, fencing method and transport. */
#pragma once

#include <stdio.h>

#include "base/log.h"
#include "base/loop.h"
#include "control/mount_options.h"
#include "daemon/fuse/front.h"
#include "fs/fs.h"

enum volume_state {
    VOLUME_CHANGING, /* being mounted or unmounted */
    VOLUME_MOUNTED,
    VOLUME_ENDED, /* `err` says how */
    VOLUME_AWAY,  /* it is closed, but is to be mounted again */
};

struct volume_counts {
    struct io_counts disk[IO_PURPOSES];
    struct dlm_stats locks;
    struct fs_stats cache;
};

struct volume {
    enum volume_state state;
    int err;
    char failure[LOG_LONGEST_LINE]; /* the log line that gave the cause of `err` */
    bool local;
    bool bound;      /* it has been mounted, and the front is using it */
    bool parked;     /* it has ended by parking */
    bool may_rejoin; /* it has failed, and nothing speaks against mounting it again */
    char host[sizeof(((struct disk_slot_entry *)0)->host)];

    struct loop *loop;
    struct front *front;
    struct mount_options *options; /* which a remount changes */
    struct device *device;         /* these five are NULL after volume_close */
    struct fence *fence;
    struct transport *transport;
    struct fs *fs;
    FILE *trace;
    struct device *snapshot; /* over `device`, for a snapshot mount; else NULL */

    struct fs_predecessor predecessor;
    struct timer trace_flush;
    struct volume_counts final_counts;
};

/* Opens the device and starts to mount, as the successor of the front's last volume if it has had
 * one. Logs the cause of a failure. volume_close follows
 * either way. */
int volume_open(struct volume *volume, struct loop *loop, struct front *front, const char *device,
                struct mount_options *options);

/* Puts into effect those of `options` that a remount can change. */
void volume_apply_options(struct volume *volume);

void volume_unmount(struct volume *volume);
void volume_park(struct volume *volume);

/* Sets `err`, and takes the last error that was logged for its cause. */
void volume_note_failure(struct volume *volume, int err);

/* Closes the volume, and leaves it VOLUME_AWAY. `failure` goes on saying why. */
void volume_set_aside(struct volume *volume);

/* For a successor, whose volume starts out VOLUME_AWAY. Brings `options` up to date. */
void volume_inherit(struct volume *volume, struct mount_options *options);

/* Whether the volume has been mounted before, and is waiting to be mounted again. */
bool volume_is_rejoining(const struct volume *volume);

/* Must not be called from a callback of the loop. Unless an unmount has finished, the other nodes
 * see this node fail. */
void volume_close(struct volume *volume);

/* Also flushes the trace, so that the trace agrees with the counts. */
struct volume_counts volume_counts(const struct volume *volume);
