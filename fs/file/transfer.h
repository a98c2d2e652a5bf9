/* Direct transfers in flight.
 *
 * A transfer has a buffer of its own, so it outlives an operation that is cancelled. A write that
 * has failed stays in flight until it can no longer land.
 */
#pragma once

#include "fs/direct.h"
#include "fs/inode/direct_file.h"

/* Where the sectors of a transfer lie on the disk. */
struct transfer_map {
    uint64_t start, end; /* in the file; aligned to the sector */
    size_t count;
    struct transfer_run {
        uint64_t offset, address, length; /* what no run covers reads as zeros */
    } runs[FS_MAX_IO / BLOCK_BYTES + 2];
};

void transfers_init(struct fs *fs);
void transfers_destroy(struct fs *fs);

/* Waits until a transfer of that range may begin. */
int transfer_admit(struct txn *txn, struct direct_file *file, const struct transfer_map *map,
                   bool writes, struct fs_direct *progress);

/* Both follow transfer_admit, and wait. The operation runs again once `progress` is finished. A
 * read fills in the segment of `progress` with the bytes from `offset` on. */
int transfer_read(struct txn *txn, struct direct_file *file, const struct transfer_map *map,
                  uint64_t offset, struct fs_direct *progress);
int transfer_write(struct txn *txn, struct direct_file *file, const struct transfer_map *map,
                   const void *data, bool exclusive, struct fs_direct *progress);

/* For a read into a cache: waits while a direct write to that range of the file is in flight. */
int transfers_await_range(struct txn *txn, uint64_t ino, uint64_t start, uint64_t end);

/* Both wait until writes are over and durable: all of them, or those under a shared lock. The
 * caller sees to it that no more of them begin. */
int transfers_await_durable(struct txn *txn);
int transfers_await_shared(struct txn *txn);
