/* The slot's window: blocks taken from the global bitmap, and handed out with no cluster traffic.
 * The window consists of a few local bitmaps, each of which covers one chunk.
 *
 * Blocks are handed out in disk order from a cursor, so what is written together lies together.
 * Buffered writes make a delalloc reservation beforehand, so write-back takes what it needs
 * with no check, and never refills.
 */
#pragma once

#include "alloc/search.h"

/* Tries to have `wanted` blocks that are not reserved, and says how many it has. Fewer
 * than `least` is a space_shortage. The caller may then reserve them. */
int window_provide(struct txn *txn, uint64_t least, uint64_t wanted, uint64_t *available);

/* Adds to the delalloc reservations, or takes from them. This takes no part in rollback. */
static inline void window_reserve(struct allocator *alloc, int64_t blocks)
{
    alloc->delalloc_blocks += blocks;
}

/* Checks that the window has allocator_reserved_blocks, to which a new inode is about to add. */
int window_hold_reserved(struct txn *txn);

struct window_request {
    uint64_t goal;     /* where the run would continue a file, or 0 */
    uint64_t blocks;   /* the most */
    uint64_t headroom; /* if the goal is taken, blocks to leave after the run for the file */
};

/* Takes at least one block, and counts the run as used. */
int window_take(struct txn *txn, struct window_request request, struct run *run);
int window_take_block(struct txn *txn, uint64_t *block);

/* For an inode group: a run of `least` to `most` blocks, or -ENOSPC at once. It is not taken
 * until window_take is given it as a goal. */
int window_find(struct txn *txn, uint64_t least, uint64_t most, struct run *run);

/* Like window_find, for exactly that many blocks: at `goal` if they are free there. It turns to the
 * global bitmap if the window has no such run. */
int window_find_run(struct txn *txn, uint64_t goal, uint64_t blocks, struct run *run);

/* The same for the free run that begins at `start`, however short it is. */
int window_find_at(struct txn *txn, uint64_t start, uint64_t most, struct run *run);

/* Moves a free run of a global bitmap into the window, or fails with -ENOSPC and no change. */
int window_add(struct txn *txn, struct record *bitmap, struct run run);

/* Gives a slot's window back to the global bitmap, in steps. */
int window_return(struct txn *txn, unsigned slot);
