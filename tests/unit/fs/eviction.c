/* Evicting a member, for an administrator or because it has failed, with the times that the docs
 * promise. */
#include "fs/maintenance.h"
#include "tests/support/outage.h"

static void evict(struct sim_node *node)
{
    fs_evict(nodes[0].fs, fs_incarnation(node->fs), node->id);
    sim_time_run(&cluster->time, 5 * SECOND);
}

static void evicted_node_stays_out(void)
{
    begin_cluster(3);
    evict(&nodes[1]);
    CHECK(nodes[1].failure && !fs_may_rejoin(nodes[1].fs));
    sim_kill(&nodes[1]);
    CHECK_EQUAL(sim_mount(&nodes[1]), 0);

    nodes[2].clock.frozen = true;
    evict(&nodes[2]);
    sim_prepare_successor(&nodes[2]); /* as after a crash, so it has heard nothing */
    CHECK_EQUAL(come_back(&nodes[2]), -EPERM);
    sim_kill(&nodes[2]);
    CHECK_EQUAL(sim_mount(&nodes[2]), 0);
    sim_cluster_finish(cluster);
}

static void parked_node_can_be_evicted(void)
{
    begin_cluster(2);
    work(&nodes[1]);
    fs_park(nodes[1].fs);
    await_parked(&nodes[1]);
    uint64_t start = now();
    fs_evict(nodes[0].fs, nodes[1].predecessor, 2);
    CHECK_EQUAL(set_lock(&nodes[0], file.ino, true), 0);
    CHECK(now() < start + 2 * SECOND);
    CHECK_EQUAL(come_back(&nodes[1]), -EPERM);
    sim_time_run(&cluster->time, 3 * SECOND);
    sim_cluster_finish(cluster);
}

/* The successor begins `lead` before the eviction, or after it if that is negative. */
static void evict_beside_a_successor(int64_t lead)
{
    struct sim_node *node;

    begin_cluster(2);
    node = &nodes[1];
    work(node);
    fs_park(node->fs);
    await_parked(node);
    uint64_t parked = node->predecessor;
    if (lead > 0) {
        begin_mount(node);
        sim_time_run(&cluster->time, lead);
    }
    fs_evict(nodes[0].fs, parked, node->id);
    if (lead <= 0) {
        sim_time_run(&cluster->time, -lead);
        begin_mount(node);
    }
    sim_time_run(&cluster->time, 10 * SECOND);
    CHECK(node->failure);
    if (node->failure != -EPERM && fs_may_rejoin(node->fs)) {
        sim_prepare_successor(node);
        CHECK_EQUAL(come_back(node), -EPERM);
    }
    sim_cluster_destroy(cluster);
}

static void eviction_wins_against_a_successor(void)
{
    evict_beside_a_successor(-(int64_t)(10 * MILLISECOND));
    for (int64_t lead = 0; lead < (int64_t)(200 * MILLISECOND); lead += lead / 2 + MILLISECOND / 2)
        evict_beside_a_successor(lead);
}

static void repair_keeps_a_ban(void)
{
    begin_cluster(2);
    fs_park(nodes[1].fs);
    await_parked(&nodes[1]);
    fs_evict(nodes[0].fs, nodes[1].predecessor, 2);
    sim_time_run(&cluster->time, 5 * SECOND);
    sim_kill(&nodes[0]);
    repair();
    CHECK_EQUAL(come_back(&nodes[1]), -EPERM);
    sim_cluster_destroy(cluster);
}

static void node_without_its_disk_is_evicted(void)
{
    begin_cluster(3);
    work(&nodes[2]);
    sim_sync(&nodes[2], file);
    CHECK_EQUAL(sim_write(&nodes[2], file, 0, text, sizeof(text)), 0);
    uint64_t start = now();
    nodes[2].port->stalled_until = start + 60 * SECOND;
    check_write(&nodes[0]);
    CHECK(now() > start + FS_DEFAULT_STALL_TIMEOUT && now() < start + 30 * SECOND);
    await_end(&nodes[2]);
    CHECK(nodes[2].failure && fs_may_rejoin(nodes[2].fs));
    sim_prepare_successor(&nodes[2]);
    CHECK_EQUAL(come_back(&nodes[2]), 0);
    CHECK(!fs_resumed(nodes[2].fs));
    sim_cluster_finish(cluster);
}

static void all_wait_when_all_lose_the_disk(void)
{
    begin_cluster(3);
    work(&nodes[2]);
    sim_disk_stall(cluster->disk, now() + 120 * SECOND);
    nodes[2].port->stalled_until += 10 * SECOND;
    check_write(&nodes[0]);
    CHECK(!nodes[2].failure && !nodes[2].parked);
    sim_cluster_finish(cluster);
}

static void dead_nodes_locks_are_free_in_3_s(void)
{
    begin_cluster(3);
    work(&nodes[2]);
    sim_network_kill(cluster->network, 3);
    sim_kill(&nodes[2]);
    for (uint64_t limit = now() + LONG; dlm_stats(fs_dlm(nodes[0].fs)).members == 3;)
        CHECK(sim_time_step(&cluster->time, limit));
    uint64_t noticed = now();
    CHECK_EQUAL(set_lock(&nodes[1], file.ino, true), 0);
    CHECK(now() < noticed + 3 * SECOND);
    sim_time_run(&cluster->time, 3 * SECOND);
    sim_cluster_finish(cluster);
}

/* The drain time is too short here to hide the wait. */
static void evicted_nodes_lease_is_waited_out(void)
{
    begin_cluster_with((struct sim_cluster_options){.nodes = 3});
    work(&nodes[2]);
    sim_sync(&nodes[2], file);
    sim_time_run(&cluster->time, 10 * SECOND);
    uint64_t trusted_until = fs_lease_end(nodes[2].fs) + DLM_CACHE_GRACE;
    nodes[2].clock.frozen = true;
    fs_evict(nodes[0].fs, fs_incarnation(nodes[2].fs), 3);
    CHECK_EQUAL(sim_write(&nodes[0], file, 0, text, sizeof(text)), 0);
    CHECK(now() >= trusted_until);
    sim_cluster_destroy(cluster);
}

UNIT_MAIN(TEST(evicted_node_stays_out), TEST(parked_node_can_be_evicted),
          TEST(eviction_wins_against_a_successor), TEST(repair_keeps_a_ban),
          TEST(node_without_its_disk_is_evicted), TEST(all_wait_when_all_lose_the_disk),
          TEST(dead_nodes_locks_are_free_in_3_s), TEST(evicted_nodes_lease_is_waited_out))
