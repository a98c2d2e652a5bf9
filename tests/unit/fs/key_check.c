/* The proof that fencing by reservations works, on a simulated cluster whose keys can be hidden. */
#include <string.h>

#include "base/log.h"
#include "dlm/broadcast.h"
#include "fs/mount/key_check.h"
#include "fs/status.h"
#include "tests/support/sim_call.h"
#include "tests/support/sim_maintenance.h"
#include "tests/support/unit.h"
#include "volume/key_owners.h"

#define DRAIN (3 * SECOND)

static struct sim_cluster *cluster_of(unsigned mounts)
{
    return sim_cluster_mounted(
        &(struct sim_cluster_options){.nodes = 3, .drain = DRAIN, .seed = unit_seed()}, mounts);
}

static struct sim_node *begin_mount(struct sim_node *node, unsigned protocol)
{
    node->cluster->config.protocol = protocol;
    CHECK_EQUAL(sim_mount_begin(node), 0);
    node->cluster->config.protocol = 0;
    return node;
}

static void check_refused(struct sim_node *node, int err, const char *cause)
{
    CHECK(sim_time_await(&node->cluster->time, &node->settled, 120 * SECOND));
    CHECK_EQUAL(node->failure, err);
    CHECK(strstr(log_last_error(), cause));
    for (unsigned purpose = 0; purpose < IO_PURPOSES; purpose++)
        CHECK_EQUAL(node->port->device.counts[purpose].writes, 0);
    sim_kill(node);
}

static struct fs_status status_of_node(const struct sim_node *node)
{
    struct fs_status status;

    CHECK(fs_status(node->fs, &status));
    return status;
}

static void a_mount_that_misses_a_key_is_refused(void)
{
    struct sim_cluster *cluster = cluster_of(2);

    for (unsigned protocol = DLM_PROTOCOL_1; protocol <= DLM_PROTOCOL_2; protocol++) {
        begin_mount(&cluster->nodes[2], protocol)->port->sees_no_keys = true;
        check_refused(&cluster->nodes[2], -EXDEV, "does not show its reservation key");
        CHECK(!cluster->nodes[2].port->fence.keep_reservation);
    }
    sim_cluster_finish(cluster);
}

static void a_mount_whose_key_is_missed_is_refused(void)
{
    struct sim_cluster *cluster = cluster_of(2);

    begin_mount(&cluster->nodes[2], 0)->port->key_hidden = true;
    check_refused(&cluster->nodes[2], -EXDEV, "does not see this node's reservation key");
    CHECK_EQUAL(sim_mount(&cluster->nodes[2]), 0);
    sim_cluster_finish(cluster);
}

static void a_member_without_its_disk_confirms_nothing(void)
{
    struct sim_cluster *cluster = cluster_of(0);

    cluster->config.stall_timeout = NEVER;
    CHECK_EQUAL(sim_mount(&cluster->nodes[0]), 0);
    CHECK_EQUAL(sim_mount(&cluster->nodes[1]), 0);
    cluster->nodes[1].port->stalled_until = cluster->time.now + 100 * SECOND;
    check_refused(begin_mount(&cluster->nodes[2], 0), -ETIMEDOUT, "node 2 has not confirmed");
    sim_cluster_finish(cluster);
}

static void a_mount_that_writes_without_its_key_is_stopped(void)
{
    struct sim_cluster *cluster = cluster_of(3);
    struct sim_node *hidden = &cluster->nodes[2];

    hidden->port->key_hidden = true;
    sim_time_run(&cluster->time, 25 * SECOND);
    CHECK_EQUAL(hidden->failure, -EXDEV);
    sim_kill(hidden);
    CHECK_EQUAL(status_of_node(&cluster->nodes[0]).member_count, 2);
    CHECK(!status_of_node(&cluster->nodes[0]).fencing_error);
    sim_cluster_finish(cluster);
}

/* A mount of protocol 1 waits for no confirmation. */
static void a_key_that_was_never_seen_is_no_fence(void)
{
    struct sim_cluster *cluster = cluster_of(2);
    struct sim_node *old = begin_mount(&cluster->nodes[2], DLM_PROTOCOL_1);

    old->port->key_hidden = true;
    CHECK(sim_time_await(&cluster->time, &old->settled, 10 * SECOND) && !old->failure);
    sim_network_move(cluster->network, old->id, 1);
    sim_time_run(&cluster->time, 60 * SECOND);

    struct fs_status status = status_of_node(&cluster->nodes[0]);
    CHECK_EQUAL(status.recovery.step, RECOVERY_FENCING);
    CHECK(status.recovery.obstacle && strstr(status.recovery.obstacle, "cannot fence node 3"));
    CHECK(!old->failure);
    sim_cluster_destroy(cluster);
}

/* The key goes missing too late for a check to notice. */
static void a_heartbeat_after_the_fence_stops_the_replay(void)
{
    struct sim_cluster *cluster = cluster_of(3);
    struct sim_node *victim = &cluster->nodes[2];

    sim_network_move(cluster->network, victim->id, 1);
    sim_time_run(&cluster->time, 6 * SECOND);
    victim->port->key_hidden = true;
    sim_time_run(&cluster->time, 60 * SECOND);

    struct fs_status status = status_of_node(&cluster->nodes[0]);
    CHECK(status.recovery.obstacle && strstr(status.recovery.obstacle, "goes on writing"));
    CHECK(!victim->failure);
    sim_cluster_destroy(cluster);
}

static void unmarked_keys_pass_only_after_version_0_1(void)
{
    struct slot_view slot = {.entry.fence_method = to_le32(FENCE_RESERVATIONS)};
    struct listed_key key = {UINT64_C(0x3b7a51c09e2d44f7), true};
    struct key_list list = {.count = 1, .keys = &key};
    uint64_t marked = UINT64_C(0x1153480123456789);

    slot.entry.incarnation = to_le64(marked);
    CHECK(key_list_find_owned(&list, KEY_FOREIGN, &slot, 1));
    slot.entry.incarnation = to_le64(lenient_incarnation(marked));
    CHECK(key_list_find_owned(&list, KEY_DOUBTFUL, &slot, 1));
    slot.entry.incarnation = to_le64(UINT64_C(0x1122334455667788));
    CHECK(key_list_find_owned(&list, KEY_DOUBTFUL, &slot, 1));
    key.key = 0x3b7a0001;
    CHECK(key_list_find_owned(&list, KEY_FOREIGN, &slot, 1));
    key.key = get64(slot.entry.incarnation) + KEY_STEP;
    CHECK(key_list_find_owned(&list, KEY_SHOAL, &slot, 1));
    key.key = lenient_incarnation(marked);
    CHECK(key_list_find_owned(&list, KEY_SHOAL, NULL, 0));
}

static void the_key_of_a_mount_that_never_joined_is_removed(void)
{
    struct sim_cluster *cluster = cluster_of(2);
    struct clock *clock = &cluster->nodes[0].clock.clock;
    struct sim_port *port = sim_disk_attach(cluster->disk, clock);

    port->fence.ops->register_mount(&port->fence, new_incarnation(clock), NULL, NULL);
    sim_port_crash(port);

    sim_time_run(&cluster->time, 45 * SECOND);
    CHECK(!sim_port_is_fenced(port));
    sim_time_run(&cluster->time, 45 * SECOND);
    CHECK(sim_port_is_fenced(port));
    sim_cluster_finish(cluster);
}

static void the_drain_delays_nobody(void)
{
    struct sim_cluster *cluster = cluster_of(3);
    struct sim_node *survivor = &cluster->nodes[0], *victim = &cluster->nodes[2];
    struct fs_ref root = fs_root(survivor->fs), theirs = sim_mkdir(victim, root, "theirs");
    struct fs_ref free_to_take = sim_mkdir(&cluster->nodes[1], root, "another's");

    sim_sync(victim, sim_create(victim, theirs, "file"));
    sim_stat(&cluster->nodes[1], free_to_take);
    victim->clock.frozen = true;
    dlm_evict(fs_dlm(survivor->fs), victim->id);

    uint64_t evicted_at = cluster->time.now;
    sim_stat(survivor, free_to_take);
    CHECK(cluster->time.now < evicted_at + DRAIN / 3);
    sim_create(survivor, theirs, "heir");
    CHECK(cluster->time.now > evicted_at + DRAIN);
    CHECK(cluster->time.now < evicted_at + 3700 * MILLISECOND);
    sim_kill(victim);
    sim_cluster_finish(cluster);
}

static void a_lost_heartbeat_stops_the_mount(void)
{
    struct sim_cluster *cluster = cluster_of(1);
    struct sim_node *node = &cluster->nodes[0];
    uint64_t address = slot_entry_id(fs_stats(node->fs).slot).address;
    char entry[BLOCK_BYTES];

    sim_disk_peek(cluster->disk, address, entry, sizeof(entry));
    sim_time_run(&cluster->time, 2500 * MILLISECOND);
    sim_disk_poke(cluster->disk, address, entry, sizeof(entry));
    sim_time_run(&cluster->time, 2 * SECOND);
    CHECK_EQUAL(node->failure, -EIO);
    CHECK(strstr(log_last_error(), "has lost a write"));
    sim_cluster_destroy(cluster);
}

/* Only a member's own word that it misses our key may stop a mount. */
static void other_remarks_are_harmless(void)
{
    struct sim_cluster *cluster = cluster_of(3);
    struct fs_status status = status_of_node(&cluster->nodes[0]);
    struct random random = {unit_seed()};

    for (unsigned i = 0; i < 3000; i++) {
        struct key_message remark = {
            .zero = random_one_in(&random, 8),
            .kind = random_below(&random, 5),
            .subject = to_le64(status.members[random_below(&random, 4)].incarnation),
            .witness = to_le64(status.members[random_below(&random, 4)].incarnation)};
        size_t length =
            random_one_in(&random, 4) ? random_below(&random, sizeof(remark)) : sizeof(remark);
        if (remark.kind != KEY_UNSEEN || get64(remark.witness) != status.members[0].incarnation)
            dlm_broadcast(fs_dlm(cluster->nodes[0].fs), &remark, length);
        sim_time_run(&cluster->time, MILLISECOND);
    }
    sim_cluster_finish(cluster);
}

UNIT_MAIN(TEST(a_mount_that_misses_a_key_is_refused), TEST(a_mount_whose_key_is_missed_is_refused),
          TEST(a_member_without_its_disk_confirms_nothing),
          TEST(a_mount_that_writes_without_its_key_is_stopped),
          TEST(a_key_that_was_never_seen_is_no_fence),
          TEST(a_heartbeat_after_the_fence_stops_the_replay),
          TEST(unmarked_keys_pass_only_after_version_0_1),
          TEST(the_key_of_a_mount_that_never_joined_is_removed), TEST(the_drain_delays_nobody),
          TEST(a_lost_heartbeat_stops_the_mount), TEST(other_remarks_are_harmless))
