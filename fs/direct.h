/* Direct I/O: reads and overwrites that go straight to the disk, many at once.
 *
 * These calls take the common cases of fs_read and fs_write, for a caller that keeps no copy of the
 * data. For anything else they change nothing and set `declined`, and the caller goes on with the
 * ordinary call, in the same run.
 *
 * Unlike other calls, a transfer does not happen at one instant. Transfers of one node that overlap
 * take turns. Those of different nodes may mix, sector by sector.
 */
#pragma once

#include "fs/fs.h"

/* One call's progress. It starts out zero, but for the `buffer` of a read. */
struct fs_direct {
    void *buffer; /* with room for the read's length; the read's one segment lies here */
    bool declined;
    bool submitted; /* the disk may have been changed, even though the run has returned OP_WAIT */

    /* The rest is private. */
    uint64_t touched_in;  /* the run that has set the file's times */
    uint64_t waited_in;   /* the run that first met an overlapping transfer */
    uint64_t finished_by; /* the incarnation that has finished the transfer */
    uint64_t sequence;    /* of the commit that maps the blocks of a write */
    int err;
    struct iovec segment;
};

/* Without FS_IO_DIRECT, a read is declined unless it would have to stop another node's writes. */
int fs_direct_read(struct txn *txn, struct fs_ref ref, struct fs_read *read,
                   struct fs_direct *progress);
int fs_direct_write(struct txn *txn, struct fs_ref ref, struct fs_write *write,
                    struct fs_direct *progress);

/* Whether this node has yet to record the time of its writes to the file. fs_record_times does. */
bool fs_owes_times(const struct fs *fs, uint64_t ino);
int fs_record_times(struct txn *txn, uint64_t ino);

/* No descriptor that has called fs_direct_write on the file is open any more. */
void fs_direct_close(struct fs *fs, uint64_t ino);

/* Like fs_sync, but commits nothing for a file of which direct writes have changed only the data
 * and the times. */
int fs_sync_data(struct txn *txn, struct fs_ref ref, struct fs_sync *sync);
