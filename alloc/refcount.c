#include "alloc/refcount.h"

#include "alloc/bitmap.h"
#include "alloc/freelog.h"
#include "alloc/window.h"

/* One chunk's counts. */
struct refcounts {
    uint64_t chunk;
    struct record *bitmap, *planes[MAX_REFCOUNT_PLANES];
    unsigned plane_count;
    struct record_id last; /* that was read */
};

static struct disk_refcounts *plane_at(const struct refcounts *counts, unsigned plane)
{
    return record_data(counts->planes[plane]);
}

/* The record that would point to one more plane, and its pointer. */
static struct record *last_record(const struct refcounts *counts)
{
    return counts->plane_count ? counts->planes[counts->plane_count - 1] : counts->bitmap;
}

static le64 *last_pointer(const struct refcounts *counts)
{
    return counts->plane_count ? &plane_at(counts, counts->plane_count - 1)->next
                               : &((struct disk_bitmap *)record_data(counts->bitmap))->refcounts;
}

static int load(struct txn *txn, uint64_t chunk, enum lock_mode mode, struct refcounts *counts)
{
    struct lock *lock = lock_of(txn, LOCK_REGION, chunk / REGION_CHUNKS);

    *counts = (struct refcounts){.chunk = chunk, .last = bitmap_id(chunk)};
    TRY(lock_only(txn, lock, chunk % REGION_CHUNKS, mode));
    TRY(bitmap_read_shared(txn, chunk, &counts->bitmap));
    for (; get64(*last_pointer(counts)); counts->plane_count++) {
        struct record **plane = &counts->planes[counts->plane_count];
        counts->last = refcounts_id(get64(*last_pointer(counts)), chunk);
        TRY(txn_read(txn, lock, chunk % REGION_CHUNKS, &counts->last, NULL, plane));
        if (get32(plane_at(counts, counts->plane_count)->plane) != counts->plane_count)
            return corrupt(*plane, "it is not the plane that belongs here");
    }
    return 0;
}

/* The count of the run's first block. Shortens the run to the blocks that have the same. */
static uint64_t read_count(const struct refcounts *counts, struct run *run)
{
    uint64_t from = run->start % CHUNK_BLOCKS, to = from + run->blocks, count = 0;

    for (unsigned plane = 0; plane < counts->plane_count; plane++) {
        const uint8_t *bits = plane_at(counts, plane)->bits;
        count |= (uint64_t)bit_test(bits, from) << plane;
        to = bits_find(bits, from, to, !bit_test(bits, from));
    }
    run->blocks = to - from;
    return count;
}

static int add_plane(struct txn *txn, struct refcounts *counts)
{
    uint64_t block;

    if (counts->plane_count == MAX_REFCOUNT_PLANES)
        return -EMLINK;
    TRY(window_take_block(txn, &block));
    struct record_id id = refcounts_id(block, counts->chunk);
    TRY(txn_create(txn, record_lock(counts->bitmap), counts->bitmap->sublock, &id,
                   &counts->planes[counts->plane_count]));
    TRY(txn_modify(txn, last_record(counts)));
    *last_pointer(counts) = to_le64(block);
    plane_at(counts, counts->plane_count)->plane = to_le32(counts->plane_count);
    counts->plane_count++;
    return 0;
}

static int change_count(struct txn *txn, struct refcounts *counts, struct run run, uint64_t old,
                        uint64_t new)
{
    uint64_t from = run.start % CHUNK_BLOCKS;

    if (new >> counts->plane_count)
        TRY(add_plane(txn, counts));
    for (unsigned plane = 0; (old ^ new) >> plane; plane++) {
        TRY(txn_modify(txn, counts->planes[plane]));
        bits_assign(plane_at(counts, plane)->bits, from, from + run.blocks, new >> plane & 1);
    }
    return 0;
}

/* The drain must not wait for room in the free log, so an empty plane may stay for a later call. */
static int free_empty_planes(struct txn *txn, struct refcounts *counts)
{
    while (counts->plane_count &&
           !bits_end(plane_at(counts, counts->plane_count - 1)->bits, CHUNK_BLOCKS)) {
        struct record *plane = counts->planes[--counts->plane_count];
        bool full;
        TRY(freelog_is_full(txn, &full));
        if (full)
            break;
        TRY(txn_modify(txn, last_record(counts)));
        *last_pointer(counts) = to_le64(0);
        TRY(space_free(txn, (struct run){record_address(plane) / BLOCK_BYTES, 1}));
        txn_forget(txn, plane);
    }
    return 0;
}

int refcount_get(struct txn *txn, struct run *run, uint64_t *references)
{
    struct refcounts counts;

    *run = run_in_first_chunk(*run);
    TRY(load(txn, run->start / CHUNK_BLOCKS, LOCK_SHARED, &counts));
    *references = 1 + read_count(&counts, run);
    return 0;
}

int refcount_raise(struct txn *txn, struct run run)
{
    struct refcounts counts;

    TRY(load(txn, run.start / CHUNK_BLOCKS, LOCK_EXCLUSIVE, &counts));
    for (struct run part = run; part.blocks; part = run_after(run, part)) {
        uint64_t count = read_count(&counts, &part);
        TRY(change_count(txn, &counts, part, count, count + 1));
    }
    return 0;
}

int refcount_drop(struct txn *txn, struct run run)
{
    struct refcounts counts;
    int err = load(txn, run.start / CHUNK_BLOCKS, LOCK_EXCLUSIVE, &counts);

    if (err)
        return err == -EUCLEAN ? 0 : err; /* the blocks stay used until the counts are rebuilt */
    for (struct run part = run; part.blocks; part = run_after(run, part)) {
        uint64_t count = read_count(&counts, &part);
        if (count) {
            TRY(change_count(txn, &counts, part, count, count - 1));
        } else {
            TRY(usage_add(txn, -(int64_t)part.blocks, 0));
            TRY(bitmap_give(txn, part));
        }
    }
    return free_empty_planes(txn, &counts);
}

int refcount_verify(struct txn *txn, uint64_t chunk, unsigned *good, struct record_id *last)
{
    struct refcounts counts;
    int err = load(txn, chunk, LOCK_SHARED, &counts);

    *good = counts.plane_count;
    *last = counts.last;
    return err;
}
