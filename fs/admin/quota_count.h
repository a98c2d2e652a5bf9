/* Counting, in the background, the files that are older than a limit.
 *
 * What remains to be done is listed in the slots' quota trees, and changes in the transactions that
 * do it. So any mount can take it over from one that has ended.
 */
#pragma once

#include "fs/maintenance.h"
#include "fs/quota/items.h"

struct quota_counter {
    struct fs_request request;
    struct fs *fs;
    struct timer retry;
    bool running;
    bool again;      /* work has been added since the last step began */
    int err;         /* with which it last ended; the request has the cause */
    uint64_t inodes; /* that it has looked at since the mount */

    uint8_t to_take_over[MAX_SLOTS / 8];
};

/* These also cover fs/quota/allowance.h. */
void quota_counter_init(struct fs *fs);
void quota_counter_destroy(struct fs *fs);

/* Has the slot's unfinished counts finished. Safe anywhere. */
void quota_counter_start(struct fs *fs, unsigned slot);

/* Gives an id its limit, and most of what that leaves to the mounted slots. */
int quota_apply_limit(struct txn *txn, uint64_t id, struct disk_limit limit);
