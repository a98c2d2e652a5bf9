/* Changing the superblock of a mounted volume: growing it, adding slots, and settings. */
#include <fcntl.h>
#include <string.h>

#include "format/superblock.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/sim_quota.h"
#include "tests/support/unit.h"

#define SMALL MIN_VOLUME_BYTES /* which ends within a chunk */
#define LARGE (400 * MIB)
#define SLOT_BLOCKS (AREA_BLOCKS + MIN_JOURNAL_BYTES / BLOCK_BYTES)
#define HUGE_DISK (70 * GIB) /* three regions, two of them with a superblock copy */

enum {
    NEAR_ZERO = 64, /* blocks */
};

static struct sim_cluster *cluster_of(unsigned mounts, unsigned slots, uint64_t seed)
{
    return sim_cluster_mounted(
        &(struct sim_cluster_options){.nodes = 5, .mkfs.slots = slots, .seed = seed}, mounts);
}

static uint64_t size_of(const struct sim_node *node)
{
    return get64(fs_super(node->fs)->blocks) * BLOCK_BYTES;
}

static unsigned slots_of(const struct sim_node *node)
{
    return get32(fs_super(node->fs)->slot_count);
}

static int reserve(struct sim_node *node, const char *name, uint64_t bytes)
{
    struct fs_ref file = sim_create(node, fs_root(node->fs), name);

    return call_run(node,
                    &(struct call){.kind = CALL_FALLOCATE, .ref = file, .fallocate.length = bytes});
}

/* Takes all that can be had, has another node remove it, and returns what was left over. */
static uint64_t unreachable_blocks(struct sim_node *node, struct sim_node *witness,
                                   const char *name)
{
    struct fs_ref file;

    CHECK_EQUAL(reserve(node, name, 2 * size_of(node)), -ENOSPC);
    uint64_t left = sim_free_blocks(node);
    CHECK_EQUAL(sim_lookup(witness, fs_root(witness->fs), name, &file), 0);
    CHECK_EQUAL(sim_unlink(witness, fs_root(witness->fs), name), 0);
    CHECK(sim_free_blocks(node) > left);
    return left;
}

static void fill_up(struct sim_node *node, struct sim_node *witness, const char *name)
{
    CHECK(unreachable_blocks(node, witness, name) < NEAR_ZERO);
}

static void a_full_volume_grows_for_every_node_at_once(void)
{
    struct sim_cluster *cluster = cluster_of(3, 4, 0);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1], *c = &cluster->nodes[2];
    struct fs_ref file = sim_create(c, fs_root(c->fs), "later");
    uint64_t before = sim_free_blocks(a);

    CHECK_EQUAL(reserve(b, "filler", SMALL), -ENOSPC);
    sim_disk_grow(cluster->disk, LARGE);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true, .bytes = SMALL + MIB}), 0);
    CHECK_EQUAL(sim_fill(c, file, 0, 256 * KIB), 0);
    CHECK_EQUAL(sim_tune(b, (struct fs_tuning){.grow = true}), 0);
    for (unsigned i = 0; i < 3; i++)
        CHECK_EQUAL(size_of(&cluster->nodes[i]), LARGE);
    fill_up(c, a, "rest");
    CHECK_EQUAL(sim_unlink(a, fs_root(a->fs), "filler"), 0);
    sim_truncate(c, file, 0);
    CHECK_EQUAL(sim_free_blocks(b), before + (LARGE - SMALL) / BLOCK_BYTES);
    sim_cluster_finish(cluster);
}

static void growth_adds_regions_and_superblock_copies(void)
{
    struct sim_cluster *cluster = cluster_of(2, 4, 0);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1];
    char block[BLOCK_BYTES];
    const char *fault;

    sim_disk_grow(cluster->disk, HUGE_DISK);
    uint64_t within_head = (REGION_BLOCKS + 100) * BLOCK_BYTES;
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true, .bytes = within_head}), 0);
    CHECK_EQUAL(size_of(b), REGION_BLOCKS * BLOCK_BYTES);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true}), 0);
    for (unsigned copy = 0; copy < 4; copy++) {
        sim_disk_peek(cluster->disk, super_id(copy).address, block, sizeof(block));
        CHECK_EQUAL(super_check(block, copy, &fault), 0);
        CHECK_EQUAL(get64(((struct disk_super *)block)->blocks), HUGE_DISK / BLOCK_BYTES);
    }
    fill_up(b, a, "all");
    sim_cluster_finish(cluster);
}

static int fail_to_measure(void *context, const struct io *io)
{
    return io->type == IO_MEASURE ? -EIO : 0;
}

static void growth_is_refused_unless_every_node_sees_the_space(void)
{
    struct sim_cluster *cluster = cluster_of(3, 4, 0);
    struct sim_node *a = &cluster->nodes[0], *blind = &cluster->nodes[2];
    struct sim_request request = {.tuning.grow = true};

    sim_disk_grow(cluster->disk, LARGE);
    blind->port->fault = fail_to_measure;
    sim_start_tune(a, &request);
    CHECK_EQUAL(sim_await(a, &request), -ENOSPC);
    CHECK(strstr(request.request.cause, "node 3"));
    CHECK_EQUAL(size_of(a), SMALL);
    fill_up(a, blind, "all");

    blind->port->fault = NULL;
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true}), 0);
    CHECK_EQUAL(size_of(blind), LARGE);
    sim_cluster_finish(cluster);
}

static int hide_superblock(void *context, const struct io *io)
{
    return io->type == IO_READ && !io->offset ? -EIO : 0;
}

static void nothing_new_is_used_while_a_node_lags(void)
{
    struct sim_cluster *cluster = cluster_of(2, 2, 0);
    struct sim_node *a = &cluster->nodes[0], *slow = &cluster->nodes[1], *c = &cluster->nodes[2];

    sim_disk_grow(cluster->disk, LARGE);
    sim_remount(slow);
    slow->port->fault = hide_superblock;
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true, .slots = 3}), -ETIMEDOUT);
    CHECK_EQUAL(size_of(a), LARGE);
    CHECK_EQUAL(reserve(a, "too much", SMALL), -ENOSPC);
    CHECK_EQUAL(sim_unlink(slow, fs_root(slow->fs), "too much"), 0);
    CHECK_EQUAL(sim_mount(c), -ETIMEDOUT);

    slow->port->fault = NULL;
    CHECK_EQUAL(sim_mount(c), 0);
    fill_up(c, slow, "all");
    sim_cluster_finish(cluster);
}

static void a_lagging_node_changes_every_copy_of_a_limit(void)
{
    struct sim_cluster_options options = {
        .nodes = 3, .mkfs = {.slots = 2, .features = FEATURE_QUOTA | FEATURE_INODE_FLAGS}};
    struct sim_cluster *cluster = sim_cluster_mounted(&options, 2);
    struct sim_node *a = &cluster->nodes[0], *slow = &cluster->nodes[1], *c = &cluster->nodes[2];
    struct fs_ref top = sim_mkdir(a, fs_root(a->fs), "top");

    /* A node's first change of a limit would wait for the others. */
    sim_limit(a, QUOTA_USER, 1, 1, 0);
    sim_limit(slow, QUOTA_USER, 2, 1, 0);
    slow->port->fault = hide_superblock;
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.slots = 3}), -ETIMEDOUT);
    sim_limit_tree(a, top, 8 * MIB / BLOCK_BYTES, 0);
    sim_limit_tree(slow, top, MIB / BLOCK_BYTES, 0);

    slow->port->fault = NULL;
    CHECK_EQUAL(sim_mount(c), 0);
    CHECK_EQUAL(sim_fill(c, sim_create(c, top, "file"), 0, 2 * MIB), -EDQUOT);
    sim_cluster_finish(cluster);
}

static void added_slots_take_mounts_that_can_be_recovered(void)
{
    struct sim_cluster *cluster = cluster_of(2, 2, 0);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1], *c = &cluster->nodes[2];
    uint64_t before = sim_free_blocks(a);

    CHECK_EQUAL(sim_mount(c), -EUSERS);
    CHECK_EQUAL(sim_tune(b, (struct fs_tuning){.slots = 5}), 0);
    CHECK_EQUAL(slots_of(a), 5);
    CHECK_EQUAL(sim_free_blocks(a), before - 3 * SLOT_BLOCKS);
    for (unsigned i = 2; i < 5; i++)
        CHECK_EQUAL(sim_mount(&cluster->nodes[i]), 0);

    struct sim_diary diary = sim_diary_begin(c, "diary");
    for (unsigned i = 0; i < 5; i++)
        CHECK(sim_diary_add(c, &diary));
    sim_kill(c);
    sim_diary_check(a, &diary);
    sim_cluster_finish(cluster);
}

static void a_journal_is_made_of_pieces_if_need_be(void)
{
    struct sim_cluster *cluster = cluster_of(1, 1, 0);
    struct sim_node *a = &cluster->nodes[0];
    struct fs_ref file;

    CHECK_EQUAL(reserve(a, "filler", SMALL), -ENOSPC);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.slots = 2}), -ENOSPC);
    CHECK_EQUAL(sim_lookup(a, fs_root(a->fs), "filler", &file), 0);
    for (uint64_t hole = 128 * KIB; hole <= 512 * KIB; hole *= 4) {
        for (uint64_t i = 1; i <= 100; i++) {
            struct fs_fallocate punch = {.mode = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE,
                                         .offset = i * MIB,
                                         .length = hole};
            CHECK_EQUAL(
                call_run(a,
                         &(struct call){.kind = CALL_FALLOCATE, .ref = file, .fallocate = punch}),
                0);
        }
        CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.slots = 2}), hole < 512 * KIB ? -ENOSPC : 0);
    }
    CHECK_EQUAL(sim_mount(&cluster->nodes[1]), 0);
    sim_extract(&cluster->nodes[1], "tree", 100);
    sim_cluster_finish(cluster);
}

static void bad_requests_change_nothing(void)
{
    struct sim_cluster *cluster = cluster_of(1, 4, 0);
    struct sim_node *a = &cluster->nodes[0], *reader = &cluster->nodes[1];
    char label[65] = {0};

    memset(label, 'x', sizeof(label) - 1);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true, .bytes = LARGE}), -ENOSPC);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true, .bytes = MIB}), -EINVAL);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.slots = 3, .label = "new"}), -EINVAL);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.slots = MAX_SLOTS + 1}), -EINVAL);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.slots = MAX_SLOTS, .label = "new"}), -ENOSPC);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.label = label}), -EINVAL);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true, .slots = 4, .label = ""}), 0);
    cluster->config.read_only = true;
    CHECK_EQUAL(sim_mount(reader), 0);
    CHECK_EQUAL(sim_tune(reader, (struct fs_tuning){.label = "new"}), -EROFS);
    CHECK_EQUAL(get64(fs_super(reader->fs)->revision), 1);

    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.label = label + 1}), 0);
    CHECK(!strcmp(fs_super(reader->fs)->label, label + 1));
    sim_cluster_finish(cluster);
}

static void rival_changes_and_mounts_all_take_effect(void)
{
    for (uint64_t seed = 1; seed <= 8; seed++) {
        struct sim_cluster *cluster = cluster_of(3, 4, unit_seed() * 100 + seed);
        struct sim_node *late = &cluster->nodes[3];
        struct sim_request requests[] = {
            {.tuning.grow = true},
            {.tuning.slots = 6},
            {.tuning.label = "new"},
            {.tuning = {.expected_files = 7, .expected_file_size = 9000}},
        };

        CHECK_EQUAL(sim_mount_begin(late), 0); /* it has measured the disk before it grew */
        sim_disk_grow(cluster->disk, LARGE);
        for (unsigned i = 0; i < ARRAY_SIZE(requests); i++) {
            sim_start_tune(&cluster->nodes[(i + seed) % 3], &requests[i]);
            sim_time_run(&cluster->time, random_below(&cluster->time.random, 2 * MILLISECOND));
        }
        for (unsigned i = 0; i < ARRAY_SIZE(requests); i++)
            CHECK_EQUAL(sim_await(late, &requests[i]), 0);
        CHECK(sim_time_await(&cluster->time, &late->settled, 60 * SECOND) && !late->failure);
        for (unsigned i = 0; i < 4; i++) {
            const struct disk_super *super = fs_super(cluster->nodes[i].fs);
            CHECK(size_of(&cluster->nodes[i]) == LARGE && get32(super->slot_count) == 6);
            CHECK(!strcmp(super->label, "new") && get32(super->expected_files) == 7 &&
                  get32(super->expected_file_size) == 9000);
        }
        fill_up(late, &cluster->nodes[0], "all");
        sim_cluster_finish(cluster);
    }
}

static void a_mount_that_read_the_old_uuid_is_refused(void)
{
    struct sim_cluster *cluster = cluster_of(1, 4, 0);
    struct sim_node *a = &cluster->nodes[0];
    const uint8_t uuid[16] = {1, 2, 3};

    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.uuid = uuid}), 0);
    struct disk_super changed = *fs_super(a->fs);
    CHECK(!memcmp(changed.uuid, uuid, sizeof(uuid)));
    CHECK_EQUAL(sim_unmount(a), 0);
    CHECK_EQUAL(sim_mount(a), -EUCLEAN);
    cluster->config.super = changed;
    CHECK_EQUAL(sim_mount(a), 0);
    sim_cluster_finish(cluster);
}

static int fail_write_at(void *offset, const struct io *io)
{
    return io->type == IO_WRITE && io->offset == *(uint64_t *)offset ? -EIO : 0;
}

static void only_a_failed_write_of_the_primary_stops_the_mount(void)
{
    struct sim_cluster *cluster = cluster_of(2, 4, 0);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1];
    uint64_t offsets[] = {bitmap_id(3).address, super_id(1).address, super_id(0).address};

    sim_disk_grow(cluster->disk, LARGE);
    a->port->fault = fail_write_at;
    for (unsigned i = 0; i < ARRAY_SIZE(offsets); i++) {
        a->port->fault_context = &offsets[i];
        CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.grow = true}), -EIO);
        CHECK_EQUAL(a->failure, offsets[i] ? 0 : -EIO);
    }
    sim_kill(a);
    CHECK_EQUAL(sim_tune(b, (struct fs_tuning){.grow = true}), 0);
    CHECK_EQUAL(size_of(b), LARGE);
    sim_cluster_finish(cluster);
}

/* ---- A crash at each write */

/* What fsck would work from if the primary were lost right now. */
static void check_copy_is_not_behind(struct sim_cluster *cluster)
{
    union {
        struct disk_super super;
        char block[BLOCK_BYTES];
    } copies[2];
    const char *fault;

    for (unsigned copy = 0; copy < 2; copy++) {
        sim_disk_peek(cluster->disk, super_id(copy).address, &copies[copy], BLOCK_BYTES);
        CHECK_EQUAL(super_check(&copies[copy], copy, &fault), 0);
    }
    CHECK(get64(copies[1].super.revision) >= get64(copies[0].super.revision));
}

/* Returns whether there was a crash. Counts it by whether the volume had changed by then. */
static bool crash_once(struct fs_tuning tuning, enum sim_mishap mishap, unsigned command,
                       unsigned outcomes[2])
{
    struct sim_cluster *cluster = cluster_of(2, 2, unit_seed() * 1000 + command);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1], *c = &cluster->nodes[2];
    struct sim_request request = {.tuning = tuning};

    sim_disk_grow(cluster->disk, LARGE);
    bool crashed = sim_interrupt(cluster, sim_start_tune, &request, mishap, command);
    check_copy_is_not_behind(cluster);
    CHECK(!memcmp(&fs_super(a->fs)->revision, &fs_super(b->fs)->revision, sizeof(le64)));
    outcomes[get64(fs_super(a->fs)->revision) > 1] += crashed;

    /* New blocks come into use with the heartbeat that shows the dead mount's slot free. */
    sim_time_run(&cluster->time, HEARTBEAT_SECONDS * SECOND);
    uint64_t set_aside = tuning.slots ? SLOT_BLOCKS : 0;
    CHECK(unreachable_blocks(b, a, "as it is") < NEAR_ZERO + set_aside);

    CHECK_EQUAL(sim_tune(b, tuning), 0);
    CHECK_EQUAL(size_of(a), tuning.grow ? LARGE : SMALL);
    CHECK_EQUAL(slots_of(a), MAX(tuning.slots, 2));
    CHECK(!strcmp(fs_super(a->fs)->label, tuning.label ? tuning.label : ""));
    if (tuning.slots)
        CHECK_EQUAL(sim_mount(c), 0);
    fill_up(tuning.slots ? c : a, b, "all");
    sim_cluster_finish(cluster);
    return crashed;
}

static void crash_at_each_write(struct fs_tuning tuning)
{
    for (unsigned mishap = 0; mishap < SIM_MISHAPS; mishap++) {
        unsigned outcomes[2] = {0};
        for (unsigned command = 1; crash_once(tuning, mishap, command, outcomes);)
            command++;
        printf("%u crashes before the change and %u after; ", outcomes[0], outcomes[1]);
        CHECK(outcomes[0] && outcomes[1]);
    }
}

static void growing_survives_a_crash_at_each_write(void)
{
    crash_at_each_write((struct fs_tuning){.grow = true});
}

static void adding_slots_survives_a_crash_at_each_write(void)
{
    crash_at_each_write((struct fs_tuning){.slots = 4});
}

static void relabelling_survives_a_crash_at_each_write(void)
{
    crash_at_each_write((struct fs_tuning){.label = "new"});
}

UNIT_MAIN(TEST(a_full_volume_grows_for_every_node_at_once),
          TEST(growth_adds_regions_and_superblock_copies),
          TEST(growth_is_refused_unless_every_node_sees_the_space),
          TEST(nothing_new_is_used_while_a_node_lags),
          TEST(a_lagging_node_changes_every_copy_of_a_limit),
          TEST(added_slots_take_mounts_that_can_be_recovered),
          TEST(a_journal_is_made_of_pieces_if_need_be), TEST(bad_requests_change_nothing),
          TEST(rival_changes_and_mounts_all_take_effect),
          TEST(a_mount_that_read_the_old_uuid_is_refused),
          TEST(only_a_failed_write_of_the_primary_stops_the_mount),
          TEST(growing_survives_a_crash_at_each_write),
          TEST(adding_slots_survives_a_crash_at_each_write),
          TEST(relabelling_survives_a_crash_at_each_write))
