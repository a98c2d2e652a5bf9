/* Where things land, judged by the commands that it takes to write, list, read and remove them. */
#include "fs/inode/extent.h"
#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

enum {
    TREE_FILES = 10000
};

struct cycle {
    struct io_counts tar, ls, rm;
};

static struct sim_cluster *cluster_of(unsigned nodes, uint64_t bytes)
{
    return sim_cluster_create(&(struct sim_cluster_options){.nodes = nodes, .disk_bytes = bytes});
}

static struct cycle run_cycle(struct sim_node *node, unsigned files)
{
    struct cycle cycle;

    struct io_counts begun = phase_begin(node);
    struct fs_ref top = sim_extract(node, "tree", files);
    cycle.tar = phase_end(node, begun);

    begun = phase_begin(node);
    CHECK_EQUAL(sim_list_tree(node, top), files);
    cycle.ls = phase_end(node, begun);

    begun = phase_begin(node);
    sim_empty(node, top);
    CHECK_EQUAL(
        call_run(node, &(struct call){.kind = CALL_RMDIR, .name = {fs_root(node->fs), "tree"}}), 0);
    cycle.rm = phase_end(node, begun);
    return cycle;
}

static void check_within(struct io_counts later, struct io_counts first, unsigned percent)
{
    CHECK(100 * io_commands(later) <= percent * io_commands(first));
    CHECK(100 * later.seeks <= percent * first.seeks);
}

static void later_rounds_cost_what_the_first_did(void)
{
    struct sim_cluster *cluster = cluster_of(1, GIB);
    struct cycle first = run_cycle(cluster->nodes, TREE_FILES);

    CHECK(io_commands(first.tar) <= 500 && io_commands(first.ls) <= 100 &&
          io_commands(first.rm) <= 200);
    for (unsigned round = 2; round <= 10; round++) {
        struct cycle later = run_cycle(cluster->nodes, TREE_FILES);
        if (round == 2 || round == 10) {
            check_within(later.tar, first.tar, 110);
            check_within(later.ls, first.ls, 110);
            check_within(later.rm, first.rm, 110);
        }
    }
    sim_cluster_finish(cluster);
}

static void a_new_tree_on_an_aged_volume_lists_like_one_on_a_fresh(void)
{
    struct sim_cluster *cluster = cluster_of(3, GIB);
    struct sim_node *first = cluster->nodes;
    struct random random = {unit_seed()};
    struct cycle fresh = run_cycle(first, TREE_FILES);
    unsigned trees = 0;

    for (unsigned i = 0; i < cluster->node_count; i++)
        CHECK_EQUAL(sim_mount(&cluster->nodes[i]), 0);
    uint64_t capacity = sim_free_blocks(first);
    for (unsigned round = 0; round < 4; round++) {
        while (sim_free_blocks(first) > capacity / 10)
            sim_extract(&cluster->nodes[random_below(&random, 3)], numbered(trees++).name, 1500);
        sim_remove_a_third(&cluster->nodes[round % 3], fs_root(first->fs), &random);
    }
    CHECK(2 * io_commands(run_cycle(first, TREE_FILES).ls) <= 3 * io_commands(fresh.ls));
    sim_cluster_finish(cluster);
}

static void a_hundred_small_top_level_directories_share_groups(void)
{
    struct sim_cluster *cluster = cluster_of(1, GIB);
    struct sim_node *node = cluster->nodes;
    uint64_t groups = 0, last = 0;

    CHECK_EQUAL(sim_mount(node), 0);
    for (unsigned i = 0; i < 100; i++) {
        uint64_t group = inode_group(sim_extract(node, numbered(i).name, 10).ino);
        groups += group != last;
        last = group;
    }
    CHECK(groups <= 2);
    sim_cluster_finish(cluster);
}

static void a_large_directory_is_cheap_to_search_and_gives_its_blocks_back(void)
{
    enum {
        ENTRIES = 40000
    };
    struct sim_cluster *cluster = cluster_of(2, GIB);
    struct sim_node *maker = &cluster->nodes[0], *reader = &cluster->nodes[1];
    struct fs_ref found;

    CHECK_EQUAL(sim_mount(maker), 0);
    struct fs_ref dir = sim_mkdir(maker, fs_root(maker->fs), "large");
    for (unsigned i = 0; i < ENTRIES; i++)
        sim_create(maker, dir, numbered(i).name);

    struct io_counts begun = phase_begin(reader);
    CHECK_EQUAL(sim_lookup(reader, fs_root(reader->fs), "large", &dir), 0);
    CHECK_EQUAL(sim_lookup(reader, dir, numbered(ENTRIES / 2).name, &found), 0);
    CHECK(phase_end(reader, begun).reads <= 12);

    sim_empty(maker, dir);
    CHECK_EQUAL(sim_stat(maker, dir).st_blocks, 0);
    sim_cluster_finish(cluster);
}

/* The index outgrows what one commit can hold. */
static void creates_in_a_huge_directory_share_commands(void)
{
    enum {
        ENTRIES = 300000,
        BATCH = 50000,
    };
    struct sim_cluster *cluster = sim_cluster_create(
        &(struct sim_cluster_options){.disk_bytes = GIB, .mkfs.journal_bytes = 32 * MIB});
    struct sim_node *node = cluster->nodes;
    uint64_t before = 0;
    struct fs_ref found;

    CHECK_EQUAL(sim_mount(node), 0);
    struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), "huge");
    for (unsigned i = 0; i < ENTRIES; i++) {
        if (i == ENTRIES - BATCH)
            before = io_commands(sim_io(node));
        sim_create(node, dir, numbered(i).name);
    }
    CHECK(io_commands(sim_io(node)) - before <= BATCH / 10);

    struct io_counts begun = phase_begin(node);
    CHECK_EQUAL(sim_lookup(node, fs_root(node->fs), "huge", &dir), 0);
    CHECK_EQUAL(sim_lookup(node, dir, numbered(ENTRIES - 1).name, &found), 0);
    CHECK(sim_io(node).reads - begun.reads <= 12);
    for (unsigned i = 0; i < ENTRIES; i += 101)
        CHECK_EQUAL(sim_lookup(node, dir, numbered(i).name, &found), 0);
    sim_cluster_finish(cluster);
}

static void streaming_a_file_evicts_no_metadata(void)
{
    struct sim_cluster *cluster = cluster_of(1, GIB);
    struct sim_node *node = cluster->nodes;
    uint64_t bytes = 0;

    cluster->config.cache_bytes = FS_MIN_CACHE_BYTES;
    CHECK_EQUAL(sim_mount(node), 0);
    struct fs_ref top = sim_extract(node, "tree", TREE_FILES);
    struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), "stream");
    CHECK_EQUAL(sim_fill(node, sim_create(node, dir, "file"), 0, 4 * FS_MIN_CACHE_BYTES), 0);
    sim_read_tree(node, dir, &bytes);
    CHECK_EQUAL(bytes, 4 * FS_MIN_CACHE_BYTES);

    uint64_t reads = sim_io(node).reads;
    CHECK_EQUAL(sim_list_tree(node, top), TREE_FILES);
    CHECK_EQUAL(sim_io(node).reads, reads);
    sim_cluster_finish(cluster);
}

static void small_files_are_read_back_many_at_a_time(void)
{
    struct sim_cluster *cluster = cluster_of(1, GIB);
    struct sim_node *node = cluster->nodes;
    uint64_t bytes = 0;

    CHECK_EQUAL(sim_mount(node), 0);
    struct fs_ref top = sim_extract(node, "tree", TREE_FILES);
    struct io_counts begun = phase_begin(node);
    CHECK_EQUAL(sim_read_tree(node, top, &bytes), TREE_FILES);
    struct io_counts cost = phase_end(node, begun);
    CHECK(cost.reads <= TREE_FILES / 10 && cost.bytes_read <= 2 * bytes);
    sim_cluster_finish(cluster);
}

struct extent_count {
    struct fs_ref ref;
    unsigned count;
};

static int count_extents(struct txn *txn, void *context)
{
    struct extent_count *extents = context;
    struct extent extent = {0};
    struct inode inode;

    TRY(inode_get(txn, extents->ref, LOCK_SHARED, &inode));
    for (extents->count = 0;; extents->count++) {
        TRY(extent_find(&inode, extent_end(extent), &extent));
        if (!extent.blocks)
            return 0;
    }
}

static void write_two_files_at_once(unsigned nodes)
{
    const uint64_t size = 192 * MIB, piece = 128 * KIB;
    struct sim_cluster *cluster = cluster_of(nodes, 8 * GIB);
    struct extent_count files[2];

    for (unsigned i = 0; i < ARRAY_SIZE(files); i++) {
        struct sim_node *node = &cluster->nodes[i % nodes];
        CHECK(node->fs || !sim_mount(node));
        files[i].ref = sim_create(node, fs_root(node->fs), numbered(i).name);
    }
    for (uint64_t at = 0; at < size; at += piece)
        for (unsigned i = 0; i < ARRAY_SIZE(files); i++)
            CHECK_EQUAL(sim_fill(&cluster->nodes[i % nodes], files[i].ref, at, piece), 0);
    for (unsigned i = 0; i < ARRAY_SIZE(files); i++) {
        sim_sync(&cluster->nodes[i % nodes], files[i].ref);
        CHECK_EQUAL(sim_transact(cluster->nodes, count_extents, &files[i]), 0);
        CHECK(files[i].count && files[i].count <= size / (16 * MIB));
    }
    sim_cluster_finish(cluster);
}

static void large_files_written_at_once_get_long_extents(void)
{
    write_two_files_at_once(1);
    write_two_files_at_once(2);
}

UNIT_MAIN(TEST(later_rounds_cost_what_the_first_did),
          TEST(a_new_tree_on_an_aged_volume_lists_like_one_on_a_fresh),
          TEST(a_hundred_small_top_level_directories_share_groups),
          TEST(a_large_directory_is_cheap_to_search_and_gives_its_blocks_back),
          TEST(creates_in_a_huge_directory_share_commands),
          TEST(streaming_a_file_evicts_no_metadata), TEST(small_files_are_read_back_many_at_a_time),
          TEST(large_files_written_at_once_get_long_extents))
