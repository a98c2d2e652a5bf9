/* What /proc says of a thread. A FUSE message names only one user, one group and the thread. */
#pragma once

#include <sys/types.h>

#include "base/util.h"

struct proc_path {
    char text[48];
};

/* "/proc/THREAD/name" */
struct proc_path proc_path(pid_t thread, const char *name);

/* Reads a hexadecimal field of /proc/THREAD/status. False if there is none. */
bool thread_status(pid_t thread, const char *field, uint64_t *bits);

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

/* Reads an argument, counted from 0, of the system call in which the thread sleeps. Returns -EAGAIN
 * if the thread is running, and -ESRCH if /proc does not say. */
int thread_syscall_argument(pid_t thread, unsigned index, uint64_t *argument);
