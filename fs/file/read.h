#pragma once

#include "fs/inode/inode.h"

/* fs_read, of a regular file whose lock is held. */
int file_read(struct inode *inode, struct fs_read *read);

/* Has the written blocks of a range, at most FS_MAX_IO, in the cache. A `speculative` read that
 * fails is no error: it starts the cache's caution, and the call would read again. */
int file_load(struct inode *inode, uint64_t first, uint64_t end, bool speculative);
