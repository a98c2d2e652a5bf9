/* Copy-on-write.
 *
 * A shared block is never written. A page of one is dirty as PAGE_SHARED, with a block and an entry
 * of the free log reserved for it, so a write that has returned cannot run out of either.
 * Write-back moves the page as relocate.h describes.
 *
 * Small writes would scatter a clone over the disk, so the first write to a *cluster*, an aligned
 * range of the file, copies all of its shared blocks while there is space. */
#pragma once

#include "fs/file/page.h"

/* Prepares for a write to the blocks from `from` up to `to`, some of which are shared. Does a step
 * as all of a transaction and returns OP_MORE, or returns 0 if nothing is left to do. */
int unshare_prepare(struct inode *inode, uint64_t from, uint64_t to);

/* The delalloc reservation for a shared block, given what the block before it is. */
unsigned unshare_reservation(const struct inode *inode, uint64_t index, enum page_mapping previous);

/* Waits until so many more pages may become PAGE_SHARED. */
int unshare_admit(struct txn *txn, uint64_t pages);
