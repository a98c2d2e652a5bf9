/* Moving a file's data to new blocks, for defragmentation here and for copy-on-write in write-back.
 *
 * One transaction takes the new blocks, switches the mapping, puts the old blocks in the free log
 * and submits the write. No commit holds that transaction before the data is on the disk, so a
 * crash shows the old blocks or the new ones. If the write fails, the file gets its old blocks back
 * (see write_failure.h). */
#pragma once

#include "fs/inode/inode.h"

/* Moves the blocks from `from` up to `to`, at most FS_MAX_IO within one written extent, to `goal`
 * or wherever the window has space. Shared blocks stop being shared. No time changes.
 *
 * The inode is locked exclusively, and nothing that can fail may follow. OP_MORE means that the
 * step was spent on something else, and that the call must be repeated. */
int file_relocate(struct inode *inode, uint64_t from, uint64_t to, uint64_t goal);
