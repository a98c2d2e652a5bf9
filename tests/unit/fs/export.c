/* Finding inodes by number, as file handles do. */
#include "fs/export.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

enum {
    GROUP_BYTES = 512 * KIB, /* of the header and inodes */
    MOST_EXTENTS = 256,
};

static struct sim_cluster *cluster;
static struct sim_node *maker, *finder;

static void mount_two(void)
{
    cluster = sim_cluster_create(
        &(struct sim_cluster_options){.seed = unit_seed(), .nodes = 2, .disk_bytes = 256 * MIB});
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

/* Returns a file that has been freed with its group, whose old bytes a user has put back. */
static struct fs_ref make_lookalike(bool spoil_checksum)
{
    char *bytes = xalloc(GROUP_BYTES), name[16];
    struct fs_ref middle = {0};

    mount_two();
    struct fs_ref dir = sim_mkdir(maker, fs_root(maker->fs), "d");
    for (unsigned i = 0; i < 4 * GROUP_RECORDS; i++) {
        sprintf(name, "%u", i);
        struct fs_ref file = sim_create(maker, dir, name);
        if (i == 5 * GROUP_RECORDS / 2)
            middle = file;
    }
    sim_remount(maker);
    sim_disk_peek(cluster->disk, inode_group(middle.ino) * BLOCK_BYTES, bytes, GROUP_BYTES);
    bytes[offsetof(struct record_header, crc)] ^= (char)spoil_checksum;
    sim_empty(maker, dir);
    sim_remount(maker);
    plant(inode_group(middle.ino), bytes);
    free(bytes);
    return middle;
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

UNIT_MAIN(TEST(an_orphan_is_found_while_it_is_open), TEST(a_copy_of_a_group_is_stale),
          TEST(a_bad_copy_of_a_group_is_not_damage))
