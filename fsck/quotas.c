/* The slots' quota trees. Their counts must add up to what the inodes show, and their copies of
 * each limit must agree. Repair keeps the first copy that it has found, and drops all allowances,
 * which the mounts hand out again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/quota.h"
#include "fsck/check.h"

/* What is known of one id. */
struct tally {
    struct hash_link by_id;
    struct disk_quota found;    /* in the inodes; it also has the limit */
    struct disk_quota recorded; /* the sums of the slots' items */
    bool has_limit;             /* from some item, even if that limits nothing */
    bool being_counted;         /* a slot has a KEY_COUNTING item for it */
};

static struct tally *tally_of(struct check *check, uint64_t id)
{
    struct tally *tally = hash_find(&check->tallies, id, struct tally, by_id);

    if (!tally) {
        tally = xalloc(sizeof(*tally));
        tally->found = blank_quota((struct disk_limit){0});
        hash_insert(&check->tallies, &tally->by_id, id);
    }
    return tally;
}

void tallies_destroy(struct check *check)
{
    hash_for_each (tally, &check->tallies, struct tally, by_id)
        free(tally);
    hash_destroy(&check->tallies);
}

static bool slot_has(const struct check *check, unsigned slot, enum slot_quota_flag flag)
{
    return get32(check->slots[slot].state.quota_flags) & flag;
}

#define ID_FORMAT "%s %" PRIu32
#define ID_ARGUMENTS(id) quota_kind_name(quota_kind(id)), (uint32_t)(id)

static void take_item(struct check *check, unsigned slot, const struct item *item)
{
    const struct disk_quota *quota = item->value;
    struct tally *tally = tally_of(check, key_number(item->key));

    for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++)
        add64(&tally->recorded.used[resource], (int64_t)get64(quota->used[resource]));
    add64(&tally->recorded.orphans, (int64_t)get64(quota->orphans));
    if (tally->has_limit && memcmp(&tally->found.limit, &quota->limit, sizeof(quota->limit)) != 0)
        problem(check, "slot %u has a different limit for " ID_FORMAT, slot,
                ID_ARGUMENTS(tally->by_id.key));
    if (!limit_is_set(&tally->found.limit))
        tally->found.limit = quota->limit;
    tally->has_limit = true;
}

void load_quotas(struct check *check, unsigned slot, const void *state)
{
    struct flat_tree *tree = &check->slots[slot].quotas;
    bool unfinished = false;
    char what[48];

    snprintf(what, sizeof(what), "slot %u, quotas", slot);
    tree->owner = slot;
    flat_load(check, tree, memcpy(flat_alloc(tree, BLOCK_BYTES), state, BLOCK_BYTES), what);
    for (struct item *item = tree->items; item && item < tree->items + tree->count; item++) {
        enum key_type type = key_type(item->key);
        if (type == KEY_QUOTA) {
            take_item(check, slot, item);
        } else if (type == KEY_COUNTING) {
            tally_of(check, key_number(item->key))->being_counted = unfinished = true;
        } else if (type == KEY_SPREAD) {
            unfinished = true;
        } else {
            problem(check, "%s: an item is in the wrong tree", what);
            flat_drop(tree, item);
        }
    }
    check->slots[slot].needs_cleanup |= unfinished;
    if (unfinished)
        note(check, "slot %u was counting files for a quota, which the next mount finishes", slot);
}

static void add_inode(struct check *check, uint64_t id, const struct disk_inode *inode)
{
    for (unsigned depth = 1;; depth++) {
        struct disk_quota *found = &tally_of(check, id)->found;
        add64(&found->used[QUOTA_BLOCKS], (int64_t)get64(inode->blocks));
        add64(&found->used[QUOTA_INODES], 1);
        add64(&found->orphans, !get32(inode->nlink));
        if (depth == MAX_TREE_NESTING && get32(found->limit.outer)) {
            problem(check, "the tree of " ID_FORMAT " lies within itself", ID_ARGUMENTS(id));
            found->limit.outer = to_le32(0);
        }
        if (!limit_step_out(&found->limit, &id))
            return;
    }
}

/* Whether every slot needs an item for the id. */
static bool is_shared(const struct disk_quota *found)
{
    return limit_is_set(&found->limit) ||
           (get32(found->limit.outer) && get64(found->used[QUOTA_INODES]));
}

void tally_inode(struct check *check, struct object *object)
{
    struct disk_inode *inode = object->inode;
    uint64_t ids[QUOTA_KINDS];

    if (slot_has(check, 0, QUOTA_ALL_COUNTED) && !(get32(inode->flags) & INODE_COUNTED)) {
        problem(check, "%s is not counted for quotas", object->what);
        inode->flags = to_le32(get32(inode->flags) | INODE_COUNTED);
        object->dirty = true;
    }
    for (unsigned i = quota_ids(inode, ids); i--;)
        add_inode(check, ids[i], inode);
}

static void compare(struct check *check, uint64_t id, const char *what, le64 recorded, le64 found)
{
    if (get64(recorded) != get64(found))
        problem(check, "the quota of " ID_FORMAT " counts %" PRId64 " %s, but there are %" PRIu64,
                ID_ARGUMENTS(id), (int64_t)get64(recorded), what, get64(found));
}

static void check_limit(struct check *check, const struct tally *tally)
{
    uint64_t id = tally->by_id.key;

    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++)
        if (!slot_has(check, slot, QUOTA_COUNTS_NEW) ||
            (!flat_find(&check->slots[slot].quotas, make_key(KEY_QUOTA, id)) &&
             (!slot || !slot_has(check, slot, QUOTA_ADDED_LATER))))
            problem(check, "slot %u lacks the limit of " ID_FORMAT, slot, ID_ARGUMENTS(id));
    if (get32(tally->found.limit.counting) && !tally->being_counted)
        problem(check, "no slot is counting the files of " ID_FORMAT, ID_ARGUMENTS(id));
}

void check_quotas(struct check *check)
{
    hash_for_each (tally, &check->tallies, struct tally, by_id) {
        const struct disk_quota *recorded = &tally->recorded, *found = &tally->found;
        uint64_t id = tally->by_id.key;

        compare(check, id, "blocks", recorded->used[QUOTA_BLOCKS], found->used[QUOTA_BLOCKS]);
        compare(check, id, "inodes", recorded->used[QUOTA_INODES], found->used[QUOTA_INODES]);
        compare(check, id, "deleted inodes", recorded->orphans, found->orphans);
        if (is_shared(found))
            check_limit(check, tally);
    }
}

/* Only the sums of the counts mean anything, so slot 0 takes them all. It also takes over the
 * counts that are unfinished. */
static void refill_id(struct check *check, const struct tally *tally)
{
    const struct disk_quota *found = &tally->found, blank = blank_quota(found->limit);
    uint64_t key = make_key(KEY_QUOTA, tally->by_id.key);

    if (limit_is_set(&found->limit) || get64(found->used[QUOTA_INODES]))
        flat_append(&check->slots[0].quotas, key, found, sizeof(*found));
    if (get32(found->limit.counting) && !tally->being_counted)
        flat_append(&check->slots[0].quotas, make_key(KEY_COUNTING, tally->by_id.key), "", 0);
    for (unsigned slot = 1; slot < check->geometry.slot_count && is_shared(found); slot++)
        flat_append(&check->slots[slot].quotas, key, &blank, sizeof(blank));
}

void refill_quotas(struct check *check)
{
    uint32_t flags = check->tallies.count ? QUOTA_COUNTS_NEW : 0;
    uint32_t first_flags = slot_has(check, 0, QUOTA_ALL_COUNTED) ? QUOTA_ALL_COUNTED : 0;

    for (unsigned number = 0; number < check->geometry.slot_count; number++) {
        struct slot *slot = &check->slots[number];
        flat_release(check, &slot->quotas);
        flat_for_each (item, &slot->quotas, KEY_QUOTA)
            flat_drop(&slot->quotas, item);
        flat_tidy(&slot->quotas);
        slot->state.quota_flags = to_le32(flags | (number ? 0 : first_flags));
    }
    hash_for_each (tally, &check->tallies, struct tally, by_id)
        refill_id(check, tally);
}
