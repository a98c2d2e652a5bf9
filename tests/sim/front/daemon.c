/* This stands for daemon/mount/volume.c and daemon/life/, which need real processes and devices. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/fuse/parts/parts.h"
#include "daemon/fuse/rejoin.h"
#include "daemon/fuse/takeover.h"
#include "daemon/kcache/open_table.h"
#include "tests/sim/front/world.h"
#include "tests/support/unit.h"

#define JOIN_PAUSE (100 * MILLISECOND)
#define DRAIN_TIMEOUT SECOND

struct process {
    struct loop loop;
    struct host *host;
    struct front *front;
    uint64_t drain_deadline;
    unsigned readings_left; /* of its clock, if it is doomed */

    bool dead;
    int sink;
    uint64_t time_skipped;
};

static struct clock *world_clock(const struct host *host)
{
    return &host->world->clock.clock;
}

static struct saved_header *saved_of(const struct host *host)
{
    return front_saved_state(host->process->front)->header;
}

/* ---- Processes */

/* The process runs on until it can be freed, but changes nothing that a successor finds. */
static void cut_off(struct process *process)
{
    struct saved_state *saved = front_saved_state(process->front);
    int ends[2];

    CHECK(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
    CHECK(dup2(ends[0], front_fd(process->front)) >= 0 && !close(ends[0]));
    process->sink = ends[1];
    CHECK(mmap(saved->header, saved->bytes, PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, saved->fd, 0) != MAP_FAILED);
}

static struct process *process_of(struct clock *clock)
{
    return container_of(clock, struct process, loop.clock);
}

static uint64_t process_now(struct clock *clock)
{
    struct process *process = process_of(clock);

    if (process->readings_left && !--process->readings_left && !process->dead) {
        process->dead = true;
        cut_off(process);
    }
    return clock_now(world_clock(process->host)) + process->time_skipped;
}

static struct timespec process_wall(struct clock *clock)
{
    return clock_wall(world_clock(process_of(clock)->host));
}

static uint64_t process_random(struct clock *clock)
{
    return clock_random(world_clock(process_of(clock)->host));
}

static void watch_lease(struct process *process)
{
    static struct open_table *table; /* which no watchdog reads */

    if (!table)
        table = open_table_create();
    front_watch_lease(process->front, table);
}

static struct process *create_process(struct host *host)
{
    static const struct clock_ops ops = {process_now, process_wall, process_random};
    struct process *process = xalloc(sizeof(*process));

    process->host = host;
    CHECK(!loop_init(&process->loop));
    process->loop.clock.ops = &ops;
    CHECK(!front_create(&process->loop, NULL, NULL, &process->front));
    front_set_sync(process->front, false, host->world->dirsync);
    process->front->channel.poll.in_debt_until = NEVER; /* time would stand still while it polled */
    watch_lease(process);
    return process;
}

static void free_process(struct process *process)
{
    front_fail(process->front);
    front_refuse(process->front);
    for (; front_busy(process->front); process->time_skipped += SECOND)
        clock_fire_due(&process->loop.clock);
    front_destroy(process->front);
    loop_destroy(&process->loop);
    close(process->sink);
    free(process);
}

/* ---- The volume's events */

static struct host *host_of(struct sim_node *node)
{
    struct world *world = node->cluster->config.context;

    return &world->hosts[node->id - 1];
}

static void succeed(struct host *host)
{
    if (!fs_resumed(host->node->fs)) {
        front_lose_locks(host->process->front);
        judge_lost_locks(host);
    }
    saved_of(host)->mount.incarnation = fs_incarnation(host->node->fs);
}

static void mounted(void *context)
{
    struct host *host = host_of(context);
    struct front *front = host->process->front;

    trace(host, "mounted");
    host->state = DAEMON_SERVING;
    host->bound = true;
    succeed(host);
    front_bind(front, host->node->fs);
    if (!host->mounts++)
        CHECK(dup2(host->daemon_fd, front_fd(front)) >= 0 && !front_connect(front, 0));
}

static bool may_park(void *context)
{
    struct host *host = host_of(context);

    return !host->bound || front_may_park(host->process->front);
}

static void parked(void *context)
{
    struct host *host = host_of(context);

    trace(host, "parked");
    host->restarts = host->state == DAEMON_PARKING;
    host->state = DAEMON_ENDED;
    host->node->parked = true;
    if (host->bound)
        front_park(host->process->front);
    else
        succeed(host);
}

static void failed(void *context, int err)
{
    trace(host_of(context), "failed: %s", strerror(-err));
    host_of(context)->state = DAEMON_ENDED;
}

static void unmounted(void *context)
{
    ((struct sim_node *)context)->settled = true;
}

static void invalidate(void *context, struct fs_invalidation *invalidation)
{
    struct host *host = host_of(context);

    if (host->bound)
        front_invalidate(host->process->front, invalidation);
    else
        fs_invalidated(host->node->fs, invalidation);
}

static bool in_use(void *context, uint64_t ino)
{
    return front_in_use(host_of(context)->process->front, ino);
}

/* ---- Mounts and successors */

static void describe_predecessor(struct host *host)
{
    struct sim_node *node = host->node;
    struct fs_predecessor predecessor;

    front_describe_predecessor(host->process->front, &predecessor);
    node->predecessor = saved_of(host)->mount.incarnation;
    node->locks = (struct fs_held_lock *)predecessor.locks;
    node->lock_count = predecessor.lock_count;
    free((void *)predecessor.inodes); /* no file is ever deleted here */
}

static void end_mount(struct host *host)
{
    sim_kill(host->node);
    if (host->bound)
        front_unbind(host->process->front);
    if (host->bound && (host->process->dead || !host->node->parked))
        judge_failure(host);
    host->bound = host->has_lost_path = false;
    host->state = DAEMON_AWAY;
    timer_start(world_clock(host), &host->join, JOIN_PAUSE);
}

static void join(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, join);

    if (host->mounts)
        describe_predecessor(host);
    host->state = DAEMON_JOINING;
    if (sim_mount_begin(host->node))
        end_mount(host);
}

static void pass_to_successor(struct host *host)
{
    struct process *old = host->process, *successor = create_process(host);
    struct saved_view view;
    uint64_t delay;

    trace(host, "its daemon %s", old->dead ? "has died" : "is restarted");
    old->readings_left = 0;
    if (old->dead)
        judge_interruption(host);
    else
        cut_off(old);
    end_mount(host);
    host->process = successor;
    CHECK(!saved_view_open(&view, front_saved_state(old->front)->fd));
    saved_of(host)->mount = view.header.mount;
    CHECK(!front_take_over(successor->front, dup(host->daemon_fd), &view, &delay));
    saved_view_close(&view);
    free_process(old);
    host->restarts = false;
    timer_start(world_clock(host), &host->join, delay);
}

static void drain(struct host *host)
{
    struct process *process = host->process;
    struct fs *fs = host->node->fs;
    uint64_t now = clock_now(world_clock(host));

    if (now >= process->drain_deadline || !fs_can_park(fs)) {
        front_go_on(process->front, true);
        host->state = DAEMON_SERVING;
    } else if (fs_lease_end(fs) > now && front_drain(process->front) && !process->dead) {
        host->state = DAEMON_PARKING;
        fs_park(fs);
    }
}

void daemon_review(struct host *host)
{
    if (host->state == DAEMON_DRAINING)
        drain(host);
    connection_receive(host);
    if (host->state == DAEMON_ENDED && !host->restarts && !host->process->dead) {
        end_mount(host);
        front_go_on(host->process->front, true);
        connection_receive(host);
    }
    watch_lease(host->process);
    if (host->process->dead || host->restarts) {
        pass_to_successor(host);
        connection_receive(host);
    }

    uint64_t deadline = clock_next_deadline(&host->process->loop.clock);
    uint64_t now = clock_now(world_clock(host));
    if (deadline != NEVER)
        timer_start_within(world_clock(host), &host->wake, MAX(deadline, now) - now);
}

static void run_loop(struct timer *timer)
{
    struct host *host = container_of(timer, struct host, wake);
    uint64_t now = clock_now(world_clock(host));

    if (now < host->frozen_until) {
        timer_start(world_clock(host), timer, host->frozen_until - now);
        return;
    }
    host->node->clock.frozen = false;
    if (loop_step(&host->process->loop, 0))
        daemon_wake(host);
    daemon_review(host);
}

void daemon_wake(struct host *host)
{
    timer_start_within(world_clock(host), &host->wake, 0);
}

/* ---- Trouble */

void daemon_restart(struct host *host)
{
    if (host->state != DAEMON_SERVING)
        return;
    host->state = DAEMON_DRAINING;
    host->process->drain_deadline = clock_now(world_clock(host)) + DRAIN_TIMEOUT;
    daemon_wake(host);
}

void daemon_freeze(struct host *host, uint64_t duration)
{
    if (!host->node->fs)
        return;
    host->node->clock.frozen = true;
    host->frozen_until = clock_now(world_clock(host)) + duration;
    daemon_wake(host);
}

void daemon_doom(struct host *host, unsigned readings)
{
    host->process->readings_left = readings;
}

/* ---- Beginning and ending */

void daemon_start(struct host *host)
{
    static const struct fs_events events = {
        mounted, unmounted, failed, invalidate, in_use, .may_park = may_park, .parked = parked};

    host->world->cluster->config.events = &events;
    host->world->cluster->config.context = host->world;
    host->wake.fire = run_loop;
    host->join.fire = join;
    connection_open(host);
    host->process = create_process(host);
    join(&host->join);
}

bool daemon_is_calm(const struct host *host)
{
    return host->state == DAEMON_SERVING && !host->has_lost_path && !host->node->clock.frozen &&
           fs_lease_end(host->node->fs) > clock_now(world_clock(host));
}

static void find_loss(uint64_t ino, const char *path, const char *what, int64_t time, void *context)
{
    uint64_t *wanted = context;

    if (ino == *wanted)
        *wanted = 0;
}

bool daemon_names_loss(const struct host *host, uint64_t ino)
{
    return front_losses(host->process->front, find_loss, &ino) > 100 || !ino;
}

void daemon_stop(struct host *host)
{
    cut_off(host->process);
    end_mount(host);
    free_process(host->process);
    timer_stop(&host->wake);
    timer_stop(&host->join);
    connection_close(host);
}
