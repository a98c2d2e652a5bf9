#include <stdlib.h>
#include <string.h>

#include "fs/state.h"
#include "tests/sim/backup.h"
#include "tests/sim/clones.h"
#include "tests/sim/direct.h"
#include "tests/sim/limits.h"
#include "tests/sim/locking.h"
#include "tests/sim/mappings.h"
#include "tests/sim/world.h"

struct invalidation {
    struct list link;
    struct timer timer;
    struct host *host;
    struct fs_invalidation *request;
};

static struct host *host_of(struct sim_node *node)
{
    struct world *world = container_of(node->cluster->config.events, struct world, events);
    return &world->hosts[node->id - 1];
}

bool host_is_impaired(const struct host *host)
{
    return host->wronged || sim_port_is_fenced(host->node->port);
}

/* ---- The filesystem's events */

static void mounted(void *context)
{
    struct host *host = host_of(context);
    struct world *world = host->world;
    struct fs *fs = host->node->fs;

    host->state = HOST_UP;
    host->has_successor = false;
    parking_judge_successor(host);
    host->life->slot = fs_stats(fs).slot;
    host->life->incarnation = fs->incarnation;
    trace("node %u: mounted in slot %u", host->node->id, host->life->slot);
    if (world->temper.cached_locks)
        limit_cached_locks(fs_dlm(fs), world->temper.cached_locks);
    if (world->temper.always_prefetches)
        fs_store(fs)->long_walk = 0;
    for (unsigned i = 0; i < world->temper.clients; i++) {
        losses_open(&host->clients[i]);
        client_rouse(&host->clients[i]);
    }
    mappings_start(host);
    direct_start(host);
    locking_resume(host);
}

static void stop(struct host *host)
{
    host->state = HOST_STOPPED;
    host_attend(host, draw_scaled(host->world, 2 * SECOND, 16));
}

static void unmounted(void *context)
{
    struct host *host = host_of(context);

    trace("node %u: unmounted", host->node->id);
    model_unmounted(host->life);
    host->has_successor = false;
    stop(host);
}

static void stopping(void *context)
{
    struct host *host = host_of(context);

    if (host->state == HOST_UP || host->state == HOST_DRAINING)
        host->state = HOST_PARKING;
    if (fs_dlm(host->node->fs))
        filelock_detach(fs_dlm(host->node->fs));
}

static bool may_park(void *context)
{
    return one_in(host_of(context)->world, 4);
}

static void parked(void *context)
{
    struct host *host = host_of(context);

    trace("node %u: parked", host->node->id);
    host->world->tally->parkings++;
    if (host->state == HOST_MOUNTING)
        parking_judge_successor(host);
    host->node->parked = host->has_successor = true;
    stop(host);
}

static void failed(void *context, int err)
{
    struct host *host = host_of(context);
    struct world *world = host->world;
    bool was_mounted = host->state != HOST_MOUNTING && !host->dead;

    trace("node %u: failed: %s", host->node->id, strerror(-err));

    /* A node that is cut off may be fenced as soon as its last write has freed its slot. */
    bool had_left = world->temper.only_blips && host->state == HOST_UNMOUNTING &&
                    host->life->first_lost != NEVER;
    if (had_left)
        model_unmounted(host->life);
    REQUIRE(!was_mounted || had_left || host->wronged || !world->temper.gentle,
            "node %u has stopped, though nothing was wrong with it: %s", host->node->id,
            strerror(-err));
    REQUIRE(world->wanted, "node %u cannot unmount: %s", host->node->id, strerror(-err));
    world->tally->evictions += was_mounted;
    if (host->state != HOST_MOUNTING) {
        host->has_successor =
            host->state == HOST_PARKING && world->temper.grace && one_in(world, 2);
        host->has_lost_locks = true;
    }
    host->has_successor &= err != -EPERM && fs_may_rejoin(host->node->fs);
    stop(host);
}

static void finish_invalidating(struct timer *timer)
{
    struct invalidation *invalidation = container_of(timer, struct invalidation, timer);
    struct fs_invalidation *request = invalidation->request;
    struct host *host = invalidation->host;
    const struct model *model = &host->world->model;

    if (mappings_are_revoking(host, request)) {
        timer_start(&host->node->clock.clock, timer, MILLISECOND);
        return;
    }
    for (size_t id = 1; id < model->object_count; id++) {
        struct object *object = model->objects[id];
        if (inode_group(object->ref.ino) == request->group &&
            lock_set_has(&request->inodes, inode_index(object->ref.ino)))
            object->copies[host->life->node].until = 0;
    }
    list_remove(&invalidation->link);
    free(invalidation);
    fs_invalidated(host->node->fs, request);
}

static void invalidate(void *context, struct fs_invalidation *request)
{
    struct host *host = host_of(context);
    struct invalidation *invalidation = xalloc(sizeof(*invalidation));

    *invalidation =
        (struct invalidation){.timer.fire = finish_invalidating, .host = host, .request = request};
    list_append(&host->invalidations, &invalidation->link);
    mappings_revoke(host, request);
    direct_invalidate(host, request);
    if (one_in(host->world, 4))
        timer_start(&host->node->clock.clock, &invalidation->timer,
                    draw_scaled(host->world, 10 * MILLISECOND, 8));
    else
        finish_invalidating(&invalidation->timer);
}

/* A slot is marked free or parked after its journal has been emptied, and before its locks are let
 * go. */
static void write_landed(void *context, uint64_t offset)
{
    struct world *world = context;
    const struct disk_super *super = &world->cluster->config.super;
    uint64_t slot = offset / BLOCK_BYTES - SLOT_TABLE_BLOCK;
    struct disk_slot_entry entry;
    struct disk_journal journal;

    backup_note_write(world, offset);
    if (slot >= get32(super->slot_count))
        return;
    sim_disk_peek(world->cluster->disk, slot_entry_id(slot).address, &entry, sizeof(entry));
    bool is_parked = get32(entry.flags) & SLOT_PARKED;
    /* A torn first write can leave an entry without an incarnation, like a life that is mounting.
     */
    if ((get32(entry.status) != SLOT_FREE && !is_parked) || !get64(entry.incarnation))
        return;
    sim_disk_peek(world->cluster->disk,
                  area_id(slot, get64(super->slot_start[slot]), AREA_JOURNAL).address, &journal,
                  sizeof(journal));
    list_for_each (life, &world->model.lives, struct life, link) {
        if (life->incarnation != get64(entry.incarnation) || life->first_lost != NEVER)
            continue;
        model_slot_freed(life, get64(journal.sequence));
        if (is_parked)
            model_unmounted(life);
    }
}

/* ---- The administrator */

static void begin_mount(struct host *host)
{
    struct world *world = host->world;
    struct sim_node *node = host->node;
    struct fs_config *config = &world->cluster->config;
    bool old = world->temper.old_mounts && !host->has_successor && one_in(world, 3);

    if (!host->has_successor || world->calm)
        host->read_only = world->temper.read_only_mounts && !world->calm && one_in(world, 3);
    config->read_only = host->read_only;
    config->protocol = old ? DLM_PROTOCOL_1 : 0;
    config->grace = old ? 0 : world->temper.grace;

    /* A stalled path is a gentle fault only for as long as nobody is evicted for it. */
    config->stall_timeout =
        world->temper.gentle && world->temper.fault_weights[FAULT_PATH_STALLS] ? NEVER : 0;
    if (sim_mount_begin(node)) {
        host_attend(host, SECOND);
        return;
    }
    trace("node %u: mounting%s", node->id, host->read_only ? " read-only" : "");
    host->state = HOST_MOUNTING;
    host->life = model_begin_life(&world->model, node->id - 1);
    host->acknowledged_sequence = 0;
    node->clock.wall_skew = (int64_t)draw(world, 10 * SECOND);
    if (world->temper.cache_bytes)
        fs_store(node->fs)->cache.budget = world->temper.cache_bytes;
    for (unsigned i = 0; i < world->temper.clients; i++)
        client_init(&host->clients[i], host);
}

static void unmount_once_idle(struct host *host)
{
    bool busy = host->node->clock.frozen || !clones_are_idle(host);

    for (unsigned i = 0; i < host->world->temper.clients; i++)
        busy |= op_under_way(&host->clients[i].op);
    if (busy || !direct_let_go(host) || !mappings_let_go(host)) {
        host_attend(host, 100 * MILLISECOND);
        return;
    }
    host->life->running = false;
    if (host->restarts && fs_can_park(host->node->fs)) {
        trace("node %u: restarting", host->node->id);
        stopping(host->node);
        fs_park(host->node->fs);
        return;
    }
    trace("node %u: unmounting", host->node->id);
    for (unsigned i = 0; i < host->world->temper.clients; i++)
        client_close(&host->clients[i]);
    host->state = HOST_UNMOUNTING;
    sim_unmount_begin(host->node);
}

/* A mount that has parked must have outlasted its kernel's caches by itself. */
static void end_mount(struct host *host)
{
    parking_judge_losses(host);
    locking_end_mount(host);
    host->state = HOST_DOWN;
    host->life->running &= host->node->parked;
    host->allocations_left = 0;
    direct_end(host);
    sim_prepare_successor(host->node);
    mappings_end(host);
    host->dead = host->wronged = host->has_refused_data = false;
    timer_stop(&host->thaw);
    for (unsigned i = 0; i < host->world->temper.clients; i++)
        client_destroy(&host->clients[i]);
    for (struct invalidation *left;
         (left = list_pop(&host->invalidations, struct invalidation, link));)
        free(left);
    host_attend(host, draw_scaled(host->world, 8 * SECOND, 10));
}

static void attend(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, timer);

    if (host->state == HOST_DOWN && host->world->wanted)
        begin_mount(host);
    else if (host->state == HOST_DRAINING)
        unmount_once_idle(host);
    else if (host->state == HOST_STOPPED && host->has_successor)
        end_mount(host);
    else if (host->state == HOST_STOPPED)
        host_kill(host);
}

void host_attend(struct host *host, uint64_t delay)
{
    timer_start(&host->world->clock.clock, &host->timer, delay);
}

static void drain(struct host *host, bool restarts)
{
    if (host->state == HOST_UP) {
        host->state = HOST_DRAINING;
        host->restarts = restarts;
        host_attend(host, 0);
    }
}

void host_unmount(struct host *host)
{
    drain(host, false);
}

void host_restart(struct host *host)
{
    drain(host, true);
}

void host_kill(struct host *host)
{
    if (host->state != HOST_DOWN)
        end_mount(host);
    sim_kill(host->node);
    locking_lose(host);
    host->has_successor = host->has_lost_locks = false;
    for (unsigned i = 0; i < host->world->temper.clients; i++)
        host->clients[i].open_file = NULL;
}

void hosts_init(struct world *world)
{
    struct sim_cluster *cluster = world->cluster;

    parking_draw_temper(world);
    world->events = (struct fs_events){
        mounted,  unmounted, failed,          invalidate, cluster->config.events->in_use,
        stopping, may_park,  .parked = parked};
    cluster->config.events = &world->events;
    sim_disk_observe(cluster->disk, write_landed, world);
    for (unsigned i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        *host = (struct host){.world = world, .node = &cluster->nodes[i], .timer.fire = attend};
        list_init(&host->invalidations);
        host_attend(host, draw_scaled(world, SECOND, 12));
    }
}
