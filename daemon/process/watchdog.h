/* A process that cleans up after the daemon's death, and kills a daemon whose loop is stuck.
 *
 * A daemon thread that is blocked in a notification keeps the FUSE device open even after
 * SIGKILL. On Linux 6.1 that leaves it, and every process that waits for the mount, unkillable
 * until someone aborts the connection.
 *
 * An abort leaves the kernel's pages in place for mappings to read, while other nodes go on to
 * change the files. So the watchdog has them dropped first, and likewise when the lease of a frozen
 * daemon runs out.
 *
 * All that is for when there can be no successor (successor.h). Otherwise the watchdog starts one,
 * and ends. The successor has a watchdog of its own.
 */
#pragma once

#include "control/mount_options.h"
#include "daemon/kcache/open_table.h"
#include "daemon/process/stall.h"

struct watchdog {
    pid_t pid;
    int socket;
    struct loop_progress *progress;
    struct open_table *open_table;
};

/* Call before any thread is started. `entry_name` names the registry entry to remove, and
 * `arguments` are for a successor. */
int watchdog_start(struct watchdog *watchdog, const char *entry_name, char *const *arguments,
                   const struct mount_options *options);

/* Gives the watchdog the connection, and the saved state that describes its mount. */
void watchdog_arm(struct watchdog *watchdog, int fuse_fd, int state_fd);

/* Call before and after each step of the loop. */
static inline void watchdog_mark_step(struct watchdog *watchdog)
{
    atomic_fetch_add_explicit(&watchdog->progress->steps, 1, memory_order_relaxed);
}

void watchdog_stop(struct watchdog *watchdog);
