/* Faults come by ambush: one is chosen, with something that its victim should be doing, and it
 * strikes after a random step of a node that is doing that. Each heals by itself in time, and
 * the next may come before that, so faults overlap each other and the recovery from them. */
#include "fs/file/page.h"
#include "fs/mount/recovery.h"
#include "tests/sim/direct.h"
#include "tests/sim/world.h"

#define AMBUSH_PATIENCE (4 * SECOND)

static const struct {
    const char *name;
    unsigned weight;
    bool gentle; /* no mount that it leaves alone may stop for it */
    bool blip;   /* with enough grace, it may cost nothing but time */
} faults[FAULTS] = {
    [FAULT_KILL] = {"its daemon is killed", 30, true, false},
    [FAULT_NO_MEMORY] = {"it is about to run out of memory", 15, true, false},
    [FAULT_NODE_DIES] = {"it dies", 5, false, false},
    [FAULT_POWER_CUT] = {"the power fails everywhere", 8, true, false},
    [FAULT_FREEZE] = {"its daemon freezes", 4, false, false},
    [FAULT_FREEZE_NODE] = {"it freezes", 2, false, false},
    [FAULT_COROSYNC_DIES] = {"its corosync dies", 4, false, true},
    [FAULT_COROSYNC_FREEZES] = {"its corosync freezes", 2, false, false},
    [FAULT_ISOLATE] = {"it is cut off", 5, false, true},
    [FAULT_SPLIT] = {"the network splits", 3, false, true},
    [FAULT_PATH_STALLS] = {"its path to the disk stalls", 3, true, false},
    [FAULT_DISK_STALLS] = {"the disk stalls", 1, true, false},
    [FAULT_PATH_LOST] = {"it loses its path to the disk", 2, true, false},
    [FAULT_WRITE_ERROR] = {"its next write fails", 3, true, false},
    [FAULT_DATA_ERRORS] = {"some of its writes of file data fail", 12, true, false},
    [FAULT_DISK_FULL] = {"the disk is full for some of its file data", 8, true, false},
    [FAULT_UNMOUNT] = {"it is told to unmount", 6, true, false},
    [FAULT_RESTART] = {"it is told to restart in place", 6, true, true},
    [FAULT_COROSYNC_DIES_EVERYWHERE] = {"corosync dies everywhere", 3, false, true},
    [FAULT_EVICT] = {"its administrator evicts another node", 1, false, false},
};

static struct world *afflicted;

static enum activity activity_of(const struct host *host)
{
    return recovery_is_busy(host->node->fs) ? WHILE_RECOVERING
           : host->state == HOST_MOUNTING   ? WHILE_MOUNTING
           : host->state == HOST_UNMOUNTING ? WHILE_UNMOUNTING
                                            : WHILE_WORKING;
}

static void count_crash(struct world *world, enum activity activity)
{
    world->tally->crashes[activity]++;
    world->crashes_left -= world->crashes_left > 0;
}

/* ---- Running out of memory. The process would stop there. This one runs to the end of its
 * step, but nothing that it does gets out any more. */

static void ignore_command(struct device *device, struct io *io)
{
}

static void ignore_message(struct transport *transport, const void *data, size_t length)
{
}

static void count_allocation(void)
{
    static struct device_ops device_ops;
    static struct transport_ops transport_ops;
    struct host *host = afflicted ? running_host(afflicted) : NULL;

    if (!host || !host->allocations_left || --host->allocations_left)
        return;
    host->dead = true;
    device_ops = *host->node->port->device.ops;
    device_ops.submit = ignore_command;
    host->node->port->device.ops = &device_ops;
    transport_ops = *host->node->transport->ops;
    transport_ops.send = ignore_message;
    host->node->transport->ops = &transport_ops;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
#define COUNTED(allocator, parameters, arguments)                                                  \
    void *__real_##allocator parameters;                                                           \
    void *__wrap_##allocator parameters;                                                           \
    void *__wrap_##allocator parameters                                                            \
    {                                                                                              \
        count_allocation();                                                                        \
        return __real_##allocator arguments;                                                       \
    }

COUNTED(xalloc, (size_t size), (size))
COUNTED(xalloc_raw, (size_t size), (size))
COUNTED(xalloc_io, (size_t size), (size))
COUNTED(xresize, (void *array, size_t count, size_t size), (array, count, size))
COUNTED(xgrow, (void *array, size_t count, size_t *room, size_t size), (array, count, room, size))
// NOLINTEND(bugprone-reserved-identifier)

/* ---- Healing */

static void thaw(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, thaw);

    trace("node %u: its daemon resumes", host->node->id);
    host->node->clock.frozen = false;
}

static void restart_corosync(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, restart_corosync);
    struct sim_network *network = host->world->cluster->network;

    trace("node %u: its corosync is back", host->node->id);
    if (host->corosync_dead)
        sim_network_revive(network, host->node->id);
    else
        sim_network_freeze(network, host->node->id, false);
    host->corosync_dead = false;
}

static void reconnect(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, reconnect);

    trace("node %u: its network is back", host->node->id);
    sim_network_move(host->world->cluster->network, host->node->id, 0);
}

/* ---- Striking */

static int fail_everything(void *context, const struct io *io)
{
    return -EIO;
}

static int fail_one_write(void *context, const struct io *io)
{
    if (io->type == IO_READ)
        return 0;
    ((struct sim_port *)context)->fault = NULL;
    return -EIO;
}

static int fail_some_data(void *context, const struct io *io)
{
    struct host *host = context;
    struct world *world = host->world;
    bool fails = io->type == IO_WRITE && io->purpose == IO_DATA &&
                 world->cluster->time.now < host->refuses_data_until && one_in(world, 2);

    return fails ? host->data_error : 0;
}

static void cut_power(struct world *world)
{
    struct sim_cluster *cluster = world->cluster;

    world->tally->power_cuts++;
    sim_disk_power_cut(cluster->disk);
    direct_note_power_cut();
    for (unsigned i = 0; i < world->host_count; i++)
        host_kill(&world->hosts[i]);
    if (one_in(world, 8)) {
        world->clock.frozen = true;
        REQUIRE(!sim_fsck(&cluster->time, cluster->disk), "the power cut has damaged the volume");
        world->clock.frozen = false;
    }
}

static void stop_corosync(struct host *host, bool dies, uint64_t duration)
{
    struct world *world = host->world;

    if (host->corosync_dead)
        return;
    host->corosync_dead = dies;
    if (dies)
        sim_network_kill(world->cluster->network, host->node->id);
    else
        sim_network_freeze(world->cluster->network, host->node->id, true);
    timer_start(&world->clock.clock, &host->restart_corosync, duration);
}

static void disconnect(struct host *host, unsigned side, uint64_t duration)
{
    sim_network_move(host->world->cluster->network, host->node->id, side);
    timer_start(&host->world->clock.clock, &host->reconnect, duration);
}

static void split(struct world *world, uint64_t duration)
{
    for (unsigned i = 0; i < world->host_count; i++)
        if (one_in(world, 2))
            disconnect(&world->hosts[i], 1 + one_in(world, 4),
                       duration + draw_scaled(world, 4 * SECOND, 12));
}

static void evict_another(struct host *host)
{
    const struct host *victim = &host->world->hosts[draw(host->world, host->world->host_count)];

    if (host->state == HOST_UP && victim != host && victim->node->fs)
        fs_evict(host->node->fs, fs_incarnation(victim->node->fs), victim->node->id);
}

static void afflict(struct host *host, enum fault fault)
{
    struct world *world = host->world;
    struct sim_port *port = host->node->port;
    uint64_t duration = draw_scaled(world, 30 * SECOND, one_in(world, 2) ? 1 : 10);
    uint64_t end = world->cluster->time.now + duration;

    if (fault == FAULT_FREEZE || fault == FAULT_FREEZE_NODE) {
        host->node->clock.frozen = true;
        timer_start(&world->clock.clock, &host->thaw, duration);
    }
    switch (fault) {
    case FAULT_FREEZE_NODE:
    case FAULT_COROSYNC_FREEZES:
    case FAULT_COROSYNC_DIES:
        stop_corosync(host, fault == FAULT_COROSYNC_DIES, duration);
        break;
    case FAULT_ISOLATE:
        disconnect(host, 2 + host->node->id, duration);
        break;
    case FAULT_SPLIT:
        split(world, duration);
        break;
    case FAULT_PATH_STALLS:
        port->stalled_until = end;
        break;
    case FAULT_DISK_STALLS:
        sim_disk_stall(world->cluster->disk, end);
        break;
    case FAULT_PATH_LOST:
    case FAULT_WRITE_ERROR:
        host->wronged = host->has_refused_data = true;
        port->fault = fault == FAULT_PATH_LOST ? fail_everything : fail_one_write;
        port->fault_context = port;
        break;
    case FAULT_DATA_ERRORS:
    case FAULT_DISK_FULL:
        if (host->wronged)
            break;
        host->has_refused_data = true;
        host->refuses_data_until = end;
        host->data_error = fault == FAULT_DISK_FULL ? -ENOSPC : -EIO;
        port->fault = fail_some_data;
        port->fault_context = host;
        break;
    case FAULT_UNMOUNT:
        host_unmount(host);
        break;
    case FAULT_RESTART:
        host_restart(host);
        break;
    case FAULT_COROSYNC_DIES_EVERYWHERE:
        for (unsigned i = 0; i < world->host_count; i++)
            stop_corosync(&world->hosts[i], true, duration + draw_scaled(world, 8 * SECOND, 8));
        break;
    case FAULT_EVICT:
        evict_another(host);
        break;
    default:
        break;
    }
}

static void strike(struct host *host, enum fault fault)
{
    struct world *world = host->world;

    trace("node %u: FAULT: %s", host->node->id, faults[fault].name);
    if (fault == FAULT_NO_MEMORY) {
        host->allocations_left = 1 + draw_scaled(world, 64, 5);
    } else if (fault == FAULT_POWER_CUT) {
        count_crash(world, activity_of(host));
        cut_power(world);
    } else if (fault == FAULT_KILL || fault == FAULT_NODE_DIES) {
        count_crash(world, activity_of(host));
        if (fault == FAULT_NODE_DIES)
            stop_corosync(host, true, draw_scaled(world, 20 * SECOND, 6));
        host_kill(host);
    } else {
        world->tally->other_faults++;
        world->crashes_left -= world->temper.only_blips && world->crashes_left;
        afflict(host, fault);
    }
}

/* ---- Lying in wait */

static void set_ambush(struct timer *timer)
{
    static const unsigned at_leisure[ACTIVITIES] = {12, 1, 1, 2},
                          at_once[ACTIVITIES] = {2, 4, 2, 0};
    struct world *world = container_of(timer, struct world, ambush.timer);
    struct ambush *ambush = &world->ambush;

    ambush->activity = draw_weighted(world, ambush->follows ? at_once : at_leisure, ACTIVITIES);
    ambush->follows = false;
    ambush->set = true;
    ambush->fault = draw_weighted(world, world->temper.fault_weights, FAULTS);
    ambush->odds = 1 + draw_scaled(world, ambush->activity == WHILE_WORKING ? 400 : 60, 4);
    timer_start(&world->clock.clock, timer, AMBUSH_PATIENCE);

    for (unsigned i = 0; i < world->host_count && ambush->activity == WHILE_WORKING; i++)
        if (world->hosts[i].state == HOST_UP && draw(world, world->host_count) < 3)
            client_rouse(&world->hosts[i].clients[draw(world, world->temper.clients)]);
    if (ambush->activity == WHILE_UNMOUNTING)
        host_unmount(&world->hosts[draw(world, world->host_count)]);
}

/* Steps that only keep up the heartbeats would take most of the faults. */
static bool has_work(const struct host *host)
{
    const struct store *store = fs_store(host->node->fs);
    const struct journal *journal = &store->journal;

    for (unsigned i = 0; i < host->world->temper.clients; i++)
        if (host->clients[i].burst && !op_under_way(&host->clients[i].op))
            return true;
    return journal->commit.running || journal->checkpoint.running ||
           !list_empty(&host->node->fs->page_cache->page_ios) ||
           !list_empty(&host->node->fs->admin_tasks);
}

void faults_after_step(struct world *world)
{
    struct host *host = running_host(world);
    struct ambush *ambush = &world->ambush;

    if (!host || host->state == HOST_DOWN)
        return;
    losses_note(host);
    if (host->dead) {
        trace("node %u: FAULT: out of memory", host->node->id);
        count_crash(world, activity_of(host));
        host_kill(host);
        return;
    }
    if (!ambush->set || host->state == HOST_STOPPED || activity_of(host) != ambush->activity ||
        (ambush->activity == WHILE_WORKING && !has_work(host)) || !one_in(world, ambush->odds))
        return;
    ambush->set = false;
    strike(host, ambush->fault);
    ambush->follows = one_in(world, 2);
    timer_start(&world->clock.clock, &ambush->timer,
                ambush->follows ? 0 : draw_scaled(world, 10 * SECOND, 3));
}

void faults_begin(struct world *world)
{
    struct temper *temper = &world->temper;

    for (unsigned fault = 0; fault < FAULTS; fault++) {
        bool allowed =
            temper->only_blips ? faults[fault].blip : faults[fault].gentle || !temper->gentle;
        unsigned emphasis = fault == FAULT_KILL || fault == FAULT_RESTART ? 1 : draw(world, 4);
        temper->fault_weights[fault] = allowed ? faults[fault].weight * emphasis : 0;
    }
    for (unsigned i = 0; i < world->host_count; i++) {
        world->hosts[i].thaw.fire = thaw;
        world->hosts[i].restart_corosync.fire = restart_corosync;
        world->hosts[i].reconnect.fire = reconnect;
    }
    world->ambush.timer.fire = set_ambush;
    timer_start(&world->clock.clock, &world->ambush.timer, draw(world, 3 * SECOND));
    afflicted = world;
}

static void heal_now(struct timer *timer)
{
    if (timer_armed(timer)) {
        timer_stop(timer);
        timer->fire(timer);
    }
}

void faults_end(struct world *world)
{
    afflicted = NULL;
    world->ambush.set = false;
    timer_stop(&world->ambush.timer);
    sim_disk_stall(world->cluster->disk, 0);
    for (struct host *host = world->hosts; host < world->hosts + world->host_count; host++) {
        host->allocations_left = 0;
        host->refuses_data_until = 0;
        heal_now(&host->thaw);
        heal_now(&host->restart_corosync);
        heal_now(&host->reconnect);
    }
}
