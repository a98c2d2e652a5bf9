/* A run of adjacent blocks. */
#pragma once

#include "format/format.h"

struct run {
    uint64_t start, blocks;
};

static inline uint64_t run_end(struct run run)
{
    return run.start + run.blocks;
}

static inline struct run run_in_first_chunk(struct run run)
{
    return (struct run){run.start, MIN(run.blocks, CHUNK_BLOCKS - run.start % CHUNK_BLOCKS)};
}

/* What is left of a run after a part of it. */
static inline struct run run_after(struct run run, struct run part)
{
    return (struct run){run_end(part), run_end(run) - run_end(part)};
}
