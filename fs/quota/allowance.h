/* Holding all nodes to one limit.
 *
 * What an id may still use is divided among the slots. A slot's part is its *allowance*: the
 * distance from what it has charged up to its ceiling. A node spends its allowance without any
 * message. When that is too small, the node adds up all slots' usage. If the limit leaves enough,
 * it takes half of every other slot's allowance, or more, and tries again. Otherwise the call fails
 * with -EDQUOT.
 *
 * So only the exact usage ever refuses a call. An idle, parked or dead node loses its allowance as
 * it would lose any other lock's content. The slots of an id that is over its limit have no
 * ceilings, so that what a node frees is not taken for an allowance.
 *
 * No limit refuses a tree node, so a slot may pass its ceiling. It first takes the other slots'
 * ceilings away, or they would go on to spend what the limit no longer leaves.
 */
#pragma once

#include "fs/quota/items.h"

/* What quotas need of the filesystem above them. */
struct quota_ops {
    /* At least as many blocks as write-back will take for the id's dirty pages, tree nodes
     * included. The result may be far too high, as long as it is at most `enough`. */
    int (*delayed_blocks)(struct txn *txn, uint64_t id, uint64_t enough, uint64_t *blocks);
    int (*await_writeback)(struct txn *txn);
    int (*await_reaper)(struct txn *txn);

    /* The slot's tree may list files to be counted. Safe anywhere. */
    void (*count_later)(struct fs *fs, unsigned slot);
};

void quotas_init(struct fs *fs, const struct quota_ops *ops);
void quotas_destroy(struct fs *fs);
int quotas_await_idle(struct txn *txn);

void quota_count_later(struct fs *fs, unsigned slot);

/* Has whatever counts the slot has left unfinished finished. */
int quota_resume_counts(struct txn *txn, unsigned slot);

uint64_t quota_refusals(const struct fs *fs);

struct quota_claim {
    uint64_t id;
    enum quota_resource resource;
    uint64_t least, wanted;
    bool optional;   /* takes all or nothing, and waits for nothing to be freed */
    bool regardless; /* of the limit: the blocks are never refused, and `wanted` stays */
    bool for_orphan; /* the inode has no links, so it is no use waiting for it to be freed */
};

/* Lowers `wanted` to what fits within the id's limit, and those of the trees around it. -EDQUOT if
 * less than `least` does, or a limit is exceeded. It charges nothing, and changes `id`. */
int allowance_claim(struct txn *txn, struct quota_claim *claim);

/* Gives the id this limit in every slot that has an item for it. Divides what the limit leaves
 * among those slots, by their weights. */
int allowance_hand_out(struct txn *txn, uint64_t id, struct disk_limit limit,
                       const uint8_t weights[MAX_SLOTS]);
