/* The request for a clone (fs/clone/clone.h). It is an ioctl on the source, so the kernel has
 * checked that the caller may read that.
 *
 * A regular file's data goes into an O_TMPFILE file of the caller's, who then gives that its
 * attributes and its name by ordinary calls. So the kernel checks every permission. A directory's
 * clone is all the daemon's work, and the ioctl fails with EOPNOTSUPP if the daemon is unsure what
 * the caller may do.
 */
#pragma once

#include <limits.h>
#include <sys/ioctl.h>

#include "base/util.h"

/* Seconds for which a consistent clone may keep writers waiting. */
enum {
    CLONE_USERS_PAUSE = 10, /* for all but an administrator */
    CLONE_LONGEST_PAUSE = 3600,
};

struct clone_call {
    int32_t source;      /* the descriptor that the ioctl is made on */
    int32_t destination; /* the unnamed file, or the directory that is to have `name` */
    uint32_t consistent; /* those seconds, or 0 */
    char name[NAME_MAX + 1];

    /* Returned. */
    int32_t error;
    uint32_t at_source; /* the error is about `path` below the source */
    uint32_t reserved;
    uint64_t entries, bytes;
    uint64_t longest_pause; /* nanoseconds */
    char path[PATH_MAX];
};

#define CLONE_IOCTL _IOWR(0xe7, 18, struct clone_call)
