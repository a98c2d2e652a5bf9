#include "alloc/bitmap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format/blank.h"

/* Other nodes' frees show only when a region is read again. */
#define HINT_LIFETIME (30 * SECOND)

#define RESERVE_START (CHUNK_BLOCKS - CHUNK_BLOCKS / RESERVE_SHARE)

#define UNSURE UINT16_MAX /* a hint that says to look */

struct hint {
    uint16_t longest, longest_unreserved, free;
};

struct region_hints {
    uint64_t fresh_until; /* 0: there are none */
    struct hint chunks[REGION_CHUNKS];
    uint8_t freed[REGION_CHUNKS / 8];
};

struct region_read {
    struct allocator *alloc;
    struct list link, waiters;
    uint64_t region, chunks;
    bool outdated;
    struct batch batch;
    struct disk_bitmap *bitmaps;
};

struct run bitmap_next_run(const struct disk_bitmap *bitmap, uint64_t from, uint64_t least)
{
    uint64_t base = bitmap_base(bitmap);
    uint64_t start = bits_find_run(bitmap->bits, clamp(from, base, base + CHUNK_BLOCKS) - base,
                                   CHUNK_BLOCKS, least);
    uint64_t end = bits_find(bitmap->bits, start, CHUNK_BLOCKS, false);

    return (struct run){base + start, end - start};
}

struct run bitmap_find_next(const struct disk_bitmap *bitmap, uint64_t from,
                            struct bitmap_search search)
{
    struct run run = bitmap_next_run(bitmap, from, search.least);
    uint64_t end = bitmap_base(bitmap) + (search.spares_reserve ? RESERVE_START : CHUNK_BLOCKS);

    run.blocks = run.start + search.least > end ? 0 : MIN(run.blocks, end - run.start);
    return run;
}

void bitmap_mark(struct disk_bitmap *bitmap, struct run run, bool free)
{
    uint64_t from = run.start - bitmap_base(bitmap), to = from + run.blocks;

    assert(from < to && to <= CHUNK_BLOCKS && bits_find(bitmap->bits, from, to, free) == to);
    bits_assign(bitmap->bits, from, to, free);
    add32(&bitmap->free, free ? (int64_t)run.blocks : -(int64_t)run.blocks);
}

/* ---- Hints */

static uint64_t region_count(const struct allocator *alloc)
{
    return div_round_up(alloc->store.geometry.blocks, REGION_BLOCKS);
}

static uint64_t chunks_in(const struct allocator *alloc, uint64_t region)
{
    return MIN(chunk_count(&alloc->store.geometry) - region * REGION_CHUNKS, REGION_CHUNKS);
}

static struct hint *hint_of(const struct allocator *alloc, uint64_t chunk)
{
    return &alloc->regions[chunk / REGION_CHUNKS].chunks[chunk % REGION_CHUNKS];
}

static void learn(struct allocator *alloc, const struct disk_bitmap *bitmap)
{
    struct hint *hint = hint_of(alloc, get64(bitmap->chunk));

    *hint = (struct hint){
        .longest = bits_longest_run(bitmap->bits, CHUNK_BLOCKS),
        .longest_unreserved = bits_longest_run(bitmap->bits, RESERVE_START),
        .free = get32(bitmap->free),
    };
    if (bitmap_shortfall(bitmap, alloc->open_blocks))
        hint->longest = hint->longest_unreserved = UNSURE;
}

/* The cached bitmap, which may be newer than the disk's. */
static const struct disk_bitmap *cached_bitmap(const struct allocator *alloc, uint64_t chunk)
{
    struct record_id id = bitmap_id(chunk);
    const struct record *record = cache_peek(&alloc->store, &id);

    return record ? record_data(record) : NULL;
}

static void free_region_read(struct region_read *read)
{
    list_remove(&read->link);
    batch_abandon(&read->batch);
    free(read->bitmaps);
    free(read);
}

static void region_was_read(struct batch *batch, int err)
{
    struct region_read *read = container_of(batch, struct region_read, batch);
    struct allocator *alloc = read->alloc;

    for (uint64_t i = 0; i < read->chunks; i++) {
        uint64_t chunk = read->region * REGION_CHUNKS + i;
        struct record_id id = bitmap_id(chunk);
        const struct disk_bitmap *bitmap = cached_bitmap(alloc, chunk);
        if (!bitmap && !err && !record_verify(&alloc->store.geometry, &read->bitmaps[i], &id))
            bitmap = &read->bitmaps[i];
        if (bitmap)
            learn(alloc, bitmap);
        else /* damaged, or caught in mid-write */
            *hint_of(alloc, chunk) = (struct hint){UNSURE, UNSURE, 0};
    }
    if (!read->outdated)
        alloc->regions[read->region].fresh_until = clock_now(alloc->store.clock) + HINT_LIFETIME;
    store_wake(&alloc->store, &read->waiters);
    free_region_read(read);
}

static int read_region(struct txn *txn, uint64_t region)
{
    struct allocator *alloc = allocator_of(txn);
    size_t chunks = chunks_in(alloc, region), bytes = chunks * BLOCK_BYTES;

    list_for_each (read, &alloc->region_reads, struct region_read, link)
        if (read->region == region)
            return txn_wait(txn, &read->waiters);

    struct region_read *read = xalloc(sizeof(*read));
    *read = (struct region_read){
        .alloc = alloc, .region = region, .chunks = chunks, .bitmaps = xalloc_io(bytes)};
    list_init(&read->waiters);
    list_append(&alloc->region_reads, &read->link);
    batch_init(&read->batch, txn->store->device, IO_METADATA);
    batch_read(&read->batch, bitmap_id(region * REGION_CHUNKS).address, read->bitmaps, bytes);
    batch_run(&read->batch, region_was_read);
    return txn_wait(txn, &read->waiters);
}

void bitmap_forget_hints(struct allocator *alloc)
{
    for (uint64_t region = 0; region < region_count(alloc); region++)
        alloc->regions[region].fresh_until = 0;
    list_for_each (read, &alloc->region_reads, struct region_read, link)
        read->outdated = true;
}

void bitmap_set_freed(struct allocator *alloc, uint64_t chunk, bool freed)
{
    bit_assign(alloc->regions[chunk / REGION_CHUNKS].freed, chunk % REGION_CHUNKS, freed);
}

uint64_t bitmap_next_freed(const struct allocator *alloc, uint64_t chunk)
{
    uint64_t from = chunk % REGION_CHUNKS;

    for (uint64_t region = chunk / REGION_CHUNKS; region < region_count(alloc);
         region++, from = 0) {
        uint64_t index = bits_find(alloc->regions[region].freed, from, REGION_CHUNKS, true);
        if (index < REGION_CHUNKS)
            return region * REGION_CHUNKS + index;
    }
    return NO_CHUNK;
}

void bitmap_cover_volume(struct allocator *alloc)
{
    uint64_t before = alloc->hinted_regions;

    alloc->hinted_regions = region_count(alloc);
    alloc->regions = xresize(alloc->regions, alloc->hinted_regions, sizeof(*alloc->regions));
    memset(alloc->regions + before, 0, (alloc->hinted_regions - before) * sizeof(*alloc->regions));
}

void bitmap_open_volume(struct allocator *alloc)
{
    if (alloc->open_blocks < alloc->store.geometry.blocks)
        bitmap_forget_hints(alloc);
    alloc->open_blocks = alloc->store.geometry.blocks;
}

void bitmap_init(struct allocator *alloc)
{
    bitmap_cover_volume(alloc);
    list_init(&alloc->region_reads);
    list_init(&alloc->withheld.waiters);
}

void bitmap_destroy(struct allocator *alloc)
{
    list_for_each (read, &alloc->region_reads, struct region_read, link)
        free_region_read(read);
    free(alloc->regions);
}

/* ---- Under the lock */

static int read_as(struct txn *txn, uint64_t chunk, enum lock_mode mode, struct record **record)
{
    struct lock *lock = lock_of(txn, LOCK_REGION, chunk / REGION_CHUNKS);
    struct record_id id = bitmap_id(chunk);

    TRY(lock_only(txn, lock, chunk % REGION_CHUNKS, mode));
    return txn_read(txn, lock, chunk % REGION_CHUNKS, &id, NULL, record);
}

int bitmap_read_shared(struct txn *txn, uint64_t chunk, struct record **record)
{
    return read_as(txn, chunk, LOCK_SHARED, record);
}

static int read_bitmap(struct txn *txn, uint64_t chunk, struct record **record)
{
    uint64_t blocks = allocator_of(txn)->open_blocks;

    TRY(read_as(txn, chunk, LOCK_EXCLUSIVE, record));
    if (bitmap_shortfall(record_data(*record), blocks)) {
        TRY(txn_modify(txn, *record));
        bitmap_extend(record_data(*record), blocks);
    }
    return 0;
}

void bitmap_withhold(struct allocator *alloc, uint64_t chunk)
{
    assert(!alloc->withheld.any);
    alloc->withheld.any = true;
    alloc->withheld.chunk = chunk;
}

void bitmap_release(struct allocator *alloc)
{
    alloc->withheld.any = false;
    store_wake(&alloc->store, &alloc->withheld.waiters);
}

int bitmap_await_release(struct txn *txn, const struct lock *lock, const struct lock_set *sublocks)
{
    struct allocator *alloc = allocator_of(txn);
    uint64_t chunk = alloc->withheld.chunk;

    if (alloc->withheld.any &&
        lock_name(lock) == lock_name_of(LOCK_REGION, chunk / REGION_CHUNKS) &&
        lock_set_has(sublocks, chunk % REGION_CHUNKS))
        return txn_yield(txn, &alloc->withheld.waiters);
    return 0;
}

/* Leaves the run empty if the chunk has none, or is damaged. */
static int look_in(struct txn *txn, uint64_t chunk, uint64_t from, struct bitmap_search search,
                   struct record **bitmap, struct run *run)
{
    struct allocator *alloc = allocator_of(txn);

    if (chunk * CHUNK_BLOCKS >= alloc->open_blocks)
        return 0;
    if (alloc->withheld.any && alloc->withheld.chunk == chunk)
        return txn_yield(txn, &alloc->withheld.waiters);

    int err = read_bitmap(txn, chunk, bitmap);
    if (err == -EUCLEAN) {
        *hint_of(alloc, chunk) = (struct hint){0};
        return 0;
    }
    TRY(err);
    *run = bitmap_find_next(record_data(*bitmap), from, search);
    if (!run->blocks && !(*bitmap)->saved) /* what a rollback may undo teaches nothing */
        learn(alloc, record_data(*bitmap));
    return 0;
}

/* The goal's chunk comes first from the goal on, and last from its start. */
struct sweep {
    struct bitmap_search search;
    uint64_t goal, step;
};

static int try_chunk(struct txn *txn, const struct sweep *sweep, uint64_t now,
                     struct record **bitmap, struct run *run)
{
    struct allocator *alloc = allocator_of(txn);
    struct bitmap_search search = sweep->search;
    uint64_t step = sweep->step;
    uint64_t chunk = (sweep->goal / CHUNK_BLOCKS + step) % chunk_count(&txn->store->geometry);
    const struct region_hints *hints = &alloc->regions[chunk / REGION_CHUNKS];
    bool near = step <= REGION_CHUNKS, fresh = now < hints->fresh_until;

    if (step && (near ? !fresh : !hints->fresh_until && search.reach == REACH_ALL))
        return read_region(txn, chunk / REGION_CHUNKS);
    const struct hint *hint = hint_of(alloc, chunk);
    uint64_t longest = search.spares_reserve ? hint->longest_unreserved : hint->longest;
    if (longest >= search.least || (!step && !fresh))
        return look_in(txn, chunk, step ? 0 : sweep->goal, search, bitmap, run);
    return 0;
}

static prefetch_resume prefetch_chunks;

static int sweep_chunks(struct txn *txn, struct sweep sweep, struct record **bitmap,
                        struct run *run)
{
    uint64_t chunks = chunk_count(&txn->store->geometry), now = clock_now(txn->store->clock);

    for (*run = (struct run){0}; sweep.step <= chunks && !run->blocks; sweep.step++, txn->work++) {
        int err = try_chunk(txn, &sweep, now, bitmap, run);
        if (err)
            return prefetch_note(txn, err, prefetch_chunks, &sweep, sizeof(sweep));
    }
    return run->blocks ? 0 : -ENOSPC;
}

static int prefetch_chunks(struct txn *txn, const void *sweep)
{
    struct record *bitmap;
    struct run run;

    return sweep_chunks(txn, *(const struct sweep *)sweep, &bitmap, &run);
}

int bitmap_find(struct txn *txn, uint64_t goal, struct bitmap_search search, struct record **bitmap,
                struct run *run)
{
    return sweep_chunks(txn, (struct sweep){search, goal % txn->store->geometry.blocks, 0}, bitmap,
                        run);
}

int bitmap_emptiest(struct txn *txn, uint64_t near, uint64_t *block)
{
    struct allocator *alloc = allocator_of(txn);
    uint64_t region = near % txn->store->geometry.blocks / REGION_BLOCKS, most = 0;

    if (clock_now(txn->store->clock) >= alloc->regions[region].fresh_until)
        return read_region(txn, region);
    *block = near;
    for (uint64_t i = 0; i < chunks_in(alloc, region); i++) {
        uint64_t chunk = region * REGION_CHUNKS + i;
        const struct disk_bitmap *cached = cached_bitmap(alloc, chunk);
        uint64_t free = cached ? get32(cached->free) : hint_of(alloc, chunk)->free;
        if (free > most) {
            most = free;
            *block = chunk * CHUNK_BLOCKS;
        }
    }
    return 0;
}

int bitmap_give(struct txn *txn, struct run run)
{
    uint64_t chunk = run.start / CHUNK_BLOCKS, from = run.start % CHUNK_BLOCKS;
    struct record *record;
    int err = read_bitmap(txn, chunk, &record);

    if (err)
        return err == -EUCLEAN ? 0 : err; /* the blocks are lost until the bitmap is rebuilt */
    struct disk_bitmap *bitmap = record_data(record);
    if (bits_find(bitmap->bits, from, from + run.blocks, true) < from + run.blocks) {
        log_damage(record, "blocks from %" PRIu64 " are freed twice", run.start);
        return 0;
    }
    TRY(txn_modify(txn, record));
    bitmap_mark(bitmap, run, true);
    *hint_of(allocator_of(txn), chunk) = (struct hint){UNSURE, UNSURE, get32(bitmap->free)};
    return 0;
}
