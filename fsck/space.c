/* Checking that every block has exactly one use, and searching the blocks that have none. */
#include <stdlib.h>

#include "base/bits.h"
#include "format/blank.h"
#include "fsck/check.h"

enum {
    SWEEP_BLOCKS = 256
};

bool claim_rigid(struct check *check, struct run run)
{
    if (blockset_touches(&check->rigid, run))
        return false;
    blockset_assign(&check->rigid, run, true);
    blockset_assign(&check->used, run, true);
    return true;
}

void claim_fixed_places(struct check *check)
{
    const struct geometry *geometry = &check->geometry;

    for (uint64_t block = 0; block < geometry->blocks;) {
        uint64_t end = allocatable_from(geometry, block);
        claim_rigid(check, (struct run){block, end - block});
        block = allocatable_end(geometry, end);
    }
    for (unsigned slot = 0; slot < geometry->slot_count; slot++)
        claim_rigid(check, (struct run){check->slots[slot].start, AREA_BLOCKS});
    check->fixed_blocks = check->used.count;
}

static void report_freed_twice(struct check *check, uint64_t blocks, const char *what)
{
    if (blocks)
        problem(check, "%" PRIu64 " blocks of %s are marked free elsewhere too", blocks, what);
}

void claim_free(struct check *check, struct run run, const char *what)
{
    report_freed_twice(check, blockset_assign(&check->free, run, true), what);
}

void claim_free_bits(struct check *check, const struct disk_bitmap *bitmap, const char *what)
{
    report_freed_twice(check, blockset_add_bits(&check->free, get64(bitmap->chunk), bitmap->bits),
                       what);
}

struct run chunk_run(const struct check *check, uint64_t chunk)
{
    uint64_t first = chunk * CHUNK_BLOCKS;
    return (struct run){first, MIN(CHUNK_BLOCKS, check->geometry.blocks - first)};
}

void check_bitmaps(struct check *check)
{
    struct disk_bitmap *bitmaps = (void *)check->buffer;
    uint64_t chunks = chunk_count(&check->geometry);

    for (uint64_t chunk = 0; chunk < chunks && !check->err; chunk++) {
        struct disk_bitmap *bitmap = &bitmaps[chunk % REGION_CHUNKS];
        struct record_id id = bitmap_id(chunk);
        if (bitmap == bitmaps) {
            progress(check, "bitmaps", chunk, chunks);
            volume_read(check, id.address, check->buffer,
                        MIN(REGION_CHUNKS, chunks - chunk) * BLOCK_BYTES);
        }
        const char *fault = record_verify(&check->geometry, bitmap, &id);
        if (fault) {
            problem(check, "the bitmap of chunk %" PRIu64 " is damaged: %s", chunk, fault);
            blockset_assign(&check->unknown, chunk_run(check, chunk), true);
        } else {
            bitmap_extend(bitmap, check->geometry.blocks);
            claim_free_bits(check, bitmap, "the bitmap");
            load_refcounts(check, bitmap);
        }
    }
}

uint64_t unaccounted_blocks(const struct check *check, struct run run)
{
    uint64_t end = blockset_find(&check->used, run.start, run_end(run), true);
    return blockset_find(&check->free, run.start, end, true) - run.start;
}

/* ---- The sweep */

static void note_leaf(struct check *check, const struct record_header *header, uint64_t block)
{
    if (get32(header->magic) == MAGIC_NODE && get64(header->volume) == check->geometry.volume &&
        get64(header->address) == block * BLOCK_BYTES && !node_level(record_node(header)))
        vector_add(&check->strays, (struct stray){get64(header->owner), block});
}

static void sweep_run(struct check *check, struct run run, char *buffer)
{
    volume_read(check, run.start * BLOCK_BYTES, buffer, run.blocks * BLOCK_BYTES);
    for (uint64_t block = run.start; block < run_end(run); block++, buffer += BLOCK_BYTES) {
        const struct record_header *header = (const void *)buffer;
        struct run one = {block, 1};
        if (blockset_touches(&check->used, one))
            continue; /* by a group that has just been found */
        if (get32(header->magic) == MAGIC_GROUP)
            discover_group(check, block);
        else if (!blockset_touches(&check->unknown, one)) /* where it may have been freed */
            note_leaf(check, header, block);
    }
}

static void sweep_dir_blocks(struct check *check, const struct group *group, char *buffer)
{
    struct run dir_blocks = dir_blocks_of(check, group);
    bool read = false;

    for (unsigned i = 0; i < dir_blocks.blocks; i++) {
        if (bit_test(group->dir_blocks_seen, i) ||
            !(group->headless || bit_test(group->header.dir_blocks_used, i)))
            continue;
        if (!read)
            volume_read(check, dir_blocks.start * BLOCK_BYTES, buffer,
                        dir_blocks.blocks * BLOCK_BYTES);
        read = true;
        note_leaf(check, (const void *)(buffer + i * BLOCK_BYTES), dir_blocks.start + i);
    }
}

/* A sound volume has no such blocks, so the sweep reads nothing there. */
void sweep(struct check *check)
{
    char *buffer = xalloc_io(SWEEP_BLOCKS * BLOCK_BYTES);
    uint64_t blocks = check->geometry.blocks;
    struct blockset file_data;
    const struct blockset *spared[] = {&check->used, &check->free, &file_data,
                                       check->groups_lost ? NULL : &check->unknown, NULL};

    blockset_init(&file_data, &check->geometry);
    list_for_each (object, &check->waiting, struct object, waiting) {
        flat_for_each (item, &object->tree, KEY_EXTENT)
            blockset_assign(&file_data, extent_run(item), true);
    }
    for (struct run run = {0}; !check->err;) {
        run = blockset_gap(spared, run_end(run), blocks, SWEEP_BLOCKS);
        if (!run.blocks)
            break;
        progress(check, "unowned blocks", run.start, blocks);
        sweep_run(check, run, buffer);
    }
    hash_for_each (group, &check->groups, struct group, link)
        sweep_dir_blocks(check, group, buffer);
    vector_sort(&check->strays, by_first_field);
    blockset_destroy(&file_data);
    free(buffer);
}

/* ---- The balance, with a line at most for each chunk and kind of error */

static void add_to_tally(struct run *tally, struct run run)
{
    if (!tally->blocks)
        tally->start = run.start;
    tally->blocks += run.blocks;
}

static struct run tally_leaked(const struct check *check, struct run chunk)
{
    const struct blockset *known[] = {&check->used, &check->free, &check->unknown, NULL};
    struct run tally = {0}, run = {chunk.start, 0};

    while ((run = blockset_gap(known, run_end(run), run_end(chunk), CHUNK_BLOCKS)).blocks)
        add_to_tally(&tally, run);
    return tally;
}

static struct run tally_used_and_free(const struct check *check, struct run chunk)
{
    struct run tally = {0};
    uint64_t at = chunk.start, to = run_end(chunk);

    while ((at = blockset_find(&check->free, at, to, true)) < to) {
        uint64_t free_end = blockset_find(&check->free, at, to, false);
        while ((at = blockset_find(&check->used, at, free_end, true)) < free_end) {
            uint64_t end = blockset_find(&check->used, at, free_end, false);
            add_to_tally(&tally, (struct run){at, end - at});
            at = end;
        }
    }
    return tally;
}

void check_space(struct check *check)
{
    for (uint64_t chunk = 0; chunk < chunk_count(&check->geometry); chunk++) {
        struct run leaked = tally_leaked(check, chunk_run(check, chunk));
        struct run both = tally_used_and_free(check, chunk_run(check, chunk));
        if (leaked.blocks)
            problem(check, "%" PRIu64 " blocks from %" PRIu64 " on are neither in use nor free",
                    leaked.blocks, leaked.start);
        if (both.blocks)
            problem(check, "%" PRIu64 " blocks from %" PRIu64 " on are in use but marked free",
                    both.blocks, both.start);
    }
}
