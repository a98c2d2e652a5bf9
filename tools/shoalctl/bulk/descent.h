/* The directories that a walk by ordinary calls is in, from the first to the deepest, each with
 * its place in its listing. Only the deepest few stay open, so a tree may have any depth. */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include "tools/shoalctl/bulk/paths.h"

struct level {
    int fd; /* the deepest level's is always open */
    dev_t dev;
    ino_t ino;
    size_t path_length;
    bool failed; /* for the caller: something below could not be done */

    char *listed; /* what getdents gave last */
    size_t listed_bytes, taken_bytes, peeked_bytes;
};

struct descent {
    struct path *path; /* the caller's; names what was given or left last */
    struct level *levels;
    size_t depth, capacity;
};

/* Opens a directory for listing. A symlink is not followed, unless the name ends in a slash. */
int open_directory(int parent, const char *name);

/* Goes into the directory that `path` names now, and takes over its descriptor. */
void descent_enter(struct descent *descent, int fd, const struct stat *status);

/* Whether entering that directory would begin the descent, or lead to another filesystem. */
bool descent_is_new_mount(const struct descent *descent, const struct stat *status);

struct level *descent_level(const struct descent *descent);

/* Gives the deepest directory's next entry, which is NULL at its end and after an error. */
int descent_next(struct descent *descent, const struct dirent64 **entry);

/* Gives, once each, the entries that will come within the next `bytes` of that listing. */
const struct dirent64 *descent_peek(struct descent *descent, size_t bytes);

/* Goes up. If the way back has been moved meanwhile, it ends the descent and fails. */
int descent_leave(struct descent *descent);

/* Leaves all directories. The descent can then be dropped, or used again. */
void descent_end(struct descent *descent);
