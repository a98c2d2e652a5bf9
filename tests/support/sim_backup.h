/* Freezes and snapshot mounts on a simulated cluster. */
#pragma once

#include "fs/freeze.h"
#include "tests/support/sim_call.h"

/* These run the simulation until the request has ended. The id is as in fs/freeze.h. */
int sim_freeze(struct sim_node *node, uint64_t limit, uint64_t *id);
int sim_thaw(struct sim_node *node, uint64_t id);

struct sim_snapshot {
    struct sim_node *node;
    struct sim_offline disk;
    struct device *device;
};

/* Gives a node that is not mounted a snapshot mount. sim_snapshot_end follows in any case, and
 * returns the number of writes and flushes that the disk has been given. */
int sim_snapshot_mount(struct sim_snapshot *snapshot, struct sim_node *node, uint64_t budget);
uint64_t sim_snapshot_end(struct sim_snapshot *snapshot);

/* A checksum of the names, attributes and leading data of all that is below the root. */
uint32_t sim_digest_tree(struct sim_node *node);
