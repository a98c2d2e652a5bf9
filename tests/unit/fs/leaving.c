/* The last mounts to park or unmount: they need no quorum, and keep the reservation for as long as
 * a fenced node could write. */
#include "fs/mount/recovery.h"
#include "tests/support/outage.h"
#include "tests/support/sim_maintenance.h"

static void interrupt_successor(struct sim_node *node)
{
    begin_mount(node);
    sim_time_run(&cluster->time, SECOND);
    fs_interrupt_mount(node->fs);
    CHECK_EQUAL(await_mount(node), -EINTR);
}

/* Nothing but the reservation keeps the frozen node from writing, and no slot entry says so yet. */
static void reservation_outlasts_an_unfinished_recovery(void)
{
    begin_cluster(3);
    nodes[2].clock.frozen = true;
    for (uint64_t limit = now() + LONG; !sim_port_is_fenced(nodes[2].port);)
        CHECK(sim_time_step(&cluster->time, limit));
    for (unsigned i = 0; i < 2; i++)
        sim_network_kill(cluster->network, i + 1);
    for (unsigned i = 0; i < 2; i++) {
        await_parked(&nodes[i]);
        CHECK(sim_disk_is_reserved(cluster->disk));
    }
    sim_network_kill(cluster->network, 3);
    for (unsigned i = 0; i < 2; i++)
        sim_network_revive(cluster->network, i + 1);
    interrupt_successor(&nodes[0]);
    CHECK(sim_disk_is_reserved(cluster->disk));
    sim_cluster_destroy(cluster);
}

static bool is_marked_parked(unsigned slot)
{
    struct disk_slot_entry entry;

    sim_disk_peek(cluster->disk, slot_entry_id(slot).address, &entry, sizeof(entry));
    return get32(entry.flags) & SLOT_PARKED;
}

/* The first node is the last to give up its key, and has heard nothing of the third's fence. */
static void reservation_outlasts_a_mount_without_the_cluster(void)
{
    begin_cluster(3);
    sim_network_kill(cluster->network, 1);
    for (uint64_t limit = now() + LONG; !is_marked_parked(0);)
        CHECK(sim_time_step(&cluster->time, limit));
    nodes[0].clock.frozen = nodes[2].clock.frozen = true;
    sim_network_revive(cluster->network, 1);
    sim_time_run(&cluster->time, GRACE / 2);
    CHECK(sim_port_is_fenced(nodes[2].port));
    CHECK_EQUAL(sim_unmount(&nodes[1]), 0);
    nodes[0].clock.frozen = false;
    await_parked(&nodes[0]);
    CHECK(sim_disk_is_reserved(cluster->disk));
    sim_cluster_destroy(cluster);
}

static void reservation_goes_when_nobody_is_fenced(void)
{
    begin_cluster(3);
    park_all();
    interrupt_successor(&nodes[0]);
    CHECK(!sim_disk_is_reserved(cluster->disk));
    sim_cluster_destroy(cluster);
}

static void last_node_unmounts_without_quorum(void)
{
    begin_cluster(3);
    work(&nodes[2]);
    for (unsigned i = 0; i < 2; i++)
        CHECK_EQUAL(sim_unmount(&nodes[i]), 0);
    CHECK_EQUAL(sim_write(&nodes[2], file, 0, text, sizeof(text)), 0);
    for (unsigned i = 0; i < 2; i++)
        sim_network_kill(cluster->network, i + 1);
    sim_time_run(&cluster->time, 2 * DETECTION);
    uint64_t start = now();
    CHECK_EQUAL(sim_unmount(&nodes[2]), 0);
    CHECK(now() < start + 10 * SECOND);
    CHECK(!sim_disk_is_reserved(cluster->disk));
    sim_network_revive(cluster->network, 1);
    CHECK_EQUAL(come_back(&nodes[0]), 0);
    check_write(&nodes[0]);
    sim_time_run(&cluster->time, 3 * SECOND);
    sim_cluster_finish(cluster);
}

/* The higher slot is the one to give way, even if it has begun to unmount. */
static void unmount_in_a_split_of_two_fences_nobody(void)
{
    begin_cluster_with((struct sim_cluster_options){.nodes = 2, .detection = SECOND});
    cluster->config.read_only = true; /* so that the unmount needs no lock */
    sim_remount(&nodes[1]);
    sim_time_run(&cluster->time, 2 * SECOND);
    sim_network_move(cluster->network, nodes[1].id, 1);
    while (!recovery_is_busy(nodes[1].fs))
        sim_time_step(&cluster->time, NEVER);
    CHECK_EQUAL(sim_unmount(&nodes[1]), 0);
    sim_time_run(&cluster->time, 10 * SECOND);
    CHECK_EQUAL(nodes[0].failure, 0);
    sim_cluster_destroy(cluster);
}

UNIT_MAIN(TEST(unmount_in_a_split_of_two_fences_nobody),
          TEST(reservation_outlasts_an_unfinished_recovery),
          TEST(reservation_outlasts_a_mount_without_the_cluster),
          TEST(reservation_goes_when_nobody_is_fenced), TEST(last_node_unmounts_without_quorum))
