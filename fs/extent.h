/* A file's map from its blocks to the disk's. Indexes and ranges count blocks. */
#pragma once

#include "fs/inode.h"

struct extent {
    uint64_t index; /* within the file */
    uint64_t start; /* on the disk */
    uint64_t blocks;
    bool unwritten; /* allocated, but reads as zeros */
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

struct extent extent_of(struct item item);

/* The first extent that ends after `index`. If there is none, an empty one at NO_INDEX. */
int extent_find(struct inode *inode, uint64_t index, struct extent *extent);

/* Takes blocks for part of a hole, from `index` on, and maps them. */
int extent_allocate(struct inode *inode, uint64_t index, uint64_t most, bool unwritten,
                    struct extent *extent);

/* Each of these works on the part of an extent from `from` up to `to`. */
int extent_mark_written(struct inode *inode, struct extent extent, uint64_t from, uint64_t to);
int extent_free(struct inode *inode, struct extent extent, uint64_t from, uint64_t to);

/* Frees a step's worth of the extents in a range, and advances `*from` past what is gone. */
int extent_free_range(struct inode *inode, uint64_t *from, uint64_t to);

/* The body that stands for the start of block 0; its length is 0 if there is none. */
int body_find(struct inode *inode, struct item *body);

/* Makes the body no longer than that. */
int body_shorten(struct inode *inode, uint64_t length);
