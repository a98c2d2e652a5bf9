/* Bringing a copy's data up to date with its source's.
 *
 * A block that the copy refers to is shared, so a write to the source moves to another block. The
 * two files therefore differ exactly where their extents do. A pass compares the extents in order
 * and shares what differs, so a second pass costs little but for what has been written meanwhile.
 */
#pragma once

#include "fs/inode/inode.h"

/* Does a step of a pass, as all of a transaction, and advances `*next`, a block of the file.
 * Returns 0 at the end of the pass, and otherwise OP_MORE. The copy is locked exclusively. */
int clone_data_step(struct inode *source, struct inode *copy, uint64_t *next);
