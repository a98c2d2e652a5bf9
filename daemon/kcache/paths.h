/* The path cache: the name under which each inode was last seen here, so that a stall can be told
 * in paths. The disk cannot say: a file does not know its names, and in a stall no directory can be
 * read.
 *
 * The latest names are kept, and so are those of open files and of the directories that the kernel
 * knows, which include every open file's ancestors. All are hints, except the names of SQLite's WAL
 * indexes: those are relied on, and kept for as long as the kernel knows the file.
 */
#pragma once

#include "daemon/kcache/env.h"

struct path_cache {
    const struct vnode_table *vnodes;
    struct hash entries;
    struct list recent; /* oldest first */
    unsigned recent_count;
};

void paths_init(struct path_cache *paths, const struct vnode_table *vnodes);
void paths_close(struct path_cache *paths);

void path_note(struct path_cache *paths, uint64_t ino, struct fs_name name);
void path_forgotten(struct path_cache *paths, uint64_t ino); /* by the kernel */

/* From the volume's root; to be freed. NULL if the path is not known. */
char *path_of_inode(const struct path_cache *paths, uint64_t ino);

uint64_t path_parent(const struct path_cache *paths, uint64_t ino); /* or 0 */
bool path_is_wal_index(const struct path_cache *paths, uint64_t ino);
