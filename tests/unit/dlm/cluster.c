/* What the lock manager promises, case by case, on a simulated cluster. Times are virtual. */
#include "dlm/locks/cache.h"
#include "dlm/membership/heartbeat.h"
#include "tests/support/lock_users.h"
#include "tests/support/unit.h"

enum {
    OTHER_LOCK = USER_SUBLOCKS /* the first item of the second lock */
};

static struct user_cluster cluster;
static struct user *users[VIEW_MEMBERS_MAX + 1];

static void run(uint64_t duration)
{
    sim_time_run(&cluster.time, duration);
}

static struct user *mount_node(uint32_t node)
{
    users[node] = user_mount(&cluster, node);
    CHECK(users[node] && sim_time_await(&cluster.time, &users[node]->working, SECOND));
    return users[node];
}

static void start_with(struct sim_network_config config, unsigned mounts)
{
    user_cluster_init(&cluster, unit_seed(), &config);
    for (uint32_t node = 1; node <= mounts; node++)
        mount_node(node);
    run(SECOND);
}

static void start(unsigned nodes)
{
    start_with((struct sim_network_config){.nodes = nodes}, nodes);
}

static void stop(void)
{
    user_cluster_destroy(&cluster);
}

static void begin_task(uint32_t node, unsigned item, enum lock_mode mode)
{
    user_start_task(users[node], &(struct task){.steps = {{item, mode}}});
}

static bool finishes(uint32_t node, uint64_t patience)
{
    uint64_t limit = cluster.time.now + patience;

    while (!list_empty(&users[node]->tasks) && sim_time_step(&cluster.time, limit))
        continue;
    return list_empty(&users[node]->tasks) && users[node]->working;
}

static bool writes(uint32_t node, unsigned item, uint64_t patience)
{
    begin_task(node, item, LOCK_EXCLUSIVE);
    return finishes(node, patience);
}

static bool holds(uint32_t node, unsigned item, enum lock_mode mode)
{
    return lock_set_has(lock_usable(user_lock(users[node], item), mode), item_sublock(item));
}

static uint64_t messages_seen(uint32_t node)
{
    return dlm_stats(users[node]->dlm).messages_received;
}

/* ---- Sharing */

static void a_grant_costs_one_message_from_each(void)
{
    start(4);
    uint64_t before = messages_seen(1);
    run(10 * SECOND);
    CHECK_EQUAL(messages_seen(1), before);
    CHECK(writes(2, 0, SECOND));
    run(SECOND);
    CHECK(messages_seen(1) - before <= 4);
    stop();
}

static void neighbours_settle_to_no_traffic(void)
{
    uint64_t settled = 0;

    start(2);
    for (int i = 0; i < 1000; i++) {
        CHECK(writes(1, 0, SECOND) && writes(2, 1, SECOND));
        run(10 * MILLISECOND);
        settled = i ? settled : messages_seen(1);
    }
    CHECK_EQUAL(messages_seen(1), settled);
    CHECK(holds(2, 2, LOCK_EXCLUSIVE));
    CHECK_EQUAL(dlm_stats(users[1]->dlm).revocations, 1);
    stop();
}

static void an_opportunistic_request_revokes_nothing(void)
{
    start(2);
    CHECK(writes(1, 0, SECOND) && writes(2, 1, SECOND));
    user_unmount(users[2]);
    run(10 * SECOND);
    mount_node(2);
    CHECK(writes(2, 1, SECOND));
    CHECK(holds(1, 0, LOCK_EXCLUSIVE) && !holds(2, 0, LOCK_SHARED));
    stop();
}

static void a_reader_leaves_the_writer_its_cache(void)
{
    start(2);
    CHECK(writes(1, 0, SECOND));
    begin_task(2, 0, LOCK_SHARED);
    CHECK(finishes(2, SECOND));
    CHECK(holds(1, 0, LOCK_SHARED) && !holds(1, 0, LOCK_EXCLUSIVE));
    CHECK(sublock_contended(user_lock(users[1], 0), item_sublock(0)));
    CHECK(!sublock_contended(user_lock(users[1], 1), item_sublock(1)));
    run(2 * SECOND);
    CHECK(!lock_contended(user_lock(users[1], 0)));

    for (uint32_t node = 1; node <= 2; node++)
        user_start_task(users[node],
                        &(struct task){.steps = {{0, LOCK_SHARED}, {0, LOCK_EXCLUSIVE}}});
    CHECK(finishes(1, SECOND) && finishes(2, SECOND));
    stop();
}

static void a_pin_holds_off_the_young(void)
{
    start(2);
    user_start_task(users[1],
                    &(struct task){.steps = {{0, LOCK_EXCLUSIVE}}, .disk_wait = 5 * SECOND});
    run(SECOND);
    CHECK(!writes(2, 0, SECOND));
    CHECK(finishes(1, 5 * SECOND));
    CHECK(finishes(2, SECOND));
    stop();
}

static void an_open_lock_lasts_until_it_is_dropped(void)
{
    start(2);
    user_start_task(users[1], &(struct task){.steps = {{0, LOCK_SHARED}}, .opens = true});
    CHECK(finishes(1, SECOND) && writes(2, 0, SECOND));
    CHECK(open_lock_held_elsewhere(user_lock(users[2], 0), item_sublock(0)));
    unsigned before = users[2]->open_locks_dropped;
    user_close(users[1], 0);
    run(SECOND);
    CHECK(!open_lock_held_elsewhere(user_lock(users[2], 0), item_sublock(0)));
    CHECK_EQUAL(users[2]->open_locks_dropped, before + 1);
    stop();
}

static void write_again(struct user *user)
{
    user_start_task(user,
                    &(struct task){.steps = {{0, LOCK_EXCLUSIVE}}, .disk_wait = 100 * MICROSECOND});
}

static unsigned writes_in_five_seconds(unsigned nodes)
{
    unsigned total = 0;

    start(nodes);
    cluster.demotion_time = 10 * MILLISECOND;
    for (uint32_t node = 1; node <= nodes; node++) {
        users[node]->task_done = write_again;
        write_again(users[node]);
    }
    run(5 * SECOND);
    for (uint32_t node = 1; node <= nodes; node++)
        total += users[node]->tasks_done;
    for (uint32_t node = 1; node <= nodes; node++)
        CHECK(users[node]->tasks_done > total / nodes / 2);
    CHECK(cluster.longest_task < SECOND / 2);
    stop();
    return total;
}

static void contenders_keep_most_of_the_rate(void)
{
    CHECK(3 * writes_in_five_seconds(4) > 2 * writes_in_five_seconds(1));
}

static void turns_do_not_wait_out_a_hold_time(void)
{
    start(2);
    for (int turn = 0; turn < 200; turn++)
        CHECK(writes(1 + turn % 2, 0, 10 * MILLISECOND));
    stop();
}

/* A reader that waits to upgrade is not using the lock, however dear a handover has been. */
static void upgraders_do_not_wait_out_a_hold_time(void)
{
    start(3);
    CHECK(writes(3, 0, SECOND));
    cluster.demotion_time = 100 * MILLISECOND;
    for (uint32_t node = 1; node <= 2; node++)
        user_start_task(users[node],
                        &(struct task){.steps = {{0, LOCK_SHARED}, {0, LOCK_EXCLUSIVE}}});
    run(40 * MILLISECOND);
    cluster.demotion_time = 0;
    CHECK(finishes(1, 90 * MILLISECOND) && finishes(2, 10 * MILLISECOND));
    stop();
}

/* Nor is one whose hold time would allow a long pause, because its last turn was cut short. */
static void a_busy_reader_that_upgrades_gives_way(void)
{
    start(3);
    CHECK(writes(2, 0, SECOND));
    cluster.demotion_time = 100 * MILLISECOND;
    begin_task(3, 0, LOCK_EXCLUSIVE);
    run(20 * MILLISECOND);
    cluster.demotion_time = 0;
    begin_task(2, 0, LOCK_SHARED);
    CHECK(finishes(2, SECOND));

    begin_task(1, 0, LOCK_EXCLUSIVE);
    run(5 * MILLISECOND);
    begin_task(2, 0, LOCK_EXCLUSIVE);
    CHECK(finishes(1, 20 * MILLISECOND) && finishes(2, SECOND));
    stop();
}

/* ---- Membership */

static void the_largest_cluster_joins_at_once(void)
{
    start_with((struct sim_network_config){.nodes = VIEW_MEMBERS_MAX}, 0);
    for (uint32_t node = 1; node <= VIEW_MEMBERS_MAX; node++)
        users[node] = user_mount(&cluster, node);
    run(100 * MILLISECOND);
    CHECK(writes(1, 0, SECOND) && writes(VIEW_MEMBERS_MAX, 0, SECOND));
    CHECK_EQUAL(dlm_stats(users[1]->dlm).members, VIEW_MEMBERS_MAX);
    stop();
}

static void a_large_table_reaches_a_joiner(void)
{
    const uint64_t locks = 40000;

    start_with((struct sim_network_config){.nodes = 2}, 1);
    for (uint64_t i = 1; i <= locks; i++)
        lock_prefetch(dlm_lock(users[1]->dlm, i << 40), 0, LOCK_EXCLUSIVE);
    run(SECOND);
    CHECK_EQUAL(mount_node(2)->dlm->locks->table.locks.count, locks);
    stop();
}

static void a_second_mount_on_one_node_is_refused(void)
{
    start(2);
    struct user *second = user_mount(&cluster, 1);
    run(SECOND);
    CHECK_EQUAL(second->failure, -EBUSY);
    CHECK(user_cluster_logged("already mounted on this node") && writes(1, 0, SECOND));
    stop();
}

static void send_raw(struct user *user, const void *data, size_t length)
{
    user->transport->ops->send(user->transport, data, length);
}

static void another_version_is_refused(void)
{
    static const uint8_t message[] = {MESSAGE_VERSION + 1, 9, 9};

    start_with((struct sim_network_config){.nodes = 2}, 1);
    user_freeze(users[1], true);
    users[2] = user_mount(&cluster, 2);
    run(SECOND);
    send_raw(users[1], message, sizeof(message));
    user_freeze(users[1], false);
    run(SECOND);
    CHECK_EQUAL(users[2]->failure, -EPROTO);
    CHECK(user_cluster_logged("lock protocol version 2") && writes(1, 0, 5 * SECOND));
    stop();
}

static void a_malformed_message_evicts_its_sender(void)
{
    start(3);
    CHECK(writes(3, 0, SECOND));
    put_number(epoch_change(users[3]->dlm->epoch, CHANGE_REQUEST), 1);
    CHECK(writes(1, 0, 5 * SECOND));
    CHECK(user_cluster_logged("node 3 sent a malformed lock message"));
    CHECK_EQUAL(users[3]->failure, -ENOLINK);
    stop();
}

/* Nobody would apply that member's batches, and it would send heartbeats without pause. */
static void a_snapshot_with_a_wrong_address_evicts_its_sender(void)
{
    start(3);
    struct membership *membership = &users[1]->dlm->epoch->membership;
    membership_find(membership, users[3]->dlm->endpoint->config.incarnation)->address.process++;

    /* The first to say hello sends the snapshot. */
    user_freeze(users[2], true);
    user_freeze(users[3], true);
    peers_request_round(users[1]->dlm->peers, NULL);
    run(100 * MILLISECOND);
    user_freeze(users[2], false);
    user_freeze(users[3], false);
    run(100 * MILLISECOND);
    CHECK(writes(3, 0, 10 * SECOND));
    CHECK(user_cluster_logged("node 1 sent a malformed lock message"));
    stop();
}

static void random_changes_harm_only_their_sender(void)
{
    struct random random = {unit_seed()};

    start(3);
    for (int i = 0; i < 500; i++) {
        struct writer *change =
            epoch_change(users[3]->dlm->epoch, random_below(&random, CHANGE_REMOVE + 2));
        for (uint64_t count = random_below(&random, 12); count; count--)
            put_number(change, random_next(&random) >> (random_one_in(&random, 8) ? 0 : 62));
        run(20 * MILLISECOND);
        if (users[3]->ended)
            mount_node(3);
    }
    user_crash(users[3]);
    CHECK(writes(1, 0, 10 * SECOND) && writes(2, 0, SECOND));
    stop();
}

static void histories_that_part_are_fixed(void)
{
    start(3);
    CHECK(writes(1, 0, SECOND));
    run(SECOND);
    struct epoch *epoch = users[2]->dlm->epoch;
    epoch->digests[epoch->position % HISTORY]++;
    CHECK(writes(3, 0, SECOND) && writes(2, 0, SECOND));
    CHECK(user_cluster_logged("comparing tables") && !users[1]->recoveries);
    stop();
}

/* ---- Failures */

static void a_killed_daemon_holds_up_only_its_own_locks(void)
{
    start(3);
    CHECK(writes(1, 0, SECOND));
    user_toggle_file(users[1], true);
    run(SECOND);
    user_toggle_file(users[3], true);
    user_crash(users[1]);
    CHECK(writes(3, OTHER_LOCK, 100 * MILLISECOND));
    mount_node(1);
    CHECK(!writes(3, 0, LEASE + DLM_CACHE_GRACE) && !users[3]->holds_file);
    CHECK(finishes(3, SECOND));
    run(SECOND);
    CHECK(users[3]->holds_file);
    CHECK_EQUAL(users[2]->recoveries, 1);
    stop();
}

static void a_frozen_daemon_is_evicted(void)
{
    start(3);
    CHECK(writes(1, 0, SECOND));
    user_freeze(users[1], true);
    CHECK(writes(2, 0, 13 * SECOND));
    CHECK(!users[2]->leases_renewed && !dlm_lease_valid(users[1]->dlm));

    struct user *frozen = users[1];
    mount_node(1);
    begin_task(1, 0, LOCK_SHARED);
    user_freeze(frozen, false);
    run(SECOND);
    CHECK(frozen->failure == -ENOLINK && finishes(1, 0));
    stop();
}

static void stalls_evict_nobody(void)
{
    start(3);
    user_freeze(users[1], true);
    run(7 * SECOND);
    user_freeze(users[1], false);
    run(SECOND);
    for (uint32_t node = 1; node <= 3; node++)
        user_freeze(users[node], true);
    run(120 * SECOND);
    for (uint32_t node = 1; node <= 3; node++) {
        user_freeze(users[node], false);
        run(SECOND);
    }
    for (uint32_t node = 1; node <= 3; node++)
        CHECK(writes(node, 0, SECOND) && users[node]->leases_renewed);
    stop();
}

static void the_quorate_side_recovers_the_other(void)
{
    start(3);
    CHECK(writes(1, 0, SECOND));
    sim_network_move(cluster.network, 1, 1);
    begin_task(1, OTHER_LOCK, LOCK_EXCLUSIVE);
    CHECK(writes(2, 0, 11 * SECOND));
    CHECK(!finishes(1, 10 * SECOND) && !dlm_lease_valid(users[1]->dlm));
    sim_network_heal(cluster.network);
    run(5 * SECOND);
    CHECK_EQUAL(users[1]->failure, -ENOLINK);
    mount_node(1);
    stop();
}

static void an_even_split_waits_and_heals_in_steps(void)
{
    start_with((struct sim_network_config){.nodes = 4, .detection = 3 * SECOND}, 4);
    CHECK(writes(4, 0, SECOND));
    sim_network_move(cluster.network, 3, 1);
    sim_network_move(cluster.network, 4, 2);
    CHECK(!writes(1, 0, 60 * SECOND) && user_cluster_logged("regain quorum"));
    sim_network_move(cluster.network, 3, 0);
    run(1500 * MILLISECOND);
    sim_network_heal(cluster.network);
    CHECK(finishes(1, 2 * SECOND) && writes(4, 0, SECOND) && !users[1]->recoveries);
    stop();
}

/* They may meet again before the disk has decided. */
static void of_two_nodes_exactly_one_wins(void)
{
    for (int heals = 0; heals < 2; heals++) {
        start_with((struct sim_network_config){.nodes = 2, .two_node = true}, 2);
        cluster.fencing_fails = true;
        sim_network_move(cluster.network, 2, 1);
        begin_task(1, 0, LOCK_EXCLUSIVE);
        CHECK(!writes(2, 0, 20 * SECOND) && users[1]->recovering && users[2]->recovering);
        if (heals)
            sim_network_heal(cluster.network);
        CHECK(!finishes(1, 5 * SECOND) && users[1]->working && users[2]->working);
        cluster.fencing_fails = false;
        run(5 * SECOND);
        CHECK_EQUAL(finishes(1, 0) + finishes(2, 0), 1);
        CHECK_EQUAL(users[1]->ended + users[2]->ended, 1);
        stop();
    }
}

static void held_locks_serve_while_fencing_fails(void)
{
    start(3);
    CHECK(writes(1, 0, SECOND));
    cluster.fencing_fails = true;
    sim_network_kill(cluster.network, 3);
    run(13 * SECOND);
    CHECK(writes(1, 0, 0) && !writes(2, OTHER_LOCK, 60 * SECOND) && writes(1, 0, 0));
    CHECK(user_cluster_logged("new locks wait until node 1 has fenced node 3"));
    cluster.fencing_fails = false;
    CHECK(finishes(2, SECOND));
    stop();
}

static void recovery_outlives_the_coordinator(void)
{
    for (int leaves = 0; leaves < 2; leaves++) {
        start(3);
        CHECK(writes(3, 0, SECOND));
        user_crash(users[3]);
        run(50 * MILLISECOND);
        CHECK(users[1]->recovering && !users[2]->recovering);
        (leaves ? user_unmount : user_crash)(users[1]);
        CHECK(writes(2, 0, 5 * SECOND) && users[1]->fenced);
        stop();
    }
}

static void heartbeats_fall_into_step(void)
{
    start_with((struct sim_network_config){.nodes = 5}, 0);
    for (uint32_t node = 1; node <= 5; node++) {
        mount_node(node);
        run(HEARTBEAT_INTERVAL / 5);
    }
    run(2 * SECOND);

    uint64_t before = dlm_stats(users[1]->dlm).heartbeats_sent;
    unsigned busy_moments = 0;
    for (uint64_t moment = 0, sent = 0; moment <= 200; moment++) {
        uint64_t sent_before = sent;
        run(HEARTBEAT_INTERVAL / 20);
        sent = 0;
        for (uint32_t node = 1; node <= 5; node++)
            sent += dlm_stats(users[node]->dlm).heartbeats_sent;
        busy_moments += moment && sent != sent_before;
        for (uint32_t node = 1; node <= 5; node++)
            CHECK(dlm_lease_end(users[node]->dlm) >= cluster.time.now + LEASE / 2);
    }
    CHECK(dlm_stats(users[1]->dlm).heartbeats_sent - before <= 22); /* with the acks */
    CHECK(busy_moments >= 9 && busy_moments <= 20); /* ten bursts, which may straddle two */
    stop();
}

static void a_frozen_daemon_leaves_the_others_leases_long(void)
{
    start(5);
    run(2 * SECOND);
    user_freeze(users[5], true);
    for (unsigned moment = 0; moment < 140; moment++) {
        run(50 * MILLISECOND);
        for (uint32_t node = 1; node <= 4; node++)
            CHECK(users[node]->dlm->heartbeat->lease_end > cluster.time.now + SECOND);
    }
    stop();
}

/* Quorum can rest on nodes that have no mount, and so pass to mounts that have been fenced. */
static void a_fenced_majority_gets_no_lease(void)
{
    start_with((struct sim_network_config){.nodes = 5}, 3);
    CHECK(writes(1, 0, SECOND));
    sim_network_move(cluster.network, 1, 1);
    sim_network_move(cluster.network, 2, 1);
    CHECK(writes(3, 0, 15 * SECOND));
    begin_task(1, 0, LOCK_SHARED);
    cluster.fence_time = 2 * SECOND;
    sim_network_move(cluster.network, 4, 1);
    run(20 * SECOND);
    CHECK(users[1]->ended && users[2]->ended && !users[1]->leases_renewed);
    stop();
}

/* ---- A long token: corosync's default for 24 nodes */

#define LONG_DETECTION (38 * SECOND)

static void start_slow(unsigned nodes, unsigned mounts)
{
    start_with((struct sim_network_config){.nodes = nodes, .detection = LONG_DETECTION}, mounts);
}

static void joining_and_leaving_outlast_a_long_token(void)
{
    start_slow(5, 4);
    sim_network_move(cluster.network, 4, 1);
    users[5] = user_mount(&cluster, 5);
    user_unmount(users[3]);
    run(LONG_DETECTION - SECOND);
    CHECK(!users[5]->working && !users[5]->ended && !users[3]->ended);
    run(20 * SECOND);
    CHECK(writes(5, 0, SECOND) && users[3]->ended && !user_cluster_logged("unannounced"));
    CHECK(!user_cluster_logged("silent"));
    CHECK_EQUAL(users[1]->recoveries, 1);
    stop();
}

static void late_members_get_longer_with_a_long_token(void)
{
    start_slow(4, 4);
    sim_network_move(cluster.network, 3, 1);
    sim_network_move(cluster.network, 4, 2);
    run(3 * LONG_DETECTION);
    sim_network_move(cluster.network, 3, 0);
    CHECK(sim_time_await(&cluster.time, &users[1]->dlm->endpoint->quorate, LONG_DETECTION));
    run(SECOND);
    sim_network_heal(cluster.network); /* which takes a third of LONG_DETECTION */
    run(10 * SECOND);
    CHECK(!users[1]->recoveries && !users[1]->recovering && !dlm_lease_valid(users[1]->dlm));
    CHECK(writes(4, 0, LONG_DETECTION) && !users[1]->recoveries);
    stop();
}

UNIT_MAIN(TEST(a_grant_costs_one_message_from_each), TEST(neighbours_settle_to_no_traffic),
          TEST(an_opportunistic_request_revokes_nothing),
          TEST(a_reader_leaves_the_writer_its_cache), TEST(a_pin_holds_off_the_young),
          TEST(an_open_lock_lasts_until_it_is_dropped), TEST(contenders_keep_most_of_the_rate),
          TEST(turns_do_not_wait_out_a_hold_time), TEST(upgraders_do_not_wait_out_a_hold_time),
          TEST(a_busy_reader_that_upgrades_gives_way), TEST(the_largest_cluster_joins_at_once),
          TEST(a_large_table_reaches_a_joiner), TEST(a_second_mount_on_one_node_is_refused),
          TEST(another_version_is_refused), TEST(a_malformed_message_evicts_its_sender),
          TEST(a_snapshot_with_a_wrong_address_evicts_its_sender),
          TEST(random_changes_harm_only_their_sender), TEST(histories_that_part_are_fixed),
          TEST(a_killed_daemon_holds_up_only_its_own_locks), TEST(a_frozen_daemon_is_evicted),
          TEST(stalls_evict_nobody), TEST(the_quorate_side_recovers_the_other),
          TEST(an_even_split_waits_and_heals_in_steps), TEST(of_two_nodes_exactly_one_wins),
          TEST(held_locks_serve_while_fencing_fails), TEST(recovery_outlives_the_coordinator),
          TEST(heartbeats_fall_into_step), TEST(a_frozen_daemon_leaves_the_others_leases_long),
          TEST(a_fenced_majority_gets_no_lease), TEST(joining_and_leaving_outlast_a_long_token),
          TEST(late_members_get_longer_with_a_long_token))
