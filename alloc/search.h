/* Running out of space. Only search.c decides when an operation fails with -ENOSPC for lack of free
 * blocks. A directory or a list of attributes that reaches its own limit gives that error too.
 *
 * Free blocks may be out of an operation's reach: reserved for dirty pages, owned by orphans,
 * waiting in a free log, or in another slot's window. So an operation that finds none waits for a
 * search, which brings such blocks back to the global bitmap, and then tries again. Each round of
 * the search tries harder, and the operation fails after the hardest.
 */
#pragma once

#include "alloc/alloc.h"

/* What the search needs of the filesystem above the allocator. */
struct space_search_ops {
    uint64_t (*start_writeback)(struct txn *txn); /* the result is for await_writeback */
    int (*await_writeback)(struct txn *txn, uint64_t ticket);
    int (*await_reaper)(struct txn *txn);
    uint64_t (*publish_usage)(struct txn *txn); /* for df; the result is for is_published */
    bool (*is_published)(struct txn *txn, uint64_t ticket);
    int (*exchange_usage)(struct txn *txn, uint64_t wanted); /* with the other nodes, if due */
    uint64_t orphan_timeout; /* how long an orphan may last that no program has open */
};

void space_search_init(struct allocator *alloc, const struct space_search_ops *ops);
void space_search_destroy(struct allocator *alloc);

/* For an operation that found no space. Returns OP_WAIT, or in the end -ENOSPC. */
int space_shortage(struct txn *txn);

/* Lowers `*blocks` to what the operation may take without touching root's reserve. */
int space_spare_root_reserve(struct txn *txn, uint64_t *blocks);

/* Whether this step of the operation has waited for a search. */
bool space_was_short(const struct txn *txn);

/* A transaction that frees space may take the spare and reserved blocks, and goes on searching for
 * as long as any are left. */
void space_set_freeing(struct txn *txn, bool freeing);
bool space_is_freeing(const struct txn *txn);

/* Has a shortage fail this transaction at once, for work that the search itself waits for. */
void space_forbid_search(struct txn *txn);

int space_search_await_idle(struct txn *txn);

/* Gives a slot's window and free log back to the global bitmap, in steps. Of this node's own
 * log, only what a checkpoint has settled. Its own window must have no delalloc reservations. */
int space_reclaim(struct txn *txn, unsigned slot);
