/* Clones: their instant, their pauses, their cost, and that a tree appears whole or not at all. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fs/file/writeback.h"
#include "fs/state.h"
#include "tests/support/sim_clone.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/stamps.h"
#include "tests/support/unit.h"

enum {
    MOST_FILES = 64
};

static struct sim_cluster *cluster_of(uint64_t seed, uint64_t latency)
{
    return sim_cluster_mounted(&(struct sim_cluster_options){.nodes = 2,
                                                             .seed = unit_seed() + seed,
                                                             .disk_bytes = 512 * MIB,
                                                             .disk_latency = latency,
                                                             .mkfs.features = FEATURE_REFLINK},
                               2);
}

static struct fs_ref find(struct sim_node *node, struct fs_ref dir, const char *name)
{
    struct fs_ref ref;

    CHECK_EQUAL(sim_lookup(node, dir, name, &ref), 0);
    return ref;
}

static struct sim_clone tree_clone(struct sim_node *node, struct fs_ref source, uint64_t pause)
{
    return (struct sim_clone){.request = {.source = source,
                                          .name = {fs_root(node->fs), "copy"},
                                          .consistent_pause = pause}};
}

/* ---- Files of stamps. A hole follows each cell, so that each is an extent. */

struct stamped {
    struct fs_ref dir, files[MOST_FILES];
    size_t file_count, cells;
};

static uint64_t offset_of(const struct stamped *set, size_t cell)
{
    return cell / set->file_count * 2 * BLOCK_BYTES;
}

static const char *name_of(size_t index)
{
    static char name[24];

    snprintf(name, sizeof(name), "%zu", index);
    return name;
}

static struct stamped make_stamped(struct sim_node *node, size_t files, size_t cells)
{
    static const char zeros[BLOCK_BYTES];
    struct stamped set = {sim_mkdir(node, fs_root(node->fs), "source"), .file_count = files,
                          .cells = cells};

    for (size_t i = 0; i < files; i++)
        set.files[i] = sim_create(node, set.dir, name_of(i));
    for (size_t cell = 0; cell < cells; cell++)
        CHECK(!sim_write(node, set.files[cell % files], offset_of(&set, cell), zeros, BLOCK_BYTES));
    for (size_t i = 0; i < files; i++)
        sim_sync(node, set.files[i]);
    return set;
}

static int64_t instant_of(struct sim_node *node, const struct stamped *set)
{
    CHECK(set->file_count);
    uint64_t *stamps = xalloc(set->cells * sizeof(*stamps));

    for (size_t cell = 0; cell < set->cells; cell++)
        CHECK_EQUAL(sim_read(node, set->files[cell % set->file_count], offset_of(set, cell),
                             &stamps[cell], sizeof(*stamps)),
                    sizeof(*stamps));

    int64_t instant = stamps_instant(stamps, set->cells);
    free(stamps);
    return instant;
}

static int64_t instant_of_copy(struct sim_node *node, struct stamped set)
{
    set.dir = find(node, fs_root(node->fs), "copy");
    for (size_t i = 0; i < set.file_count; i++)
        set.files[i] = find(node, set.dir, name_of(i));
    return instant_of(node, &set);
}

struct writer {
    struct sim_node *node;
    const struct stamped *set;
    uint64_t interval;
    unsigned flags;

    uint64_t block[BLOCK_BYTES / sizeof(uint64_t)]; /* starts with the stamp */
    struct call call;
    struct timer timer;
    uint64_t began, longest_wait;
};

static void written(struct call *call)
{
    struct writer *writer = container_of(call, struct writer, call);
    struct clock *clock = &writer->node->clock.clock;

    CHECK_EQUAL(call->result, 0);
    writer->longest_wait = MAX(writer->longest_wait, clock_now(clock) - writer->began);
    timer_start(clock, &writer->timer, writer->interval);
}

static void write_next(struct timer *timer)
{
    struct writer *writer = container_of(timer, struct writer, timer);
    const struct stamped *set = writer->set;
    size_t cell = stamp_cell(++writer->block[0], set->cells);

    writer->began = clock_now(&writer->node->clock.clock);
    writer->call = (struct call){
        .kind = CALL_WRITE,
        .ref = set->files[cell % set->file_count],
        .write = {offset_of(set, cell), writer->block, BLOCK_BYTES, .flags = writer->flags},
        .done = written,
    };
    call_start(writer->node, &writer->call);
}

static void writer_start(struct writer *writer)
{
    writer->timer.fire = write_next;
    write_next(&writer->timer);
    sim_time_run(&writer->node->cluster->time, 2 * SECOND);
}

static void writer_stop(struct writer *writer)
{
    CHECK(sim_time_await(&writer->node->cluster->time, &writer->call.finished, 60 * SECOND));
    timer_stop(&writer->timer);
}

/* ---- The instant */

/* The node's steps take time, so that its passes are as long as those over a far larger file. */
static void await_slowly(struct sim_node *node, const struct sim_clone *clone)
{
    const struct txn *txn = &fs_store(node->fs)->txn;

    for (uint64_t runs = txn->number; !clone->finished; runs = txn->number) {
        CHECK(sim_time_step(&node->cluster->time, NEVER));
        node->cluster->time.now += txn->work > 1000 ? (txn->number - runs) * 5 * MILLISECOND : 0;
    }
}

static void clone_busy_file(unsigned writing_node, unsigned flags)
{
    struct sim_cluster *cluster = cluster_of(writing_node, MILLISECOND);
    struct sim_node *node = cluster->nodes;
    struct stamped set = make_stamped(node, 1, 32768);
    struct writer writer = {&cluster->nodes[writing_node], &set, 3 * MILLISECOND, .flags = flags};
    struct sim_clone clone = {
        .request = {.source = set.files[0], .file = sim_create_unnamed(node, 0)}};

    writer_start(&writer);

    uint64_t before = writer.block[0], began = cluster->time.now;
    sim_clone_start(node, &clone);
    await_slowly(node, &clone);
    CHECK_EQUAL(clone.err, 0);
    CHECK(cluster->time.now - began > CLONE_FILE_PAUSE);

    uint64_t after = writer.block[0];
    sim_time_run(&cluster->time, SECOND);
    writer_stop(&writer);
    CHECK(writer.longest_wait < SECOND && after > before + 2);
    CHECK_EQUAL(instant_of(node, &set), writer.block[0]);
    set.files[0] = clone.request.file;

    int64_t instant = instant_of(node, &set);
    CHECK(instant >= (int64_t)before - 1 && instant <= (int64_t)after);
    sim_close(node, clone.request.file);
    sim_cluster_finish(cluster);
}

static void a_long_clone_is_of_one_instant_beside_a_local_writer(void)
{
    clone_busy_file(0, 0);
}

static void a_long_clone_is_of_one_instant_beside_a_remote_writer(void)
{
    clone_busy_file(1, FS_IO_DIRECT);
}

static void a_consistent_tree_is_of_one_instant(void)
{
    for (unsigned seed = 0; seed < 6; seed++) {
        struct sim_cluster *cluster = cluster_of(seed, MILLISECOND);
        struct sim_node *node = cluster->nodes;
        struct stamped set = make_stamped(&cluster->nodes[1], 16, 64);
        struct writer writer = {&cluster->nodes[seed % 2], &set, .interval = 200 * MICROSECOND};
        struct sim_clone clone = tree_clone(node, set.dir, 10 * SECOND);

        writer_start(&writer);
        sim_clone_start(node, &clone);
        CHECK_EQUAL(sim_clone_await(node, &clone), 0);
        writer_stop(&writer);
        CHECK(instant_of_copy(&cluster->nodes[1], set) > 0);
        sim_cluster_finish(cluster);
    }
}

static void check_nothing_is_left(struct sim_cluster *cluster, uint64_t inodes)
{
    struct fsck_result result;
    struct fs_ref ref;

    CHECK_EQUAL(sim_lookup(cluster->nodes, fs_root(cluster->nodes->fs), "copy", &ref), -ENOENT);
    sim_time_run(&cluster->time, 20 * SECOND);
    for (unsigned i = 0; i < cluster->node_count; i++)
        CHECK(!cluster->nodes[i].fs || !sim_unmount(&cluster->nodes[i]));
    CHECK(!sim_check(&cluster->time, cluster->disk, &result));
    CHECK_EQUAL(result.problems, 0);
    CHECK_EQUAL(result.inodes, inodes);
    sim_cluster_destroy(cluster);
}

static void writers_wait_no_longer_than_the_limit(void)
{
    for (unsigned writing_node = 0; writing_node < 2; writing_node++) {
        struct sim_cluster *cluster = cluster_of(0, 2 * MILLISECOND);
        struct sim_node *node = cluster->nodes;
        struct stamped set = make_stamped(node, 2, 16384);
        struct writer writer = {&cluster->nodes[writing_node], &set, .interval = 3 * MILLISECOND};
        struct sim_clone clone = tree_clone(node, set.dir, 20 * MILLISECOND);

        fs_store(node->fs)->cache.budget = 64 * KIB;
        writer_start(&writer);
        sim_clone_start(node, &clone);
        CHECK_EQUAL(sim_clone_await(node, &clone), -ETIMEDOUT);
        writer_stop(&writer);
        CHECK(clone.result.longest_pause <= 21 * MILLISECOND);
        check_nothing_is_left(cluster, 4);
    }
}

static void nodes_clone_one_template_at_once(void)
{
    struct sim_cluster *cluster = cluster_of(0, 2 * MILLISECOND);
    struct stamped set = make_stamped(cluster->nodes, 1, 4096);
    struct sim_clone clones[4];

    for (size_t i = 0; i < ARRAY_SIZE(clones); i++)
        clones[i] =
            (struct sim_clone){.request = {.source = set.files[0],
                                           .file = sim_create_unnamed(&cluster->nodes[i % 2], 0)}};
    for (size_t i = 0; i < ARRAY_SIZE(clones); i++)
        sim_clone_start(&cluster->nodes[i % 2], &clones[i]);
    for (size_t i = 0; i < ARRAY_SIZE(clones); i++) {
        CHECK_EQUAL(sim_clone_await(cluster->nodes, &clones[i]), 0);
        set.files[0] = clones[i].request.file;
        CHECK_EQUAL(instant_of(&cluster->nodes[i % 2], &set), 0);
        sim_close(&cluster->nodes[i % 2], set.files[0]);
    }
    sim_cluster_finish(cluster);
}

/* ---- Whole or not at all */

enum {
    BRANCHES = 6,
    LEAVES = 40,
    TREE_INODES = 1 + BRANCHES * (1 + LEAVES),
};

/* Each directory lies in the one before. */
static struct fs_ref make_tree(struct sim_node *node, uint64_t file_bytes)
{
    struct fs_ref top = sim_mkdir(node, fs_root(node->fs), "source"), dir = top;
    char *data = xalloc(file_bytes);

    for (unsigned branch = 0; branch < BRANCHES; branch++) {
        dir = sim_mkdir(node, dir, "below");
        for (unsigned leaf = 0; leaf < LEAVES; leaf++)
            CHECK(!sim_write(node, sim_create(node, dir, name_of(leaf)), 0, data, file_bytes));
    }
    free(data);
    sim_remount(node);
    return top;
}

static void count_inode(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                        void *count)
{
    ++*(unsigned *)count;
    if (S_ISDIR(sim_stat(node, find(node, dir, entry->name)).st_mode))
        sim_list(node, find(node, dir, entry->name), count_inode, count);
}

static void check_whole_or_absent(struct sim_cluster *cluster, unsigned *wholes)
{
    struct sim_node *node = cluster->nodes;
    struct fs_ref copy;
    unsigned count = 1;

    if (sim_lookup(node, fs_root(node->fs), "copy", &copy)) {
        check_nothing_is_left(cluster, 1 + TREE_INODES);
        return;
    }
    sim_list(node, copy, count_inode, &count);
    CHECK_EQUAL(count, TREE_INODES);
    ++*wholes;
    sim_cluster_finish(cluster);
}

/* Commits follow each other closely, so that a crash leaves a part of the tree on the disk. */
static void a_tree_that_is_cut_short_leaves_nothing(void)
{
    unsigned wholes = 0, parts = 0;

    for (unsigned run = 0, steps = 0; wholes < 3; run++, steps += 12) {
        struct sim_cluster *cluster = cluster_of(run, 0);
        struct sim_node *node = cluster->nodes;
        struct fsck_result result;

        cluster->config.commit_interval = 1;
        struct sim_clone clone = tree_clone(node, make_tree(node, 2 * BLOCK_BYTES), 0);
        sim_clone_start(node, &clone);
        for (unsigned i = 0; i < steps && !clone.finished; i++) {
            sim_time_step(&cluster->time, NEVER);
            cluster->time.now += MICROSECOND;
        }
        if (run % 3 == 0) {
            if (clone.running)
                fs_clone_cancel(clone.running);
        } else if (run % 3 == 1) {
            sim_kill(node);
            CHECK_EQUAL(sim_mount(node), 0);
        } else {
            sim_power_cut(cluster);
            CHECK(!sim_check(&cluster->time, cluster->disk, &result) && !result.problems);
            parts += result.inodes > 1 + TREE_INODES && result.inodes < 1 + 2 * TREE_INODES;
            CHECK_EQUAL(sim_mount(node), 0);
        }
        if (!clone.err)
            find(node, fs_root(node->fs), "copy");
        check_whole_or_absent(cluster, &wholes);
    }
    CHECK(parts > 0);
}

static void a_tree_is_durable_when_it_is_reported(void)
{
    struct sim_cluster *cluster = cluster_of(0, MILLISECOND);
    struct sim_node *node = cluster->nodes;
    struct sim_clone clone = tree_clone(node, make_tree(node, 2 * BLOCK_BYTES), 0);
    unsigned wholes = 0;

    sim_clone_start(node, &clone);
    CHECK_EQUAL(sim_clone_await(node, &clone), 0);
    sim_power_cut(cluster);
    CHECK_EQUAL(sim_mount(node), 0);
    check_whole_or_absent(cluster, &wholes);
    CHECK_EQUAL(wholes, 1);
}

static void a_tree_that_finds_no_space_leaves_nothing(void)
{
    struct sim_cluster *cluster = cluster_of(0, 0);
    struct sim_node *node = cluster->nodes;
    struct fs_ref source = make_tree(node, 2 * BLOCK_BYTES), root = fs_root(node->fs);
    struct call ballast = {.kind = CALL_FALLOCATE, .ref = sim_create(node, root, "ballast")};
    unsigned wholes = 0;
    int err;

    ballast.fallocate.length = sim_free_blocks(node) * BLOCK_BYTES - MIB;
    CHECK_EQUAL(call_run(node, &ballast), 0);
    do {
        struct sim_clone clone = tree_clone(node, source, 0);
        struct call rename = {CALL_RENAME, .name = clone.request.name,
                              .new_name = {root, name_of(wholes)}};
        sim_clone_start(node, &clone);
        err = sim_clone_await(node, &clone);
        CHECK(err ? err == -ENOSPC : !call_run(node, &rename));
        wholes += !err;
    } while (!err);
    check_nothing_is_left(cluster, 2 + (1 + wholes) * TREE_INODES);
}

static void only_root_clones_into_its_reserve(void)
{
    static const struct clone_caller user = {
        .process = {.uid = 1001, .capabilities = UINT64_MAX, .largest_file = UINT64_MAX}};
    struct sim_cluster *cluster = cluster_of(0, 0);
    struct sim_node *node = cluster->nodes;
    struct sim_clone clone = tree_clone(node, make_tree(node, 0), 0);
    struct call ballast = {.kind = CALL_FALLOCATE,
                           .ref = sim_create(node, fs_root(node->fs), "ballast"),
                           .fallocate.length = sim_free_blocks(node) * BLOCK_BYTES * 3 / 4};

    CHECK_EQUAL(call_run(node, &ballast), 0);
    CHECK(!sim_tune(node, (struct fs_tuning){.enable = FEATURE_QUOTA}));
    CHECK(!sim_tune(node,
                    (struct fs_tuning){.reserves = true, .root_reserve = 50 * PARTS_PER_PERCENT}));
    clone.request.caller = &user;
    sim_clone_start(node, &clone);
    CHECK_EQUAL(sim_clone_await(node, &clone), -ENOSPC);
    clone.request.caller = NULL;
    sim_clone_start(node, &clone);
    CHECK_EQUAL(sim_clone_await(node, &clone), 0);
    sim_cluster_finish(cluster);
}

static void a_tree_may_lose_files_meanwhile(void)
{
    struct sim_cluster *cluster = cluster_of(0, 5 * MILLISECOND);
    struct sim_node *node = cluster->nodes, *other = node + 1;
    struct stamped set = make_stamped(node, 2, 16);
    struct sim_clone clone = tree_clone(node, set.dir, 0);

    clone.stalls = true;
    sim_clone_start(node, &clone);
    sim_time_run(&cluster->time, 3 * SECOND);
    CHECK_EQUAL(clone.result.entries, 1);
    sim_empty(other, set.dir);
    sim_time_run(&cluster->time, 10 * SECOND);
    fs_clone_resume(clone.running);
    CHECK_EQUAL(sim_clone_await(node, &clone), 0);
    CHECK_EQUAL(sim_list(other, find(other, fs_root(other->fs), "copy"), NULL, NULL), 0);
    sim_cluster_finish(cluster);
}

/* ---- Cost */

static uint64_t commands_to_clone(uint64_t file_bytes)
{
    struct sim_cluster *cluster = cluster_of(0, 0);
    struct sim_node *node = cluster->nodes;
    struct sim_clone clone = tree_clone(node, make_tree(node, file_bytes), 0);
    uint64_t free_blocks = sim_free_blocks(node), before = io_commands(sim_io(node));

    sim_clone_start(node, &clone);
    CHECK_EQUAL(sim_clone_await(node, &clone), 0);
    CHECK_EQUAL(clone.result.entries, TREE_INODES);
    CHECK_EQUAL(clone.result.bytes, file_bytes * BRANCHES * LEAVES);

    uint64_t commands = io_commands(sim_io(node)) - before;
    CHECK(free_blocks - sim_free_blocks(node) < MIB / BLOCK_BYTES);
    sim_cluster_finish(cluster);
    return commands;
}

static void the_cost_does_not_depend_on_the_data(void)
{
    CHECK(commands_to_clone(256 * KIB) <= commands_to_clone(4 * KIB) + 8);
}

static int refuse_data(void *context, const struct io *io)
{
    return io->type == IO_WRITE && io->purpose == IO_DATA ? -EIO : 0;
}

/* A write that fails stays in flight for the drain time. */
static void a_copy_may_take_the_inode_of_a_file_that_is_being_written(void)
{
    struct sim_cluster *cluster = sim_cluster_mounted(
        &(struct sim_cluster_options){.drain = SECOND, .mkfs.features = FEATURE_REFLINK}, 1);
    struct sim_node *node = cluster->nodes;
    struct fs_ref root = fs_root(node->fs), source = sim_create(node, root, "source");
    char block[BLOCK_BYTES] = "data", copied[BLOCK_BYTES];

    CHECK_EQUAL(sim_write(node, source, 0, block, sizeof(block)), 0);
    sim_sync(node, source);

    struct fs_ref gone = sim_create(node, root, "gone");
    CHECK_EQUAL(sim_write(node, gone, 0, block, sizeof(block)), 0);
    node->port->fault = refuse_data;
    writeback_all(node->fs);
    sim_time_run(&cluster->time, 10 * MILLISECOND);
    CHECK_EQUAL(sim_unlink(node, root, "gone"), 0);
    sim_time_run(&cluster->time, 100 * MILLISECOND);

    struct sim_clone clone = {.request = {.source = source, .file = sim_create_unnamed(node, 0)}};
    CHECK(clone.request.file.ino == gone.ino && file_find(node->fs, gone.ino));
    sim_clone_start(node, &clone);
    CHECK_EQUAL(sim_clone_await(node, &clone), 0);
    CHECK_EQUAL(sim_read(node, clone.request.file, 0, copied, sizeof(copied)), sizeof(copied));
    CHECK(!memcmp(copied, block, sizeof(block)));
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(a_long_clone_is_of_one_instant_beside_a_local_writer),
          TEST(a_long_clone_is_of_one_instant_beside_a_remote_writer),
          TEST(a_consistent_tree_is_of_one_instant), TEST(writers_wait_no_longer_than_the_limit),
          TEST(nodes_clone_one_template_at_once), TEST(a_tree_that_is_cut_short_leaves_nothing),
          TEST(a_tree_is_durable_when_it_is_reported),
          TEST(a_tree_that_finds_no_space_leaves_nothing), TEST(only_root_clones_into_its_reserve),
          TEST(a_tree_may_lose_files_meanwhile), TEST(the_cost_does_not_depend_on_the_data),
          TEST(a_copy_may_take_the_inode_of_a_file_that_is_being_written))
