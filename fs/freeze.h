/* Freezing the volume: every mount writes everything back and holds its changes, so that a copy of
 * the disk is clean however slowly it is read. Operations that only read go on.
 *
 * A freeze ends with a thaw from any node, at its time limit, or with the mount that asked for it.
 * The requests are like those of maintenance.h.
 */
#pragma once

#include "fs/maintenance.h"

#define FS_DEFAULT_FREEZE_LIMIT (60 * SECOND)
#define FS_LONGEST_FREEZE_LIMIT (86400 * SECOND)

struct fs_freezing {
    struct fs_request request;
    uint64_t limit; /* from when the volume is frozen */

    uint64_t id; /* a result: random, and not 0 */
};

/* Fails with -EBUSY if the volume is frozen already, and with -EOPNOTSUPP beside a mount that
 * speaks only lock protocol 1. */
void fs_freeze(struct fs *fs, struct fs_freezing *freezing);

struct fs_thawing {
    struct fs_request request;
    uint64_t id; /* of the freeze to end, or 0 for any; afterwards, of the one that has ended */

    uint64_t duration; /* a result */
};

/* Succeeds only if the freeze has held without a break, from its start until after this call. */
void fs_thaw(struct fs *fs, struct fs_thawing *thawing);

/* Whether the volume is frozen or nearly so, and by which node. This never waits. */
bool fs_is_frozen(const struct fs *fs, uint32_t *node_id);
