#include "fs/quota/charge.h"

#include "alloc/search.h"
#include "fs/quota/allowance.h"

enum {
    NEARLY_FULL = 1024 /* free blocks */
};

/* Adding an item may take a block, and deleting a file must work without one. Only the sum of the
 * items matters, so on a full volume a refund goes to any slot that has the item already. */
static int find_item(struct txn *txn, uint64_t id, bool refunds, struct tree *tree,
                     struct disk_quota *quota)
{
    TRY(quota_own_tree(txn, tree));
    int err = quota_get(tree, id, quota);
    if (err != -ENOENT)
        return err;
    if (refunds && !txn_is_writeback(txn) &&
        (allocator_free_blocks(allocator_of(txn)) < NEARLY_FULL || space_was_short(txn))) {
        for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
            TRY(quota_tree(txn, slot, LOCK_EXCLUSIVE, tree));
            if ((err = quota_get(tree, id, quota)) != -ENOENT)
                return err;
        }
        TRY(quota_own_tree(txn, tree));
    }
    return quota_get_or_add(tree, id, quota);
}

int quota_charge_id(struct txn *txn, uint64_t id, struct quota_usage change)
{
    bool refunds = change.used[QUOTA_BLOCKS] < 0 || change.used[QUOTA_INODES] < 0 ||
                   (change.orphans > 0 && !change.used[QUOTA_INODES]);
    struct disk_quota quota;
    struct tree tree;

    for (unsigned depth = 0; depth < MAX_TREE_NESTING; depth++) {
        TRY(find_item(txn, id, refunds, &tree, &quota));
        for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++)
            add64(&quota.used[resource], change.used[resource]);
        add64(&quota.orphans, change.orphans);
        TRY(quota_put(&tree, id, &quota));
        if (!limit_step_out(&quota.limit, &id))
            return 0;
    }
    return corrupt(tree.root, "its limited trees lie within each other");
}

int quota_charge(struct txn *txn, const struct disk_inode *inode, struct quota_usage change)
{
    uint64_t ids[QUOTA_KINDS];

    for (unsigned i = quota_ids(inode, ids); i--;)
        TRY(quota_charge_id(txn, ids[i], change));
    return 0;
}

/* Makes the claim for each of the inode's ids. */
static int claim_blocks(struct txn *txn, const struct disk_inode *inode, struct quota_claim *claim)
{
    uint64_t ids[QUOTA_KINDS];

    claim->resource = QUOTA_BLOCKS;
    claim->for_orphan = !get32(inode->nlink);
    for (unsigned i = quota_ids(inode, ids); i--;) {
        claim->id = ids[i];
        TRY(allowance_claim(txn, claim));
    }
    return 0;
}

int quota_allow_blocks(struct txn *txn, const struct disk_inode *inode, uint64_t least,
                       uint64_t wanted, uint64_t *allowed)
{
    struct quota_claim claim = {.least = least, .wanted = wanted, .optional = !least};
    int err = claim_blocks(txn, inode, &claim);

    *allowed = claim.wanted;
    return err;
}

int quota_expect_blocks(struct txn *txn, const struct disk_inode *inode, uint64_t blocks)
{
    bool was_freeing = space_is_freeing(txn);

    /* Writing to blocks that the file has must work on a full volume, so an item that it needs may
     * take a spare block. */
    space_set_freeing(txn, true);
    int err = claim_blocks(txn, inode, &(struct quota_claim){.wanted = blocks, .regardless = true});
    space_set_freeing(txn, was_freeing);
    return err;
}

int quota_require_blocks(struct txn *txn, const struct disk_inode *inode, uint64_t blocks)
{
    return claim_blocks(txn, inode, &(struct quota_claim){.least = blocks, .wanted = blocks});
}

static struct quota_usage usage_of(const struct disk_inode *inode, int64_t sign)
{
    return (struct quota_usage){{sign * quota_count(inode->blocks), sign},
                                sign * !get32(inode->nlink)};
}

static int require(struct txn *txn, uint64_t id, struct quota_usage usage)
{
    for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++) {
        uint64_t amount = MAX(usage.used[resource], 0);
        struct quota_claim claim = {
            .id = id, .resource = resource, .least = amount, .wanted = amount};
        TRY(allowance_claim(txn, &claim));
    }
    return 0;
}

int quota_transfer(struct txn *txn, const struct disk_inode *before, const struct disk_inode *after,
                   enum quota_rule rule)
{
    uint64_t old[QUOTA_KINDS], new[QUOTA_KINDS];
    unsigned old_count = before ? quota_ids(before, old) : 0;
    unsigned new_count = after ? quota_ids(after, new) : 0;

    for (unsigned i = 0; i < QUOTA_KINDS; i++) {
        if (i < old_count && i < new_count && old[i] == new[i])
            continue;
        if (i < old_count)
            TRY(quota_charge_id(txn, old[i], usage_of(before, -1)));
        if (i < new_count && rule == WITHIN_LIMITS)
            TRY(require(txn, new[i], usage_of(after, 1)));
        if (i < new_count)
            TRY(quota_charge_id(txn, new[i], usage_of(after, 1)));
    }
    return 0;
}

int quota_charge_new(struct txn *txn, struct disk_inode *inode)
{
    struct tree tree;

    if (!quotas_enabled(txn))
        return 0;
    TRY(quota_own_tree(txn, &tree));
    if (!quota_tree_has_flag(&tree, QUOTA_COUNTS_NEW))
        return 0;
    inode->flags = to_le32(get32(inode->flags) | INODE_COUNTED);
    return quota_transfer(txn, NULL, inode, WITHIN_LIMITS);
}
