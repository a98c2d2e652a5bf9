/* Named features, and mounts that differ in what they support. */
#include <string.h>

#include "base/log.h"
#include "format/features.h"
#include "format/superblock.h"
#include "fs/status.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/unit.h"

#define UNKNOWN_FEATURE (UINT64_C(1) << 63)

static const struct fs_tuning enable = {.enable = FEATURE_LOCK_V2},
                              disable = {.disable = FEATURE_LOCK_V2};

static struct sim_cluster *cluster_of(unsigned mounts, uint64_t features, uint64_t seed)
{
    return sim_cluster_mounted(
        &(struct sim_cluster_options){.nodes = 3, .mkfs.features = features, .seed = seed}, mounts);
}

static int begin_old_mount(struct sim_node *node)
{
    node->cluster->config.protocol = DLM_PROTOCOL_1;
    int err = sim_mount_begin(node);
    node->cluster->config.protocol = 0;
    return err;
}

static int await_mount(struct sim_node *node)
{
    CHECK(sim_time_await(&node->cluster->time, &node->settled, 60 * SECOND));
    int err = node->failure;
    if (err)
        sim_kill(node);
    return err;
}

static int mount_old(struct sim_node *node)
{
    CHECK_EQUAL(begin_old_mount(node), 0);
    return await_mount(node);
}

static uint64_t features_of(const struct sim_node *node)
{
    return get64(fs_super(node->fs)->incompat);
}

static bool parses_to(const char *list, uint64_t before, uint64_t after)
{
    return !features_parse(list, &before) && before == after;
}

static void lists_are_read_as_people_type_them(void)
{
    static const char *const bad[] = {"", ",", "^", "lock", "lock_v22", "^none", "lock_v2,other"};
    uint64_t features = 0;

    CHECK(parses_to("lock_v2", 0, FEATURE_LOCK_V2));
    CHECK(parses_to(" LOCK-v2, lock_v2,", 0, FEATURE_LOCK_V2));
    CHECK(parses_to("^lock_v2", FEATURE_LOCK_V2, 0));
    CHECK(parses_to("lock_v2 None", 0, 0));
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        CHECK_EQUAL(features_parse(bad[i], &features), -EINVAL);
    CHECK(strstr(log_last_error(), "'other': this version knows lock_v2"));
}

static void every_known_feature_has_a_name(void)
{
    for (unsigned bit = 0; bit < 64; bit++)
        CHECK_EQUAL(feature_name(bit) != NULL, KNOWN_INCOMPAT >> bit & 1);
    CHECK(parses_to(features_text(KNOWN_INCOMPAT).text, 0, KNOWN_INCOMPAT));
    CHECK(!strcmp(features_text(FEATURE_LOCK_V2 | UNKNOWN_FEATURE).text, "lock_v2, bit 63"));
    CHECK(strlen(features_text(UINT64_MAX).text) < sizeof(struct features_text));
}

static void a_volume_gains_no_feature_unasked(void)
{
    struct sim_cluster *cluster = cluster_of(2, 0, 0);
    struct sim_node *a = &cluster->nodes[0];

    sim_extract(a, "tree", 20);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.label = "new", .slots = 5}), 0);
    CHECK_EQUAL(features_of(a), 0);
    CHECK_EQUAL(mount_old(&cluster->nodes[2]), 0);
    sim_cluster_finish(cluster);
}

static void a_feature_waits_for_every_mount_and_then_keeps_old_ones_out(void)
{
    struct sim_cluster *cluster = cluster_of(2, 0, 0);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1], *old = &cluster->nodes[2];
    struct sim_request request = {.tuning = enable};

    CHECK_EQUAL(mount_old(old), 0);
    sim_start_tune(a, &request);
    CHECK_EQUAL(sim_await(a, &request), -EOPNOTSUPP);
    CHECK(strstr(request.request.cause, "node 3") && strstr(request.request.cause, "lock_v2"));
    CHECK_EQUAL(features_of(a), 0);

    CHECK_EQUAL(sim_unmount(old), 0);
    sim_time_run(&cluster->time, SECOND);
    CHECK_EQUAL(sim_tune(a, enable), 0);
    CHECK_EQUAL(features_of(b), FEATURE_LOCK_V2);
    CHECK_EQUAL(mount_old(old), -EUCLEAN);
    CHECK(strstr(log_last_error(), "need a later shoal"));
    CHECK_EQUAL(dlm_protocol(fs_dlm(b->fs)), DLM_PROTOCOL_2);

    CHECK_EQUAL(sim_tune(b, disable), 0);
    CHECK_EQUAL(features_of(a), 0);
    CHECK_EQUAL(mount_old(old), 0);
    sim_cluster_finish(cluster);
}

static void what_no_mount_knows_is_neither_enabled_nor_disabled(void)
{
    struct sim_cluster *cluster = cluster_of(1, FEATURE_LOCK_V2, 0);
    struct sim_node *a = &cluster->nodes[0];

    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.enable = UNKNOWN_FEATURE}), -EOPNOTSUPP);
    CHECK_EQUAL(sim_tune(a, (struct fs_tuning){.disable = UNKNOWN_FEATURE}), -EINVAL);
    CHECK_EQUAL(sim_tune(a, enable), 0);
    CHECK_EQUAL(features_of(a), FEATURE_LOCK_V2);
    CHECK_EQUAL(get64(fs_super(a->fs)->revision), 1);
    sim_cluster_finish(cluster);
}

static void of_a_feature_and_an_old_mount_never_both_succeed(void)
{
    unsigned mounts = 0, enablings = 0;

    for (int64_t lead = -20; lead <= 20; lead++) {
        struct sim_cluster *cluster = cluster_of(2, 0, unit_seed() * 100 + 50 + lead);
        struct sim_node *a = &cluster->nodes[0], *old = &cluster->nodes[2];
        struct sim_request request = {.tuning = enable};

        if (lead < 0)
            sim_start_tune(a, &request);
        else
            CHECK_EQUAL(begin_old_mount(old), 0);
        sim_time_run(&cluster->time, lead * lead * 20 * MICROSECOND);
        if (lead < 0)
            CHECK_EQUAL(begin_old_mount(old), 0);
        else
            sim_start_tune(a, &request);

        bool enabled = !sim_await(a, &request), mounted = !await_mount(old);
        CHECK(enabled != mounted);
        mounts += mounted;
        enablings += enabled;
        sim_extract(&cluster->nodes[1], "tree", 5);
        sim_cluster_finish(cluster);
    }
    CHECK(mounts && enablings);
}

static void enabling_survives_a_crash_at_each_write(void)
{
    for (unsigned mishap = 0; mishap < SIM_MISHAPS; mishap++) {
        unsigned outcomes[2] = {0};
        for (unsigned command = 1, crashed = true; crashed; command++) {
            struct sim_cluster *cluster = cluster_of(2, 0, unit_seed() * 1000 + command);
            struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1];
            struct sim_request request = {.tuning = enable};

            crashed = sim_interrupt(cluster, sim_start_tune, &request, mishap, command);
            CHECK_EQUAL(features_of(a), features_of(b));
            outcomes[features_of(a) != 0] += crashed;
            CHECK_EQUAL(mount_old(&cluster->nodes[2]), features_of(a) ? -EUCLEAN : 0);
            sim_cluster_finish(cluster);
        }
        CHECK(outcomes[0] && outcomes[1]);
    }
}

static void status_gives_the_protocol_of_each_member(void)
{
    struct sim_cluster *cluster = cluster_of(1, 0, 0);
    struct fs_status status;

    CHECK_EQUAL(mount_old(&cluster->nodes[1]), 0);
    sim_time_run(&cluster->time, 2 * SECOND);
    CHECK(fs_status(cluster->nodes[0].fs, &status));
    CHECK_EQUAL(status.protocol, DLM_PROTOCOL_1);
    CHECK_EQUAL(status.members[0].protocol, DLM_PROTOCOL_NEWEST);
    CHECK_EQUAL(status.members[1].protocol, DLM_PROTOCOL_1);
    sim_cluster_finish(cluster);
}

/* ---- Superblocks that a mount rejects */

static void add_unknown_feature(struct disk_super *super)
{
    super->incompat = to_le64(UNKNOWN_FEATURE);
}

static void add_unknown_ro_feature(struct disk_super *super)
{
    super->ro_compat = to_le64(UNKNOWN_FEATURE);
}

static void change_uuid(struct disk_super *super)
{
    super->uuid[0] ^= 1;
}

static void go_back_in_time(struct disk_super *super)
{
    super->revision = to_le64(0);
}

static void damage(struct disk_super *super)
{
    super->slot_count = to_le32(0);
}

static void a_mount_stops_at_a_superblock_that_it_rejects(void)
{
    static const struct {
        void (*change)(struct disk_super *super);
        const char *cause;
    } cases[] = {
        {add_unknown_feature, "need a later shoal"},
        {add_unknown_ro_feature, "can only read"},
        {change_uuid, "another identity"},
        {go_back_in_time, "older"},
        {damage, "slot count"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct sim_cluster *cluster = cluster_of(1, 0, 0);
        struct sim_node *a = &cluster->nodes[0];
        struct disk_super super = *fs_super(a->fs);
        char block[BLOCK_BYTES];

        cases[i].change(&super);
        super_make_copy(&super, 0, block);
        sim_disk_poke(cluster->disk, 0, block, sizeof(block));
        sim_time_run(&cluster->time, 11 * SECOND);
        CHECK_EQUAL(a->failure, -EUCLEAN);
        CHECK(strstr(log_last_error(), cases[i].cause));
        sim_cluster_destroy(cluster);
    }
}

struct tearing {
    struct sim_disk *disk;
    unsigned reads;
};

/* Flips a byte of the superblock as the first read of it begins, and back for the second. */
static int tear_first_read(void *context, const struct io *io)
{
    struct tearing *tearing = context;
    uint8_t block[BLOCK_BYTES];

    if (io->type != IO_READ || io->offset || tearing->reads++ >= 2)
        return 0;
    sim_disk_peek(tearing->disk, 0, block, sizeof(block));
    block[offsetof(struct disk_super, label)] ^= 1;
    sim_disk_poke(tearing->disk, 0, block, sizeof(block));
    return 0;
}

static void one_torn_read_stops_nothing(void)
{
    struct sim_cluster *cluster = cluster_of(1, 0, 0);
    struct sim_node *a = &cluster->nodes[0];
    struct tearing tearing = {.disk = cluster->disk};

    a->port->fault = tear_first_read;
    a->port->fault_context = &tearing;
    sim_time_run(&cluster->time, 11 * SECOND);
    CHECK_EQUAL(tearing.reads, 2);
    CHECK_EQUAL(a->failure, 0);
    sim_cluster_finish(cluster);
}

static void flags_wait_until_every_mount_knows_the_feature(void)
{
    struct sim_cluster *cluster = cluster_of(2, 0, 0);
    struct sim_node *a = &cluster->nodes[0], *b = &cluster->nodes[1];
    struct fs_ref file = sim_create(a, fs_root(a->fs), "file");
    struct sim_request request = {.tuning.enable = FEATURE_INODE_FLAGS};
    int err;

    CHECK_EQUAL(sim_set_flags(a, file, INODE_IMMUTABLE, 0), -EOPNOTSUPP);
    sim_start_tune(a, &request);
    while ((err = sim_set_flags(a, file, INODE_IMMUTABLE, 0)) == -EOPNOTSUPP || err == -EAGAIN)
        CHECK(!request.finished);
    CHECK_EQUAL(err, 0);
    CHECK_EQUAL(features_of(b), FEATURE_INODE_FLAGS);
    CHECK_EQUAL(sim_unlink(b, fs_root(b->fs), "file"), -EPERM);
    CHECK_EQUAL(sim_await(a, &request), 0);
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(flags_wait_until_every_mount_knows_the_feature),
          TEST(lists_are_read_as_people_type_them), TEST(every_known_feature_has_a_name),
          TEST(a_volume_gains_no_feature_unasked),
          TEST(a_feature_waits_for_every_mount_and_then_keeps_old_ones_out),
          TEST(what_no_mount_knows_is_neither_enabled_nor_disabled),
          TEST(of_a_feature_and_an_old_mount_never_both_succeed),
          TEST(enabling_survives_a_crash_at_each_write),
          TEST(status_gives_the_protocol_of_each_member),
          TEST(a_mount_stops_at_a_superblock_that_it_rejects), TEST(one_torn_read_stops_nothing))
