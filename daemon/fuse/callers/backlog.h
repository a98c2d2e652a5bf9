/* The memory that each user's waiting requests hold.
 *
 * A request keeps its message, of up to 1 MiB, while it waits for the disk or the cluster. The
 * kernel limits waiting requests only by the number of threads, and the daemon is exempt from the
 * OOM killer and outside the user's cgroup. Root is not limited, and write-back comes in root's
 * name.
 */
#pragma once

#include <sys/types.h>

#include "base/hash.h"
#include "daemon/fuse/callers/subuid.h"

#define LARGEST_BACKLOG GIB

struct backlogs {
    struct user_accounts *accounts;
    struct hash by_account;
};

/* What one request counts for. It starts out zero. */
struct backlog_charge {
    struct backlog *backlog;
    size_t bytes;
};

/* Whether the user may start no more requests, if it may have `allowance` bytes beyond the limit.
 */
bool backlog_is_full(struct backlogs *backlogs, uid_t user, size_t allowance);

/* Replaces the charge. One of 0 bytes ends it. */
void backlog_charge(struct backlogs *backlogs, struct backlog_charge *charge, uid_t user,
                    size_t bytes);
