/* Parking and coming back, with the times that the docs promise. */
#include "device/backend.h"
#include "format/superblock.h"
#include "fs/file/writeback.h"
#include "fs/maintenance.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/recovery.h"
#include "tests/support/outage.h"

static void corosync_restarts_on_one_node(void)
{
    struct attempt rival;

    begin_cluster(3);
    work(&nodes[0]);
    sim_network_kill(cluster->network, 1);
    await_parked(&nodes[0]);
    check_write(&nodes[1]);
    begin_lock(&nodes[1], file.ino, false, &rival);
    CHECK_EQUAL(set_lock(&nodes[1], nameless.ino, false), 0);
    sim_network_revive(cluster->network, 1);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    CHECK_EQUAL(end_lock(&rival), -EAGAIN);
    check_nothing_lost(&nodes[0], &nodes[1]);
    sim_cluster_finish(cluster);
}

static void corosync_restarts_on_all_nodes(void)
{
    begin_cluster(2);
    work(&nodes[0]);
    park_all();
    begin_mount(&nodes[1]);
    CHECK(!sim_time_await(&cluster->time, &nodes[1].settled, GRACE / 2));
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    CHECK_EQUAL(await_mount(&nodes[1]), 0);
    check_nothing_lost(&nodes[0], &nodes[1]);
    sim_cluster_finish(cluster);
}

static void one_node_misses_the_restart(void)
{
    begin_cluster(2);
    work(&nodes[0]);
    park_all();
    CHECK_EQUAL(come_back(&nodes[1]), 0);
    CHECK_EQUAL(set_lock(&nodes[1], file.ino, false), 0);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    CHECK(!fs_resumed(nodes[0].fs));
    sim_cluster_finish(cluster);
}

/* The first successor has the mount lock, and the second waits for it, for all of the fencing. */
static void successors_outwait_a_slow_fence(void)
{
    begin_cluster_with((struct sim_cluster_options){.nodes = 3, .drain = 2 * GRACE});
    work(&nodes[1]);
    sim_kill(&nodes[2]);
    for (unsigned i = 0; i < 3; i++)
        sim_network_kill(cluster->network, i + 1);
    for (unsigned i = 0; i < 2; i++) {
        await_parked(&nodes[i]);
        sim_network_revive(cluster->network, i + 1);
    }
    begin_mount(&nodes[0]);
    CHECK_EQUAL(come_back(&nodes[1]), 0);
    CHECK_EQUAL(await_mount(&nodes[0]), 0);
    CHECK(fs_resumed(nodes[0].fs));
    check_nothing_lost(&nodes[1], &nodes[0]);
    sim_cluster_finish(cluster);
}

static bool has_intent(const struct sim_node *node)
{
    struct disk_slot_entry intent;

    for (unsigned i = 0; i < MOUNT_INTENTS; i++) {
        sim_disk_peek(cluster->disk, slot_entry_id(MAX_SLOTS + i).address, &intent, sizeof(intent));
        if (get32(intent.status) == SLOT_MOUNTED && get32(intent.node_id) == node->id)
            return true;
    }
    return false;
}

/* Returns whether the last mount gave way. An intent that it left would have the next mount fence a
 * healthy host. */
static bool keep_mounting(struct sim_node *node)
{
    if (!node->failure && !node->parked)
        return false;
    bool gave_way = node->fs->recovery->gave_way;
    CHECK(!gave_way || (node->failure == -ENOTCONN && !has_intent(node)));
    sim_prepare_successor(node);
    begin_mount(node);
    return gave_way;
}

/* A split in the middle of a join can leave a node without a slot the only one to know of both. */
static void split_at_each_step_of_rejoining_costs_no_lock(void)
{
    unsigned ways_given = 0;

    for (unsigned steps = 0, joined = false; !joined; steps++) {
        begin_cluster(2);
        park_all();
        sim_time_run(&cluster->time, 2 * DETECTION);
        begin_mount(&nodes[0]);
        begin_mount(&nodes[1]);
        for (unsigned step = 0; step < steps; step++)
            sim_time_step(&cluster->time, NEVER);
        joined = nodes[0].settled && nodes[1].settled;
        sim_network_move(cluster->network, nodes[0].id, 1);
        sim_time_run(&cluster->time, 2 * DETECTION);
        sim_network_heal(cluster->network);
        for (unsigned second = 0; second < 15; second++) {
            ways_given += keep_mounting(&nodes[0]);
            ways_given += keep_mounting(&nodes[1]);
            sim_time_run(&cluster->time, SECOND);
        }
        for (unsigned i = 0; i < 2; i++)
            CHECK(nodes[i].settled && !nodes[i].failure && fs_resumed(nodes[i].fs));
        sim_cluster_finish(cluster);
    }
    CHECK(ways_given > 0);
}

static void wait_for_a_parked_node_can_be_interrupted(void)
{
    begin_cluster(2);
    work(&nodes[0]);
    park_all();
    begin_mount(&nodes[1]);
    sim_time_run(&cluster->time, 2 * SECOND);
    fs_interrupt_mount(nodes[1].fs);
    CHECK(sim_time_await(&cluster->time, &nodes[1].settled, SECOND));
    CHECK_EQUAL(await_mount(&nodes[1]), -EINTR);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    CHECK(fs_resumed(nodes[0].fs));
    sim_cluster_finish(cluster);
}

static void blip(unsigned count)
{
    begin_cluster(count);
    struct sim_node *node = &nodes[count - 1];
    work(node);
    uint64_t start = now();
    sim_network_move(cluster->network, node->id, 1);
    sim_time_run(&cluster->time, DETECTION / 2);
    check_write(&nodes[0]);
    CHECK(now() < start + DETECTION + 2 * SECOND);
    await_parked(node);
    if (count == 2) /* both sides have quorum */
        CHECK_EQUAL(come_back(node), -EBUSY);
    sim_time_run(&cluster->time, start + GRACE - SECOND - now());
    sim_network_heal(cluster->network);
    sim_time_run(&cluster->time, 3 * SECOND);
    CHECK_EQUAL(come_back(node), 0);
    check_nothing_lost(node, &nodes[0]);
    sim_cluster_finish(cluster);
}

static void network_is_gone_for_less_than_the_grace(void)
{
    blip(3);
    blip(2);
}

static void grace_ends(void)
{
    begin_cluster(3);
    work(&nodes[2]);
    sim_network_move(cluster->network, 3, 1);
    await_parked(&nodes[2]);
    uint64_t start = now();
    CHECK_EQUAL(set_lock(&nodes[0], file.ino, true), 0);
    CHECK(now() >= start + GRACE - SECOND && now() < start + GRACE + 3 * SECOND);
    sim_network_heal(cluster->network);
    CHECK_EQUAL(come_back(&nodes[2]), 0);
    CHECK(!fs_resumed(nodes[2].fs));
    check_write(&nodes[2]);
    sim_cluster_finish(cluster);
}

static void grace_ends_beside_a_damaged_entry(void)
{
    begin_cluster(2);
    work(&nodes[1]);
    fs_park(nodes[1].fs);
    await_parked(&nodes[1]);
    sim_disk_poke(cluster->disk, slot_entry_id(2).address, text, sizeof(text));
    CHECK_EQUAL(set_lock(&nodes[0], file.ino, true), 0);
    sim_cluster_destroy(cluster);
}

static void restart(struct sim_node *node)
{
    uint64_t start = now();

    CHECK(fs_can_park(node->fs));
    fs_park(node->fs);
    await_parked(node);
    CHECK_EQUAL(come_back(node), 0);
    CHECK(now() < start + SECOND / 2);
}

static void restart_in_place(void)
{
    begin_cluster(3);
    work(&nodes[0]);
    restart(&nodes[0]);
    restart(&nodes[0]);
    check_nothing_lost(&nodes[0], &nodes[1]);
    sim_cluster_finish(cluster);
}

static void only_mount_restarts_in_place(void)
{
    begin_cluster_with((struct sim_cluster_options){.nodes = 1, .mkfs.local = true});
    work(&nodes[0]);
    restart(&nodes[0]);
    CHECK(fs_resumed(nodes[0].fs));
    sim_time_run(&cluster->time, SECOND);
    CHECK_EQUAL(sim_stat(&nodes[0], nameless).st_nlink, 0);
    sim_cluster_finish(cluster);
}

static const struct device_ops *real_ops;
static struct io *held_read;

static void hold_read(struct device *device, struct io *io)
{
    held_read = io;
    device->ops = real_ops;
}

/* The write-back is still waiting for a read when its data has gone and the store stops. */
static void parking_overtakes_a_needless_write_back(void)
{
    static const char data[128 * KIB];

    begin_cluster(2);
    struct device *device = &nodes[0].port->device;
    struct device_ops holding_ops = *device->ops;
    struct fs_ref ref = sim_create(&nodes[0], fs_root(nodes[0].fs), "file");
    sim_time_run(&cluster->time, 2 * LONG);
    CHECK_EQUAL(sim_write(&nodes[0], ref, 0, data, sizeof(data)), 0);
    fs_store(nodes[0].fs)->cache.budget = 0;
    cache_shrink(fs_store(nodes[0].fs));
    real_ops = device->ops;
    holding_ops.submit = hold_read;
    device->ops = &holding_ops;
    writeback_all(nodes[0].fs);
    sim_time_run(&cluster->time, MICROSECOND);
    CHECK(held_read && held_read->type == IO_READ);
    sim_truncate(&nodes[0], ref, 0);
    fs_park(nodes[0].fs);
    sim_time_run(&cluster->time, SECOND);
    CHECK(fs_store(nodes[0].fs)->stopped);
    real_ops->submit(device, held_read);
    await_parked(&nodes[0]);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    sim_cluster_finish(cluster);
}

static void request_ended(struct fs_request *request, int err)
{
}

static int fail_discards(void *context, const struct io *io)
{
    return io->type == IO_DISCARD ? -EIO : 0;
}

/* A discard that has failed may yet take effect. */
static void parking_waits_for_a_discard(void)
{
    static struct fs_trimming trimming = {.request.done = request_ended};

    begin_cluster(2);
    nodes[0].port->fault = fail_discards;
    fs_trim(nodes[0].fs, &trimming);
    sim_time_run(&cluster->time, SECOND);
    fs_park(nodes[0].fs);
    sim_time_run(&cluster->time, SIM_DISCARD_DRAIN * SECOND / 2);
    CHECK(!nodes[0].parked);
    await_parked(&nodes[0]);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    sim_cluster_finish(cluster);
}

static void volume_grows_beside_a_parked_mount(void)
{
    static struct fs_tuning tuning = {.request.done = request_ended, .grow = true};

    begin_cluster(2);
    work(&nodes[0]);
    fs_park(nodes[0].fs);
    await_parked(&nodes[0]);
    sim_disk_grow(cluster->disk, 2 * MIN_VOLUME_BYTES);
    fs_tune(nodes[1].fs, &tuning);
    sim_time_run(&cluster->time, 5 * SECOND);
    CHECK(get64(fs_super(nodes[1].fs)->blocks) > MIN_VOLUME_BYTES / BLOCK_BYTES);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    check_nothing_lost(&nodes[0], &nodes[1]);
    sim_cluster_finish(cluster);
}

static uint64_t failing_address, failed_at;

/* Fails one write: to `failing_address`, or if that is 0, of anything but a heartbeat. */
static int fail_a_write(void *context, const struct io *io)
{
    if (io->type != IO_WRITE || failed_at ||
        (failing_address ? io->offset != failing_address : io->purpose == IO_HEARTBEAT))
        return 0;
    failed_at = now();
    return -EIO;
}

static void park_as_a_write_fails(struct sim_node *node, uint64_t address)
{
    failing_address = address;
    failed_at = 0;
    node->port->fault = fail_a_write;
    for (uint64_t limit = now() + LONG; !failed_at;)
        CHECK(sim_time_step(&cluster->time, limit));
    fs_park(node->fs);
    await_end(node);
}

static void park_during_recovery(uint64_t address)
{
    begin_cluster(3);
    work(&nodes[2]);
    sim_sync(&nodes[2], file);
    sim_kill(&nodes[2]);
    park_as_a_write_fails(&nodes[0], address);
    CHECK(nodes[0].parked && now() >= failed_at + DEFAULT_WRITE_DRAIN);
    check_write(&nodes[1]);
    sim_cluster_destroy(cluster);
}

static void parking_waits_for_a_failed_write_of_a_recovery(void)
{
    park_during_recovery(0);
    park_during_recovery(slot_entry_id(2).address);
}

static void failed_write_at_the_end_of_a_grace_prevents_parking(void)
{
    begin_cluster(3);
    fs_park(nodes[1].fs);
    await_parked(&nodes[1]);
    CHECK_EQUAL(sim_unmount(&nodes[2]), 0);
    park_as_a_write_fails(&nodes[0], slot_entry_id(1).address);
    CHECK_EQUAL(nodes[0].failure, -EIO);
    sim_cluster_destroy(cluster);
}

static void repair_ends_the_grace(void)
{
    begin_cluster(2);
    work(&nodes[0]);
    park_all();
    CHECK_EQUAL(sim_fsck(&cluster->time, cluster->disk), 0);
    repair();
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    CHECK(!fs_resumed(nodes[0].fs));
    check_write(&nodes[0]);
    sim_cluster_finish(cluster);
}

static void grace_is_verified(void)
{
    union {
        struct disk_slot_entry entry;
        char bytes[BLOCK_BYTES];
    } block;
    struct record_id id = slot_entry_id(0);

    begin_cluster(2);
    park_all();
    struct geometry geometry = super_geometry(&cluster->config.super);
    sim_disk_peek(cluster->disk, id.address, &block, sizeof(block));
    for (uint32_t grace = 0; grace <= MAX_GRACE + 1; grace++) {
        block.entry.grace = to_le32(grace);
        record_seal(&geometry, &block, 0);
        CHECK_EQUAL(!record_verify(&geometry, &block, &id), grace && grace <= MAX_GRACE);
    }
    sim_cluster_destroy(cluster);
}

/* In a two_node split the successor has quorum, and keeps watching the other node's heartbeat. */
static void successor_takes_no_stall_for_a_death(void)
{
    begin_cluster(2);
    sim_network_move(cluster->network, 2, 1);
    await_parked(&nodes[1]);
    for (unsigned try = 0; try < 10; try++) {
        begin_mount(&nodes[1]);
        sim_time_run(&cluster->time, 20 * MILLISECOND);
        sim_disk_stall(cluster->disk, now() + 2 * HEARTBEAT_TIMEOUT);
        CHECK_EQUAL(await_mount(&nodes[1]), -EBUSY);
    }
    sim_cluster_destroy(cluster);
}

static void fresh_mount_supersedes_a_parked_one(void)
{
    begin_cluster(2);
    work(&nodes[0]);
    fs_park(nodes[0].fs);
    await_parked(&nodes[0]);
    sim_kill(&nodes[0]);
    uint64_t start = now();
    CHECK_EQUAL(sim_mount(&nodes[0]), 0);
    CHECK_EQUAL(set_lock(&nodes[1], file.ino, true), 0);
    CHECK(now() < start + SECOND);
    sim_cluster_finish(cluster);
}

static void never_list_keys(struct fence *fence, fence_keys_done *done, void *context)
{
}

/* The first node is fenced while it is cut off, and the second takes a file lock and parks. The
 * first has no heartbeat or check of the keys to tell it of the fence. */
static void parked_mount_may_have_fenced_the_coordinator(void)
{
    static const struct fence_key_ops silent_keys = {.list_keys = never_list_keys};
    static struct attempt rival;

    begin_cluster(2);
    nodes[0].port->reads_when_fenced = true;
    nodes[0].port->fence.key_ops = &silent_keys;
    heartbeat_silence(nodes[0].fs);
    file = sim_create(&nodes[1], fs_root(nodes[1].fs), "file");
    sim_network_move(cluster->network, 1, 1);
    nodes[0].clock.frozen = true;
    sim_time_run(&cluster->time, DETECTION + 6 * SECOND);
    CHECK(sim_port_is_fenced(nodes[0].port));
    CHECK_EQUAL(set_lock(&nodes[1], file.ino, false), 0);
    fs_park(nodes[1].fs);
    await_parked(&nodes[1]);
    nodes[0].clock.frozen = false;
    begin_lock(&nodes[0], file.ino, false, &rival);
    CHECK(!sim_time_await(&cluster->time, &rival.answered, 2 * GRACE));
    sim_cluster_destroy(cluster);
}

/* ---- Older mounts */

static void nobody_parks_beside_an_older_mount(void)
{
    begin_cluster(3);
    CHECK_EQUAL(sim_unmount(&nodes[2]), 0);
    cluster->config.protocol = DLM_PROTOCOL_1;
    CHECK_EQUAL(sim_mount(&nodes[2]), 0);
    cluster->config.protocol = 0;
    CHECK(!fs_can_park(nodes[0].fs));
    sim_network_kill(cluster->network, 1);
    await_end(&nodes[0]);
    CHECK(nodes[0].failure && !fs_may_rejoin(nodes[0].fs));
    sim_kill(&nodes[0]);
    sim_network_revive(cluster->network, 1);
    sim_time_run(&cluster->time, 2 * DETECTION);
    CHECK_EQUAL(sim_unmount(&nodes[2]), 0);
    sim_time_run(&cluster->time, SECOND);
    CHECK(fs_can_park(nodes[1].fs));
    sim_cluster_finish(cluster);
}

static void older_mount_waits_for_a_parked_one(void)
{
    begin_cluster(3);
    CHECK_EQUAL(sim_unmount(&nodes[2]), 0);
    fs_park(nodes[0].fs);
    await_parked(&nodes[0]);
    cluster->config.protocol = DLM_PROTOCOL_1;
    begin_mount(&nodes[2]);
    cluster->config.protocol = 0;
    CHECK(!sim_time_await(&cluster->time, &nodes[2].settled, GRACE / 2));
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    CHECK_EQUAL(await_mount(&nodes[2]), 0);
    CHECK(fs_resumed(nodes[0].fs));
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(corosync_restarts_on_one_node), TEST(corosync_restarts_on_all_nodes),
          TEST(one_node_misses_the_restart), TEST(successors_outwait_a_slow_fence),
          TEST(split_at_each_step_of_rejoining_costs_no_lock),
          TEST(wait_for_a_parked_node_can_be_interrupted),
          TEST(network_is_gone_for_less_than_the_grace), TEST(grace_ends),
          TEST(grace_ends_beside_a_damaged_entry), TEST(restart_in_place),
          TEST(only_mount_restarts_in_place), TEST(parking_overtakes_a_needless_write_back),
          TEST(parking_waits_for_a_discard), TEST(volume_grows_beside_a_parked_mount),
          TEST(parking_waits_for_a_failed_write_of_a_recovery),
          TEST(failed_write_at_the_end_of_a_grace_prevents_parking), TEST(repair_ends_the_grace),
          TEST(grace_is_verified), TEST(successor_takes_no_stall_for_a_death),
          TEST(fresh_mount_supersedes_a_parked_one),
          TEST(parked_mount_may_have_fenced_the_coordinator),
          TEST(nobody_parks_beside_an_older_mount), TEST(older_mount_waits_for_a_parked_one))
