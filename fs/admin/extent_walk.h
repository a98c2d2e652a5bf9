/* Going through the extents of a file or a tree, in the order in which tar reads them.
 *
 * The walk changes no record, not even an access time, so it keeps its place when it has to wait.
 * It holds nothing between steps: what it has found may have changed since. */
#pragma once

#include "base/hash.h"
#include "fs/inode/extent.h"

struct file_extent {
    struct fs_ref file;
    struct extent extent; /* `shared` only if something else really has the blocks */
};

struct extent_walk {
    struct walk_level *levels; /* from the top down to the inode being visited */
    size_t depth, capacity;
    struct hash linked;      /* files with several names, which are visited under the first */
    const struct hash *seen; /* of a fork: the same, of the walk that it came from */
    uint64_t files, damaged; /* inodes so far */
};

/* Each of these starts a walk that is zeroed or has been destroyed. A fork goes on from where
 * another walk is, which must stand still meanwhile. */
void extent_walk_start(struct extent_walk *walk, struct fs_ref top);
void extent_walk_fork(struct extent_walk *walk, const struct extent_walk *from);
void extent_walk_destroy(struct extent_walk *walk);

static inline bool extent_walk_has_ended(const struct extent_walk *walk)
{
    return !walk->depth;
}

/* Visits one entry or extent. The extent is empty unless it was one. */
int extent_walk_next(struct txn *txn, struct extent_walk *walk, struct file_extent *found);

/* Like extent_find, but the extent ends where it stops or starts being shared in earnest. A flagged
 * extent that holds the only reference does not count as shared. It begins at `index` at the
 * earliest. */
int extent_find_own(struct inode *inode, uint64_t index, struct extent *extent);
