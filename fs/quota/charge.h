/* Charging an inode to its user, its group and its project, and so to the projects of the trees
 * around that one.
 *
 * An inode is charged exactly if it is INODE_COUNTED, and the charge changes in the transaction
 * that changes the inode. So the counts are exact after any crash, even one in the middle of
 * counting the inodes that are older than the first limit. Nothing here affects an inode without
 * the flag.
 */
#pragma once

#include "fs/quota/items.h"

/* Follows a change of the inode. It refuses nothing, and is safe in write-back once
 * quota_expect_blocks has been called for the dirty pages. */
int quota_charge(struct txn *txn, const struct disk_inode *inode, struct quota_usage change);

/* Likewise for one id, and the projects around it. */
int quota_charge_id(struct txn *txn, uint64_t id, struct quota_usage change);

/* Says how many of `wanted` more blocks fit within the inode's limits. Fewer than `least` is
 * -EDQUOT. With `least` 0 it never refuses, and allows all or nothing. */
int quota_allow_blocks(struct txn *txn, const struct disk_inode *inode, uint64_t least,
                       uint64_t wanted, uint64_t *allowed);

/* Prepares for a charge of up to that many blocks, whether they fit or not. */
int quota_expect_blocks(struct txn *txn, const struct disk_inode *inode, uint64_t blocks);

/* -EDQUOT unless that many more blocks fit. Even 0 do not fit where a limit is exceeded. */
int quota_require_blocks(struct txn *txn, const struct disk_inode *inode, uint64_t blocks);

enum quota_rule {
    WITHIN_LIMITS,
    REGARDLESS_OF_LIMITS,
};

/* Moves the charge of an inode whose owners or INODE_COUNTED have changed. `before` is NULL for a
 * new inode, and `after` for one that is freed. */
int quota_transfer(struct txn *txn, const struct disk_inode *before, const struct disk_inode *after,
                   enum quota_rule rule);

/* Flags and charges a new inode, if the volume has ever had a limit. */
int quota_charge_new(struct txn *txn, struct disk_inode *inode);
