#include "fs/quota/allowance.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/search.h"
#include "base/log.h"

#define ORPHAN_POLL (100 * MILLISECOND)
#define WARNING_INTERVAL (60 * SECOND)

enum {
    REMEMBERED_IDS = 64,
};

/* How things stood when the id's orphans were last waited for in vain. */
struct lasting_orphans {
    uint64_t id;
    int64_t orphans;
    int64_t used; /* of the resource that was short; the other may go on changing */
};

struct quotas {
    struct fs *fs;
    const struct quota_ops *ops;

    /* Rebalancing changes a block of every slot, so it has a transaction to itself. */
    struct op rebalance;
    struct quota_claim needed; /* `wanted` is the allowance that this slot needs */
    int rebalance_err;         /* for the next call that needs the same id */
    struct list waiters;

    struct timer poll;
    struct list pollers;
    struct lasting_orphans lasting[REMEMBERED_IDS];

    uint64_t refusals, next_warning;
};

static struct quotas *quotas_of(const struct txn *txn)
{
    return fs_of(txn)->quotas;
}

static int64_t allowance_of(const struct disk_quota *quota, enum quota_resource resource)
{
    uint64_t ceiling = get64(quota->ceiling[resource]);
    int64_t allowance = (int64_t)(ceiling - get64(quota->used[resource]));

    return ceiling == NO_CEILING ? -1 : MIN(MAX(allowance, INT64_MIN / 2), INT64_MAX / 2);
}

static void set_allowance(struct disk_quota *quota, enum quota_resource resource, int64_t allowance)
{
    quota->ceiling[resource] =
        to_le64(allowance < 0 ? NO_CEILING : get64(quota->used[resource]) + allowance);
}

/* What this node's dirty pages will take of the allowance. */
static int delayed(struct txn *txn, uint64_t id, enum quota_resource resource, int64_t enough,
                   int64_t *pending)
{
    uint64_t blocks = 0;

    if (resource == QUOTA_BLOCKS)
        TRY(quotas_of(txn)->ops->delayed_blocks(txn, id, MAX(enough, 0), &blocks));
    *pending = (int64_t)blocks;
    return 0;
}

/* ---- Dividing what is left */

int allowance_hand_out(struct txn *txn, uint64_t id, struct disk_limit limit,
                       const uint8_t weights[MAX_SLOTS])
{
    unsigned slots = txn->store->geometry.slot_count;
    int64_t total_weight = 0, own[QUOTA_RESOURCES], left[QUOTA_RESOURCES];
    struct quota_usage sum;

    TRY(quota_sum(txn, id, LOCK_EXCLUSIVE, &sum));
    for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++) {
        TRY(delayed(txn, id, resource, 0, &own[resource]));
        left[resource] = (int64_t)get64(limit.most[resource]) - sum.used[resource] - own[resource];
    }
    for (unsigned slot = 0; slot < slots; slot++)
        total_weight += weights[slot];
    for (unsigned slot = 0; slot < slots; slot++) {
        struct disk_quota quota;
        struct tree tree;

        TRY(quota_tree(txn, slot, LOCK_EXCLUSIVE, &tree));
        int err = quota_get(&tree, id, &quota);
        if (err == -ENOENT)
            continue;
        TRY(err);
        quota.limit = limit;
        for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++) {
            int64_t share = left[resource] / total_weight * weights[slot] +
                            (slot == allocator_of(txn)->slot ? own[resource] : 0);
            set_allowance(&quota, resource, left[resource] < 0 ? -1 : share);
        }
        TRY(quota_put(&tree, id, &quota));
    }
    return 0;
}

/* Halving the others' allowances soon takes most from the idle nodes, and little from busy ones. */
static int run_rebalance(struct op *op, struct txn *txn)
{
    const struct quota_claim *needed = &quotas_of(txn)->needed;
    enum quota_resource resource = needed->resource;
    struct disk_quota own, other;
    struct tree own_tree, tree;
    struct quota_usage sum;

    space_set_freeing(txn, true); /* as the claim may have been, whose new item was undone */
    TRY(quota_sum(txn, needed->id, LOCK_EXCLUSIVE, &sum));
    TRY(quota_own_tree(txn, &own_tree));
    TRY(quota_get_or_add(&own_tree, needed->id, &own));
    int64_t left = (int64_t)get64(own.limit.most[resource]) - sum.used[resource];
    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        if (slot == allocator_of(txn)->slot)
            continue;
        TRY(quota_tree(txn, slot, LOCK_EXCLUSIVE, &tree));
        int err = quota_get(&tree, needed->id, &other);
        if (err == -ENOENT)
            continue;
        TRY(err);
        int64_t kept = MIN(allowance_of(&other, resource), left - (int64_t)needed->wanted);
        set_allowance(&other, resource, kept < 0 ? -1 : kept / 2);
        left -= MAX(kept, 0) / 2;
        TRY(quota_put(&tree, needed->id, &other));
    }

    /* If this is below the usage, no other slot has a ceiling. The call may free blocks first. */
    own.ceiling[resource] = to_le64(get64(own.used[resource]) + left);
    return quota_put(&own_tree, needed->id, &own);
}

static void rebalance_ended(struct op *op, int err)
{
    struct quotas *quotas = container_of(op, struct quotas, rebalance);

    quotas->rebalance_err = err;
    store_wake(op->store, &quotas->waiters);
}

static int await_rebalance(struct txn *txn, const struct quota_claim *claim, int64_t pending)
{
    struct quotas *quotas = quotas_of(txn);
    int err = quotas->needed.id == claim->id ? quotas->rebalance_err : 0;

    quotas->rebalance_err = 0;
    TRY(err);
    if (!op_under_way(&quotas->rebalance)) {
        quotas->needed = *claim;
        quotas->needed.wanted += pending;
        op_schedule(txn->store, &quotas->rebalance);
    }
    return txn_yield(txn, &quotas->waiters);
}

/* ---- Reaching the limit */

static void poll_again(struct timer *timer)
{
    struct quotas *quotas = container_of(timer, struct quotas, poll);

    store_wake(fs_store(quotas->fs), &quotas->pollers);
}

static struct lasting_orphans *lasting_of(const struct txn *txn, uint64_t id)
{
    return &quotas_of(txn)->lasting[id % REMEMBERED_IDS];
}

/* Deleted files count until they are freed, which any node may be about to do. Those that stay are
 * open, and are waited for once. The files of a detached tree are not among the sum's orphans. */
static int await_orphans(struct txn *txn, const struct quota_claim *claim,
                         const struct quota_usage *sum)
{
    struct quotas *quotas = quotas_of(txn);
    struct lasting_orphans *lasting = lasting_of(txn, claim->id);
    struct lasting_orphans found = {claim->id, sum->orphans, sum->used[claim->resource]};
    uint64_t now = clock_now(txn->store->clock);
    uint64_t *deadline = op_local(txn->op, quotas, sizeof(*deadline));

    if (!*deadline)
        *deadline = now + FS_USE_LINGERS;
    if (now >= *deadline) {
        *lasting = found;
        return 0;
    }
    TRY(quotas->ops->await_reaper(txn));
    if (sum->orphans <= claim->for_orphan || !memcmp(lasting, &found, sizeof(found)))
        return 0;
    timer_start_within(txn->store->clock, &quotas->poll, ORPHAN_POLL);
    return txn_sleep(txn, &quotas->pollers);
}

static int refuse(struct txn *txn, const struct quota_claim *claim)
{
    struct quotas *quotas = quotas_of(txn);
    uint64_t now = clock_now(txn->store->clock);

    quotas->refusals++;
    if (now >= quotas->next_warning) {
        quotas->next_warning = now + WARNING_INTERVAL;
        log_warning("%s: %s %" PRIu32 " has reached its limit on %s: see 'shoalctl quota report'",
                    txn->store->device->name, quota_kind_name(quota_kind(claim->id)),
                    (uint32_t)claim->id, claim->resource == QUOTA_BLOCKS ? "bytes" : "inodes");
    }
    return -EDQUOT;
}

/* Waits until no other slot has a ceiling. */
static int await_overdraft(struct txn *txn, struct quota_claim claim)
{
    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        struct disk_quota other;
        struct tree tree;

        if (slot == allocator_of(txn)->slot)
            continue;
        TRY(quota_tree(txn, slot, LOCK_SHARED, &tree));
        int err = quota_get(&tree, claim.id, &other);
        TRY(tree_end(err));
        if (!err && get64(other.ceiling[claim.resource]) != NO_CEILING) {
            claim.wanted = MAX_QUOTA;
            return await_rebalance(txn, &claim, 0);
        }
    }
    return 0;
}

static int claim_one(struct txn *txn, struct quota_claim *claim, const struct disk_quota *own)
{
    enum quota_resource resource = claim->resource;
    int64_t wanted = (int64_t)MIN(claim->wanted, MAX_QUOTA), pending;
    int64_t most = (int64_t)get64(own->limit.most[resource]);
    struct quota_usage sum;

    if (!most || ((claim->optional || claim->regardless) && !wanted))
        return 0;
    TRY(delayed(txn, claim->id, resource, allowance_of(own, resource) - wanted, &pending));
    int64_t allowance = allowance_of(own, resource) - pending;
    if (allowance >= wanted)
        return 0;

    TRY(quota_sum(txn, claim->id, LOCK_SHARED, &sum));
    int64_t left = most - sum.used[resource] - pending;
    if (left < wanted && claim->optional) {
        claim->wanted = 0;
        return 0;
    }
    if (left < wanted && !claim->regardless) {
        if (pending) /* the pages may need less than they might */
            TRY(quotas_of(txn)->ops->await_writeback(txn));
        TRY(await_orphans(txn, claim, &sum));
        if (left < (int64_t)claim->least)
            return refuse(txn, claim);
        claim->wanted = left;
    }
    if (left > 0) /* the same usage may come again, with other orphans */
        *lasting_of(txn, claim->id) = (struct lasting_orphans){0};
    if (left < (int64_t)claim->wanted)
        return await_overdraft(txn, *claim);
    return allowance >= (int64_t)claim->wanted ? 0 : await_rebalance(txn, claim, pending);
}

int allowance_claim(struct txn *txn, struct quota_claim *claim)
{
    struct disk_quota own;
    struct tree tree;

    TRY(quota_own_tree(txn, &tree));
    for (unsigned depth = 0; depth < MAX_TREE_NESTING; depth++) {
        TRY(quota_get_or_add(&tree, claim->id, &own));
        TRY(claim_one(txn, claim, &own));
        if (!limit_step_out(&own.limit, &claim->id))
            return 0;
    }
    return corrupt(tree.root, "its limited trees lie within each other");
}

void quota_count_later(struct fs *fs, unsigned slot)
{
    fs->quotas->ops->count_later(fs, slot);
}

int quota_resume_counts(struct txn *txn, unsigned slot)
{
    bool unfinished;

    TRY(quota_has_unfinished(txn, slot, &unfinished));
    if (unfinished)
        quota_count_later(fs_of(txn), slot);
    return 0;
}

uint64_t quota_refusals(const struct fs *fs)
{
    return fs->quotas->refusals;
}

int quotas_await_idle(struct txn *txn)
{
    struct quotas *quotas = quotas_of(txn);
    return op_under_way(&quotas->rebalance) ? txn_yield(txn, &quotas->waiters) : 0;
}

void quotas_init(struct fs *fs, const struct quota_ops *ops)
{
    struct quotas *quotas = fs->quotas = xalloc(sizeof(*quotas));

    quotas->fs = fs;
    quotas->ops = ops;
    quotas->rebalance = (struct op){.run = run_rebalance, .done = rebalance_ended};
    quotas->poll.fire = poll_again;
    list_init(&quotas->waiters);
    list_init(&quotas->pollers);
}

void quotas_destroy(struct fs *fs)
{
    timer_stop(&fs->quotas->poll);
    free(fs->quotas);
}
