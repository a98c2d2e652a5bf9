/* The simulated disk's reservations, as each port's fence. */
#include "tests/support/sim_disk_parts.h"

enum {
    MOST_KEYS = 1024
};

static struct port *port_of_fence(struct fence *fence)
{
    return container_of(fence, struct port, public.fence);
}

static struct port *find_mount(struct sim_disk *disk, uint64_t incarnation)
{
    list_for_each (port, &disk->ports, struct port, link)
        if (port->incarnation == incarnation)
            return port;
    return NULL;
}

static void finish_call(struct timer *timer)
{
    struct port *port = container_of(timer, struct port, call_timer);

    if (port_wait_out_stall(port, timer))
        return;
    if (!port->fenced)
        medium_land_late_writes(port->disk, clock_now(port->clock), port->victim);
    port->victim = 0;
    port->call_done(port->call_context, port->fenced ? -ENOLINK : 0);
}

static bool can_see(const struct port *port, const struct port *other)
{
    return other == port || !(other->public.key_hidden || port->public.sees_no_keys);
}

static void remove_key(struct port *port, uint64_t incarnation)
{
    struct port *victim = find_mount(port->disk, incarnation);

    if (!victim || port->fenced || !can_see(port, victim))
        return;
    victim->fenced = true;
    port_cut_off(victim);
}

static void preempt(struct timer *timer)
{
    struct port *port = container_of(timer, struct port, call_timer);

    if (port_wait_out_stall(port, timer))
        return;
    remove_key(port, port->victim);
    if (port->blocked && !port->fenced)
        port->blocked(port->call_context, port->victim);
    timer->fire = finish_call;
    timer_start(port->clock, timer, port->fenced ? 0 : port->disk->options.drain);
}

static void start_call(struct port *port, void (*step)(struct timer *), fence_done *done,
                       void *context)
{
    if (port->crashed)
        return;
    assert(!timer_armed(&port->call_timer));
    port->call_timer.fire = step;
    port->call_done = done;
    port->call_context = context;
    timer_start(port->clock, &port->call_timer, disk_draw_delay(port->disk));
}

static void register_mount(struct fence *fence, uint64_t incarnation, fence_done *done,
                           void *context)
{
    assert(incarnation);
    port_of_fence(fence)->incarnation = incarnation;
    port_of_fence(fence)->disk->reserved = true;
    start_call(port_of_fence(fence), finish_call, done, context);
}

static void fence_mount(struct fence *fence, const struct fence_target *target, fence_done *done,
                        void *context)
{
    struct port *port = port_of_fence(fence);

    assert(target->incarnation && target->incarnation != port->incarnation);
    port->victim = target->incarnation;
    port->blocked = target->blocked;
    start_call(port, preempt, done, context);
}

static bool has_key(const struct port *port)
{
    return port->incarnation && !port->fenced && !port->unregistered;
}

static void unregister(struct fence *fence, fence_done *done, void *context)
{
    struct port *port = port_of_fence(fence);
    bool stays = fence->keep_reservation || !has_key(port);

    port->unregistered = true;
    list_for_each (other, &port->disk->ports, struct port, link)
        stays |= has_key(other);
    port->disk->reserved &= stays;
    start_call(port, finish_call, done, context);
}

bool sim_disk_is_reserved(const struct sim_disk *disk)
{
    return disk->reserved;
}

static void finish_listing(struct timer *timer)
{
    struct port *port = container_of(timer, struct port, list_timer);
    struct listed_key keys[MOST_KEYS];
    struct key_list list = {.keys = keys};

    if (port_wait_out_stall(port, timer))
        return;
    if (port->public.fence.abandoned_key)
        remove_key(port, port->public.fence.abandoned_key);
    list_for_each (other, &port->disk->ports, struct port, link) {
        if (!has_key(other) || !can_see(port, other))
            continue;
        assert(list.count < MOST_KEYS);
        keys[list.count++] = (struct listed_key){other->incarnation, true};
    }
    port->list_done(port->list_context, port->fenced ? -ENOLINK : 0, &list);
}

static void list_keys(struct fence *fence, fence_keys_done *done, void *context)
{
    struct port *port = port_of_fence(fence);

    if (port->crashed)
        return;
    assert(!timer_armed(&port->list_timer));
    port->list_timer.fire = finish_listing;
    port->list_done = done;
    port->list_context = context;

    /* A fixed delay leaves the commands' own delays, and so their order, as the seed has them. */
    timer_start(port->clock, &port->list_timer, port->disk->options.latency);
}

static void describe_paths(struct fence *fence, fence_path_visitor *visit, void *context)
{
    visit(context, "simulated path", PATH_REGISTERED);
}

static bool has_ended(struct fence *fence, const struct fence_target *target)
{
    struct sim_disk *disk = port_of_fence(fence)->disk;
    struct port *other = find_mount(disk, target->incarnation);

    if (!other || !other->crashed)
        return false;
    medium_land_late_writes(disk, 0, target->incarnation);
    return true;
}

static void close_fence(struct fence *fence)
{
    timer_stop(&port_of_fence(fence)->call_timer);
    timer_stop(&port_of_fence(fence)->list_timer);
}

void port_init_fence(struct port *port)
{
    static const struct fence_ops remote_ops = {register_mount, fence_mount, unregister, NULL,
                                                close_fence};
    static const struct fence_ops host_ops = {register_mount, fence_mount, unregister, has_ended,
                                              close_fence};
    static const struct fence_key_ops key_ops = {list_keys, describe_paths};

    port->public.fence = (struct fence){port->disk->options.same_host ? &host_ops : &remote_ops,
                                        .method = FENCE_RESERVATIONS, .key_ops = &key_ops};
}
