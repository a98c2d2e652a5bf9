/* Sharing blocks between files. */
#pragma once

#include "fs/inode/inode.h"
#include "fs/share.h"

/* A step of fs_share that checks no inode flag and changes no time or mode. Returns OP_MORE until
 * the range is done. The destination is locked exclusively. The source is locked in any mode, and
 * the step makes that exclusive if it has to flag an extent.
 *
 * If the destination has no pages, as a new file has none, the transaction may go on after 0. */
int file_share(struct inode *source, struct inode *destination, struct fs_share *share);

uint64_t share_bytes_left(const struct inode *source, const struct fs_share *share);
