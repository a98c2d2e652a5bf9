/* Making a range of one file share another's blocks (docs/clones.md). */
#pragma once

#include "fs/fs.h"

struct fs_share {
    uint64_t source_offset, offset;
    uint64_t length; /* the source's end shortens it */

    /* Progress; both start at 0. `done` bytes have been shared, even after an error. */
    uint64_t done;
    unsigned waits;
};

/* Has the destination read as the source does in that range, holes included, in bounded steps. Each
 * step replaces the destination's bytes atomically, but the source may change between steps. The
 * destination changes as by a write with FS_IO_KILL_SETID.
 *
 * Two errors say that the bytes at `done` have to be copied instead:
 * -EOPNOTSUPP  The volume lacks FEATURE_REFLINK, an offset is within a block, the bytes are inline
 *              data for another offset than 0, or they are part of a block that ends neither file.
 * -EAGAIN      A writer keeps them busy, or another mount has yet to hear of the feature. */
int fs_share(struct txn *txn, struct fs_ref source, struct fs_ref destination,
             const struct fs_caller *caller, struct fs_share *share);
