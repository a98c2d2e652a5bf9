#include "fs/quota/items.h"

#include <string.h>

int quota_own_tree(struct txn *txn, struct tree *tree)
{
    return area_tree(txn, allocator_of(txn)->slot, AREA_STATE, tree);
}

/* Of another slot's area, only the state is read. */
int quota_tree(struct txn *txn, unsigned slot, enum lock_mode mode, struct tree *tree)
{
    const struct allocator *alloc = allocator_of(txn);
    struct record_id id = area_id(slot, get64(alloc->super->slot_start[slot]), AREA_STATE);
    struct lock *lock = lock_of(txn, LOCK_SLOT, slot);

    if (slot == alloc->slot)
        return quota_own_tree(txn, tree);
    *tree = (struct tree){.txn = txn};
    TRY(lock_only(txn, lock, SLOT_SPACE, mode));
    TRY(txn_read(txn, lock, SLOT_SPACE, &id, NULL, &tree->root));
    return mode == LOCK_EXCLUSIVE ? area_tree(txn, slot, AREA_STATE, tree) : 0;
}

int quota_lock_all(struct txn *txn, enum lock_mode mode)
{
    int result = 0;

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++)
        result |= lock_only(txn, lock_of(txn, LOCK_SLOT, slot), SLOT_SPACE,
                            slot == allocator_of(txn)->slot ? LOCK_EXCLUSIVE : mode);
    return result;
}

static struct disk_slot_state *state_of(const struct tree *tree)
{
    return record_data(tree->root);
}

bool quota_tree_has_flag(const struct tree *tree, enum slot_quota_flag flag)
{
    return get32(state_of(tree)->quota_flags) & flag;
}

int quota_tree_set_flag(struct tree *tree, enum slot_quota_flag flag)
{
    TRY(txn_modify(tree->txn, tree->root));
    state_of(tree)->quota_flags = to_le32(get32(state_of(tree)->quota_flags) | flag);
    return 0;
}

int quota_get(struct tree *tree, uint64_t id, struct disk_quota *quota)
{
    struct item item;

    TRY(tree_get(tree, make_key(KEY_QUOTA, id), &item));
    memcpy(quota, item.value, sizeof(*quota));
    return 0;
}

int quota_put(struct tree *tree, uint64_t id, const struct disk_quota *quota)
{
    return tree_put(tree, make_key(KEY_QUOTA, id), quota, sizeof(*quota));
}

int quota_get_or_add(struct tree *tree, uint64_t id, struct disk_quota *quota)
{
    struct disk_limit limit = {0};
    int err = quota_get(tree, id, quota);

    if (err != -ENOENT)
        return err;
    if (txn_is_writeback(tree->txn))
        return corrupt(tree->root, "a quota has gone from it");
    if (quota_tree_has_flag(tree, QUOTA_ADDED_LATER))
        TRY(quota_limit(tree->txn, id, &limit));
    *quota = blank_quota(limit);
    return quota_put(tree, id, quota);
}

int quota_limits_tree(struct txn *txn, struct tree *tree)
{
    TRY(quota_own_tree(txn, tree));
    return quota_tree_has_flag(tree, QUOTA_ADDED_LATER) ? quota_tree(txn, 0, LOCK_SHARED, tree) : 0;
}

int quota_limit(struct txn *txn, uint64_t id, struct disk_limit *limit)
{
    struct disk_quota quota = {0};
    struct tree tree;

    TRY(quota_own_tree(txn, &tree));
    int err = quota_get(&tree, id, &quota);
    if (err == -ENOENT) {
        TRY(quota_limits_tree(txn, &tree));
        err = quota_get(&tree, id, &quota);
    }
    *limit = quota.limit;
    return tree_end(err);
}

int quota_sum(struct txn *txn, uint64_t id, enum lock_mode mode, struct quota_usage *sum)
{
    *sum = (struct quota_usage){0};
    TRY(quota_lock_all(txn, mode));
    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        struct disk_quota quota = {0};
        struct tree tree;

        TRY(quota_tree(txn, slot, mode, &tree));
        TRY(tree_end(quota_get(&tree, id, &quota)));
        for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++)
            sum->used[resource] += quota_count(quota.used[resource]);
        sum->orphans += quota_count(quota.orphans);
    }
    return 0;
}

int quota_has_unfinished(struct txn *txn, unsigned slot, bool *unfinished)
{
    struct tree tree;
    struct item item;

    *unfinished = false;
    if (!quotas_enabled(txn))
        return 0;
    TRY(quota_tree(txn, slot, LOCK_EXCLUSIVE, &tree));
    int err =
        tree_first(&tree, make_key(KEY_COUNTING, 0), make_key(KEY_SPREAD, KEY_NUMBER_MAX), &item);
    *unfinished = !err;
    return tree_end(err);
}

int quota_covers(struct txn *txn, uint64_t id, const struct disk_inode *inode, bool *covers)
{
    uint64_t ids[QUOTA_KINDS];
    bool has_kind = quota_kind(id) < quota_ids(inode, ids);
    uint64_t own = ids[quota_kind(id)];
    struct disk_limit limit;

    *covers = has_kind && own == id;
    if (!has_kind || quota_kind(id) != QUOTA_PROJECT)
        return 0;
    for (unsigned depth = 0; depth < MAX_TREE_NESTING && !*covers; depth++) {
        TRY(quota_limit(txn, own, &limit));
        if (!limit_step_out(&limit, &own))
            break;
        *covers = own == id;
    }
    return 0;
}
