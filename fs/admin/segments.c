#include "fs/admin/segments.h"

#include <stdlib.h>
#include <string.h>

#include "alloc/bitmap.h"
#include "alloc/window.h"

enum {
    /* So the last segment of a chunk is its reserve, which is no use to file data when it is free.
     */
    CHUNK_SEGMENTS = RESERVE_SHARE,
    SEGMENT_BLOCKS = CHUNK_BLOCKS / CHUNK_SEGMENTS,

    LONG_RUN = MIB / BLOCK_BYTES,
    SPARED_SHARE = 8, /* of the free blocks, which are left to other writers */
};

static_assert(CHUNK_BLOCKS % CHUNK_SEGMENTS == 0, "segments fill a chunk");

struct segment {
    uint16_t free;
    bool chosen, was_chosen;
};

void segments_destroy(struct segments *segments)
{
    free(segments->all);
}

static void begin_survey(struct segments *segments, uint64_t chunks)
{
    uint64_t count = chunks * CHUNK_SEGMENTS;

    segments->all = xresize(segments->all, count, sizeof(*segments->all));
    memset(segments->all + segments->count, 0, (count - segments->count) * sizeof(*segments->all));
    segments->count = count;
    segments->free_blocks = segments->scattered_blocks = 0;
}

static void survey_bitmap(struct segments *segments, const struct disk_bitmap *bitmap)
{
    struct segment *segment = &segments->all[get64(bitmap->chunk) * CHUNK_SEGMENTS];

    static_assert(SEGMENT_BLOCKS % 8 == 0, "a segment starts at a byte of the bitmap");
    for (uint64_t first = 0; first < CHUNK_BLOCKS; first += SEGMENT_BLOCKS)
        segment++->free = bits_count(bitmap->bits + first / 8, SEGMENT_BLOCKS);
    for (struct run run = {0}; (run = bitmap_next_run(bitmap, run_end(run), 1)).blocks;)
        segments->scattered_blocks += run.blocks < LONG_RUN ? run.blocks : 0;
    segments->free_blocks += get32(bitmap->free);
}

int segments_survey(struct txn *txn, struct segments *segments)
{
    struct record *bitmap;

    if (!segments->next_chunk)
        begin_survey(segments, chunk_count(&txn->store->geometry));
    int err = bitmap_read_shared(txn, segments->next_chunk, &bitmap);
    if (err != -EUCLEAN) {
        TRY(err);
        survey_bitmap(segments, record_data(bitmap));
    }
    segments->next_chunk = (segments->next_chunk + 1) % (segments->count / CHUNK_SEGMENTS);
    return segments->next_chunk ? OP_MORE : 0;
}

static bool is_candidate(const struct segments *segments, uint64_t index)
{
    return !segments->all[index].was_chosen && segments->all[index].free &&
           index % CHUNK_SEGMENTS != CHUNK_SEGMENTS - 1;
}

bool segments_choose(struct segments *segments)
{
    uint64_t wanted =
        (segments->free_blocks - segments->free_blocks / SPARED_SHARE) / SEGMENT_BLOCKS;
    uint64_t *counts = xalloc((SEGMENT_BLOCKS + 1) * sizeof(*counts)); /* by their free blocks */
    bool any = false;

    for (uint64_t i = 0; i < segments->count; i++)
        counts[segments->all[i].free] += is_candidate(segments, i);
    for (unsigned free = SEGMENT_BLOCKS; free; free--) {
        counts[free] = MIN(counts[free], wanted);
        wanted -= counts[free];
    }
    for (uint64_t i = 0; i < segments->count; i++) {
        struct segment *segment = &segments->all[i];
        segment->chosen = is_candidate(segments, i) && counts[segment->free];
        segment->was_chosen |= segment->chosen;
        counts[segment->free] -= segment->chosen;
        any |= segment->chosen;
    }
    free(counts);
    segments->next_hole = 0;
    return any;
}

static bool is_chosen(const struct segments *segments, uint64_t block)
{
    return block / SEGMENT_BLOCKS < segments->count && segments->all[block / SEGMENT_BLOCKS].chosen;
}

bool segments_are_chosen(const struct segments *segments, struct run run)
{
    assert(run.blocks <= SEGMENT_BLOCKS);
    return is_chosen(segments, run.start) || is_chosen(segments, run_end(run) - 1);
}

int segments_take_hole(struct txn *txn, struct segments *segments, uint64_t most, struct run *hole)
{
    struct record *bitmap;
    struct run run;

    *hole = (struct run){0};
    if (segments->next_hole >= txn->store->geometry.blocks)
        return -ENOSPC;
    TRY(bitmap_find(txn, segments->next_hole, (struct bitmap_search){1, REACH_ALL, false}, &bitmap,
                    &run));
    if (run.start < segments->next_hole)
        return -ENOSPC;

    uint64_t end = round_up(run.start + 1, SEGMENT_BLOCKS);
    if (!is_chosen(segments, run.start)) {
        run.blocks = MIN(MIN(run.blocks, most), end - run.start);
        TRY(window_add(txn, bitmap, run));
        *hole = run;
        end = run_end(run);
    }
    segments->next_hole = end;
    return 0;
}
