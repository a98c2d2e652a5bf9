/* Cold walks: the work that restarts repeat grows no faster than the walk. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "fs/inode/inode.h"
#include "fs/state.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

/* Counts the work of every run of a call. */
struct measured {
    struct call call;
    uint64_t work;
};

static int run_measured(struct txn *txn, void *context)
{
    struct measured *measured = context;
    int result = call_step(&measured->call, txn);

    measured->work += txn->work;
    return result;
}

/* The work of a call on a new mount whose cache is far too small for the walk. What was
 * prefetched counts too. */
static uint64_t cold_work(struct sim_node *node, struct measured *measured, int expected)
{
    sim_remount(node);
    struct store *store = fs_store(node->fs);
    store->cache.budget = 64 * KIB;
    store->most_wasted = 0;
    CHECK_EQUAL(sim_transact(node, run_measured, measured), expected);
    return measured->work + store->most_wasted;
}

static struct sim_cluster *mounted(uint64_t bytes)
{
    struct sim_cluster *cluster =
        sim_cluster_create(&(struct sim_cluster_options){.disk_bytes = bytes});

    CHECK_EQUAL(sim_mount(cluster->nodes), 0);
    return cluster;
}

/* Ten times the size would be a hundred times the work if each restart repeated it all. */
static void check_linear(uint64_t (*work_of)(uint64_t size), uint64_t size)
{
    uint64_t small = work_of(size), large = work_of(10 * size);

    printf("%" PRIu64 " and %" PRIu64 " ", small, large);
    CHECK(small >= size && large <= 20 * small);
}

static uint64_t work_to_seek(uint64_t extents)
{
    struct sim_cluster *cluster = mounted(GIB);
    struct sim_node *node = cluster->nodes;
    struct fs_ref file = sim_create(node, fs_root(node->fs), "file");
    uint64_t data = 2 * extents * BLOCK_BYTES;

    for (uint64_t at = 0; at < data; at += 2 * BLOCK_BYTES) {
        struct call call = {CALL_FALLOCATE, file, .fallocate = {.offset = at, .length = 1}};
        CHECK_EQUAL(call_run(node, &call), 0);
    }
    CHECK_EQUAL(sim_fill(node, file, data, 1), 0);

    struct measured seek = {.call = {CALL_SEEK, file, .flags = SEEK_DATA}};
    uint64_t work = cold_work(node, &seek, 0);
    CHECK_EQUAL(seek.call.offset, data);
    sim_cluster_finish(cluster);
    return work;
}

static void seeking_over_extents(void)
{
    check_linear(work_to_seek, 10000);
}

static uint64_t work_to_miss_an_attribute(uint64_t count)
{
    static char value[2 * MAX_VALUE_BYTES];
    struct sim_cluster *cluster = mounted(0);
    struct sim_node *node = cluster->nodes;
    struct fs_ref file = sim_create(node, fs_root(node->fs), "file");
    char name[32];

    for (uint64_t i = 0; i < count; i++) {
        struct call call = {CALL_SETXATTR, file, .name.name = name, .buffer = value,
                            .size = sizeof(value)};
        snprintf(name, sizeof(name), "user.%" PRIu64, i);
        CHECK_EQUAL(call_run(node, &call), 0);
    }
    struct measured get = {.call = {CALL_GETXATTR, file, .name.name = "user.none"}};
    struct measured list = {.call = {.kind = CALL_LISTXATTR, .ref = file}};
    uint64_t work = cold_work(node, &get, -ENODATA) + cold_work(node, &list, 0);
    sim_cluster_finish(cluster);
    return work;
}

static void searching_and_listing_attributes(void)
{
    check_linear(work_to_miss_an_attribute, 150);
}

static uint64_t work_to_move_down(uint64_t depth)
{
    struct sim_cluster *cluster = mounted(0);
    struct sim_node *node = cluster->nodes;
    struct fs_ref root = fs_root(node->fs), bottom = root;

    sim_mkdir(node, root, "moved");
    for (uint64_t i = 0; i < depth; i++)
        bottom = sim_mkdir(node, bottom, "down");
    struct measured loop = {
        .call = {CALL_RENAME, .name = {root, "down"}, .new_name = {bottom, "loop"}}};
    struct measured move = {
        .call = {CALL_RENAME, .name = {root, "moved"}, .new_name = {bottom, "moved"}}};
    uint64_t work = cold_work(node, &loop, -EINVAL) + cold_work(node, &move, 0);
    sim_cluster_finish(cluster);
    return work;
}

static void checking_a_directorys_ancestors(void)
{
    check_linear(work_to_move_down, 3000);
}

static uint64_t work_to_find_space(uint64_t chunks)
{
    struct sim_cluster *cluster = mounted(chunks * CHUNK_BLOCKS * BLOCK_BYTES);
    struct sim_node *node = cluster->nodes;
    struct fs_ref file = sim_create(node, fs_root(node->fs), "file");
    struct measured allocate = {
        .call = {CALL_FALLOCATE, file, .fallocate = {.length = MAX_FILE_BYTES / 2}}};
    struct call fill = allocate.call;

    CHECK_EQUAL(call_run(node, &fill), -ENOSPC);
    allocate.call.fallocate.offset = MAX_FILE_BYTES / 2;
    uint64_t work = cold_work(node, &allocate, -ENOSPC);
    sim_cluster_finish(cluster);
    return work;
}

static void searching_a_full_volume_for_space(void)
{
    check_linear(work_to_find_space, 4 * REGION_CHUNKS);
}

/* Fills the directory with files that are each in a group of their own. */
static void scatter(struct sim_node *node, struct fs_ref dir, uint64_t count)
{
    struct fs_ref source = sim_mkdir(node, fs_root(node->fs), "source");
    uint64_t last_group = 0;
    char name[32];

    for (uint64_t made = 0; count; made++) {
        snprintf(name, sizeof(name), "%" PRIu64, made);
        uint64_t group = inode_group(sim_create(node, source, name).ino);
        struct call move = {CALL_RENAME, .name = {source, name}, .new_name = {dir, name}};
        if (group == last_group)
            continue;
        CHECK_EQUAL(call_run(node, &move), 0);
        last_group = group;
        count--;
    }
}

/* One call has a bounded cost, and the calls together give each entry once. */
static void listing_entries_of_many_groups(void)
{
    const uint64_t count = 300;
    struct sim_cluster *cluster = mounted(4 * GIB);
    struct sim_node *node = cluster->nodes;
    struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), "dir");
    struct fs_dirent *entries = xresize(NULL, count, sizeof(*entries));
    uint64_t cookie = FIRST_COOKIE - 1;

    scatter(node, dir, count);
    for (uint64_t listed = 0; listed < count;) {
        struct measured list = {.call = {CALL_READDIR, dir,
                                         .listing = {cookie, .with_attrs = true, .entries = entries,
                                                     .capacity = count}}};
        CHECK(cold_work(node, &list, 0) <= 8 * TXN_LARGE_WORK);
        CHECK(list.call.listing.count && listed + list.call.listing.count <= count);
        for (size_t i = 0; i < list.call.listing.count; i++, listed++) {
            CHECK(entries[i].has_attr && entries[i].cookie == cookie + 1);
            cookie = entries[i].cookie;
        }
    }
    free(entries);
    sim_cluster_finish(cluster);
}

struct long_step {
    struct fs_ref cold[100], busy;
};

static int read_all_and_lock(struct txn *txn, void *context)
{
    const struct long_step *step = context;
    struct inode inode;

    for (unsigned i = 0; i < ARRAY_SIZE(step->cold); i++)
        TRY(call_step(&(struct call){.kind = CALL_LISTXATTR, .ref = step->cold[i]}, txn));
    return inode_get(txn, step->busy, LOCK_EXCLUSIVE, &inode);
}

/* Reading the records again takes long enough for the other node to get the lock back. */
static void a_cold_step_that_ends_at_a_busy_lock(void)
{
    static char value[MAX_VALUE_BYTES];
    struct sim_cluster *cluster = sim_cluster_mounted(&(struct sim_cluster_options){.nodes = 2}, 2);
    struct sim_node *node = cluster->nodes, *rival = node + 1;
    struct fs_ref root = fs_root(node->fs);
    struct long_step step = {.busy = sim_create(rival, sim_mkdir(rival, root, "dir"), "busy")};

    for (unsigned i = 0; i < ARRAY_SIZE(step.cold); i++) {
        step.cold[i] = sim_create(node, root, numbered(i).name);
        struct call set = {CALL_SETXATTR, step.cold[i], .name.name = "user.large", .buffer = value,
                           .size = sizeof(value)};
        CHECK_EQUAL(call_run(node, &set), 0);
    }
    sim_remount(node);
    fs_store(node->fs)->cache.budget = 64 * KIB;

    struct call call = {.kind = CALL_CUSTOM, .custom = read_all_and_lock, .buffer = &step};
    call_start(node, &call);
    while (!call.finished) {
        sim_truncate(rival, step.busy, 0);
        sim_time_run(&cluster->time, MILLISECOND);
        CHECK(fs_store(node->fs)->most_wasted < 8 * TXN_LARGE_WORK);
    }
    CHECK_EQUAL(call.result, 0);
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(seeking_over_extents), TEST(searching_and_listing_attributes),
          TEST(checking_a_directorys_ancestors), TEST(searching_a_full_volume_for_space),
          TEST(listing_entries_of_many_groups), TEST(a_cold_step_that_ends_at_a_busy_lock))
