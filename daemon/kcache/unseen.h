/* Changes that this node makes without a request for each, so that the kernel does not see them.
 *
 * They are treated as another node's are (kcache.h). In addition, the kernel is made to drop each
 * removed name of an inode that it knows. As after unlink, that detaches other namespaces' mounts,
 * tells getcwd, and keeps the inode for just as long as a program refers to it.
 */
#pragma once

#include "daemon/kcache/kcache.h"

/* It starts out zero but for `kcache`. */
struct unseen_changes {
    struct kcache *kcache;

    uint64_t *pending; /* inodes whose invalidation has to be repeated */
    size_t pending_count, pending_capacity;
    struct timer retry;

    struct removed_name *removed;
    size_t removed_count, removed_capacity;
    struct job drop;

    void (*shown)(struct unseen_changes *changes);
};

/* Each takes effect before the next request is served. They may be called within a run. */
void unseen_attrs(struct unseen_changes *changes, uint64_t ino);
void unseen_names(struct unseen_changes *changes, uint64_t dir);
void unseen_bytes(struct unseen_changes *changes, uint64_t ino);
void unseen_removal(struct unseen_changes *changes, struct fs_name name, uint64_t ino, bool orphan);

/* Calls `shown`, at once or later, when the kernel can no longer answer as before the changes.
 * Nothing is left to be freed then. */
void unseen_show(struct unseen_changes *changes, void (*shown)(struct unseen_changes *changes));
