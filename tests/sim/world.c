#include "tests/sim/world.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/policy.h"
#include "base/log.h"
#include "store/store.h"
#include "tests/sim/backup.h"
#include "tests/sim/clones.h"
#include "tests/sim/direct.h"
#include "tests/sim/locking.h"
#include "tests/sim/maintenance.h"
#include "tests/sim/mappings.h"
#include "tests/sim/quotas.h"

#define PROGRESS_PATIENCE (150 * SECOND) /* two stalls, a join and a slot's wait, and to spare */
#define TIDYING_TIME (3 * SECOND)

enum {
    STEPS_IN_AN_INSTANT = 1000000
};

static struct world *current;

uint64_t draw_scaled(struct world *world, uint64_t limit, unsigned octaves)
{
    uint64_t scale = limit >> draw(world, octaves);
    return draw(world, MAX(scale, 1));
}

unsigned draw_weighted(struct world *world, const unsigned *weights, size_t count)
{
    uint64_t total = 0;
    unsigned chosen = 0;

    for (size_t i = 0; i < count; i++)
        total += weights[i];
    for (uint64_t left = draw(world, total); left >= weights[chosen]; chosen++)
        left -= weights[chosen];
    return chosen;
}

void digest(struct world *world, uint64_t value)
{
    world->tally->digest = random_next(&(struct random){world->tally->digest ^ value});
}

struct host *running_host(const struct world *world)
{
    const struct sim_node *first = world->cluster->nodes;
    uintptr_t offset = (uintptr_t)world->cluster->time.running - (uintptr_t)first;

    return offset < world->host_count * sizeof(*first)
               ? (struct host *)&world->hosts[offset / sizeof(*first)]
               : NULL;
}

static void check_log(int level, const char *line)
{
    static const char *const alarms[] = {"fsck",      "write back",          "malformed",
                                         "no record", "other lock messages", "lock tables"};
    const struct host *host = running_host(current);

    trace("node %u: log: %s", host ? host->node->id : 0, line);
    if (host && (host->dead || host_is_impaired(host)))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(alarms); i++)
        REQUIRE(!strstr(line, alarms[i]), "node %u logs: %s", host ? host->node->id : 0, line);
}

void watch_log(void)
{
    log_set_sink(check_log);
}

/* ---- Running */

static void step(struct world *world)
{
    static uint64_t instant, steps_then;
    struct sim_time *time = &world->cluster->time;

    REQUIRE(sim_time_step(time, NEVER), "progress: nothing is left to happen");
    digest(world, time->now);
    if (time->now != instant) {
        instant = time->now;
        steps_then = world->tally->steps;
    }
    REQUIRE(++world->tally->steps - steps_then < STEPS_IN_AN_INSTANT, "progress: a node spins");
    walks_check(world);
    faults_after_step(world);
    backup_after_step(world);
    locking_after_step(world);
    maintenance_after_step(world);
    clones_after_step(world);
    quotas_after_step(world);
}

static const struct host *find_host(const struct world *world,
                                    bool (*is_ready)(const struct host *host), bool ready)
{
    for (unsigned i = 0; i < world->host_count; i++)
        if (is_ready(&world->hosts[i]) == ready)
            return &world->hosts[i];
    return NULL;
}

static void await_hosts(struct world *world, bool (*is_ready)(const struct host *host),
                        const char *deed)
{
    uint64_t deadline = world->cluster->time.now + PROGRESS_PATIENCE;

    for (const struct host *late; (late = find_host(world, is_ready, false)); step(world))
        REQUIRE(world->cluster->time.now < deadline, "progress: node %u does not %s",
                late->node->id, deed);
}

void await_client(struct client *client)
{
    struct world *world = client->host->world;
    uint64_t deadline = world->cluster->time.now + PROGRESS_PATIENCE;

    while (op_under_way(&client->op)) {
        REQUIRE(world->cluster->time.now < deadline, "progress: the audit does not end");
        step(world);
    }
    REQUIRE(client->host->state == HOST_UP, "progress: a node stops with no fault");
}

static void run_for(struct world *world, uint64_t duration)
{
    for (uint64_t end = world->cluster->time.now + duration; world->cluster->time.now < end;)
        step(world);
}

/* ---- The beginning */

static unsigned draw_nodes(struct world *world)
{
    return 2 + draw(world, one_in(world, 32) ? SIM_MAX_NODES - 1 : one_in(world, 4) ? 4 : 2);
}

static void draw_cluster(struct world *world, uint64_t seed)
{
    struct sim_cluster_options options = {.seed = seed, .mkfs.journal_bytes = MIN_JOURNAL_BYTES};

    options.mkfs.force = true; /* a new disk has no signatures to look for */
    options.nodes = world->host_count = draw_nodes(world);
    options.mkfs.slots = options.nodes + draw(world, 3);
    options.mkfs.features |= one_in(world, 2) ? FEATURE_INODE_FLAGS : 0;
    options.mkfs.features |= seed % 16 ? 0 : FEATURE_NO_XATTR;
    options.mkfs.features |= seed % 4 ? FEATURE_REFLINK : 0;
    options.mkfs.features |= quotas_choose(seed);
    options.sector_size = one_in(world, 8) ? BLOCK_BYTES : 512;
    options.mkfs.inode_size = one_in(world, 8) ? 1024 : 0;
    options.mkfs.inode_size = MAX(options.mkfs.inode_size, options.sector_size);
    options.disk_latency = 1 + draw_scaled(world, 8 * MILLISECOND, 8);
    options.drain = 1 + draw_scaled(world, 4 * SECOND, 12);
    options.same_host = one_in(world, 4);
    options.network_latency = 1 + draw_scaled(world, 4 * MILLISECOND, 6);
    options.detection = SECOND + draw(world, 6 * SECOND);
    world->cluster = sim_cluster_create(&options);

    struct fs_config *config = &world->cluster->config;
    config->cache_bytes = FS_MIN_CACHE_BYTES;
    config->commit_interval = MILLISECOND + draw_scaled(world, 10 * SECOND, 6);
    config->relatime = one_in(world, 2);
    config->unit_blocks = 2 << draw(world, 3); /* so that the small files here have several */
    if (one_in(world, 6))
        config->mechanisms = draw(world, ALLOC_DEFAULT + 1);
}

static void draw_temper(struct world *world)
{
    struct temper *temper = &world->temper;

    temper->clients = 1 + draw(world, world->host_count > 5 ? 1 : MOST_CLIENTS);
    temper->burst = 2 + draw_scaled(world, 160, 4) / temper->clients / world->host_count;
    temper->rest = 4 * SECOND + draw(world, 30 * SECOND);
    temper->roaming = 1 + draw_scaled(world, 100, 8);
    temper->file_bytes = one_in(world, 12) ? 448 * KIB : 2 * KIB << draw(world, 6);
    temper->sparse_images = one_in(world, 10);
    if (temper->sparse_images)
        temper->file_bytes = 192 * KIB;
    temper->name_bytes = one_in(world, 2) ? MAX_NAME_BYTES + 1 : 16;
    temper->cache_bytes = one_in(world, 3) ? 64 * KIB << draw(world, 5) : 0;
    temper->cached_locks = one_in(world, 4) ? 1 + draw(world, 6) : 0;
    temper->tight = one_in(world, 3);
    temper->long_walks = temper->tight && one_in(world, 6);
    temper->always_prefetches = one_in(world, 4);
    temper->read_only_mounts = one_in(world, 8);
    temper->old_mounts = one_in(world, 3);
    temper->gentle = one_in(world, 3);
}

/* Leaves so little room that blocks are soon used again, and often run out. */
static void add_ballast(struct world *world)
{
    struct sim_node *node = &world->cluster->nodes[0];
    struct call call = {.kind = CALL_FALLOCATE};

    REQUIRE(!sim_mount(node), "cannot mount a new volume");
    call.ref = world->ballast = sim_create(node, fs_root(node->fs), BALLAST);
    if (world->temper.long_walks)
        walks_prepare(node, call.ref, MIN_VOLUME_BYTES);
    call.fallocate.length =
        sim_free_blocks(node) * BLOCK_BYTES - 256 * KIB - draw_scaled(world, 16 * MIB, 6);
    REQUIRE(!call_run(node, &call) && !sim_unmount(node), "cannot fill a new volume");
}

static void begin(struct world *world, uint64_t seed)
{
    draw_cluster(world, seed);
    draw_temper(world);
    report_on(&world->cluster->time);
    mappings_begin(world);
    direct_begin(world, seed);
    clones_begin(world);
    if (world->temper.tight)
        add_ballast(world);
    watch_log();
    sim_clock_init(&world->clock, &world->cluster->time);
    model_init(&world->model, one_in(world, 8) ? MOST_NAMES : 4 + draw_scaled(world, 64, 4),
               (struct fs_ref){get64(world->cluster->config.super.root), 0});
    model_root(&world->model)->links += clones_are_enabled();
    workload_init(world);
    hosts_init(world);
    backup_begin(world);
    locking_begin(world);
    maintenance_begin(world);
    quotas_begin(world);
    world->wanted = world->working = true;
    world->crashes_left = 1 + draw(world, world->host_count > 5 ? 16 : 120);
    trace("%u nodes, %u crashes%s%s", world->host_count, world->crashes_left,
          world->temper.tight ? ", little room" : "", world->temper.gentle ? ", gentle" : "");
}

/* ---- The end */

static bool is_idle(const struct host *host)
{
    for (unsigned i = 0; i < host->world->temper.clients; i++)
        if (op_under_way(&host->clients[i].op))
            return false;
    return host->state == HOST_UP;
}

/* A mount that a fault has doomed takes a while to find that out. */
static bool is_sound(const struct host *host)
{
    return host->state == HOST_UP && !host->read_only && !host_is_impaired(host) &&
           dlm_lease_valid(fs_dlm(host->node->fs)) && host->clients[0].successes &&
           dlm_stats(fs_dlm(host->node->fs)).members == host->world->host_count;
}

static bool is_sound_and_idle(const struct host *host)
{
    return is_idle(host) && dlm_lease_valid(fs_dlm(host->node->fs)) &&
           dlm_stats(fs_dlm(host->node->fs)).members == host->world->host_count;
}

static bool is_down(const struct host *host)
{
    return host->state == HOST_DOWN;
}

static void recover_from_faults(struct world *world)
{
    trace("the faults are over");
    faults_end(world);
    world->calm = true;
    world->temper.rest = SECOND;
    for (struct host *host = world->hosts; host < world->hosts + world->host_count; host++) {
        if (host->wronged || (host->read_only && host->state == HOST_MOUNTING))
            host_kill(host);
        else if (host->read_only)
            host_unmount(host);
        host->clients[0].successes = 0;
        if (host->state == HOST_UP)
            client_rouse(&host->clients[0]);
    }
    await_hosts(world, is_sound, "get back to work");
    world->working = false;
    await_hosts(world, is_sound_and_idle, "finish its calls");
    await_hosts(world, backup_is_idle, "finish freezing or thawing");
    await_hosts(world, maintenance_is_idle, "finish its maintenance");
    await_hosts(world, clones_are_idle, "finish its clones");

    /* The last fault may have struck so late that its mount has yet to notice. */
    run_for(world, SECOND);
    await_hosts(world, is_sound_and_idle, "come back from the last fault");
    await_hosts(world, locking_is_settled, "get a file lock that is free");
    locking_close_all(world);
    await_hosts(world, locking_is_over, "forget the file locks");
}

static void check_volume(struct world *world, uint64_t inodes)
{
    struct sim_cluster *cluster = world->cluster;
    struct fsck_result result;

    REQUIRE(!sim_check(&cluster->time, cluster->disk, &result) && !result.problems,
            "the volume is damaged");
    REQUIRE(result.inodes == inodes,
            "the volume has %" PRIu64 " inodes, and %" PRIu64 " have names", result.inodes, inodes);
}

static void end(struct world *world)
{
    recover_from_faults(world);
    uint64_t inodes = workload_audit(&world->hosts[draw(world, world->host_count)].clients[0]);
    inodes += clones_audit(world);
    for (unsigned i = 0; i < world->host_count; i++)
        for (unsigned j = 0; j < world->temper.clients; j++)
            client_close(&world->hosts[i].clients[j]);
    run_for(world, TIDYING_TIME);
    await_hosts(world, quotas_are_idle, "finish counting for its quotas");
    quotas_check(world);

    world->wanted = false;
    for (unsigned i = 0; i < world->host_count; i++)
        host_unmount(&world->hosts[i]);
    await_hosts(world, is_down, "unmount");
    maintenance_check_superblock(world);
    check_volume(world,
                 inodes + world->temper.tight + mappings_are_enabled() + direct_is_enabled());
}

void simulate(uint64_t seed, struct tally *tally)
{
    struct world *world = current = xalloc(sizeof(*world));

    world->random.state = random_next(&(struct random){seed});
    world->tally = tally;
    begin(world, seed);
    uint64_t start = world->cluster->time.now, last_crash = start, left = world->crashes_left;

    /* A cluster that is stuck offers the faults nothing to strike at. */
    faults_begin(world);
    while (world->crashes_left && world->cluster->time.now < last_crash + PROGRESS_PATIENCE) {
        step(world);
        if (left != world->crashes_left)
            last_crash = world->cluster->time.now;
        left = world->crashes_left;
    }
    end(world);

    tally->runs++;
    tally->seconds += (world->cluster->time.now - start) / SECOND;
    report_on(NULL);
    sim_clock_destroy(&world->clock);
    sim_cluster_destroy(world->cluster);
    locking_end();
    model_destroy(&world->model);
    free(world);
}
