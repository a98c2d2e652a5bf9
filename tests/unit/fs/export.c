/* Finding inodes by number, as file handles do. */
#include "fs/export.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fs/admin/extent_walk.h"
#include "tests/support/sim_batch.h"
#include "tests/support/sim_clone.h"
#include "tests/support/sim_quota.h"
#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

enum {
    GROUP_BYTES = 512 * KIB, /* of the header and inodes */
    MOST_EXTENTS = 256,
};

static struct sim_cluster *cluster;
static struct sim_node *maker, *finder;

static void mount_two(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){
        .seed = unit_seed(),
        .nodes = 2,
        .disk_bytes = 256 * MIB,
        .mkfs.features = FEATURE_REFLINK | FEATURE_QUOTA | FEATURE_INODE_FLAGS});
    maker = &cluster->nodes[0];
    finder = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(maker), 0);
    CHECK_EQUAL(sim_mount(finder), 0);
}

static int run_find(struct call *call, struct txn *txn)
{
    return fs_find_inode(txn, call->ref, &call->attr);
}

static int find(struct sim_node *node, struct fs_ref ref)
{
    return call_run(node, &(struct call){.ref = ref, .instead = run_find});
}

static void finish(void)
{
    CHECK_EQUAL(fs_stats(maker->fs).damage + fs_stats(finder->fs).damage, 0);
    sim_cluster_finish(cluster);
}

static void an_orphan_is_found_while_it_is_open(void)
{
    mount_two();
    struct fs_ref root = fs_root(maker->fs);
    struct fs_ref open = sim_create(maker, root, "open"),
                  closed = sim_create(maker, root, "closed");

    sim_open(maker, open);
    CHECK_EQUAL(sim_unlink(maker, root, "open"), 0);
    CHECK_EQUAL(sim_unlink(maker, root, "closed"), 0);
    CHECK_EQUAL(find(maker, closed), -ESTALE);
    CHECK_EQUAL(find(maker, open), 0);
    CHECK_EQUAL(find(finder, open), 0);
    sim_close(maker, open);
    sim_time_run(&cluster->time, SECOND);
    CHECK_EQUAL(find(finder, open), -ESTALE);
    finish();
}

/* ---- File data that looks like a group */

struct mapping {
    struct fs_ref file;
    struct fs_map map;
};

static int run_map(struct txn *txn, void *context)
{
    struct mapping *mapping = context;
    return fs_map(txn, mapping->file, &mapping->map);
}

/* Gives a file all free blocks, and writes the bytes to those of them that start at `block`. */
static void plant(uint64_t block, const char *bytes)
{
    struct fs_extent extents[MOST_EXTENTS];
    struct mapping mapping = {sim_create(maker, fs_root(maker->fs), "hostile"),
                              {.extents = extents, .capacity = MOST_EXTENTS}};
    struct call fill = {.kind = CALL_FALLOCATE, .ref = mapping.file, .fallocate.length = 256 * MIB};
    char header[BLOCK_BYTES];

    CHECK_EQUAL(call_run(maker, &fill), -ENOSPC);
    CHECK_EQUAL(sim_transact(maker, run_map, &mapping), 0);
    for (const struct fs_extent *extent = extents; extent < extents + mapping.map.count; extent++) {
        uint64_t from = MAX(block, extent->start);
        uint64_t to = MIN(block + GROUP_BYTES / BLOCK_BYTES, extent->start + extent->blocks);
        if (from >= to)
            continue;
        CHECK_EQUAL(sim_write(maker, mapping.file,
                              (extent->index + from - extent->start) * BLOCK_BYTES,
                              bytes + (from - block) * BLOCK_BYTES, (to - from) * BLOCK_BYTES),
                    0);
    }
    sim_sync(maker, mapping.file);
    sim_disk_peek(cluster->disk, block * BLOCK_BYTES, header, sizeof(header));
    CHECK(!memcmp(header, bytes, sizeof(header)));
}

/* Fills several groups with the entries of `dir`, and returns one of the middle group. */
static struct fs_ref make_groups(struct fs_ref *dir, mode_t mode)
{
    struct fs_ref middle = {0};
    char name[16];

    mount_two();
    *dir = sim_mkdir(maker, fs_root(maker->fs), "d");
    for (unsigned i = 0; i < 4 * GROUP_RECORDS; i++) {
        sprintf(name, "%u", i);
        struct fs_ref file;
        CHECK_EQUAL(sim_try_create(maker, *dir, name, mode, &file), 0);
        if (i == 5 * GROUP_RECORDS / 2)
            middle = file;
    }
    return middle;
}

/* Frees the file with its group, whose old bytes a user then puts back. */
static void replace_group(struct fs_ref dir, struct fs_ref file, bool spoil_checksum)
{
    char *bytes = xalloc(GROUP_BYTES);

    sim_remount(maker);
    sim_disk_peek(cluster->disk, inode_group(file.ino) * BLOCK_BYTES, bytes, GROUP_BYTES);
    bytes[offsetof(struct record_header, crc)] ^= (char)spoil_checksum;
    sim_empty(maker, dir);
    sim_remount(maker);
    plant(inode_group(file.ino), bytes);
    free(bytes);
}

static struct fs_ref make_lookalike(bool spoil_checksum)
{
    struct fs_ref dir, file = make_groups(&dir, S_IFREG | 0644);

    replace_group(dir, file, spoil_checksum);
    return file;
}

static void a_copy_of_a_group_is_stale(void)
{
    struct fs_ref file = make_lookalike(false);

    CHECK_EQUAL(find(finder, file), -ESTALE);

    /* A reader that trusts its reference is deceived, and leaves the copy in the cache. */
    CHECK_EQUAL(sim_stat(finder, file).st_ino, file.ino);
    CHECK_EQUAL(find(finder, file), -ESTALE);
    finish();
}

static void a_bad_copy_of_a_group_is_not_damage(void)
{
    struct fs_ref file = make_lookalike(true);

    CHECK_EQUAL(find(finder, file), -ESTALE);
    finish();
}

/* An O_PATH descriptor outlasts an inode that another node frees. */
static void a_clone_does_not_go_into_a_copy_of_a_group(void)
{
    struct fs_ref stale = make_lookalike(false), root = fs_root(finder->fs), file;

    CHECK_EQUAL(sim_lookup(finder, root, "hostile", &file), 0);
    struct sim_clone clones[] = {{.request = {.source = file, .file = stale}},
                                 {.request = {.source = root, .name = {stale, "copy"}}}};
    for (size_t i = 0; i < ARRAY_SIZE(clones); i++) {
        sim_clone_start(finder, &clones[i]);
        CHECK_EQUAL(sim_clone_await(finder, &clones[i]), -ESTALE);
    }
    finish();
}

static void a_clone_does_not_go_on_in_a_copy_of_a_group(void)
{
    struct fs_ref dir, file = make_groups(&dir, S_IFREG | 0644), root = fs_root(maker->fs), copy;
    struct fs_ref source = sim_mkdir(maker, root, "source");
    struct sim_clone clone = {.request = {.source = source, .name = {root, "copy"}},
                              .stalls = true};

    CHECK_EQUAL(call_run(maker, &(struct call){CALL_LINK, .ref = file, .name = {source, "f"}}), 0);
    sim_clone_start(finder, &clone);
    sim_time_run(&cluster->time, 3 * SECOND);
    CHECK_EQUAL(clone.result.entries, 1);
    sim_empty(maker, source);
    replace_group(dir, file, false);
    fs_clone_resume(clone.running);
    CHECK_EQUAL(sim_clone_await(finder, &clone), 0);
    CHECK_EQUAL(sim_lookup(finder, root, "copy", &copy), 0);
    CHECK_EQUAL(sim_list(finder, copy, NULL, NULL), 0);
    finish();
}

/* ---- Batches and requests that are held up between two steps */

static struct {
    struct call call;
    struct bulk_batch batch;
    int (*run)(struct txn *txn, struct bulk_batch *batch);
    struct list sleepers;
    bool resumed;
} held;

static uint64_t buffer[BULK_MAX_BYTES / sizeof(uint64_t)];

static int run_until_progress(struct call *call, struct txn *txn)
{
    if (!held.resumed && (held.batch.done_bytes || held.batch.begun))
        return txn_sleep(txn, &held.sleepers);
    return held.run(txn, &held.batch);
}

static void hold(int (*run)(struct txn *txn, struct bulk_batch *batch))
{
    held.run = run;
    held.resumed = false;
    held.call = (struct call){.instead = run_until_progress};
    list_init(&held.sleepers);
    call_start(finder, &held.call);
    sim_time_run(&cluster->time, 3 * SECOND);
    CHECK(!held.call.finished);
}

static int resume(void)
{
    held.resumed = true;
    store_wake(fs_store(finder->fs), &held.sleepers);
    CHECK(sim_time_await(&cluster->time, &held.call.finished, 60 * SECOND));
    return held.call.result;
}

static void a_batch_does_not_descend_into_a_copy_of_a_group(void)
{
    struct fs_ref dir, middle = make_groups(&dir, S_IFDIR | 0755);
    char path[32];
    size_t bytes = 0;

    sim_create(maker, middle, "kept");
    sprintf(path, "%u/kept", 5 * GROUP_RECORDS / 2);
    for (mode_t mode = 0600; mode <= 0601; mode++) {
        struct bulk_entry head = {BULK_MAKE, BULK_REPLACE, .mode = S_IFDIR | mode};
        bytes += bulk_entry_bytes(entry_begin((char *)buffer + bytes, head, path));
    }
    held.batch = sim_batch(finder, &sim_superuser, dir, buffer, bytes);
    hold(fs_bulk_change);
    replace_group(dir, middle, false);
    CHECK_EQUAL(resume(), -ESTALE);
    finish();
}

static void a_walk_does_not_read_on_in_a_copy_of_a_group(void)
{
    struct fs_ref dir, file = make_groups(&dir, S_IFREG | 0644);
    struct fs_ref source = sim_mkdir(maker, fs_root(maker->fs), "source");
    static struct bulk_cursors cursors;

    CHECK_EQUAL(sim_fill(maker, file, 0, 512 * KIB), 0);
    CHECK_EQUAL(call_run(maker, &(struct call){CALL_LINK, .ref = file, .name = {source, "f"}}), 0);
    cursors = (struct bulk_cursors){0};
    held.batch = sim_batch(finder, &sim_superuser, source, buffer, sizeof(buffer));
    held.batch.cursors = &cursors;
    held.batch.walk_flags = BULK_WITH_DATA;
    hold(fs_bulk_walk);
    const struct bulk_entry *next = (void *)((char *)buffer + held.batch.done_bytes);
    sim_empty(maker, source);
    replace_group(dir, file, false);
    CHECK_EQUAL(resume(), 0);
    CHECK(next->kind == BULK_DATA && next->error == ESTALE && !next->data_bytes);
    finish();
}

static int run_extent_walk(struct txn *txn, void *walk)
{
    return extent_walk_next(txn, walk, &(struct file_extent){0});
}

static void a_defrag_finds_no_file_in_a_copy_of_a_group(void)
{
    struct extent_walk walk = {0};

    extent_walk_start(&walk, make_lookalike(false));
    CHECK_EQUAL(sim_transact(finder, run_extent_walk, &walk), 0);
    CHECK(extent_walk_has_ended(&walk) && !walk.files);
    extent_walk_destroy(&walk);
    finish();
}

static void no_quota_is_set_in_a_copy_of_a_group(void)
{
    struct fs_ref dir, top = make_groups(&dir, S_IFDIR | 0755);
    struct sim_quota_change request = {.change = {.kind = QUOTA_PROJECT, .top = top, .most = {9}}};

    replace_group(dir, top, false);
    sim_start_quota_change(finder, &request);
    CHECK(sim_time_await(&cluster->time, &request.finished, 60 * SECOND));
    CHECK_EQUAL(request.result, -ENOENT);
    finish();
}

UNIT_MAIN(TEST(an_orphan_is_found_while_it_is_open), TEST(a_copy_of_a_group_is_stale),
          TEST(a_bad_copy_of_a_group_is_not_damage),
          TEST(a_clone_does_not_go_into_a_copy_of_a_group),
          TEST(a_clone_does_not_go_on_in_a_copy_of_a_group),
          TEST(a_batch_does_not_descend_into_a_copy_of_a_group),
          TEST(a_walk_does_not_read_on_in_a_copy_of_a_group),
          TEST(a_defrag_finds_no_file_in_a_copy_of_a_group),
          TEST(no_quota_is_set_in_a_copy_of_a_group))
