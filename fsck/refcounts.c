#include "fsck/refcounts.h"

#include <stdlib.h>

#include "base/bits.h"
#include "fsck/check.h"

/* A count for every block, in bit planes as on the disk. */
struct counts {
    struct blockset planes[MAX_REFCOUNT_PLANES];
    unsigned plane_count;
};

struct first_plane {
    uint64_t chunk, block;
};

struct check_refcounts {
    struct blockset referenced;
    struct counts found, stored; /* of the references beyond the first */
    struct flat_tree blocks;     /* its nodes are the planes on the disk */
    VECTOR(struct run) logged;
    VECTOR(struct first_plane) written; /* in order */
};

static struct blockset *plane_of(const struct check *check, struct counts *counts, unsigned plane)
{
    while (counts->plane_count <= plane)
        blockset_init(&counts->planes[counts->plane_count++], &check->geometry);
    return &counts->planes[plane];
}

/* The run's first blocks that are all in the set, or all not. */
static struct run like_part(const struct blockset *set, struct run run, bool *present)
{
    *present = blockset_touches(set, (struct run){run.start, 1});
    return (struct run){run.start,
                        blockset_find(set, run.start, run_end(run), !*present) - run.start};
}

/* Adds or subtracts 1 from that plane up. */
static void carry(struct check *check, unsigned plane, struct run run, bool adds)
{
    for (struct run part = run; part.blocks && plane < MAX_REFCOUNT_PLANES;
         part = run_after(run, part)) {
        struct blockset *set = plane_of(check, &check->refcounts->found, plane);
        bool present;
        part = like_part(set, part, &present);
        blockset_assign(set, part, !present);
        if (present == adds)
            carry(check, plane + 1, part, adds);
    }
}

/* The run's first blocks whose counts are not 0. */
static uint64_t counted_blocks(const struct counts *counts, struct run run)
{
    const struct blockset *planes[MAX_REFCOUNT_PLANES + 1] = {0};

    for (unsigned plane = 0; plane < counts->plane_count; plane++)
        planes[plane] = &counts->planes[plane];
    return blockset_gap(planes, run.start, run_end(run), 1).start - run.start;
}

void refcounts_init(struct check *check)
{
    check->refcounts = xalloc(sizeof(*check->refcounts));
    blockset_init(&check->refcounts->referenced, &check->geometry);
}

void refcounts_destroy(struct check *check)
{
    struct check_refcounts *refcounts = check->refcounts;

    blockset_destroy(&refcounts->referenced);
    for (unsigned plane = 0; plane < MAX_REFCOUNT_PLANES; plane++) {
        blockset_destroy(&refcounts->found.planes[plane]);
        blockset_destroy(&refcounts->stored.planes[plane]);
    }
    flat_destroy(&refcounts->blocks);
    free(refcounts->logged.at);
    free(refcounts->written.at);
    free(refcounts);
}

/* ---- Checking */

void load_refcounts(struct check *check, const struct disk_bitmap *bitmap)
{
    const struct disk_refcounts *record = check->record;
    uint64_t chunk = get64(bitmap->chunk), block = get64(bitmap->refcounts);

    for (unsigned plane = 0; block; plane++, block = get64(record->next)) {
        struct record_id id = refcounts_id(block, chunk);
        volume_read(check, id.address, check->record, BLOCK_BYTES);
        const char *fault = record_verify(&check->geometry, record, &id);
        if (fault || get32(record->plane) != plane) {
            problem(check, "the reference counts of chunk %" PRIu64 " are damaged: %s", chunk,
                    fault ? fault : "a plane is out of order");
            return;
        }
        flat_add_node(&check->refcounts->blocks, block);
        blockset_add_bits(plane_of(check, &check->refcounts->stored, plane), chunk, record->bits);
    }
}

void note_logged_reference(struct check *check, struct run run)
{
    vector_add(&check->refcounts->logged, run);
}

uint64_t find_unshareable(const struct check *check, uint64_t from, uint64_t to)
{
    for (uint64_t before = UINT64_MAX; before != from;) {
        before = blockset_find(&check->used, from, to, true);
        from = blockset_find(&check->refcounts->referenced, before, to, false);
    }
    return from;
}

void claim_reference(struct check *check, struct run run)
{
    for (struct run part = run; part.blocks; part = run_after(run, part)) {
        bool referenced;
        part = like_part(&check->refcounts->referenced, part, &referenced);
        if (referenced)
            carry(check, 0, part, true);
    }
    blockset_assign(&check->refcounts->referenced, run, true);
    blockset_assign(&check->used, run, true);
}

void claim_refcounts(struct check *check)
{
    struct check_refcounts *refcounts = check->refcounts;

    flat_claim(check, &refcounts->blocks, "reference counts");
    for (size_t i = 0; i < refcounts->logged.count; i++) {
        struct run *run = &refcounts->logged.at[i];
        if (find_unshareable(check, run->start, run_end(*run)) < run_end(*run)) {
            problem(check, "a free log has shared blocks from %" PRIu64 " on that have another use",
                    run->start);
            run->blocks = 0;
        }
        claim_reference(check, *run);
    }
}

uint64_t vouched_blocks(const struct check *check, struct run run)
{
    struct run part = {run.start, 0};

    do {
        part = run_after(run, part);
        part.blocks =
            MAX(counted_blocks(&check->refcounts->stored, part), unaccounted_blocks(check, part));
    } while (part.blocks);
    return part.start - run.start;
}

/* The first block of the run that only one of the sets has, or the run's end. */
static uint64_t first_difference(const struct blockset *a, const struct blockset *b, struct run run)
{
    for (struct run part = run; part.blocks; part = run_after(run, part)) {
        bool present;
        part = like_part(a, part, &present);
        uint64_t other = blockset_find(b, part.start, run_end(part), !present);
        if (other < run_end(part))
            return other;
    }
    return run_end(run);
}

void check_refcounts(struct check *check)
{
    struct counts *found = &check->refcounts->found, *stored = &check->refcounts->stored;
    unsigned planes = MAX(found->plane_count, stored->plane_count);

    for (uint64_t chunk = 0; planes && chunk < chunk_count(&check->geometry); chunk++) {
        struct run run = chunk_run(check, chunk);
        uint64_t wrong = run_end(run);
        for (unsigned plane = 0; plane < planes; plane++)
            wrong = MIN(wrong, first_difference(plane_of(check, found, plane),
                                                plane_of(check, stored, plane), run));
        if (wrong < run_end(run))
            problem(check,
                    "the reference counts of chunk %" PRIu64 " are wrong from block %" PRIu64,
                    chunk, wrong);
    }
}

/* ---- Repair */

static void release_reference(struct check *check, struct run run)
{
    struct check_refcounts *refcounts = check->refcounts;

    for (struct run part = run; part.blocks; part = run_after(run, part)) {
        uint64_t counted = counted_blocks(&refcounts->found, part);
        if (counted) {
            part.blocks = counted;
            carry(check, 0, part, false);
            continue;
        }
        for (unsigned plane = 0; plane < refcounts->found.plane_count; plane++)
            part.blocks =
                blockset_find(&refcounts->found.planes[plane], part.start, run_end(part), true) -
                part.start;
        if (!blockset_touches(&check->rigid, part))
            blockset_assign(&check->used, part, false);
    }
}

void release_refcounts(struct check *check)
{
    struct check_refcounts *refcounts = check->refcounts;

    flat_release(check, &refcounts->blocks);
    for (size_t i = 0; i < refcounts->logged.count; i++)
        release_reference(check, refcounts->logged.at[i]);
}

/* Writes the chunk's planes, the last one first, and returns the block of plane 0 or 0. */
static uint64_t write_planes(struct check *check, uint64_t chunk)
{
    const struct counts *found = &check->refcounts->found;
    struct disk_refcounts *record = check->record;
    struct run run = chunk_run(check, chunk);
    uint64_t next = 0;

    for (unsigned plane = found->plane_count; plane-- && !check->err;) {
        if (!next && !blockset_touches(&found->planes[plane], run))
            continue;
        uint64_t block = flat_take_node(check, &check->refcounts->blocks);
        struct record_id id = refcounts_id(block, chunk);
        record_init(&check->geometry, record, &id);
        record->next = to_le64(next);
        record->plane = to_le32(plane);
        blockset_to_bits(&found->planes[plane], run, record->bits, true);
        volume_write_record(check, record, 0);
        volume_run(check);
        next = block;
    }
    return next;
}

void write_refcounts(struct check *check)
{
    for (uint64_t chunk = 0; chunk < chunk_count(&check->geometry); chunk++) {
        uint64_t block = write_planes(check, chunk);
        if (block)
            vector_add(&check->refcounts->written, (struct first_plane){chunk, block});
    }
}

uint64_t first_plane_of(const struct check *check, uint64_t chunk)
{
    const struct check_refcounts *refcounts = check->refcounts;
    size_t i = vector_rank(&refcounts->written, chunk);

    return i < refcounts->written.count && refcounts->written.at[i].chunk == chunk
               ? refcounts->written.at[i].block
               : 0;
}
