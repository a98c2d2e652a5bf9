/* A file's map from its blocks to the disk's. Indexes and ranges count blocks.
 *
 * Writing into the middle of an unwritten extent splits it, for which the tree may need a block.
 * Two cases add no item, and so work on a full volume: an extent of one block changes in place, and
 * a written extent grows into an unwritten one that adjoins it. So preallocation puts an *anchor*
 * before each longer extent: an adjoining extent that is written, or is one block long. Any
 * preallocated block can then be reached by writing zeros from the anchor on (see zeroout.h). */
#pragma once

#include "fs/inode/inode.h"

struct extent {
    uint64_t index; /* within the file */
    uint64_t start; /* on the disk */
    uint64_t blocks;
    bool unwritten; /* allocated, but reads as zeros */
    bool shared;    /* written, and other extents may map its blocks too (see alloc/refcount.h) */
};

#define NO_INDEX (MAX_FILE_BYTES / BLOCK_BYTES)

static inline uint64_t extent_end(struct extent extent)
{
    return extent.index + extent.blocks;
}

static inline uint64_t extent_block(struct extent extent, uint64_t index)
{
    return extent.start + (index - extent.index);
}

/* Whether block `index`, which is below the extent's end, has its content on the disk. */
static inline bool extent_has_data(struct extent extent, uint64_t index)
{
    return extent.index <= index && !extent.unwritten;
}

/* Whether that block's content may be replaced where it is. */
static inline bool extent_is_overwritable(struct extent extent, uint64_t index)
{
    return extent_has_data(extent, index) && !extent.shared;
}

/* The part of an extent from `from` up to `to`. */
static inline struct extent extent_part(struct extent extent, uint64_t from, uint64_t to)
{
    assert(extent.index <= from && from <= to && to <= extent_end(extent));
    return (struct extent){from, extent_block(extent, from), to - from, extent.unwritten,
                           extent.shared};
}

/* So many new extents in a row split at most one leaf. */
#define EXTENTS_PER_SPLIT 32

/* What the tree may need for one more extent: a split up to the root. */
static inline unsigned extent_split_blocks(const struct inode *inode)
{
    return node_level(record_node(inode->disk)) + 2;
}

struct extent extent_of(struct item item);

/* The first extent that ends after `index`. If there is none, an empty one at NO_INDEX. */
int extent_find(struct inode *inode, uint64_t index, struct extent *extent);

/* The extent that ends where this one starts, both in the file and on the disk, and is shared if
 * this one is; or an empty one. */
int extent_find_adjoining(struct inode *inode, struct extent extent, struct extent *before);

/* Takes blocks for part of a hole, from `index` on, and maps them. */
int extent_allocate(struct inode *inode, uint64_t index, uint64_t most, bool unwritten,
                    struct extent *extent);

/* Maps part of a hole as unwritten, to a run that window_find_run has found. */
int extent_preallocate(struct inode *inode, uint64_t index, struct run run);

/* Maps a hole to shared blocks, whose reference counts the caller has raised. */
int extent_add_shared(struct inode *inode, struct extent extent);

/* Whether an unwritten extent that this one adjoins has an anchor in it. */
static inline bool extent_is_anchor(struct extent extent)
{
    return extent.unwritten ? extent.blocks == 1 : extent.blocks > 0;
}

/* Splits off an extent's first block, if it needs an anchor and has none. */
int extent_anchor(struct inode *inode, struct extent extent);

/* The same for an extent that starts at `index`, if the block before it has been freed, moved or
 * shared. */
int extent_anchor_at(struct inode *inode, uint64_t index);

/* Each of these works on the part of an extent from `from` up to `to`. */
int extent_mark_written(struct inode *inode, struct extent extent, uint64_t from, uint64_t to);

int extent_free(struct inode *inode, struct extent extent, uint64_t from, uint64_t to);

/* These join no neighbours, and so free nothing. */
int extent_mark_unwritten(struct inode *inode, struct extent extent, uint64_t from, uint64_t to);
int extent_mark_shared(struct inode *inode, struct extent extent, uint64_t from, uint64_t to,
                       bool shared);

/* Gives the first blocks of that part new places, at `goal` if that is not 0 and the window has it,
 * and frees the old ones. The caller writes any data to `moved`, and anchors what follows. */
int extent_move(struct inode *inode, struct extent extent, uint64_t from, uint64_t to,
                uint64_t goal, struct extent *moved);

/* Undoes such a move of a part of `extent`, before any commit holds it. */
int extent_move_back(struct inode *inode, struct extent extent, struct extent former);

/* Frees a step's worth of the extents in a range, and advances `*from` past what is gone. */
int extent_free_range(struct inode *inode, uint64_t *from, uint64_t to);
