/* A mounted slot's allocator.
 *
 * Blocks go round: from the global bitmap into the slot's window, from there into files, into
 * the free log of whichever slot frees them, and after a checkpoint back to the global bitmap.
 * Only the first and the last step need a lock that other nodes want. Inode groups skip the
 * window. Everything that must be right is in records; what is kept here is hints, and copies
 * that change through txn_assign.
 */
#pragma once

#include "alloc/locks.h"
#include "alloc/policy.h"
#include "format/run.h"
#include "store/tree.h"

struct allocator {
    struct store store;
    const struct disk_super *super;
    unsigned slot;
    unsigned mechanisms;

    /* The slot state's counts, and the sums of the other slots' as last seen. */
    uint64_t blocks_used, inodes_used;
    uint64_t others_blocks_used, others_inodes_used;
    uint64_t used_at_exchange; /* this slot's blocks at the last usage_exchange */
    uint64_t inodes_counted;   /* in all slots, by the last search that went everywhere */

    struct region_hints *regions;
    uint64_t hinted_regions;
    struct list region_reads;
    uint64_t open_blocks; /* the volume's size as every node knows it: no more is allocated */

    /* A chunk that nothing may be taken from for now (see bitmap_withhold). */
    struct {
        bool any;
        uint64_t chunk;
        struct list waiters;
    } withheld;

    uint64_t delalloc_blocks; /* of the window, reserved for dirty pages */
    uint64_t cursor;          /* where the window's next blocks are sought; 0 before the first */
    uint64_t low_water;       /* with less than this to spare, the window is refilled early */

    uint64_t reserved_entries; /* of the free log, for dirty pages */
    uint64_t has_freed;        /* nonzero: the free log may hold something */
    struct op drain;
    int drain_error; /* of the last drain: a damaged log will never free anything */
    struct list drain_waiters;

    uint64_t groups_made;        /* from the global bitmap, by this mount */
    uint64_t directories_in_row; /* made since the last file */
    uint64_t spread_chunk;

    struct space_search *search;
    uint64_t shortages; /* searches that have ended in ENOSPC */
};

static inline struct allocator *allocator_of(const struct txn *txn)
{
    return container_of(txn->store, struct allocator, store);
}

/* The store is initialised. `super` is kept up to date by the caller. */
void allocator_init(struct allocator *alloc, const struct disk_super *super, unsigned mechanisms);
void allocator_destroy(struct allocator *alloc);

void allocator_set_slot(struct allocator *alloc, unsigned slot);
void allocator_set_others_usage(struct allocator *alloc, uint64_t blocks, uint64_t inodes);

/* Takes over the slot. */
int allocator_open(struct txn *txn);

/* As far as this node knows, and counting delalloc reservations as used. */
uint64_t allocator_free_blocks(const struct allocator *alloc);

/* Free blocks that only transactions which free space may take: as many as the orphan lists would
 * need if every inode were unlinked while open. */
uint64_t allocator_reserved_blocks(const struct allocator *alloc);

/* The free blocks, less those reserved ones and those that are kept for root. */
uint64_t allocator_available_blocks(const struct allocator *alloc);

/* ---- Slot areas */

/* Locks and reads a record of a slot's area, exclusively. */
int area_read(struct txn *txn, unsigned slot, unsigned area_block, struct record **record);

/* AREA_GROUPS or AREA_ORPHANS. */
int area_tree(struct txn *txn, unsigned slot, unsigned area_block, struct tree *tree);

int slot_state_read(struct txn *txn, const struct disk_slot_state **state);
int slot_state_modify(struct txn *txn, struct disk_slot_state **state);
int usage_add(struct txn *txn, int64_t blocks, int64_t inodes);
