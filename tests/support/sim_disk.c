/* The simulated disk's ports and their commands. A command takes two timer steps, running and
 * completing, so that a crash can fall between them. */
#include "tests/support/sim_disk.h"

#include <stdlib.h>

#include "tests/support/sim_disk_parts.h"

enum {
    QUEUE_DEPTH = 32
};

struct command {
    struct list link;
    struct timer timer;
    struct port *port;
    struct io *io;
    uint64_t tick; /* when it was submitted */
    bool has_run;
    int err;
    struct write *write; /* in the cache */
};

/* The write lands late, tears or vanishes. */
static void lose_track_of(struct port *port, const struct io *io, bool failed)
{
    struct sim_disk *disk = port->disk;
    struct write *write = write_copy(port, io);

    if (disk->options.drain && random_one_in(&disk->random, 3)) {
        write->due = clock_now(port->clock) + random_below(&disk->random, disk->options.drain);
        write->failed = failed;
        list_append(&disk->late, &write->link);
    } else {
        medium_tear(disk, write);
    }
}

/* Decides the fate of a command whose node has crashed or been fenced. */
static void cut_off(struct command *command)
{
    struct port *port = command->port;
    struct sim_disk *disk = port->disk;

    if (command->write)
        command->write->completed_tick = ++disk->tick;
    if (!command->has_run && command->io->type == IO_WRITE && timer_armed(&command->timer))
        lose_track_of(port, command->io, false);
    if (!command->has_run && command->io->type == IO_DISCARD && timer_armed(&command->timer)) {
        struct write *late = xalloc(sizeof(*late));
        *late = (struct write){.offset = command->io->offset, .length = command->io->length};
        late->due =
            clock_now(port->clock) + random_below(&disk->random, SIM_DISCARD_DRAIN * SECOND);
        list_append(&disk->late_discards, &late->link);
    }
    command->write = NULL;
    command->has_run = true;
    command->err = -ENOLINK;
}

void port_cut_off(struct port *port)
{
    list_for_each (command, &port->commands, struct command, link)
        cut_off(command);
}

uint64_t disk_draw_delay(struct sim_disk *disk)
{
    uint64_t scale = random_one_in(&disk->random, 16) ? 10 : 1;
    return random_below(&disk->random, scale * disk->options.latency + 1);
}

bool port_wait_out_stall(struct port *port, struct timer *timer)
{
    uint64_t now = clock_now(port->clock);
    uint64_t until = MAX(port->public.stalled_until, port->disk->stalled_until);

    if (now < until)
        timer_start(port->clock, timer, until - now + disk_draw_delay(port->disk));
    return now < until;
}

static bool overtakes_failed_write(const struct sim_disk *disk, const struct io *io)
{
    list_for_each (write, &disk->late, struct write, link)
        if (write->failed && io->type == IO_WRITE && write->offset < io->offset + io->length &&
            io->offset < write->offset + write->length)
            return true;
    return false;
}

static void run(struct command *command)
{
    struct port *port = command->port;
    struct sim_disk *disk = port->disk;
    struct io *io = command->io;

    medium_land_late_writes(disk, clock_now(port->clock), 0);
    assert(!overtakes_failed_write(disk, io));
    command->has_run = true;
    command->err = port->public.fault ? port->public.fault(port->public.fault_context, io) : 0;
    if (io->type == IO_WRITE && command->err == -EIO && io->purpose == IO_DATA) {
        lose_track_of(port, io, true);
    } else if (io->type == IO_WRITE && command->err) {
        medium_tear(disk, write_copy(port, io));
    } else if (io->type == IO_WRITE) {
        command->write = write_copy(port, io);
        medium_land(disk, command->write);
        command->write->completed_tick = NEVER;
    } else if (io->type == IO_MEASURE && !command->err) {
        port->public.device.size = disk->options.size;
    } else if (io->type == IO_DISCARD && !command->err) {
        medium_discard(disk, io->offset, io->length);
    } else if (io->type == IO_READ && !command->err) {
        uint64_t offset = io->offset;
        for (unsigned i = 0; i < io->segment_count; offset += io->segments[i++].iov_len)
            sim_disk_peek(disk, offset, io->segments[i].iov_base, io->segments[i].iov_len);
    }
}

static void start_commands(struct port *port)
{
    list_for_each (command, &port->commands, struct command, link) {
        if (port->started == QUEUE_DEPTH)
            break;
        if (!timer_armed(&command->timer)) {
            port->started++;
            timer_start(port->clock, &command->timer, disk_draw_delay(port->disk));
        }
    }
}

static void complete(struct command *command)
{
    struct port *port = command->port;
    struct sim_disk *disk = port->disk;
    struct io *io = command->io;
    int err = command->err;

    if (command->write && io->durable)
        medium_stabilize(disk, command->write, 8);
    else if (command->write)
        command->write->completed_tick = ++disk->tick;
    if (io->type == IO_FLUSH && !err) {
        list_for_each (write, &disk->cache, struct write, link)
            if (write->completed_tick < command->tick)
                medium_stabilize(disk, write, 8);
    }
    list_remove(&command->link);
    free(command);
    port->started--;
    start_commands(port);
    io->done(io, err);
}

static void step_command(struct timer *timer)
{
    struct command *command = container_of(timer, struct command, timer);
    struct port *port = command->port;

    if (port_wait_out_stall(port, timer))
        return;
    if (command->has_run) {
        complete(command);
    } else {
        timer_start(port->clock, timer, disk_draw_delay(port->disk));
        run(command);
    }
}

static void check_segments(const struct device *device, const struct io *io)
{
    size_t length = 0;

    for (unsigned i = 0; i < io->segment_count; i++) {
        assert((uintptr_t)io->segments[i].iov_base % SMALLEST_SECTOR == 0);
        assert(io->segments[i].iov_len % device->sector_size == 0);
        length += io->segments[i].iov_len;
    }
    assert(length == io->length);
}

static void submit(struct device *device, struct io *io)
{
    struct port *port = container_of(device, struct port, public.device);

    if (port->crashed)
        return;
    if (io_transfers(io))
        check_segments(device, io);
    medium_land_late_writes(port->disk, clock_now(port->clock),
                            0); /* so that a flush covers them */
    struct command *command = xalloc_raw(sizeof(*command));
    *command = (struct command){
        .timer.fire = step_command, .port = port, .io = io, .tick = ++port->disk->tick};
    if (port->fenced && !(port->public.reads_when_fenced && io->type == IO_READ))
        cut_off(command);
    list_append(&port->commands, &command->link);
    start_commands(port);
}

static void crash(struct port *port)
{
    port->crashed = true;
    timer_stop(&port->call_timer);
    timer_stop(&port->list_timer);
    for (struct command *command; (command = list_pop(&port->commands, struct command, link));) {
        cut_off(command);
        timer_stop(&command->timer);
        free(command);
    }
}

void sim_port_crash(struct sim_port *port)
{
    crash(container_of(port, struct port, public));
}

bool sim_port_is_fenced(const struct sim_port *port)
{
    return container_of(port, struct port, public)->fenced;
}

static void close_device(struct device *device)
{
    sim_port_crash(container_of(device, struct sim_port, device));
}

struct sim_port *sim_disk_attach(struct sim_disk *disk, struct clock *clock)
{
    static const struct device_ops device_ops = {submit, close_device};
    struct port *port = xalloc(sizeof(*port));

    port->public.device = (struct device){.ops = &device_ops,
                                          .name = "simulated disk",
                                          .size = disk->options.size,
                                          .discard_limit = 64 * MIB,
                                          .discard_drain = SIM_DISCARD_DRAIN,
                                          .write_drain = disk->options.drain,
                                          .sector_size = disk->options.sector_size,
                                          .physical_sector_size = disk->options.sector_size};
    port->disk = disk;
    port->clock = clock;
    port_init_fence(port);
    list_init(&port->commands);
    list_append(&disk->ports, &port->link);
    return &port->public;
}

void sim_disk_power_cut(struct sim_disk *disk)
{
    list_for_each (port, &disk->ports, struct port, link)
        crash(port);
    medium_lose_power(disk);
}

void sim_disk_grow(struct sim_disk *disk, uint64_t size)
{
    assert(size >= disk->options.size);
    disk->options.size = size;
}

void sim_disk_observe(struct sim_disk *disk, sim_disk_observer *landed, void *context)
{
    disk->landed = landed;
    disk->observer_context = context;
}

void sim_disk_stall(struct sim_disk *disk, uint64_t until)
{
    disk->stalled_until = until ? MAX(disk->stalled_until, until) : 0;
}

struct sim_disk *sim_disk_create(const struct sim_disk_options *options)
{
    struct sim_disk *disk = xalloc(sizeof(*disk));

    disk->options = *options;
    if (!options->sector_size)
        disk->options.sector_size = SMALLEST_SECTOR;
    disk->random.state = options->seed;
    list_init(&disk->ports);
    list_init(&disk->cache);
    list_init(&disk->late);
    list_init(&disk->late_discards);
    return disk;
}

void sim_disk_destroy(struct sim_disk *disk)
{
    for (struct port *port; (port = list_pop(&disk->ports, struct port, link)); free(port)) {
        list_for_each (command, &port->commands, struct command, link)
            command->has_run = true; /* its buffers may be gone */
        crash(port);
    }
    medium_free(disk);
    free(disk);
}
