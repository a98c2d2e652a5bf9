#include "tests/sim/front/world.h"

#include <stdarg.h>
#include <stdlib.h>

#include "base/log.h"
#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

#define LONGEST_FAULT (20 * SECOND)
#define PATIENCE (150 * SECOND)

enum {
    DEFAULT_RUNS = 60,
    FAULTS_PER_RUN = 6,
};

static const struct world *traced;

static void print_line(const char *line)
{
    if (traced)
        printf("%.6f %s\n", (double)traced->cluster->time.now / SECOND, line);
}

static void trace_log(int level, const char *line)
{
    print_line(line);
}

__attribute__((format(printf, 2, 0))) static const char *
describe(const struct host *host, const char *format, va_list arguments)
{
    static char line[256];
    int length = snprintf(line, sizeof(line), "node %u: ", host->node->id);

    vsnprintf(line + length, sizeof(line) - length, format, arguments);
    return line;
}

void trace(const struct host *host, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (traced)
        print_line(describe(host, format, arguments));
    va_end(arguments);
}

void violation(const struct host *host, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const char *line = describe(host, format, arguments);
    va_end(arguments);
    fflush(stdout);
    unit_fail(__FILE__, __LINE__, line);
}

/* ---- Time */

static void step(struct world *world, uint64_t limit)
{
    struct sim_time *time = &world->cluster->time;

    if (!sim_time_step(time, limit))
        return;
    for (struct host *host = world->hosts; host < world->hosts + world->host_count; host++)
        if (time->running == &host->node->clock)
            daemon_review(host);
}

static void run_for(struct world *world, uint64_t duration)
{
    for (uint64_t end = world->cluster->time.now + duration; world->cluster->time.now < end;)
        step(world, end);
}

static const struct host *find_unsettled(const struct world *world)
{
    for (const struct host *host = world->hosts; host < world->hosts + world->host_count; host++)
        if (!daemon_is_calm(host) || !programs_have_ended(host) || timer_armed(&host->revival) ||
            timer_armed(&host->reconnection))
            return host;
    return NULL;
}

static void settle(struct world *world)
{
    uint64_t deadline = world->cluster->time.now + PATIENCE;

    for (const struct host *host; (host = find_unsettled(world)); run_for(world, SECOND))
        REQUIRE(host, world->cluster->time.now < deadline, "its calls or its mount wait for ever");
}

/* ---- Faults */

static void revive(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, revival);

    sim_network_revive(host->world->cluster->network, host->node->id);
}

static void reconnect(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, reconnection);

    sim_network_move(host->world->cluster->network, host->node->id, 0);
}

static void kill_corosync(struct host *host, uint64_t duration)
{
    if (!timer_armed(&host->revival))
        sim_network_kill(host->world->cluster->network, host->node->id);
    timer_start(&host->world->clock.clock, &host->revival, duration);
}

static void kill_every_corosync(struct host *host, uint64_t duration)
{
    for (unsigned i = 0; i < host->world->host_count; i++)
        kill_corosync(&host->world->hosts[i], duration);
}

static void cut_off(struct host *host, uint64_t duration)
{
    sim_network_move(host->world->cluster->network, host->node->id, host->node->id);
    timer_start(&host->world->clock.clock, &host->reconnection, duration);
}

static int fail_everything(void *context, const struct io *io)
{
    return -EIO;
}

static void lose_path(struct host *host, uint64_t duration)
{
    if (!host->node->fs)
        return;
    host->has_lost_path = true;
    host->node->port->fault = fail_everything;
    host->node->port->device.failure = "the path is lost";
}

static void doom(struct host *host, uint64_t duration)
{
    daemon_doom(host, 1 + draw(host->world, 200));
}

static void restart(struct host *host, uint64_t duration)
{
    daemon_restart(host);
}

static void strike(struct world *world)
{
    static const struct {
        const char *name;
        void (*strike)(struct host *host, uint64_t duration);
    } faults[] = {
        {"its daemon is doomed", doom},
        {"its daemon is doomed", doom},
        {"its daemon freezes", daemon_freeze},
        {"it is told to restart", restart},
        {"its corosync dies", kill_corosync},
        {"corosync dies everywhere", kill_every_corosync},
        {"it is cut off", cut_off},
        {"it loses its path to the disk", lose_path},
    };
    struct host *host = &world->hosts[draw(world, world->host_count)];
    uint64_t fault = draw(world, ARRAY_SIZE(faults));

    trace(host, "%s", faults[fault].name);
    faults[fault].strike(host, draw(world, LONGEST_FAULT));
}

/* ---- A run */

static void create_inodes(struct world *world)
{
    struct sim_node *node = world->cluster->nodes;

    CHECK_EQUAL(sim_mount(node), 0);
    for (unsigned i = 0; i < world->inode_count; i++) {
        struct inode *inode = &world->inodes[i];
        inode->is_directory = i % INODES_PER_HOST == 0;
        snprintf(inode->name, sizeof(inode->name), "%c%u", inode->is_directory ? 'd' : 'f',
                 i % 100);
        inode->ref =
            (inode->is_directory ? sim_mkdir : sim_create)(node, fs_root(node->fs), inode->name);
    }
    CHECK_EQUAL(sim_unmount(node), 0);
}

static void begin(struct world *world, uint64_t seed)
{
    world->random = (struct random){seed};
    world->host_count = 2 + draw(world, MOST_HOSTS - 1);
    world->inode_count = world->host_count * INODES_PER_HOST;
    world->longest_pause = 200 * MILLISECOND << draw(world, 4);
    world->dirsync = draw(world, 2);
    world->cluster = sim_cluster_create(&(struct sim_cluster_options){
        .seed = seed,
        .nodes = world->host_count,
        .disk_latency = 200 * MICROSECOND << draw(world, 8),
        .detection = 2 * SECOND,
    });
    world->cluster->config.grace = (1 + draw(world, 30)) * SECOND;
    traced = getenv("SHOAL_TRACE") ? world : NULL;
    log_set_sink(trace_log);
    create_inodes(world);
    sim_clock_init(&world->clock, &world->cluster->time);
    for (unsigned i = 0; i < world->host_count; i++) {
        world->hosts[i] = (struct host){.world = world,
                                        .index = i,
                                        .node = &world->cluster->nodes[i],
                                        .revival.fire = revive,
                                        .reconnection.fire = reconnect};
        daemon_start(&world->hosts[i]);
    }
    settle(world);
}

static void run(uint64_t seed)
{
    struct world *world = xalloc(sizeof(*world));

    begin(world, seed);
    world->working = true;
    for (unsigned i = 0; i < world->host_count; i++)
        programs_start(&world->hosts[i]);
    for (unsigned i = 0; i < FAULTS_PER_RUN; i++) {
        run_for(world, draw(world, 12 * SECOND));
        strike(world);
    }
    run_for(world, LONGEST_FAULT);
    world->working = false;
    for (unsigned i = 0; i < world->host_count; i++)
        daemon_doom(&world->hosts[i], 0);
    settle(world);
    judge_outcome(world);

    for (unsigned i = 0; i < world->host_count; i++)
        daemon_stop(&world->hosts[i]);
    sim_clock_destroy(&world->clock);
    sim_cluster_destroy(world->cluster);
    traced = NULL;
    free(world);
}

static void programs_are_told_what_they_lose(void)
{
    unit_try_seeds(DEFAULT_RUNS, run);
}

UNIT_MAIN(TEST(programs_are_told_what_they_lose))
