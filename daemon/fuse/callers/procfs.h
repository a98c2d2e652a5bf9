/* What /proc says of a thread. A FUSE message names only one user, one group and the thread. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

struct proc_path {
    char text[48];
};

/* "/proc/THREAD/name" */
struct proc_path proc_path(pid_t thread, const char *name);

/* Returns the whole of that file, to be freed; or NULL. */
char *proc_read(pid_t thread, const char *name);

/* /proc/THREAD/status. It shows the thread's own credentials, not any that the kernel has lent it.
 * A number that is missing has all its bits set. */
struct thread_status {
    uid_t uid; /* for access to files, as is `gid` */
    gid_t gid;
    mode_t umask;
    uint64_t capabilities; /* the effective ones */
    uint64_t pending_signals;
    bool is_sandboxed; /* it has set no_new_privs, or uses seccomp */
    bool is_exiting;   /* it has given up its memory, and is not one of the kernel's threads */
    bool is_nfsd;
};

struct thread_groups {
    gid_t *ids; /* sorted; to be freed */
    size_t count;
};

/* Returns false if the thread is not visible to the daemon. `groups` may be NULL. */
bool thread_status_read(pid_t thread, struct thread_status *status, struct thread_groups *groups);

/* Whether the thread is visible to the daemon, and accesses files as that user. */
bool thread_acts_as(pid_t thread, uid_t user);

/* Whether that is one of the thread's supplementary groups. */
bool thread_in_group(pid_t thread, gid_t group);

/* Any user has every capability in a user namespace of their own, where it counts only for files
 * whose owner and group are mapped. So these ask as the kernel's capable() and
 * capable_wrt_inode_uidgid() do. */
bool thread_is_capable(pid_t thread, unsigned capability);
bool thread_is_capable_over(pid_t thread, unsigned capability, uid_t owner, gid_t group);

#define ANY_GROUP ((gid_t)-1) /* for a check that needs only the owner to be mapped */

struct thread_syscall {
    uint64_t number, arguments[6];
};

/* Reads the system call in which the thread sleeps. Returns -EAGAIN if the thread is running, and
 * -ESRCH if /proc does not say. */
int thread_syscall_read(pid_t thread, struct thread_syscall *call);
