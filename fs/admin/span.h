/* A span: extents that follow each other in a walk. Defragmentation judges and moves it as a whole.
 */
#pragma once

#include "fs/admin/extent_walk.h"

enum {
    SPAN_EXTENTS = 4096,
    SPAN_BLOCKS = 16 * MIB / BLOCK_BYTES,

    /* An extent of this length fills a disk command, so moving it would gain nothing. */
    LONG_EXTENT = IO_MAX_BYTES / BLOCK_BYTES,
};

struct span {
    struct file_extent extents[SPAN_EXTENTS];
    size_t count;
    size_t next;     /* to be moved; what has been moved of that extent is cut off it */
    size_t fetched;  /* the data of the extents before this one has been asked for */
    uint64_t blocks; /* that are movable */
};

static inline bool extent_is_movable(struct extent extent)
{
    return !extent.shared && extent.blocks < LONG_EXTENT;
}

void span_clear(struct span *span);
void span_add(struct span *span, const struct file_extent *extent);

static inline bool span_is_full(const struct span *span)
{
    return span->count == SPAN_EXTENTS || span->blocks >= SPAN_BLOCKS;
}

/* The runs that the extents make on the disk, as they were found. */
uint64_t span_runs(const struct span *span);

/* How many fewer there would be if the movable extents went to free runs of that length. The result
 * is 0 if the gain would not be worth the copying. */
uint64_t span_gain(const struct span *span, uint64_t run_blocks);

/* Passes over what is not movable, and returns the blocks that are left to move. */
uint64_t span_left(struct span *span);

/* Moves some of the next extent to the start of `space`, which the window has, and cuts as much off
 * that. This is all of a transaction, and may spend the step on something else. -ENOENT and -ESTALE
 * mean that the extent is no longer there to move. */
int span_move(struct txn *txn, struct span *span, struct run *space);
void span_skip(struct span *span);
