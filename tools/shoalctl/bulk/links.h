/* The files with several names that a walk has met. A file is forgotten once all its names have
 * been met. An all-zero table is empty and ready. */
#pragma once

#include <sys/stat.h>

#include "base/treap.h"

struct links {
    struct treap files;
    struct linked_file *finished; /* kept until the next call, for its path */
};

/* Notes a name of the inode. Returns the path that came with its first name, or NULL if this is
 * the first. The result is valid until the next call. */
const char *links_meet(struct links *links, const struct stat *status, const char *path);

bool links_have(const struct links *links, const struct stat *status);
void links_forget(struct links *links, const struct stat *status);
void links_clear(struct links *links);
