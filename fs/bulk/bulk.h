/* Running a batch (entry.h) for a process.
 *
 * The kernel checks nothing here, so a batch keeps to three rules:
 *
 *   1. It reaches an inode only by names from its own directory down, as openat would. It follows
 *      no symlink, and passes no name that may be a mount point. What an earlier step has reached
 *      is confirmed before it is used again.
 *   2. Each step stands for a few system calls, and checks their permissions in the transaction
 *      that carries them out.
 *   3. It knows only the plain cases in which a call succeeds. It declines all others, so it never
 *      has to match the kernel in how a call fails or is quietly altered.
 */
#pragma once

#include "fs/bulk/entry.h"
#include "fs/fs.h"

/* A process of the initial user namespace. */
struct bulk_caller {
    uid_t uid;
    gid_t gid;
    gid_t *groups; /* in ascending order */
    size_t group_count;
    uint64_t capabilities; /* the effective set */
    mode_t umask;
    uint64_t largest_file;

    /* The last component of each mount point that the process has on this volume, by strcmp. */
    char **mount_names;
    size_t mount_count;
};

enum bulk_aspect {
    BULK_ATTRS_CHANGED,
    BULK_NAMES_CHANGED, /* and the attributes */
    BULK_BYTES_CHANGED, /* likewise; the file is not open */
};

/* The front end's caches learn of a batch's changes only from these. They are called within a step
 * that is about to be committed. */
struct bulk_events {
    /* A batch leaves an open file's bytes alone, since its mappings may hold newer ones. */
    bool (*is_open)(void *context, uint64_t ino);

    void (*changed)(void *context, uint64_t ino, enum bulk_aspect aspect);

    /* Beside `changed` for both inodes. An `orphan` has lost its last name. */
    void (*removed)(void *context, struct fs_name name, uint64_t ino, bool orphan);
};

struct bulk_batch {
    const struct bulk_caller *caller;
    const struct bulk_events *events;
    void *context;
    struct fs_ref directory;

    /* Changes, or room for what a walk yields. Any content is safe here and in the cursors, as long
     * as nothing else alters it meanwhile. */
    void *buffer;
    size_t bytes;

    struct bulk_cursors *cursors;
    unsigned walk_flags;

    /* The result, which holds after an error too. Both start at 0. */
    size_t done_bytes;
    bool begun;

    struct fs_write write; /* progress, while `begun` */
};

/* The least room for a walk. */
#define BULK_LEAST_WALK_BYTES (48 * KIB)

/* Each is a whole operation's `run`. An error from fs_bulk_change says why it has declined the
 * change at `done_bytes`. After an error from fs_bulk_walk the walk cannot go on. */
int fs_bulk_change(struct txn *txn, struct bulk_batch *batch);
int fs_bulk_walk(struct txn *txn, struct bulk_batch *batch);
