/* Working on a volume that nobody has mounted, one step at a time: what mkfs and fsck share.
 * Each call runs the clock until it is done, and logs the cause of a failure. */
#pragma once

#include "base/loop.h"
#include "fence/open.h"
#include "volume/replay.h"
#include "volume/slots.h"

struct offline {
    struct device *device;
    struct clock *clock;
    void (*step)(void *context); /* runs the clock until something has happened */
    void *context;

    /* These two are optional. */
    struct fence *fence;
    int (*clear_way)(struct offline *offline); /* removes what could refuse our writes */

    struct batch batch; /* for offline_run */
    struct timer pause;
    bool finished;
    int err;
    uint64_t incarnation; /* set by offline_take_over */
};

void offline_init(struct offline *offline, struct device *device, struct clock *clock,
                  void (*step)(void *context), void *context);
void offline_init_on_loop(struct offline *offline, struct device *device, struct loop *loop);

/* Runs the clock until a callback has called offline_finish, and returns what that was given. */
int offline_wait(struct offline *offline);
void offline_finish(struct offline *offline, int err);

void offline_pause(struct offline *offline, uint64_t duration);

/* Runs what has been added to `batch`. */
int offline_run(struct offline *offline);

int offline_read(struct offline *offline, uint64_t offset, void *buffer, size_t length);
int offline_write(struct offline *offline, uint64_t offset, const void *buffer, size_t length);
int offline_flush(struct offline *offline);

/* Flushes what came before, then writes every copy of the superblock durably, the primary last. */
int offline_write_supers(struct offline *offline, const struct disk_super *super);

struct offline_replay {
    struct replay replay;
    struct offline *offline;
};

/* replay_read and replay_apply. replay_destroy follows in any case. */
int offline_replay_read(struct offline *offline, struct offline_replay *journal,
                        const struct geometry *geometry, unsigned slot, uint64_t slot_start);
int offline_replay_apply(struct offline_replay *journal);

/* The slot table as it was last read. A slot that is mounted but not alive has crashed. */
struct survey {
    struct slot_view slots[MAX_SLOTS];
    struct geometry geometry; /* of which only `volume` and `slot_count` matter */
    char user[128];           /* who has the volume, fit to follow "in use by"; or empty */
};

/* The next three functions return -EBUSY, with `user` set and nothing logged, if the volume is in
 * use. */

/* Watches the heartbeats, and waits for a mount that is leaving. */
int offline_survey(struct offline *offline, const struct geometry *geometry, struct survey *survey);

/* Checks that nobody else has taken a slot since the survey. */
int offline_recheck(struct offline *offline, struct survey *survey);

/* Comes between a survey and the first write: fences the mounts that have crashed. */
int offline_take_over(struct offline *offline, struct survey *survey);

/* Logs the refusal, if `user` is set. */
void offline_log_user(const struct device *device, const char *user);

/* Undoes a takeover, if there was one, after the last write. */
int offline_unregister(struct offline *offline);

/* ---- On a real device */

struct offline_host {
    struct offline offline;
    struct loop loop;
};

int offline_open(struct offline_host *host, const char *name, const struct device_options *options);
void offline_close(struct offline_host *host);

/* May come before offline_close. The clock stays, for whatever has to be destroyed after the
 * device. */
void offline_close_device(struct offline_host *host);

/* Refuses a block device that the kernel has mounted or that is open exclusively, or the image
 * behind such a device. */
int offline_check_not_open(const struct offline *offline);

/* Surveys whatever volume the device holds, and refuses it, with the reason, if it is in use. */
int offline_check_unused(struct offline *offline, struct survey *survey);

/* Removes the LUN's reservation and every key, whoever owns it. A survey must come first. */
int offline_clear_reservations(struct offline *offline);
