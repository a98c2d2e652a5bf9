/* Seeded runs of whole clusters under random work and faults. The users check safety at every
 * step; here it is checked that all comes to rest once the faults stop.
 *
 * $SHOAL_RUNS sets how many seeds each test tries, counting from $SHOAL_SEED. */
#include <inttypes.h>
#include <stdlib.h>

#include "dlm/membership/heartbeat.h"
#include "tests/support/lock_faults.h"
#include "tests/support/lock_users.h"
#include "tests/support/unit.h"

enum {
    NODES_MAX = 7,
    TASKS_AT_ONCE = 4,
    DEFAULT_RUNS = 120,
};

struct run {
    struct user_cluster cluster;
    unsigned nodes, items;
    bool mixed;                        /* some mounts speak only the first protocol */
    struct user *users[NODES_MAX + 1]; /* the latest of each node */
};

static uint64_t draw(struct run *run, uint64_t limit)
{
    return random_below(&run->cluster.random, limit);
}

static void start_task(struct run *run, struct user *user)
{
    struct task task = {.opens = !draw(run, 8)};
    size_t count = 0, steps = 1 + draw(run, TASK_STEPS);

    list_for_each (other, &user->tasks, struct task, link)
        count++;
    if (count == TASKS_AT_ONCE)
        return;
    for (size_t i = 0; i < steps; i++)
        task.steps[i] = (struct task_step){draw(run, run->items), LOCK_SHARED + draw(run, 2)};
    if (!draw(run, 4))
        task.disk_wait = draw(run, 5 * MILLISECOND);
    user_start_task(user, &task);
}

static void act(struct run *run, struct user *user)
{
    unsigned item = draw(run, run->items);

    switch (draw(run, 8)) {
    case 0:
        user_close(user, item);
        break;
    case 1:
        lock_prefetch(user_lock(user, item), item_sublock(item), LOCK_SHARED + draw(run, 2));
        break;
    case 2:
        if (!user->file_busy)
            user_toggle_file(user, draw(run, 2));
        else if (!draw(run, 4))
            filelock_cancel(user->dlm, &user->file_request);
        break;
    default:
        start_task(run, user);
    }
}

static void work(struct run *run, unsigned actions, uint64_t pause)
{
    for (unsigned i = 0; i < actions; i++) {
        struct user *user = run->users[1 + draw(run, run->nodes)];
        if (user && user->working && !user->clock.frozen)
            act(run, user);
        sim_time_run(&run->cluster.time, draw(run, pause));
    }
}

static void mount_if_down(struct run *run, uint32_t node)
{
    run->cluster.protocol = run->mixed && !draw(run, run->nodes) ? DLM_PROTOCOL_1 : 0;
    if (!run->users[node] || run->users[node]->ended)
        run->users[node] = user_mount(&run->cluster, node);
}

static void come_or_go(struct run *run, uint32_t node)
{
    struct user *user = run->users[node];

    if (user && user->working && !user->clock.frozen && !draw(run, 2))
        user_unmount(user);
    else
        mount_if_down(run, node);
}

static void mend(struct run *run, uint32_t node)
{
    sim_network_move(run->cluster.network, node, 0);
    sim_network_revive(run->cluster.network, node);
    sim_network_freeze(run->cluster.network, node, false);
    if (run->users[node] && !run->users[node]->ended)
        user_freeze(run->users[node], false);
}

static void disturb(struct run *run, uint32_t node)
{
    struct sim_network *network = run->cluster.network;
    struct user *user = run->users[node];

    switch (draw(run, 16)) {
    case 0:
        if (user && !user->ended)
            user_crash(user);
        break;
    case 1:
        if (user && !user->ended)
            user_freeze(user, true);
        break;
    case 2:
        sim_network_kill(network, node);
        break;
    case 3:
        sim_network_freeze(network, node, true);
        break;
    case 4:
        for (node = 1; node <= run->nodes; node++)
            sim_network_move(network, node, draw(run, 2));
        break;
    case 5:
        sim_network_move(network, node, 2);
        break;
    case 6:
    case 7:
        for (node = 1; node <= run->nodes; node++)
            mend(run, node);
        break;
    case 8:
    case 9:
        mend(run, node);
        break;
    default:
        come_or_go(run, node);
    }
}

static void begin(struct run *run, uint64_t seed, bool may_mix)
{
    struct random random = {seed};
    struct sim_network_config config = {.nodes = 2 + random_below(&random, NODES_MAX - 1)};

    config.two_node = config.nodes % 2 == 0 && random_one_in(&random, config.nodes);
    config.latency = 100 * MICROSECOND << random_below(&random, 6);
    config.detection = random_one_in(&random, 2) ? 0 : 100 * MILLISECOND;
    *run = (struct run){.nodes = config.nodes, .mixed = may_mix && random_one_in(&random, 2)};
    user_cluster_init(&run->cluster, seed, &config);
    run->items = 2 + draw(run, USER_ITEMS - 1);
    run->cluster.cached_locks = 1 + draw(run, 2 * USER_LOCKS);
    run->cluster.demotion_time = draw(run, 3) * 3 * MILLISECOND;
    run->cluster.fence_time = 10 * MILLISECOND << draw(run, 9);
    for (uint32_t node = 1; node <= run->nodes; node++)
        if (draw(run, 4))
            mount_if_down(run, node);
}

static enum dlm_protocol common_protocol(const struct run *run)
{
    enum dlm_protocol protocol = DLM_PROTOCOL_NEWEST;

    for (uint32_t node = 1; node <= run->nodes; node++)
        if (run->users[node] && run->users[node]->dlm)
            protocol = MIN(protocol, run->users[node]->dlm->endpoint->config.protocol);
    return protocol;
}

static void check_at_rest(struct run *run, struct user *user)
{
    CHECK(user && user->working && list_empty(&user->tasks) && !user->file_busy);
    CHECK_EQUAL(dlm_stats(user->dlm).members, run->nodes);
    CHECK_EQUAL(dlm_protocol(user->dlm), common_protocol(run));
    CHECK(dlm_stats(user->dlm).cached_locks <= run->cluster.cached_locks);
    list_for_each (other, &run->cluster.users, struct user, link) {
        CHECK_EQUAL(dlm_knows(user->dlm, other->incarnation), !other->ended);
        CHECK_EQUAL(other->has_slot, !other->ended);
    }
    for (unsigned item = 0; item < run->items; item++)
        CHECK(!open_lock_held_elsewhere(user_lock(user, item), item_sublock(item)));
}

static void wind_down(struct run *run, struct user *user)
{
    for (unsigned item = 0; item < run->items; item++)
        user_close(user, item);
    if (user->holds_file)
        user_toggle_file(user, false);
}

/* Every node mounts, and writes everything, which is also how a fenced one finds out. */
static void finish(struct run *run)
{
    for (unsigned attempt = 0; attempt < 4; attempt++) {
        sim_time_run(&run->cluster.time, 20 * SECOND);
        for (uint32_t node = 1; node <= run->nodes; node++) {
            mount_if_down(run, node);
            struct user *user = run->users[node];
            for (unsigned item = 0; user && user->working && item < run->items; item++)
                user_start_task(user, &(struct task){.steps = {{item, LOCK_EXCLUSIVE}}});
        }
    }
    for (unsigned round = 0; round <= run->nodes; round++) {
        sim_time_run(&run->cluster.time, 2 * SECOND);
        for (uint32_t node = 1; node <= run->nodes; node++)
            if (run->users[node] && run->users[node]->working)
                wind_down(run, run->users[node]);
    }
    sim_time_run(&run->cluster.time, SECOND);
    for (uint32_t node = 1; node <= run->nodes; node++)
        check_at_rest(run, run->users[node]);
}

static void run_without_faults(struct run *run)
{
    for (unsigned i = 0; i < 10; i++) {
        work(run, 100, MILLISECOND << draw(run, 4));
        come_or_go(run, 1 + draw(run, run->nodes));
    }
    sim_time_run(&run->cluster.time, 3 * SECOND);
    CHECK(run->cluster.longest_task < 3 * SECOND);
    finish(run);
    list_for_each (user, &run->cluster.users, struct user, link)
        CHECK(!user->failure && !user->fenced && !user->leases_renewed);
}

static void run_with_faults(struct run *run)
{
    for (unsigned i = 0; i < 40; i++) {
        work(run, draw(run, 30), 2 * MILLISECOND);
        disturb(run, 1 + draw(run, run->nodes));
        work(run, draw(run, 30), MILLISECOND << draw(run, 12));
    }
    for (uint32_t node = 1; node <= run->nodes; node++)
        mend(run, node);
    finish(run);
}

static void damage_tables(struct run *run)
{
    struct user *user = run->users[1 + draw(run, run->nodes)];
    struct user *holder = run->users[1 + draw(run, run->nodes)];

    if (user && holder && user != holder && user->working && holder->working)
        (draw(run, 2) ? forget_locks : forget_file_locks)(user->dlm, holder->dlm);
}

/* Nothing crashes, because a table cannot be compared with that of a dead node. */
static void run_with_wrong_tables(struct run *run)
{
    for (unsigned i = 0; i < 4; i++) {
        for (uint32_t node = 1; node <= run->nodes; node++)
            mount_if_down(run, node);
        work(run, 50, 200 * MILLISECOND);
        damage_tables(run);
        work(run, draw(run, 100), MILLISECOND << draw(run, 8));
        come_or_go(run, 1 + draw(run, run->nodes));
    }
    finish(run);
}

static void (*scenario)(struct run *run);

static void run_seed(uint64_t seed)
{
    struct run run;

    begin(&run, seed, scenario != run_with_wrong_tables);
    scenario(&run);
    user_cluster_destroy(&run.cluster);
}

static void try_seeds(void (*chosen)(struct run *run))
{
    scenario = chosen;
    unit_try_seeds(DEFAULT_RUNS, run_seed);
}

static void work_goes_on_while_nodes_come_and_go(void)
{
    try_seeds(run_without_faults);
}

static void faults_break_nothing(void)
{
    try_seeds(run_with_faults);
}

static void wrong_tables_break_nothing(void)
{
    try_seeds(run_with_wrong_tables);
}

UNIT_MAIN(TEST(work_goes_on_while_nodes_come_and_go), TEST(faults_break_nothing),
          TEST(wrong_tables_break_nothing))
