/* A process that cleans up after the daemon's death.
 *
 * A daemon thread that is blocked in a notification keeps the FUSE device open even after
 * SIGKILL. On Linux 6.1 that leaves it, and every process that waits for the mount, unkillable
 * until someone aborts the connection.
 */
#pragma once

#include <sys/types.h>

struct watchdog {
    pid_t pid;
    int pipe;
};

/* From the main thread, before there are others. `record` names the registration to remove. */
int watchdog_start(struct watchdog *watchdog, const char *record);

/* Tells it which mount to abort. */
void watchdog_arm(struct watchdog *watchdog, dev_t dev);

void watchdog_stop(struct watchdog *watchdog);
