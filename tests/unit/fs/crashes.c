/* Faults at chosen moments, of kinds that the simulator hits upon only now and then. */
#include <stdlib.h>

#include "fs/mount/recovery.h"
#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

static struct sim_cluster *cluster;
static struct sim_node *first, *second;

static void begin(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2});
    first = &cluster->nodes[0];
    second = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(first), 0);
}

static struct fs_ref make_synced(struct sim_node *node, const char *name)
{
    struct fs_ref file = sim_create(node, fs_root(node->fs), name);

    sim_sync(node, file);
    return file;
}

/* Leaves a journal to be replayed, and the two nodes apart, each with quorum. */
static void crash_and_split(void)
{
    begin();
    make_synced(first, "before");
    sim_power_cut(cluster);
    sim_network_move(cluster->network, second->id, 1);
    sim_time_run(&cluster->time, 10 * SECOND);
}

static void only_one_side_recovers_from_an_outage(void)
{
    for (uint64_t lead = 0; lead < 5 * SECOND; lead = 4 * lead + 100 * MICROSECOND) {
        crash_and_split();
        CHECK_EQUAL(sim_mount_begin(first), 0);
        sim_time_run(&cluster->time, lead);
        CHECK_EQUAL(sim_mount_begin(second), 0);
        sim_time_run(&cluster->time, 20 * SECOND);

        CHECK(first->settled && second->settled);
        CHECK(first->failure == -EBUSY || second->failure == -EBUSY);
        CHECK(!first->failure || !first->port->device.counts[IO_JOURNAL].writes);
        CHECK(!second->failure || !second->port->device.counts[IO_JOURNAL].writes);
        sim_power_cut(cluster);
        CHECK_EQUAL(sim_mount(first), 0);
        sim_cluster_finish(cluster);
    }
}

static void mount_frozen_in_a_replay_is_fenced(void)
{
    struct fs_ref ref;

    crash_and_split();
    CHECK_EQUAL(sim_mount_begin(first), 0);
    while (!first->fs->recovery->replay.image_count)
        CHECK(sim_time_step(&cluster->time, NEVER) && !first->settled);
    first->clock.frozen = true;

    CHECK_EQUAL(sim_mount(second), 0);
    make_synced(second, "after");
    CHECK_EQUAL(sim_unmount(second), 0);
    first->clock.frozen = false;
    sim_time_run(&cluster->time, 20 * SECOND);
    CHECK_EQUAL(first->failure, -ENOLINK);
    sim_kill(first);

    /* Its mount intent has been cleared, so nobody waits for it again. */
    uint64_t start = cluster->time.now;
    CHECK_EQUAL(sim_mount(second), 0);
    CHECK(cluster->time.now - start < HEARTBEAT_TIMEOUT);
    CHECK_EQUAL(sim_lookup(second, fs_root(second->fs), "before", &ref), 0);
    CHECK_EQUAL(sim_lookup(second, fs_root(second->fs), "after", &ref), 0);
    sim_cluster_finish(cluster);
}

static void empty_cache(struct sim_node *node)
{
    struct store *store = fs_store(node->fs);
    uint64_t budget = store->cache.budget;

    journal_checkpoint(store);
    sim_time_run(&cluster->time, 100 * MILLISECOND);
    store->cache.budget = 0;
    cache_shrink(store);
    store->cache.budget = budget;
}

static void write_back_needs_no_group_header(void)
{
    begin();
    CHECK_EQUAL(sim_mount(second), 0);
    struct fs_ref file = make_synced(first, "kept");
    make_synced(first, "doomed");
    CHECK_EQUAL(sim_unlink(second, fs_root(second->fs), "doomed"), 0);
    CHECK_EQUAL(sim_fill(first, file, 0, 9000), 0);
    sim_time_run(&cluster->time, SECOND); /* the second node takes the header to free the inode */
    empty_cache(first);
    CHECK(fs_stats(first->fs).dirty_data_bytes);

    sim_time_run(&cluster->time, cluster->config.commit_interval);
    CHECK_EQUAL(fs_stats(first->fs).dirty_data_bytes, 0);
    CHECK_EQUAL(sim_stat(second, file).st_size, 9000);
    sim_cluster_finish(cluster);
}

static int fail_metadata_reads(void *context, const struct io *io)
{
    return io->type == IO_READ && io->purpose == IO_METADATA ? -EIO : 0;
}

static void failed_write_back_stops_the_mount(void)
{
    begin();
    struct fs_ref file = make_synced(first, "file");
    CHECK_EQUAL(sim_fill(first, file, 0, 9000), 0);
    empty_cache(first);
    first->port->fault = fail_metadata_reads;
    sim_time_run(&cluster->time, cluster->config.commit_interval);

    CHECK(first->failure);
    CHECK_EQUAL(call_run(first, &(struct call){.kind = CALL_SYNC, .ref = file}), -EIO);
    sim_kill(first);
    CHECK_EQUAL(sim_mount(first), 0);
    sim_cluster_finish(cluster);
}

static int fail_everything(void *context, const struct io *io)
{
    return -EIO;
}

static void lost_disk_is_not_a_full_one(void)
{
    begin();
    struct fs_ref file = make_synced(first, "file");
    first->port->fault = fail_everything;
    CHECK_EQUAL(sim_fill(first, file, 0, 9000), -EIO);
    sim_kill(first);
    CHECK_EQUAL(sim_mount(first), 0);
    sim_cluster_finish(cluster);
}

/* It is the slot that has a later mount fence the node, should it freeze in the replay. */
static void unmount_keeps_its_slot_through_a_recovery(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2, .drain = 3 * SECOND});
    first = &cluster->nodes[0];
    second = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(first), 0);
    CHECK_EQUAL(sim_mount(second), 0);
    make_synced(first, "file");
    sim_kill(first);

    uint64_t limit = cluster->time.now + 60 * SECOND;
    while (!recovery_is_busy(second->fs))
        CHECK(sim_time_step(&cluster->time, limit));
    sim_unmount_begin(second);
    while (recovery_is_busy(second->fs)) {
        CHECK_EQUAL(second->fs->phase, FS_UNMOUNTING);
        CHECK(sim_time_step(&cluster->time, limit));
    }
    CHECK(sim_time_await(&cluster->time, &second->settled, 60 * SECOND));
    CHECK_EQUAL(second->failure, 0);
    sim_kill(second);
    CHECK_EQUAL(sim_mount(first), 0);
    sim_cluster_finish(cluster);
}

/* Only its slot can tell a new cluster that a fenced node may still answer from its caches. */
static void lease_outlives_the_coordinator(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2, .same_host = true});
    first = &cluster->nodes[0];
    second = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(first), 0);
    CHECK_EQUAL(sim_mount(second), 0);
    struct fs_ref file = make_synced(first, "file");
    uint64_t trusted_until = fs_lease_end(first->fs) + DLM_CACHE_GRACE;
    sim_create(first, fs_root(first->fs), "unsynced");
    first->port->fault = fail_everything;
    journal_checkpoint(fs_store(first->fs));

    sim_time_run(&cluster->time, 200 * MILLISECOND);
    CHECK_EQUAL(first->failure, -EIO);
    sim_kill(second);
    CHECK_EQUAL(sim_mount(second), 0);
    CHECK_EQUAL(sim_fill(second, file, 0, 100), 0);
    CHECK(cluster->time.now >= trusted_until);
    sim_kill(first);
    sim_cluster_finish(cluster);
}

/* A foreign mount that was taken for dead earns a new lease just before it is fenced. */
static void foreign_mount_wakes_before_its_fence(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2, .drain = SECOND / 2});
    first = &cluster->nodes[0];
    second = &cluster->nodes[1];
    sim_network_move(cluster->network, second->id, 1);
    sim_time_run(&cluster->time, 10 * SECOND);
    CHECK_EQUAL(sim_mount(first), 0);
    first->clock.frozen = true;
    CHECK_EQUAL(sim_mount_begin(second), 0);
    while (!recovery_is_busy(second->fs))
        sim_time_step(&cluster->time, NEVER);
    second->port->stalled_until = cluster->time.now + SECOND;
    first->clock.frozen = false;

    sim_time_run(&cluster->time, SECOND / 2);
    CHECK(fs_lease_end(first->fs) > cluster->time.now);
    uint64_t trusted_until = fs_lease_end(first->fs) + DLM_CACHE_GRACE;
    first->clock.frozen = true;
    CHECK(sim_time_await(&cluster->time, &second->settled, 20 * SECOND));
    CHECK_EQUAL(second->failure, 0);
    CHECK(cluster->time.now >= trusted_until);
    sim_kill(first);
    sim_cluster_finish(cluster);
}

/* A successor shows that the dead mount answers no more, but its kernel's caches still have to
 * expire. */
static void successor_cuts_the_lease_short(void)
{
    cluster = sim_cluster_create(&(struct sim_cluster_options){.nodes = 2, .drain = SECOND / 2});
    first = &cluster->nodes[0];
    second = &cluster->nodes[1];
    CHECK_EQUAL(sim_mount(first), 0);
    CHECK_EQUAL(sim_mount(second), 0);
    struct fs_ref file = make_synced(second, "file");
    uint64_t died_at = cluster->time.now, lease_end = fs_lease_end(second->fs);

    sim_prepare_successor(second);
    CHECK_EQUAL(sim_mount_begin(second), 0);
    CHECK_EQUAL(sim_fill(first, file, 0, 100), 0);
    CHECK(cluster->time.now >= died_at + DLM_CACHE_GRACE);
    CHECK(cluster->time.now < lease_end);
    CHECK(sim_time_await(&cluster->time, &second->settled, 10 * SECOND));
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(only_one_side_recovers_from_an_outage), TEST(mount_frozen_in_a_replay_is_fenced),
          TEST(unmount_keeps_its_slot_through_a_recovery), TEST(write_back_needs_no_group_header),
          TEST(failed_write_back_stops_the_mount), TEST(lost_disk_is_not_a_full_one),
          TEST(lease_outlives_the_coordinator), TEST(foreign_mount_wakes_before_its_fence),
          TEST(successor_cuts_the_lease_short))
