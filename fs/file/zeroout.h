/* Writing into preallocated space when there is no block to split its extent with. The blocks from
 * the extent's anchor (see extent.h) up to the write are written as zeros instead. */
#pragma once

#include "fs/inode/inode.h"

/* Does a step towards a write to the unwritten block `index` that splits nothing, as all of a
 * transaction, and returns OP_MORE. The file's size grows to cover the zeros. */
int file_zero_out(struct inode *inode, uint64_t index);

/* Dirties a run of unwritten blocks, none of which is dirty yet, with what they read as. This too
 * is all of a transaction, and returns OP_MORE. */
int file_write_zeros(struct inode *inode, uint64_t from, uint64_t to);
