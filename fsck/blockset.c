#include "fsck/blockset.h"

#include <stdlib.h>

#include "base/bits.h"

struct blockset_chunk {
    uint64_t count;
    uint8_t bits[CHUNK_BLOCKS / 8];
};

/* Only its address is used. An empty chunk is NULL. */
static const struct blockset_chunk full_chunk;
#define FULL ((struct blockset_chunk *)&full_chunk)

void blockset_init(struct blockset *set, const struct geometry *geometry)
{
    *set = (struct blockset){.chunk_count = chunk_count(geometry)};
    set->chunks = xalloc(set->chunk_count * sizeof(struct blockset_chunk *));
}

static void replace(struct blockset_chunk **chunk, struct blockset_chunk *uniform)
{
    if (*chunk != FULL)
        free(*chunk);
    *chunk = uniform;
}

void blockset_destroy(struct blockset *set)
{
    for (uint64_t i = 0; i < set->chunk_count; i++)
        if (set->chunks[i])
            replace(&set->chunks[i], NULL);
    free(set->chunks);
    *set = (struct blockset){0};
}

static uint64_t count_of(const struct blockset_chunk *chunk)
{
    return !chunk ? 0 : chunk == FULL ? CHUNK_BLOCKS : chunk->count;
}

/* Returns how many bits changed. */
static uint64_t assign_in_chunk(struct blockset_chunk **slot, uint64_t from, uint64_t to,
                                bool present)
{
    struct blockset_chunk *chunk = *slot, *goal = present ? FULL : NULL;
    uint64_t changed = 0;

    if (chunk == goal || to - from == CHUNK_BLOCKS) {
        changed = present ? CHUNK_BLOCKS - count_of(chunk) : count_of(chunk);
        replace(slot, goal);
        return changed;
    }
    if (!chunk || chunk == FULL) {
        chunk = *slot = xalloc(sizeof(*chunk));
        chunk->count = present ? 0 : CHUNK_BLOCKS;
        bits_assign(chunk->bits, 0, chunk->count, true);
    }
    while ((from = bits_find(chunk->bits, from, to, !present)) < to) {
        uint64_t end = bits_find(chunk->bits, from, to, present);
        bits_assign(chunk->bits, from, end, present);
        changed += end - from;
        from = end;
    }
    chunk->count = present ? chunk->count + changed : chunk->count - changed;
    if (chunk->count == count_of(goal))
        replace(slot, goal);
    return changed;
}

uint64_t blockset_assign(struct blockset *set, struct run run, bool present)
{
    uint64_t changed = 0;

    for (uint64_t at = run.start; at < run_end(run); at = round_up(at + 1, CHUNK_BLOCKS)) {
        uint64_t first = at - at % CHUNK_BLOCKS;
        changed += assign_in_chunk(&set->chunks[at / CHUNK_BLOCKS], at - first,
                                   MIN(run_end(run) - first, CHUNK_BLOCKS), present);
    }
    set->count = present ? set->count + changed : set->count - changed;
    return run.blocks - changed;
}

uint64_t blockset_add_bits(struct blockset *set, uint64_t chunk, const uint8_t *bits)
{
    uint64_t already = 0;

    for (uint64_t at = 0; (at = bits_find(bits, at, CHUNK_BLOCKS, true)) < CHUNK_BLOCKS;) {
        uint64_t end = bits_find(bits, at, CHUNK_BLOCKS, false);
        already += blockset_assign(set, (struct run){chunk * CHUNK_BLOCKS + at, end - at}, true);
        at = end;
    }
    return already;
}

void blockset_to_bits(const struct blockset *set, struct run run, uint8_t *bits, bool value)
{
    uint64_t to = run_end(run);

    for (uint64_t at = run.start; (at = blockset_find(set, at, to, true)) < to;) {
        uint64_t end = blockset_find(set, at, to, false);
        bits_assign(bits, at - run.start, end - run.start, value);
        at = end;
    }
}

uint64_t blockset_find(const struct blockset *set, uint64_t from, uint64_t to, bool present)
{
    for (; from < to; from = round_up(from + 1, CHUNK_BLOCKS)) {
        const struct blockset_chunk *chunk = set->chunks[from / CHUNK_BLOCKS];
        if (!chunk || chunk == FULL) {
            if ((chunk == FULL) == present)
                return from;
            continue;
        }
        uint64_t first = from - from % CHUNK_BLOCKS, end = MIN(to - first, CHUNK_BLOCKS);
        uint64_t bit = bits_find(chunk->bits, from - first, end, present);
        if (bit < end)
            return first + bit;
    }
    return to;
}

struct run blockset_gap(const struct blockset *const *sets, uint64_t from, uint64_t to,
                        uint64_t most)
{
    for (uint64_t before = UINT64_MAX; before != from;) {
        before = from;
        for (const struct blockset *const *set = sets; *set; set++)
            from = blockset_find(*set, from, to, false);
    }
    uint64_t end = from + MIN(most, to - from);
    for (const struct blockset *const *set = sets; *set; set++)
        end = blockset_find(*set, from, end, true);
    return (struct run){from, end - from};
}
