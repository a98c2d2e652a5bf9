/* Sparse files that small writes fill in any order: how they lie, and what they cost. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/support/sim_quota.h"
#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

#define IMAGE_BYTES (64 * MIB)
#define MIB_BLOCKS (MIB / BLOCK_BYTES)

/* A file in which each block is all one value. */
struct image {
    struct sim_cluster *cluster;
    struct sim_node *node;
    struct fs_ref ref;
    struct random random;
    unsigned flags; /* of its writes */
    uint8_t values[IMAGE_BYTES / BLOCK_BYTES];
};

static struct image *image_on(uint64_t disk_bytes, unsigned flags)
{
    struct image *image = xalloc(sizeof(*image));

    image->cluster = sim_cluster_create(&(struct sim_cluster_options){
        .disk_bytes = disk_bytes, .mkfs.features = FEATURE_QUOTA | FEATURE_INODE_FLAGS});
    image->node = image->cluster->nodes;
    image->random = (struct random){unit_seed()};
    image->flags = flags;
    CHECK_EQUAL(sim_mount(image->node), 0);
    image->ref = sim_create(image->node, fs_root(image->node->fs), "image");
    return image;
}

static void finish(struct image *image)
{
    sim_cluster_finish(image->cluster);
    free(image);
}

static uint64_t allocated(struct image *image)
{
    return sim_stat(image->node, image->ref).st_blocks * 512;
}

static int try_write(struct image *image, uint64_t index, uint64_t blocks)
{
    static uint8_t data[16 * BLOCK_BYTES];
    uint8_t value = 1 + index % 255;
    struct call call = {
        CALL_WRITE, image->ref,
        .write = {index * BLOCK_BYTES, data, blocks * BLOCK_BYTES, .flags = image->flags}};

    memset(data, value, blocks * BLOCK_BYTES);
    TRY(call_run(image->node, &call));
    if (index < ARRAY_SIZE(image->values))
        memset(image->values + index, value, blocks);
    return 0;
}

static void write_thinly(struct image *image, uint64_t index, uint64_t blocks)
{
    uint64_t before = allocated(image);

    CHECK_EQUAL(try_write(image, index, blocks), 0);
    CHECK(!image->flags || allocated(image) <= before + MIB);
}

/* Writes that many of the first `blocks` blocks, each once. */
static void write_at_random(struct image *image, uint64_t count, uint64_t blocks)
{
    uint32_t *order = xalloc(blocks * sizeof(*order));

    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t other = random_below(&image->random, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    for (uint64_t i = 0; i < count; i++) {
        write_thinly(image, order[i], 1);
        if (!image->flags && random_one_in(&image->random, 100))
            sim_sync(image->node, image->ref);
    }
    free(order);
}

static void check_content(struct image *image, unsigned flags, size_t piece)
{
    static uint8_t data[FS_MAX_IO];
    uint64_t size = sim_stat(image->node, image->ref).st_size;

    for (uint64_t at = 0; at < size; at += piece) {
        struct call call = {CALL_READ, image->ref, .buffer = data,
                            .read = {at, piece, .flags = flags}};
        CHECK_EQUAL(call_run(image->node, &call), 0);
        CHECK_EQUAL(call.size, MIN(piece, size - at));
        for (const uint8_t *block = data; block < data + call.size; block += BLOCK_BYTES)
            CHECK(*block == image->values[(at + (block - data)) / BLOCK_BYTES] &&
                  !memcmp(block, block + 1, BLOCK_BYTES - 1));
    }
}

/* Both as a backup with O_DIRECT reads it, and as the kernel does for cat. */
static void check_reads_back_quickly(struct image *image)
{
    for (unsigned direct = 0; direct < 2; direct++) {
        struct io_counts begun = phase_begin(image->node);
        check_content(image, direct ? FS_IO_DIRECT : 0, direct ? MIB : 128 * KIB);
        uint64_t reads = sim_io(image->node).reads - begun.reads;
        printf("%" PRIu64 " reads, ", reads);
        CHECK(reads <= 4 * IMAGE_BYTES / MIB);
    }
}

static void fill_and_read_back(unsigned flags, uint64_t size, unsigned percent)
{
    struct image *image = image_on(GIB, flags);

    sim_truncate(image->node, image->ref, size);
    write_at_random(image, ARRAY_SIZE(image->values) * percent / 100, ARRAY_SIZE(image->values));
    check_reads_back_quickly(image);
    finish(image);
}

static void random_direct_writes_leave_large_pieces(void)
{
    fill_and_read_back(FS_IO_DIRECT, IMAGE_BYTES, 100);
    fill_and_read_back(FS_IO_DIRECT, IMAGE_BYTES, 10);
}

static void so_do_writes_through_the_cache_to_a_file_that_grows(void)
{
    fill_and_read_back(0, 0, 100);
}

/* Each new piece of 64 KiB comes at the end, but several are under way at once. */
static void grow_like_qcow2(bool whole)
{
    struct image *image = image_on(GIB, FS_IO_DIRECT);

    for (uint64_t first = 0; first < ARRAY_SIZE(image->values); first += 4 * 16) {
        uint64_t shuffle = random_below(&image->random, 4);
        for (uint64_t i = 0; i < 4; i++) {
            uint64_t index = first + (i ^ shuffle) * 16;
            struct call zero = {CALL_FALLOCATE, image->ref,
                                .fallocate = {FALLOC_FL_ZERO_RANGE, index * BLOCK_BYTES,
                                              .length = 16 * BLOCK_BYTES}};
            CHECK(whole || !call_run(image->node, &zero));
            write_thinly(image, whole ? index : index + random_below(&image->random, 16),
                         whole ? 16 : 1);
        }
    }
    check_reads_back_quickly(image);
    finish(image);
}

/* QEMU either writes all of a piece, or zeroes it and writes what the guest has. */
static void so_do_those_of_a_growing_qcow2(void)
{
    grow_like_qcow2(true);
    grow_like_qcow2(false);
}

static void most_first_direct_writes_need_no_commit(void)
{
    for (unsigned ascending = 0; ascending < 2; ascending++) {
        struct image *image = image_on(GIB, FS_IO_DIRECT);
        uint64_t blocks = 16 * MIB_BLOCKS;

        sim_truncate(image->node, image->ref, blocks * BLOCK_BYTES);
        for (uint64_t index = 0; ascending && index < blocks; index++)
            write_thinly(image, index, 1);
        write_at_random(image, ascending ? 0 : blocks, blocks);
        printf("%" PRIu64 " commits, ", fs_stats(image->node->fs).commits);
        CHECK(fs_stats(image->node->fs).commits <= blocks / 40);
        check_content(image, 0, MIB);
        finish(image);
    }
}

static void a_direct_write_survives_its_node_among_stale_blocks(void)
{
    struct image *image = image_on(0, FS_IO_DIRECT);
    struct sim_node *node = image->node;
    static uint8_t stale[MIB];
    uint64_t at = 0;

    memset(stale, 0xee, sizeof(stale));
    while (!sim_write(node, image->ref, at, stale, sizeof(stale)))
        at += sizeof(stale);
    sim_sync(node, image->ref);
    sim_truncate(node, image->ref, 0);
    sim_truncate(node, image->ref, 8 * MIB);
    sim_remount(node);
    for (unsigned round = 0; round < 8; round++) {
        write_at_random(image, 7, 8 * MIB_BLOCKS);
        sim_kill(node);
        CHECK_EQUAL(sim_mount(node), 0);
        check_content(image, 0, MIB);
    }
    finish(image);
}

static uint64_t seek(struct image *image, int whence, uint64_t index)
{
    struct call call = {CALL_SEEK, image->ref, .flags = whence, .offset = index * BLOCK_BYTES};

    CHECK_EQUAL(call_run(image->node, &call), 0);
    return call.offset / BLOCK_BYTES;
}

static void preallocated_blocks_still_are_holes(void)
{
    struct image *image = image_on(GIB, FS_IO_DIRECT);

    sim_truncate(image->node, image->ref, IMAGE_BYTES);
    write_thinly(image, 1000, 1);
    write_thinly(image, 1100, 2);
    CHECK(allocated(image) > MIB / 2);
    CHECK_EQUAL(seek(image, SEEK_DATA, 1001), 1100);
    CHECK_EQUAL(seek(image, SEEK_HOLE, 1100), 1102);
    finish(image);
}

static void ordinary_sparse_files_stay_small(void)
{
    struct image *image = image_on(GIB, FS_IO_DIRECT);

    sim_truncate(image->node, image->ref, 3 * MIB);
    write_at_random(image, 10, 3 * MIB_BLOCKS);
    CHECK_EQUAL(allocated(image), 10 * BLOCK_BYTES);

    /* Blocks that are far apart, as in lastlog. */
    sim_truncate(image->node, image->ref, 0);
    for (uint64_t i = 0; i < 100; i++)
        write_thinly(image, i * 37 % 100 * 3 * MIB_BLOCKS, 1);
    CHECK(allocated(image) <= 102 * BLOCK_BYTES);

    /* A copy that keeps the holes. */
    sim_truncate(image->node, image->ref, 0);
    sim_truncate(image->node, image->ref, IMAGE_BYTES);
    image->flags = 0;
    for (uint64_t i = 0; i < 1000; i++)
        write_thinly(image, 10 * i, 1);
    sim_sync(image->node, image->ref);
    CHECK(allocated(image) <= 1020 * BLOCK_BYTES);
    finish(image);
}

static void the_last_free_blocks_go_to_data(void)
{
    struct image *image = image_on(256 * MIB, FS_IO_DIRECT);
    struct sim_node *node = image->node;
    struct call ballast = {.kind = CALL_FALLOCATE,
                           .ref = sim_create(node, fs_root(node->fs), "ballast")};
    uint64_t written = 0;

    ballast.fallocate.length = sim_free_blocks(node) * BLOCK_BYTES - 20 * MIB;
    CHECK_EQUAL(call_run(node, &ballast), 0);
    sim_truncate(node, image->ref, GIB);
    while (!try_write(image, written * (MIB_BLOCKS + 1) % (GIB / BLOCK_BYTES), 1))
        written++;
    CHECK(written >= 14 * MIB_BLOCKS);
    finish(image);
}

static void a_quota_costs_no_order_and_its_last_blocks_go_to_data(void)
{
    struct image *image = image_on(GIB, FS_IO_DIRECT);
    struct sim_node *node = image->node;
    struct fs_ref top = sim_mkdir(node, fs_root(node->fs), "top");
    uint64_t written = 0;

    sim_limit_tree(node, top, (IMAGE_BYTES + 6 * MIB) / BLOCK_BYTES, 0);
    image->ref = sim_create(node, top, "image");
    sim_truncate(node, image->ref, IMAGE_BYTES);
    write_at_random(image, ARRAY_SIZE(image->values) / 4, ARRAY_SIZE(image->values));
    check_reads_back_quickly(image);

    image->ref = sim_create(node, top, "second");
    sim_truncate(node, image->ref, GIB);
    while (!try_write(image, written * (MIB_BLOCKS + 1), 1))
        written++;
    CHECK(written >= MIB_BLOCKS);
    finish(image);
}

/* Each chunk leaves a scrap in the window, which has only so many local bitmaps. */
static void units_are_found_in_chunk_after_chunk(void)
{
    struct image *image = image_on(4 * GIB, 0);
    uint64_t units = 3 * GIB / MIB;

    for (uint64_t unit = units; unit--;)
        write_thinly(image, unit * MIB_BLOCKS + 7, 1);
    CHECK(allocated(image) >= units * MIB / 100 * 99);
    finish(image);
}

UNIT_MAIN(TEST(random_direct_writes_leave_large_pieces),
          TEST(so_do_writes_through_the_cache_to_a_file_that_grows),
          TEST(so_do_those_of_a_growing_qcow2), TEST(most_first_direct_writes_need_no_commit),
          TEST(a_direct_write_survives_its_node_among_stale_blocks),
          TEST(preallocated_blocks_still_are_holes), TEST(ordinary_sparse_files_stay_small),
          TEST(the_last_free_blocks_go_to_data),
          TEST(a_quota_costs_no_order_and_its_last_blocks_go_to_data),
          TEST(units_are_found_in_chunk_after_chunk))
