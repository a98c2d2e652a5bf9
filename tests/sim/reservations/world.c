/* Mounts register, write, fence each other, crash and unregister, while their paths fail, return
 * and are replaced. No fault lasts long enough to excuse an error. The checks are these:
 *
 * 1. No write is accepted once its mount is blocked, and none lands once its fencing is over.
 * 2. A mount that is blocked shuts nobody out.
 * 3. A call fails only if somebody is fencing its mount.
 * 4. There is a reservation whenever a mount is running, or a fenced one might be.
 * 5. Once the faults have ended, every mount writes, and has its key on every path.
 * 6. The last to unregister leaves nothing behind, and so does a mount that is refused.
 */
#include "tests/sim/reservations/world.h"

#include <stdlib.h>
#include <string.h>

#define LONGEST_FAULT (8 * SECOND)
#define LIST_INTERVAL (3 * SECOND)

enum {
    EVENTS = 120
};

#define for_each_mount(each, world)                                                                \
    for (struct mount *const *at = (world)->mounts, *(each); ((each) = *at); at++)

static uint64_t now(const struct world *world)
{
    return world->time.now;
}

static bool is_writing(const struct mount *mount)
{
    return mount->phase == MOUNT_RUNNING || mount->phase == MOUNT_FENCING;
}

/* ---- Checks */

/* A key that an earlier mount has left on a path admits the host until that key is removed. */
static bool has_inherited_key(const struct mount *mount)
{
    const struct target *target = &mount->world->target;

    for (size_t i = 0; i < target->count; i++) {
        const struct initiator *initiator = &target->registrants[i].initiator;
        if (initiator->host == mount->host->number && initiator->mount != mount->number)
            return true;
    }
    return false;
}

void world_check_write(struct mount *mount)
{
    struct world *world = mount->world;

    mount->writes++;
    if (has_inherited_key(mount))
        return;
    if (mount->blocked)
        violation(world, "mount %u writes although it is blocked", mount->number);
    mount->last_write_at = MAX(mount->last_write_at, now(world) + draw(world, DRAIN_TIME));
}

void world_check_target(const struct world *world)
{
    for_each_mount (mount, world)
        if (is_writing(mount) && !target_holder(&world->target))
            violation(world, "mount %u runs without a reservation", mount->number);
}

/* ---- A mount's life */

static void end_mount(struct mount *mount)
{
    trace(mount->world, "mount %u is over", mount->number);
    mount->fence->ops->close(mount->fence);
    sim_clock_destroy(&mount->clock);
    mount->phase = MOUNT_OVER;
    mount->host->mount = NULL;
}

/* Returns true if the mount is over. */
static bool stopped_by(struct mount *mount, int err)
{
    if (err && (err != -ENOLINK || !mount->targeted))
        violation(mount->world, "mount %u fails: %s", mount->number, strerror(-err));
    if (err)
        end_mount(mount);
    return err != 0;
}

static bool is_abandoned(const struct world *world, const struct registrant *registrant)
{
    return world->mounts[registrant->initiator.mount]->phase == MOUNT_OVER;
}

static void keys_were_listed(void *context, int err, const struct key_list *keys)
{
    struct mount *mount = context;

    if (is_writing(mount) && !stopped_by(mount, err))
        timer_start(&mount->clock.clock, &mount->list, LIST_INTERVAL);
}

static void list_keys(struct timer *timer)
{
    struct mount *mount = container_of(timer, struct mount, list);
    struct world *world = mount->world;

    mount->fence->abandoned_key = 0;
    for (size_t i = 0; i < world->target.count && (world->calm || !draw(world, 4)); i++)
        if (is_abandoned(world, &world->target.registrants[i]))
            mount->fence->abandoned_key = world->target.registrants[i].key;
    mount->fence->key_ops->list_keys(mount->fence, keys_were_listed, mount);
}

static void write_on(struct timer *timer)
{
    struct mount *mount = container_of(timer, struct mount, write);

    mount_submit_write(mount);
    timer_start(&mount->clock.clock, timer, draw(mount->world, 300 * MILLISECOND));
}

static void registered(void *context, int err)
{
    struct mount *mount = context;

    if (stopped_by(mount, err))
        return;
    trace(mount->world, "mount %u has registered", mount->number);
    mount->phase = MOUNT_RUNNING;
    timer_start(&mount->clock.clock, &mount->list, 0);
    timer_start(&mount->clock.clock, &mount->write, 0);
}

static struct mount *open_mount(struct world *world, struct host *host, enum mount_phase phase)
{
    struct mount *mount = xalloc(sizeof(*mount));

    assert(world->mount_count < MOST_MOUNTS - 1);
    mount->world = world;
    mount->host = host;
    mount->number = world->mount_count++;
    mount->phase = phase;
    mount->list.fire = list_keys;
    mount->write.fire = write_on;
    world->mounts[mount->number] = mount;
    sim_clock_init(&mount->clock, &world->time);
    mount->incarnation = new_incarnation(&mount->clock.clock);
    if (host->by_url)
        link_lose_session(world, host, &host->links[0]);
    host->mount = mount;
    mount_attach_lun(mount);
    mount->fence = reservation_fence_open(&mount->clock.clock, &mount->lun);
    trace(world, "mount %u, %lx, starts on host %u", mount->number, mount->incarnation,
          host->number);
    return mount;
}

static void start_mount(struct world *world, struct host *host, fence_done *done)
{
    struct mount *mount = open_mount(world, host, MOUNT_REGISTERING);

    mount->fence->ops->register_mount(mount->fence, mount->incarnation, done, mount);
}

/* The look that it goes by may be old, if the mount was frozen: then only one of two may say so. */
static void was_blocked(void *context, uint64_t incarnation)
{
    struct mount *mount = context;

    for_each_mount (victim, mount->world) {
        if (victim->incarnation != incarnation)
            continue;
        if (mount->blocked_by == victim)
            violation(mount->world, "mounts %u and %u shut each other out", mount->number,
                      victim->number);
        victim->blocked = true;
        victim->blocked_by = mount;
    }
}

static void was_fenced(void *context, int err)
{
    struct mount *mount = context, *victim = mount->victim;

    if (stopped_by(mount, err))
        return;
    trace(mount->world, "mount %u has fenced %u", mount->number, victim->number);
    if (!victim->blocked || victim->last_write_at > now(mount->world))
        violation(mount->world, "a write of mount %u lands after its fencing", victim->number);
    mount->phase = MOUNT_RUNNING;
}

static void fence_mount(struct mount *mount, struct mount *victim)
{
    struct fence_target target = {.incarnation = victim->incarnation, .blocked = was_blocked};

    trace(mount->world, "mount %u fences %u", mount->number, victim->number);
    mount->phase = MOUNT_FENCING;
    mount->victim = victim;
    victim->targeted = true;
    mount->fence->ops->fence(mount->fence, &target, was_fenced, mount);
}

static void unregistered(void *context, int err)
{
    if (!stopped_by(context, err))
        end_mount(context);
}

static void unregister(struct mount *mount)
{
    trace(mount->world, "mount %u unregisters", mount->number);
    for_each_mount (other, mount->world)
        mount->fence->keep_reservation |= other->targeted && other->phase != MOUNT_OVER;
    timer_stop(&mount->list);
    timer_stop(&mount->write);
    mount->phase = MOUNT_UNREGISTERING;
    mount->fence->ops->unregister(mount->fence, unregistered, mount);
}

/* ---- Events */

/* A mount that is leaving has decided already whether the reservation must stay. */
static bool is_anyone_unregistering(const struct world *world)
{
    for_each_mount (mount, world)
        if (mount->phase == MOUNT_UNREGISTERING)
            return true;
    return false;
}

static void fence_somebody(struct world *world, struct mount *mount)
{
    struct mount *victim = world->hosts[draw(world, world->host_count)].mount;

    if (!victim || !draw(world, 4))
        victim = world->mounts[draw(world, world->mount_count)];
    if (victim == mount || victim->phase == MOUNT_REGISTERING || is_anyone_unregistering(world))
        return;
    fence_mount(mount, victim);
    if (victim->phase == MOUNT_RUNNING && !victim->clock.frozen && !draw(world, 3))
        fence_mount(victim, mount);
}

static bool is_idle(const struct mount *mount)
{
    return mount && mount->phase == MOUNT_RUNNING && !mount->clock.frozen;
}

/* Chance alone would hardly ever have a fence overtake a new path's registration. */
bool world_maybe_fence(struct mount *victim)
{
    struct world *world = victim->world;
    struct mount *mount = world->hosts[draw(world, world->host_count)].mount;

    if (world->calm || !is_writing(victim) || mount == victim || !is_idle(mount) ||
        is_anyone_unregistering(world) || (victim->held && draw(world, 4)))
        return false;
    fence_mount(mount, victim);
    return true;
}

static void break_link(struct world *world, struct host *host)
{
    struct link *link = &host->links[draw(world, host->path_count)];

    if (!link->up)
        return;
    trace(world, "host %u loses path %td", host->number, link - host->links);
    link->up = false;
    link->heals_at = now(world) + draw(world, LONGEST_FAULT);
    link->present = host->path_count == 1 || draw(world, 3);
    link->refuses = link->present && link == &host->links[MOST_PATHS - 1] && !draw(world, 3);
    link_lose_session(world, host, link);
}

static void heal(struct world *world, struct host *host)
{
    for (struct link *link = host->links; link < host->links + host->path_count; link++) {
        link->refuses &= !world->calm;
        if (link->up || link->refuses || now(world) < link->heals_at)
            continue;
        trace(world, "host %u regains path %td", host->number, link - host->links);
        if (!link->present)
            link->initiator.port = ++world->next_id;
        link->up = link->present = true;
    }
    struct mount *mount = host->mount;
    if (mount && mount->clock.frozen && now(world) >= host->thaws_at) {
        mount->clock.frozen = false;
        mount->lun.guard->alarm(mount->lun.guard);
    }
}

static void pass_time(struct world *world, uint64_t duration)
{
    for (uint64_t end = now(world) + duration; now(world) < end;) {
        sim_time_run(&world->time, MIN(end - now(world), 200 * MILLISECOND));
        for (unsigned i = 0; i < world->host_count; i++)
            heal(world, &world->hosts[i]);
    }
}

static void happen(struct world *world, struct host *host)
{
    struct mount *mount = host->mount;
    bool idle = is_idle(mount);
    unsigned event = draw(world, 12);

    if (event < 4) {
        break_link(world, host);
    } else if (!mount) {
        start_mount(world, host, registered);
    } else if (event < 6 && idle) {
        fence_somebody(world, mount);
    } else if (event < 9 && idle && !mount->writing && !mount->targeted) {
        unregister(mount);
    } else if (event == 9 && !mount->clock.frozen) {
        trace(world, "mount %u freezes", mount->number);
        mount->clock.frozen = true;
        host->thaws_at = now(world) + draw(world, LONGEST_FAULT);
    } else if (event == 10) {
        end_mount(mount);
    }
}

/* ---- A run */

static void build(struct world *world)
{
    world->target.kind = draw(world, TARGET_KINDS);
    world->host_count = 2 + draw(world, MOST_HOSTS - 1);
    world->flush_time = draw(world, 4) ? MILLISECOND : 2 * LIST_INTERVAL;
    bool one_group = draw(world, 2);
    trace(world, "target kind %u, %s portal group", world->target.kind, one_group ? "one" : "own");
    for (unsigned i = 0; i < world->host_count; i++) {
        struct host *host = &world->hosts[i];
        host->number = i;
        bool nvme = target_is_nvme(&world->target); /* whose paths the kernel shows as one */
        host->by_url = !nvme && !draw(world, 3);
        host->path_count = host->by_url || nvme ? 1 : 1 + draw(world, MOST_PATHS);
        trace(world, "host %u: %u paths%s", i, host->path_count, host->by_url ? ", by URL" : "");
        for (unsigned path = 0; path < host->path_count; path++) {
            unsigned id = ++world->next_id;
            host->links[path] = (struct link){.initiator = {i, one_group ? 0 : path, id, id, 0},
                                              .target = &world->target,
                                              .present = true,
                                              .up = true};
        }
    }
}

static void count_registered(void *context, const char *name, enum path_state state)
{
    *(unsigned *)context += state == PATH_REGISTERED;
}

static void check_progress(struct world *world)
{
    for_each_mount (mount, world)
        mount->writes = 0;
    pass_time(world, 2 * LIST_INTERVAL);
    for_each_mount (mount, world) {
        unsigned registered = 0;
        if (mount->phase == MOUNT_OVER)
            continue;
        mount->fence->key_ops->describe_paths(mount->fence, count_registered, &registered);
        if (mount->phase != MOUNT_RUNNING || !mount->writes || registered < mount->host->path_count)
            violation(world, "mount %u is stuck", mount->number);
    }
}

static bool has_abandoned_keys(const struct world *world)
{
    for (size_t i = 0; i < world->target.count; i++)
        if (is_abandoned(world, &world->target.registrants[i]))
            return true;
    return false;
}

static void check_nothing_left(struct world *world, const char *after)
{
    pass_time(world, 2 * SECOND);
    for_each_mount (mount, world)
        if (mount->phase != MOUNT_OVER)
            violation(world, "mount %u does not end after %s", mount->number, after);
    if (world->target.count)
        violation(world, "key %lx is left after %s", world->target.registrants[0].key, after);
}

static void unregister_all(struct world *world)
{
    if (!world->hosts[0].mount)
        start_mount(world, &world->hosts[0], registered);
    for (unsigned round = 0; round < MOST_REGISTRATIONS && has_abandoned_keys(world); round++)
        pass_time(world, LIST_INTERVAL);
    pass_time(world, SECOND);
    for_each_mount (mount, world) {
        timer_stop(&mount->write);
        mount->targeted = false; /* any that runs now was targeted in vain */
    }
    pass_time(world, SECOND);
    for_each_mount (mount, world)
        if (mount->phase != MOUNT_OVER)
            unregister(mount);
    check_nothing_left(world, "all have unregistered");
}

static void crash_all_and_clear(struct world *world)
{
    for_each_mount (mount, world)
        if (mount->phase != MOUNT_OVER)
            end_mount(mount);

    struct mount *tool = open_mount(world, &world->hosts[0], MOUNT_CLEARING);
    reservation_clear(tool->fence, unregistered, tool);
    check_nothing_left(world, "a clear");
}

static void refused(void *context, int err)
{
    struct mount *mount = context;

    if (err != -EXDEV)
        violation(mount->world, "a mount is not refused although its paths lead to two targets");
    end_mount(mount);
}

static void try_two_targets(struct world *world, struct host *host)
{
    struct target *other = xalloc(sizeof(*other));

    other->kind = world->target.kind;
    host->links[draw(world, host->path_count)].target = other;
    start_mount(world, host, refused);
    check_nothing_left(world, "a refusal");
    if (other->count)
        violation(world, "a key is left on the second target");
    free(other);
}

void world_run(struct world *world)
{
    sim_time_init(&world->time, world->seed);
    sim_clock_init(&world->clock, &world->time);
    world->random.state = world->seed;
    build(world);
    for (unsigned i = 0; i < EVENTS; i++) {
        happen(world, &world->hosts[draw(world, world->host_count)]);
        pass_time(world, draw(world, MILLISECOND << draw(world, 13)));
    }
    world->calm = true;
    pass_time(world, 3 * LONGEST_FAULT);
    check_progress(world);
    if (draw(world, 3))
        unregister_all(world);
    else
        crash_all_and_clear(world);
    if (world->hosts[0].path_count > 1)
        try_two_targets(world, &world->hosts[0]);
    for_each_mount (mount, world)
        free(mount);
}
