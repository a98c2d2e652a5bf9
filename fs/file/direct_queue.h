/* Sharing the disk's queue among direct transfers.
 *
 * Direct I/O gets only a part of the commands that the device sends at once, so metadata, the
 * journal and the heartbeat never queue behind it in this node. Transfers beyond that part wait as
 * operations, which hold neither locks nor buffers, and their files take turns.
 */
#pragma once

#include "fs/inode/direct_file.h"

void direct_queue_init(struct fs *fs);
void direct_queue_destroy(struct fs *fs);

/* Waits until it is the file's turn. */
int direct_queue_admit(struct txn *txn, struct direct_file *file);

/* Takes a place in the queue, and returns a buffer of that size for the disk. */
void *direct_queue_enter(struct fs *fs, size_t bytes);
void direct_queue_leave(struct fs *fs, void *buffer, size_t bytes);

/* Runs the operations for which there is room now. Not within a run. */
void direct_queue_advance(struct fs *fs);
