/* The global bitmap.
 *
 * To find space without locking every chunk on the way, a node keeps hints: the longest free run
 * of each chunk, learnt by reading a whole region's bitmaps at once, without locks. A hint only
 * says where to look; what is there is checked under the chunk's lock.
 *
 * The end of each chunk is a reserve for inode groups, which windows take last. Random deletes
 * leave nothing but short holes wherever file data has been, and a group needs a long run.
 */
#pragma once

#include "alloc/alloc.h"

void bitmap_init(struct allocator *alloc);
void bitmap_destroy(struct allocator *alloc);

/* Has the next search read every region again. */
void bitmap_forget_hints(struct allocator *alloc);

/* Call bitmap_cover_volume after the volume has grown, and bitmap_open_volume once every node knows
 * the new size. */
void bitmap_cover_volume(struct allocator *alloc);
void bitmap_open_volume(struct allocator *alloc);

enum bitmap_reach {
    REACH_NEAR, /* reads at most two regions; beyond them, goes by the hints that it has */
    REACH_ALL,
};

enum {
    RESERVE_SHARE = 12 /* of a chunk: exactly 14 groups of the usual size */
};

struct bitmap_search {
    uint64_t least; /* blocks in one run */
    enum bitmap_reach reach;
    bool spares_reserve;
};

/* The first such run from `goal` on, wrapping around, and its chunk's bitmap. -ENOSPC if there
 * is none within reach. */
int bitmap_find(struct txn *txn, uint64_t goal, struct bitmap_search search, struct record **bitmap,
                struct run *run);

/* Like bitmap_find, within one chunk and from block `from` on. The run is empty if there is
 * none. */
struct run bitmap_find_next(const struct disk_bitmap *bitmap, uint64_t from,
                            struct bitmap_search search);

/* The first block of the chunk with the most free blocks in `near`'s region. */
int bitmap_emptiest(struct txn *txn, uint64_t near, uint64_t *block);

/* Marks a run free that lies within one chunk. If part of it is free already, that is logged
 * and none of it is marked, since something else may own the rest. */
int bitmap_give(struct txn *txn, struct run run);

#define NO_CHUNK UINT64_MAX

/* A mark on each chunk that has got freed blocks from this node, as a hint for discarding. */
void bitmap_set_freed(struct allocator *alloc, uint64_t chunk, bool freed);
uint64_t bitmap_next_freed(const struct allocator *alloc, uint64_t chunk); /* or NO_CHUNK */

/* Reads a bitmap that will not be changed. */
int bitmap_read_shared(struct txn *txn, uint64_t chunk, struct record **record);

/* Keeps the free blocks of a chunk that has just been read from being allocated, on any node, until
 * bitmap_release. The caller must wait for nothing but the disk meanwhile. */
void bitmap_withhold(struct allocator *alloc, uint64_t chunk);
void bitmap_release(struct allocator *alloc);

/* Called before any demotion. Waits if the sub-locks cover the withheld chunk. */
int bitmap_await_release(struct txn *txn, const struct lock *lock, const struct lock_set *sublocks);

/* ---- For any disk_bitmap, global or a local bitmap */

static inline uint64_t bitmap_base(const struct disk_bitmap *bitmap)
{
    return get64(bitmap->chunk) * CHUNK_BLOCKS;
}

/* The first free run of at least `least` blocks from block `from` on; empty if there is none. */
struct run bitmap_next_run(const struct disk_bitmap *bitmap, uint64_t from, uint64_t least);

/* The run must be wholly free, or wholly not. */
void bitmap_mark(struct disk_bitmap *bitmap, struct run run, bool free);
