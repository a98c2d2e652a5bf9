#include "tests/support/outage.h"

#include <string.h>

#include "device/backend.h"

const char text[] = "not synced";
struct sim_cluster *cluster;
struct sim_node *nodes;
struct fs_ref file, nameless;

uint64_t now(void)
{
    return cluster->time.now;
}

void begin_cluster_with(struct sim_cluster_options options)
{
    cluster = sim_cluster_create(&options);
    nodes = cluster->nodes;
    cluster->config.grace = GRACE;
    cluster->config.commit_interval = LONG;
    for (unsigned i = 0; i < options.nodes; i++)
        CHECK_EQUAL(sim_mount(&nodes[i]), 0);
    sim_time_run(&cluster->time, 2 * SECOND);
}

void begin_cluster(unsigned count)
{
    begin_cluster_with((struct sim_cluster_options){.nodes = count, .drain = DEFAULT_WRITE_DRAIN});
}

/* ---- What programs do */

static void answered(struct filelock_request *request, int err)
{
    struct attempt *attempt = container_of(request, struct attempt, request);

    attempt->answered = true;
    attempt->answer = err;
}

void begin_lock(struct sim_node *node, uint64_t ino, bool wait, struct attempt *attempt)
{
    *attempt = (struct attempt){
        .request = {.lock = {.file = ino, .owner = node->id, .last = 9, .mode = LOCK_EXCLUSIVE},
                    .wait = wait,
                    .done = answered}};
    filelock_set(fs_dlm(node->fs), &attempt->request);
}

int end_lock(struct attempt *attempt)
{
    CHECK(sim_time_await(&cluster->time, &attempt->answered, LONG));
    return attempt->answer;
}

int set_lock(struct sim_node *node, uint64_t ino, bool wait)
{
    struct attempt attempt;

    begin_lock(node, ino, wait, &attempt);
    return end_lock(&attempt);
}

void work(struct sim_node *node)
{
    nameless = sim_create(node, fs_root(node->fs), "nameless");
    sim_open(node, nameless);
    CHECK_EQUAL(sim_unlink(node, fs_root(node->fs), "nameless"), 0);
    file = sim_create(node, fs_root(node->fs), "file");
    CHECK_EQUAL(set_lock(node, file.ino, false), 0);
    CHECK_EQUAL(sim_write(node, file, 0, text, sizeof(text)), 0);
}

void check_write(struct sim_node *node)
{
    char bytes[sizeof(text)];

    CHECK_EQUAL(sim_read(node, file, 0, bytes, sizeof(bytes)), sizeof(text));
    CHECK(!strcmp(bytes, text));
}

void check_nothing_lost(struct sim_node *node, struct sim_node *other)
{
    CHECK(fs_resumed(node->fs));
    check_write(node);
    CHECK_EQUAL(set_lock(other, file.ino, false), -EAGAIN);
    CHECK_EQUAL(set_lock(node, file.ino, false), 0);
    sim_time_run(&cluster->time, 2 * GRACE);
    CHECK_EQUAL(sim_stat(node, nameless).st_nlink, 0);
    CHECK_EQUAL(set_lock(other, file.ino, false), -EAGAIN);
}

/* ---- What a front end does */

void await_end(struct sim_node *node)
{
    for (uint64_t limit = now() + LONG; !node->parked && !node->failure;)
        CHECK(sim_time_step(&cluster->time, limit));
}

void await_parked(struct sim_node *node)
{
    await_end(node);
    CHECK(node->parked && !sim_port_is_fenced(node->port));
    sim_prepare_successor(node);
}

int await_mount(struct sim_node *node)
{
    CHECK(sim_time_await(&cluster->time, &node->settled, LONG));
    if (node->failure)
        sim_prepare_successor(node);
    return node->failure;
}

void begin_mount(struct sim_node *node)
{
    for (uint64_t limit = now() + LONG; sim_mount_begin(node); CHECK(now() < limit))
        sim_time_run(&cluster->time, 200 * MILLISECOND);
}

int come_back(struct sim_node *node)
{
    begin_mount(node);
    return await_mount(node);
}

/* ---- What an administrator does */

void park_all(void)
{
    for (unsigned i = 0; i < cluster->node_count; i++)
        sim_network_kill(cluster->network, i + 1);
    for (unsigned i = 0; i < cluster->node_count; i++)
        await_parked(&nodes[i]);
    sim_time_run(&cluster->time, 2 * GRACE); /* which counts only while somebody waits */
    for (unsigned i = 0; i < cluster->node_count; i++)
        sim_network_revive(cluster->network, i + 1);
}

void repair(void)
{
    struct sim_offline sim;
    struct fsck_result result;

    sim_offline_open(&sim, &cluster->time, cluster->disk);
    CHECK_EQUAL(fsck_run(&sim.offline, &(struct fsck_options){.repair = true}, &result), 0);
    sim_offline_close(&sim);
}
