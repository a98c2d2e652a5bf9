/* Keeping a sparse file in large pieces while small writes fill it in any order, as they do the
 * disk of a virtual machine.
 *
 * A file is divided into aligned *allocation units* of 1 MiB. A small write into a hole first
 * preallocates as much of that hole as lies in its unit and within the file. The blocks are
 * unwritten, so they read as zeros and count as a hole for SEEK_HOLE.
 *
 * A direct write to an unwritten block has to wait for a commit. So once a unit has had a few, the
 * next writes zeros to the rest of it, and all later ones are overwrites.
 *
 * Both are only for speed: whatever is not done here, the write does for its own blocks. */
#pragma once

#include "fs/inode/inode.h"

/* Comes before a write's first step. Does a step as all of a transaction and returns OP_MORE, or
 * returns 0 if nothing is left to do. */
int sparse_prepare_write(struct inode *inode, const struct fs_write *write);

/* The block from which to preallocate for a zeroed range of bytes. That includes a short gap after
 * the file's end, since the ranges by which a qcow2 image grows overtake each other. */
int sparse_zeroing_start(struct inode *inode, uint64_t from, uint64_t to, uint64_t *first);
