/* The slots' quota trees. A tree's root is in its slot's state, under SLOT_SPACE.
 *
 * A node charges and refunds only in its own slot's tree, so an id's usage is the sum of its items.
 * A node that gives SLOT_SPACE up first gives blocks to all its dirty pages. So whoever holds every
 * slot's sub-lock sees the exact usage, but for its own dirty pages.
 *
 * Every slot has a copy of each limit, so a node that stays within its allowance needs no lock that
 * another node wants. Only a slot with QUOTA_ADDED_LATER may have to get its copy from slot 0.
 *
 * KEY_QUOTA items are never deleted from a mounted volume, because write-back counts on finding
 * them.
 */
#pragma once

#include "format/quota.h"
#include "fs/state.h"

/* The counts of a damaged item are bounded, so that sums of them cannot overflow. */
static inline int64_t quota_count(le64 stored)
{
    const int64_t bound = 16 * (int64_t)MAX_QUOTA;
    return MIN(MAX((int64_t)get64(stored), -bound), bound);
}

static inline bool quotas_enabled(const struct txn *txn)
{
    return txn->store->geometry.features & FEATURE_QUOTA;
}

/* This node's own slot is always locked exclusively. */
int quota_tree(struct txn *txn, unsigned slot, enum lock_mode mode, struct tree *tree);
int quota_own_tree(struct txn *txn, struct tree *tree);

/* Locks every slot's tree, and asks for all at once. */
int quota_lock_all(struct txn *txn, enum lock_mode mode);

bool quota_tree_has_flag(const struct tree *tree, enum slot_quota_flag flag);
int quota_tree_set_flag(struct tree *tree, enum slot_quota_flag flag);

/* -ENOENT if the tree has no item for the id. */
int quota_get(struct tree *tree, uint64_t id, struct disk_quota *quota);
int quota_put(struct tree *tree, uint64_t id, const struct disk_quota *quota);

/* Like quota_get, but adds a missing item. */
int quota_get_or_add(struct tree *tree, uint64_t id, struct disk_quota *quota);

/* A tree that has all the limits. */
int quota_limits_tree(struct txn *txn, struct tree *tree);

/* Zero if the id has no limit. */
int quota_limit(struct txn *txn, uint64_t id, struct disk_limit *limit);

struct quota_usage {
    int64_t used[QUOTA_RESOURCES];
    int64_t orphans;
};

/* Adds up all slots. */
int quota_sum(struct txn *txn, uint64_t id, enum lock_mode mode, struct quota_usage *sum);

/* Whether the slot has a KEY_COUNTING or KEY_SPREAD item. */
int quota_has_unfinished(struct txn *txn, unsigned slot, bool *unfinished);

/* Whether an inode with dirty pages is charged to the id. */
int quota_covers(struct txn *txn, uint64_t id, const struct disk_inode *inode, bool *covers);
