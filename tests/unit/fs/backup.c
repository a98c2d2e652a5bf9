/* Freezes and snapshot mounts, at moments that the simulator seldom meets. */
#include <string.h>

#include "tests/support/sim_backup.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/unit.h"

#define LONG (3600 * SECOND)

static struct sim_cluster *mounted(unsigned count)
{
    return sim_cluster_mounted(&(struct sim_cluster_options){.nodes = 3}, count);
}

static void start_mkdir(struct sim_node *node, struct call *call, const char *name)
{
    *call = (struct call){CALL_CREATE, .name = {fs_root(node->fs), name}, .new.mode = S_IFDIR};
    call_start(node, call);
}

static void await_call(struct sim_node *node, struct call *call)
{
    CHECK(sim_time_await(&node->cluster->time, &call->finished, 60 * SECOND));
    CHECK_EQUAL(call->result, 0);
}

static uint64_t all_writes(const struct sim_cluster *cluster)
{
    uint64_t writes = 0;

    for (unsigned i = 0; i < cluster->node_count; i++)
        writes += cluster->nodes[i].fs ? sim_io(&cluster->nodes[i]).writes : 0;
    return writes;
}

static void count_discard(void *count, const struct io *io)
{
    *(unsigned *)count += io->type == IO_DISCARD;
}

static void background_work_waits_and_reads_go_on(void)
{
    struct sim_cluster *cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2});
    struct sim_node *a = cluster->nodes, *b = a + 1;
    struct sim_request trim = {0}, tune = {.tuning.label = "later"};
    unsigned discards = 0;
    uint64_t id;

    cluster->config.relatime = true;
    CHECK(!sim_mount(a) && !sim_mount(b));
    struct fs_ref tree = sim_extract(b, "tree", 50), orphan = sim_create(b, tree, "orphan");
    sim_open(b, orphan);
    CHECK(!sim_fill(b, orphan, 0, MIB) && !sim_unlink(b, tree, "orphan"));
    b->port->device.discard_limit = 64 * KIB;
    b->port->device.trace = count_discard;
    b->port->device.trace_context = &discards;
    sim_start_trim(b, &trim);
    while (!discards)
        sim_time_step(&cluster->time, NEVER);

    CHECK_EQUAL(sim_freeze(a, LONG, &id), 0);
    uint64_t writes = all_writes(cluster), discarded = discards, bytes = 0;
    struct call held;
    sim_close(b, orphan);
    sim_start_tune(a, &tune);
    start_mkdir(b, &held, "held");
    CHECK_EQUAL(sim_read_tree(a, tree, &bytes), 50);
    CHECK_EQUAL(sim_read_tree(b, tree, &bytes), 50);
    CHECK_EQUAL(sim_list(a, fs_root(a->fs), NULL, NULL), 1);
    sim_time_run(&cluster->time, 100 * SECOND);
    CHECK(!held.finished && !tune.finished && !trim.finished);
    CHECK_EQUAL(all_writes(cluster), writes);
    CHECK_EQUAL(discards, discarded);

    CHECK_EQUAL(sim_thaw(b, id), 0);
    await_call(b, &held);
    CHECK(!sim_await(b, &trim) && !sim_await(a, &tune));
    sim_cluster_finish(cluster);
}

static void freezes_follow_each_other_at_once(void)
{
    struct sim_cluster *cluster = mounted(3);
    uint32_t node_id;
    uint64_t id;

    for (unsigned turn = 0; turn < 27; turn++) {
        struct sim_node *thawer = &cluster->nodes[turn / 3 % 3];
        CHECK_EQUAL(sim_freeze(&cluster->nodes[turn % 3], LONG, &id), 0);
        CHECK(fs_is_frozen(thawer->fs, &node_id) && node_id == turn % 3 + 1);
        CHECK_EQUAL(sim_thaw(thawer, id), 0);
        CHECK(!fs_is_frozen(thawer->fs, &node_id));
    }
    sim_cluster_finish(cluster);
}

/* The others have recovered it and gone on, and its time limit has not run out. */
static void a_node_that_is_cut_off_cannot_vouch_for_its_freeze(void)
{
    struct sim_cluster *cluster = mounted(3);
    struct sim_node *a = cluster->nodes, *b = a + 1;
    uint64_t id;

    CHECK_EQUAL(sim_freeze(a, LONG, &id), 0);
    sim_network_move(cluster->network, a->id, 1);
    a->port->stalled_until = cluster->time.now + LONG;
    sim_create(b, fs_root(b->fs), "made");
    CHECK(sim_thaw(a, id));
    CHECK(sim_thaw(b, id));
    sim_cluster_destroy(cluster);
}

static void an_old_mount_is_refused_or_breaks_the_freeze(void)
{
    struct sim_cluster *cluster = mounted(2);
    struct sim_node *a = cluster->nodes, *old = a + 2;
    uint64_t id;

    CHECK_EQUAL(sim_freeze(a, LONG, &id), 0);
    cluster->config.protocol = DLM_PROTOCOL_1;
    CHECK_EQUAL(sim_mount(old), 0);
    sim_create(old, fs_root(old->fs), "made");
    CHECK_EQUAL(sim_unmount(old), 0);
    CHECK_EQUAL(sim_thaw(a, id), -ENOENT);
    CHECK_EQUAL(sim_mount(old), 0);
    CHECK_EQUAL(sim_freeze(a, LONG, &id), -EOPNOTSUPP);
    sim_cluster_finish(cluster);
}

/* The freeze reaches the node at each moment of its unmount in turn, which a slow disk draws out.
 */
static void an_unmount_does_not_wait_for_the_thaw(void)
{
    for (uint64_t delay = 0; delay < 5 * MILLISECOND; delay += MILLISECOND / 4) {
        struct sim_cluster *cluster = mounted(3);
        struct sim_node *a = cluster->nodes, *b = a + 1;
        uint64_t id;

        struct fs_ref tree = sim_extract(b, "tree", 20);
        sim_remount(b);
        sim_empty(b, tree);
        sim_unmount_begin(b);
        sim_time_run(&cluster->time, delay);
        b->port->stalled_until = cluster->time.now + SECOND;
        CHECK_EQUAL(sim_freeze(a, LONG, &id), 0);
        CHECK(sim_time_await(&cluster->time, &b->settled, 5 * SECOND) && !b->failure);
        sim_kill(b);
        CHECK_EQUAL(sim_thaw(a, id), 0);
        sim_cluster_finish(cluster);
    }
}

static void a_node_that_does_not_write_back_fails_the_freeze(void)
{
    struct sim_cluster *cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2});
    struct sim_node *a = cluster->nodes, *b = a + 1;
    uint32_t node_id;
    uint64_t id;

    cluster->config.stall_timeout = NEVER;
    CHECK(!sim_mount(a) && !sim_mount(b));
    b->port->stalled_until = cluster->time.now + 90 * SECOND;
    CHECK(sim_freeze(a, LONG, &id));
    sim_time_run(&cluster->time, 40 * SECOND);
    CHECK(!fs_is_frozen(a->fs, &node_id) && !fs_is_frozen(b->fs, &node_id));
    sim_create(b, sim_mkdir(a, fs_root(a->fs), "after"), "file");
    sim_cluster_finish(cluster);
}

/* ---- Snapshot mounts */

static void a_snapshot_mount_is_refused_beside_a_mount_or_past_its_budget(void)
{
    struct sim_cluster *cluster = mounted(1);
    struct sim_node *a = cluster->nodes;
    struct sim_snapshot snapshot;

    CHECK_EQUAL(sim_snapshot_mount(&snapshot, a + 1, MIB), -EBUSY);
    CHECK_EQUAL(sim_snapshot_end(&snapshot), 0);
    sim_sync(a, sim_extract(a, "tree", 100));
    sim_kill(a);
    CHECK_EQUAL(sim_snapshot_mount(&snapshot, a + 1, 100), -ENOMEM);
    CHECK_EQUAL(sim_snapshot_end(&snapshot), 0);
    sim_cluster_destroy(cluster);
}

/* The other mount comes, writes and goes between two of the snapshot mount's heartbeats. */
static void a_snapshot_mount_never_shows_a_later_write(void)
{
    struct sim_cluster *cluster = mounted(1);
    struct sim_node *a = cluster->nodes, *b = a + 1;
    struct sim_snapshot snapshot;
    char bytes[BLOCK_BYTES];

    struct fs_ref file = sim_create(a, fs_root(a->fs), "file");
    CHECK(!sim_fill(a, file, 0, MIB) && !sim_unmount(a));
    CHECK_EQUAL(sim_snapshot_mount(&snapshot, b, MIB), 0);
    sim_stat(b, file);
    sim_time_run(&cluster->time, 100 * MILLISECOND);
    snapshot.disk.clock.frozen = true;
    CHECK(!sim_mount(a) && !sim_write(a, file, 0, "later", 5) && !sim_unmount(a));
    snapshot.disk.clock.frozen = false;

    struct call read = {CALL_READ, file, .buffer = bytes, .read.length = sizeof(bytes)};
    CHECK(fs_lease_end(b->fs) > cluster->time.now);
    CHECK_EQUAL(call_run(b, &read), -EIO);
    sim_time_run(&cluster->time, 2 * SECOND);
    CHECK_EQUAL(b->failure, -EIO);
    CHECK_EQUAL(sim_snapshot_end(&snapshot), 0);
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(background_work_waits_and_reads_go_on), TEST(freezes_follow_each_other_at_once),
          TEST(a_node_that_is_cut_off_cannot_vouch_for_its_freeze),
          TEST(an_old_mount_is_refused_or_breaks_the_freeze),
          TEST(an_unmount_does_not_wait_for_the_thaw),
          TEST(a_node_that_does_not_write_back_fails_the_freeze),
          TEST(a_snapshot_mount_is_refused_beside_a_mount_or_past_its_budget),
          TEST(a_snapshot_mount_never_shows_a_later_write))
