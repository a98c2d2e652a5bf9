/* Emptying a directory whose index is larger than a commit. SHOAL_FILES=1000000 measures the cost
 * with the default journal; otherwise the journal is scaled down with the directory. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

/* About what rm takes for a file, so that periodic commits come as often as on a real mount. */
#define CALL_TIME (30 * MICROSECOND)

static struct sim_cluster *cluster;
static struct sim_node *node;
static struct fs_ref dir;

static void fill(unsigned files, uint64_t disk_bytes, uint64_t journal_bytes)
{
    cluster =
        sim_cluster_create(&(struct sim_cluster_options){.seed = unit_seed(),
                                                         .nodes = 1,
                                                         .disk_bytes = disk_bytes,
                                                         .mkfs.journal_bytes = journal_bytes});
    cluster->config.cache_bytes = 256 * MIB;
    node = cluster->nodes;
    CHECK_EQUAL(sim_mount(node), 0);
    dir = sim_mkdir(node, fs_root(node->fs), "huge");
    for (unsigned i = 0; i < files; i++)
        sim_create(node, dir, numbered(i).name);
}

static void remove_entry(struct sim_node *remover, struct fs_ref parent,
                         const struct fs_dirent *entry, void *context)
{
    CHECK_EQUAL(sim_unlink(remover, parent, entry->name), 0);
    sim_time_run(&cluster->time, CALL_TIME);
}

static struct io_counts cost_of_emptying(unsigned files, uint64_t journal_bytes)
{
    fill(files, 8 * GIB, journal_bytes);
    struct io_counts begun = phase_begin(node);
    CHECK_EQUAL(sim_list(node, dir, remove_entry, NULL), files);
    CHECK_EQUAL(sim_stat(node, dir).st_blocks, 0);
    struct io_counts cost = phase_end(node, begun);

    printf("\n%u files: %" PRIu64 " reads of %" PRIu64 " KiB, %" PRIu64 " writes of %" PRIu64
           " KiB, %" PRIu64 " flushes ",
           files, cost.reads, cost.bytes_read / KIB, cost.writes, cost.bytes_written / KIB,
           cost.flushes);
    sim_cluster_finish(cluster);
    return cost;
}

static void ten_times_the_files_cost_at_most_twice_as_much_each(void)
{
    const char *full_size = getenv("SHOAL_FILES");
    unsigned files = full_size ? strtoul(full_size, NULL, 10) : 250000;
    uint64_t journal_bytes = full_size ? 0 : 8 * MIB;
    struct io_counts small = cost_of_emptying(files / 10, journal_bytes);
    struct io_counts large = cost_of_emptying(files, journal_bytes);

    CHECK(io_commands(large) <= 2 * 10 * io_commands(small));
    CHECK(large.bytes_read + large.bytes_written <=
          2 * 10 * (small.bytes_read + small.bytes_written));
}

enum {
    FILES = 40000 /* whose index is more than a commit of the smallest journal holds */
};

/* Each cut undoes some of the latest removals. The checker compares the index with the entries. */
static void power_cuts_and_new_names_leave_the_index_whole(void)
{
    struct random random = {unit_seed()};
    unsigned first = 0, end = FILES;
    struct fs_ref found;

    fill(FILES, GIB, MIN_JOURNAL_BYTES);
    while (first < FILES / 2) {
        for (unsigned stop = first + random_below(&random, 6000); first < stop; first++) {
            CHECK_EQUAL(sim_unlink(node, dir, numbered(first).name), 0);
            if (random_one_in(&random, 50))
                sim_create(node, dir, numbered(end++).name);
            if (random_one_in(&random, 2000))
                sim_sync(node, dir);
        }
        sim_power_cut(cluster);
        CHECK_EQUAL(sim_mount(node), 0);
        while (first && !sim_lookup(node, dir, numbered(first - 1).name, &found))
            first--;
        while (sim_lookup(node, dir, numbered(end - 1).name, &found))
            end--;
        CHECK_EQUAL(sim_list(node, dir, NULL, NULL), end - first);
    }
    for (unsigned i = 0; i < end; i++)
        CHECK_EQUAL(sim_lookup(node, dir, numbered(i).name, &found), i < first ? -ENOENT : 0);
    sim_cluster_finish(cluster);
}

static void a_full_volume_is_emptied_too(void)
{
    fill(FILES, 256 * MIB, MIN_JOURNAL_BYTES);
    struct fs_ref filler = sim_create(node, fs_root(node->fs), "filler");
    for (uint64_t bytes = 256 * MIB, offset = 0; bytes >= BLOCK_BYTES;
         offset += bytes, bytes /= 2) {
        struct call call = {CALL_FALLOCATE, filler,
                            .fallocate = {.offset = offset, .length = bytes}};
        call_run(node, &call);
    }
    CHECK(sim_free_blocks(node) < 64);
    CHECK_EQUAL(sim_list(node, dir, remove_entry, NULL), FILES);
    sim_cluster_finish(cluster);
}

static void rename_entry(const char *from, const char *to)
{
    struct call call = {CALL_RENAME, .name = {dir, from}, .new_name = {dir, to}};

    CHECK_EQUAL(call_run(node, &call), 0);
}

/* Each rename takes a new cookie, and so leaves a gap in the listing. */
static uint64_t bytes_for_random_removals(unsigned gap)
{
    enum {
        REMOVALS = 500,
        STRIDE = 7919, /* a prime, so no file comes twice */
    };

    fill(0, GIB, MIN_JOURNAL_BYTES);
    for (unsigned i = 0; i < FILES; i++) {
        sim_create(node, dir, numbered(i).name);
        for (unsigned turn = 0; turn < gap / 2; turn++) {
            rename_entry(numbered(i).name, "other");
            rename_entry("other", numbered(i).name);
        }
    }
    struct io_counts begun = phase_begin(node);
    for (unsigned i = 0; i < REMOVALS; i++)
        CHECK_EQUAL(sim_unlink(node, dir, numbered(i * STRIDE % FILES).name), 0);
    uint64_t bytes = phase_end(node, begun).bytes_written;

    printf("\ngaps of %u: %" PRIu64 " KiB written ", gap, bytes / KIB);
    sim_cluster_finish(cluster);
    return bytes;
}

static void gaps_in_an_old_directory_do_not_make_random_removals_costly(void)
{
    CHECK(bytes_for_random_removals(8) <= bytes_for_random_removals(0) * 5 / 4);
}

UNIT_MAIN(TEST(ten_times_the_files_cost_at_most_twice_as_much_each),
          TEST(gaps_in_an_old_directory_do_not_make_random_removals_costly),
          TEST(power_cuts_and_new_names_leave_the_index_whole), TEST(a_full_volume_is_emptied_too))
