/* Cloning a file or a tree (docs/clones.md).
 *
 * 1. Each file of a clone is as its source was at one instant. In a consistent clone, that is the
 *    same instant for the whole tree.
 * 2. A tree gets its name when it is complete. Until then it is an orphan, so whatever ends the
 *    clone, a crash included, leaves only work for the reaper.
 * 3. A tree's clone checks its caller's permissions as a batch does (fs/bulk/bulk.h), and fails
 *    where a batch would decline. A file's clone checks none.
 */
#pragma once

#include "fs/bulk/bulk.h"

/* For how long a clone that is not consistent keeps a file's writers waiting at a time. */
#define CLONE_FILE_PAUSE (500 * MILLISECOND)

enum {
    CLONE_MAX_DEPTH = 4096,
    CLONE_MAX_LINKED = 1 << 21, /* inodes with several names, which have to be remembered */
};

/* The users or the groups that a user namespace knows, as the volume numbers them. */
struct id_ranges {
    struct id_range {
        uint32_t first, count;
    } * ranges;
    size_t count;
};

struct clone_caller {
    struct bulk_caller process;

    /* In a user namespace, capabilities count only for inodes whose owner and group it knows. */
    bool in_namespace;
    struct id_ranges users, groups;

    /* No mount point lay within the source at this time. */
    struct timespec mounts_checked;
};

/* All but `ended` may be called within a run. */
struct clone_events {
    /* Returns false if the file has no mapping that can be stored to. Otherwise the front end keeps
     * programs from its mappings, writes back what they have stored, and calls fs_clone_resume.
     * It makes that call early if the mappings are resumed first. */
    bool (*pause_mappings)(void *context, uint64_t ino);
    void (*resume_mappings)(void *context); /* all that are paused */

    void (*changed)(void *context, uint64_t ino, enum bulk_aspect aspect);

    /* Beside the usual errors:
     * -EOPNOTSUPP  The volume lacks FEATURE_REFLINK.
     * -EAGAIN      Another mount has yet to hear of that feature.
     * -ETIMEDOUT   The source kept changing, and its writers could not be made to wait any longer.
     * -EXDEV       A name may be a mount point, or the destination has changed its limited tree.
     * -E2BIG       The tree is past CLONE_MAX_DEPTH or CLONE_MAX_LINKED. */
    void (*ended)(void *context, int err);
};

struct clone_request {
    struct fs_ref source;

    /* A directory's clone gets `name`. A regular file's goes into `file`, an unnamed file of the
     * caller's, of whose attributes it sets only the size and the times. Both end up durable. */
    struct fs_name name;
    struct fs_ref file;

    uint64_t consistent_pause; /* for how long writers may wait; 0 if it need not be consistent */
    const struct clone_caller *caller;
    const struct clone_events *events;
    void *context;
};

struct clone_result {
    uint64_t entries, bytes;
    uint64_t longest_pause;
    bool named;     /* even after an error, the tree may then exist */
    bool at_source; /* an error in a tree is about `path`, and not about the destination */

    char path[PATH_MAX]; /* below the source; a long one is cut short */
};

struct clone;

/* Safe anywhere. What the request points to, and `result`, must last until `ended`. The clone is
 * freed by then. */
struct clone *fs_clone(struct fs *fs, const struct clone_request *request,
                       struct clone_result *result);

/* Neither is for use within a run. fs_clone_cancel ends the clone at once, with -EINTR. */
void fs_clone_resume(struct clone *clone);
void fs_clone_cancel(struct clone *clone);

/* For an open through which a program could store to a mapping. It waits as a writer would, since
 * `pause_mappings` has covered only the opens that there were. */
int fs_clones_admit_mapping(struct txn *txn, uint64_t ino);
