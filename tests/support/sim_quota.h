/* Quotas on a simulated mount. */
#pragma once

#include "fs/quotas.h"
#include "tests/support/sim_call.h"

struct sim_quota_change {
    struct fs_quota_change change;
    bool finished;
    int result;
};

void sim_start_quota_change(struct sim_node *node, struct sim_quota_change *request);

/* These run the simulation until they are done, and check that they succeed. Limits of 0 remove the
 * quota. The first returns the tree's project. */
uint32_t sim_limit_tree(struct sim_node *node, struct fs_ref top, uint64_t blocks, uint64_t inodes);
void sim_limit(struct sim_node *node, enum quota_kind kind, uint32_t number, uint64_t blocks,
               uint64_t inodes);

/* As a report gives it, with a `path` that lasts until the next call. Zero if there is none. */
struct fs_quota sim_quota(struct sim_node *node, enum quota_kind kind, uint32_t number);
