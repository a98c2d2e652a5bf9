/* The daemon of one mount: its parts, and the step of its loop. daemon/shoald.c takes it through
 * the mount's life. */
#pragma once

#include "control/registry.h"
#include "daemon/control/call.h"
#include "daemon/control/waits.h"
#include "daemon/fuse/rejoin.h"
#include "daemon/mount/mountpoint.h"
#include "daemon/process/process.h"
#include "daemon/process/watchdog.h"

struct daemon {
    char **arguments; /* after the program's name, for a successor */
    struct mount_command command;
    struct process process;
    struct watchdog watchdog;
    struct registry_entry entry;
    struct place place;
    struct front *front;
    struct saved_mount *saved;
    struct volume volume;
    struct calls calls;
    struct wait_logger wait_logger;

    /* The command line's paths, which have to outlast a change of directory. */
    char *device, *log, *trace, *credentials;
    bool reaches_paths; /* false if the mount covers one of them */

    pid_t dead_predecessor; /* or 0 */
    uint64_t leaving_since; /* if not 0, the volume is not to be mounted again */
    bool concluded;
};

static inline uint64_t daemon_now(struct daemon *daemon)
{
    return clock_now(&daemon->process.loop.clock);
}

/* Runs the loop once. */
void daemon_poll(struct daemon *daemon, uint64_t timeout);

/* The same, and then closes a volume that has ended: for good, or leaving it VOLUME_AWAY. */
void daemon_step(struct daemon *daemon, uint64_t timeout);

/* Closes the volume for good, and puts the outcome in the registry. */
void daemon_conclude(struct daemon *daemon);

/* Makes the command line's paths absolute. */
void daemon_anchor_paths(struct daemon *daemon, const char *working_directory);
void daemon_free_paths(struct daemon *daemon);

/* The device's own name, as of now; to be freed. A lasting name may lead to another each time. */
char *daemon_resolve_device(const struct daemon *daemon);

/* Creates or replaces the registry's entry, which is provisional until the mount has a number. */
int daemon_publish(struct daemon *daemon);

/* From now on the watchdog ends the connection if the daemon dies. After daemon_allow_successor it
 * starts a successor instead, unless the option rejoin= forbids that. */
void daemon_arm_watchdog(struct daemon *daemon);
void daemon_allow_successor(struct daemon *daemon);

/* From now on the volume is not mounted again, by this daemon or by another. */
void daemon_begin_leaving(struct daemon *daemon);
