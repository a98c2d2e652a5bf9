/* The daemon as a Unix process: going into the background, and being told to stop. */
#pragma once

#include "base/loop.h"

struct process {
    struct loop loop;
    struct watch signals;
    struct watch parent; /* a pipe to the process that waits for the mount; -1 if none does */
    bool told_to_stop;
};

/* Unless `foreground` is set, returns in a new process. The parent then exits with a mount_status,
 * after process_release_parent or when the daemon ends. Logs the cause of a failure. */
int process_start(struct process *process, bool foreground);

/* The same for a successor, which keeps the descriptors that it has been given. */
int process_succeed(struct process *process);

/* From now on SIGTERM, SIGINT, SIGHUP and the parent's death set `told_to_stop`. */
int process_listen_for_stop(struct process *process);

/* Tells the parent that the volume is mounted, and leaves its terminal. */
void process_release_parent(struct process *process);
