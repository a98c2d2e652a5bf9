/* A set of a volume's blocks. A chunk that is wholly in or out of it takes only a pointer. */
#pragma once

#include "format/record.h"
#include "format/run.h"

struct blockset {
    struct blockset_chunk **chunks;
    uint64_t chunk_count;
    uint64_t count;
};

void blockset_init(struct blockset *set, const struct geometry *geometry);
void blockset_destroy(struct blockset *set);

/* Puts the run in or takes it out. Returns how many of its blocks were so already. */
uint64_t blockset_assign(struct blockset *set, struct run run, bool present);

/* Puts in the blocks that are set in a chunk's bitmap. Returns how many were in already. */
uint64_t blockset_add_bits(struct blockset *set, uint64_t chunk, const uint8_t *bits);

/* In the bitmap of the chunk that is `run`, gives that value to the blocks that are in the set. */
void blockset_to_bits(const struct blockset *set, struct run run, uint8_t *bits, bool value);

/* The first block of the range that is in the set, or is not; otherwise `to`. */
uint64_t blockset_find(const struct blockset *set, uint64_t from, uint64_t to, bool present);

static inline bool blockset_touches(const struct blockset *set, struct run run)
{
    return blockset_find(set, run.start, run_end(run), true) < run_end(run);
}

/* The first run of the range that is in none of the sets, cut to `most` blocks. It is empty if
 * there is none. The list ends with NULL. */
struct run blockset_gap(const struct blockset *const *sets, uint64_t from, uint64_t to,
                        uint64_t most);
