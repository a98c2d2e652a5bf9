/* How much of a file's data other files refer to as well. */
#pragma once

#include "fs/fs.h"

struct fs_sharing {
    uint64_t next;   /* progress, as a block of the file; both start at 0 */
    uint64_t blocks; /* a reference that has been given up counts until the next checkpoint */
};

int fs_count_shared(struct txn *txn, struct fs_ref ref, struct fs_sharing *sharing);

/* The same within one step that changes nothing, or else -E2BIG. */
int fs_count_shared_briefly(struct txn *txn, struct fs_ref ref, uint64_t *blocks);
