/* Each page has two images: what reads see, and what a power cut would leave. A write that
 * lands changes the first and waits in the cache until something makes it stable. A command
 * takes two timer steps, running and completing, so that a crash can fall between them. */
#include "tests/support/sim_disk.h"

#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "tests/support/random.h"

enum {
    PAGE_BYTES = 4096,
    SMALLEST_SECTOR = 512,
    LINE_BYTES = 256,
    SHELF_PAGES = 128,
    SHELF_BYTES = SHELF_PAGES * PAGE_BYTES,
    QUEUE_DEPTH = 32,
};

static const uint8_t zeros[PAGE_BYTES];

struct page {
    /* `seen` is zero from here on, or this is 0 since it changed. Most metadata blocks are nearly
     * empty, and reading their zeros from cold memory would be much of a simulation's time. */
    size_t seen_end;
    uint8_t seen[PAGE_BYTES], stable[PAGE_BYTES];
    uint64_t stable_tick[PAGE_BYTES / SMALLEST_SECTOR]; /* when the stable version landed */
};

/* Neighbouring pages, NULL where nothing has been written. */
struct shelf {
    struct hash_link link;
    struct page *pages[SHELF_PAGES];
};

struct write {
    struct list link;
    struct port *port;
    uint64_t offset, length;
    uint64_t due;                         /* of a late write: the time by which it lands */
    uint64_t landed_tick, completed_tick; /* NEVER while its command is in flight */
    bool failed;                          /* a late one whose node has been told so */
    uint8_t data[];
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

enum {
    MOST_KEYS = 1024
};

struct port {
    struct sim_port public;
    struct list link;
    struct sim_disk *disk;
    struct clock *clock;
    struct list commands;
    unsigned started; /* commands whose timer is armed: the first so many */
    bool crashed, fenced, unregistered;
    uint64_t incarnation;

    struct timer call_timer;
    uint64_t victim;
    fence_done *call_done;
    void *call_context;
    fence_blocked *blocked;

    struct timer list_timer;
    fence_keys_done *list_done;
    void *list_context;
};

struct sim_disk {
    struct sim_disk_options options;
    struct random random;
    struct hash shelves;
    struct list ports;
    struct list cache; /* writes that have landed and may not be stable */
    struct list late;  /* writes that have yet to land, though their node is gone */
    struct list late_discards;
    uint64_t tick; /* orders events */
    uint64_t stalled_until;
    bool reserved;
    sim_disk_observer *landed;
    void *observer_context;
};

static struct shelf *find_shelf(const struct sim_disk *disk, uint64_t offset)
{
    return hash_find(&disk->shelves, offset / SHELF_BYTES, struct shelf, link);
}

static struct page *find_page(const struct sim_disk *disk, uint64_t offset)
{
    const struct shelf *shelf = find_shelf(disk, offset);
    struct page *page = shelf ? shelf->pages[offset % SHELF_BYTES / PAGE_BYTES] : NULL;

    return page || !disk->options.base ? page : find_page(disk->options.base, offset);
}

static bool shelf_is_blank(const struct sim_disk *disk, uint64_t offset)
{
    return !disk || (!find_shelf(disk, offset) && shelf_is_blank(disk->options.base, offset));
}

static struct page *page_at(struct sim_disk *disk, uint64_t offset)
{
    struct shelf *shelf = find_shelf(disk, offset);

    if (!shelf) {
        shelf = xalloc(sizeof(*shelf));
        hash_insert(&disk->shelves, &shelf->link, offset / SHELF_BYTES);
    }
    struct page **page = &shelf->pages[offset % SHELF_BYTES / PAGE_BYTES];
    if (!*page) {
        const struct page *inherited = find_page(disk, offset);
        *page = xalloc(sizeof(**page));
        if (inherited)
            memcpy((*page)->stable, memcpy((*page)->seen, inherited->seen, PAGE_BYTES), PAGE_BYTES);
    }
    return *page;
}

/* The bytes that reads see at `offset`, for changing them within their page. */
static uint8_t *seen_at(struct sim_disk *disk, uint64_t offset)
{
    struct page *page = page_at(disk, offset);

    page->seen_end = 0;
    return page->seen + offset % PAGE_BYTES;
}

static void read_page(struct page *page, size_t offset, uint8_t *buffer, size_t length)
{
    if (!page->seen_end) {
        page->seen_end = PAGE_BYTES;
        while (page->seen_end > LINE_BYTES &&
               !memcmp(page->seen + page->seen_end - LINE_BYTES, zeros, LINE_BYTES))
            page->seen_end -= LINE_BYTES;
    }
    size_t copied = clamp(page->seen_end, offset, offset + length) - offset;
    memmove(buffer, page->seen + offset, copied);
    memset(buffer + copied, 0, length - copied);
}

void sim_disk_peek(struct sim_disk *disk, uint64_t offset, void *buffer, size_t length)
{
    assert(offset + length <= disk->options.size);
    for (size_t done = 0, part; done < length; done += part, offset += part) {
        struct page *page = find_page(disk, offset);
        size_t unit = !page && shelf_is_blank(disk, offset) ? SHELF_BYTES : PAGE_BYTES;
        part = MIN(length - done, unit - offset % unit);
        if (page)
            read_page(page, offset % PAGE_BYTES, (uint8_t *)buffer + done, part);
        else
            memset((uint8_t *)buffer + done, 0, part);
    }
}

static void stabilize_sector(struct sim_disk *disk, uint64_t offset, const void *data,
                             uint64_t tick)
{
    struct page *page = page_at(disk, offset);
    uint64_t *stable_tick = &page->stable_tick[offset % PAGE_BYTES / SMALLEST_SECTOR];

    if (tick > *stable_tick) {
        *stable_tick = tick;
        memcpy(page->stable + offset % PAGE_BYTES, data, disk->options.sector_size);
    }
}

void sim_disk_poke(struct sim_disk *disk, uint64_t offset, const void *buffer, size_t length)
{
    uint32_t sector = disk->options.sector_size;

    assert(offset + length <= disk->options.size);
    for (size_t done = 0, part; done < length; done += part, offset += part) {
        uint64_t start = offset - offset % sector;
        uint8_t *seen = seen_at(disk, start);
        part = MIN(length - done, sector - offset % sector);
        memcpy(seen + offset % sector, (const uint8_t *)buffer + done, part);
        stabilize_sector(disk, start, seen, ++disk->tick);
    }
}

/* How many sectors in eight a mishap spares. All and none are common. */
static unsigned draw_share(struct sim_disk *disk)
{
    static const unsigned shares[] = {0, 0, 1, 4, 7, 8, 8};
    return shares[random_below(&disk->random, ARRAY_SIZE(shares))];
}

/* Takes the write out of the cache. */
static void stabilize(struct sim_disk *disk, struct write *write, unsigned share)
{
    for (uint64_t at = 0; at < write->length; at += disk->options.sector_size)
        if (share == 8 || random_below(&disk->random, 8) < share)
            stabilize_sector(disk, write->offset + at, write->data + at, write->landed_tick);
    list_remove(&write->link);
    free(write);
}

static struct write *copy_write(struct port *port, const struct io *io)
{
    struct write *write = xalloc_raw(sizeof(*write) + io->length);

    *write = (struct write){.port = port, .offset = io->offset};
    for (unsigned i = 0; i < io->segment_count; i++) {
        memcpy(write->data + write->length, io->segments[i].iov_base, io->segments[i].iov_len);
        write->length += io->segments[i].iov_len;
    }
    return write;
}

static void land(struct sim_disk *disk, struct write *write)
{
    for (uint64_t done = 0, part; done < write->length; done += part) {
        uint64_t at = write->offset + done;
        part = MIN(write->length - done, PAGE_BYTES - at % PAGE_BYTES);
        memcpy(seen_at(disk, at), write->data + done, part);
    }
    write->landed_tick = write->completed_tick = ++disk->tick;
    list_move_to_end(&disk->cache, &write->link);
    if (disk->landed)
        disk->landed(disk->observer_context, write->offset);
}

/* Lands some of the write's sectors, and frees it. */
static void tear(struct sim_disk *disk, struct write *write)
{
    uint32_t sector = disk->options.sector_size;
    unsigned share = draw_share(disk);

    for (uint64_t at = 0; at < write->length; at += sector) {
        if (random_below(&disk->random, 8) >= share)
            continue;
        struct write *piece = xalloc_raw(sizeof(*piece) + sector);
        *piece = (struct write){.offset = write->offset + at, .length = sector};
        memcpy(piece->data, write->data + at, sector);
        land(disk, piece);
    }
    list_remove(&write->link);
    free(write);
}

/* Zeroes what has ever been written there, durably. */
static void discard(struct sim_disk *disk, uint64_t offset, uint64_t length)
{
    for (uint64_t at = offset, part; at < offset + length; at += part) {
        part = MIN(offset + length - at, PAGE_BYTES - at % PAGE_BYTES);
        if (find_page(disk, at))
            sim_disk_poke(disk, at, zeros, part);
    }
}

/* Those that are due, and all of the mount `drained` if that is not 0. */
static void land_late_writes(struct sim_disk *disk, uint64_t now, uint64_t drained)
{
    list_for_each (write, &disk->late_discards, struct write, link) {
        if (write->due <= now) {
            discard(disk, write->offset, write->length);
            list_remove(&write->link);
            free(write);
        }
    }
    list_for_each (write, &disk->late, struct write, link)
        if (write->due <= now || (drained && write->port->incarnation == drained))
            land(disk, write);
}

/* The write lands late, tears or vanishes. */
static void lose_track_of(struct port *port, const struct io *io, bool failed)
{
    struct sim_disk *disk = port->disk;
    struct write *write = copy_write(port, io);

    if (disk->options.drain && random_one_in(&disk->random, 3)) {
        write->due = clock_now(port->clock) + random_below(&disk->random, disk->options.drain);
        write->failed = failed;
        list_append(&disk->late, &write->link);
    } else {
        tear(disk, write);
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

static uint64_t draw_delay(struct sim_disk *disk)
{
    uint64_t scale = random_one_in(&disk->random, 16) ? 10 : 1;
    return random_below(&disk->random, scale * disk->options.latency + 1);
}

/* If the port is stalled, arms the timer for when it no longer is. */
static bool wait_out_stall(struct port *port, struct timer *timer)
{
    uint64_t now = clock_now(port->clock);
    uint64_t until = MAX(port->public.stalled_until, port->disk->stalled_until);

    if (now < until)
        timer_start(port->clock, timer, until - now + draw_delay(port->disk));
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

    land_late_writes(disk, clock_now(port->clock), 0);
    assert(!overtakes_failed_write(disk, io));
    command->has_run = true;
    command->err = port->public.fault ? port->public.fault(port->public.fault_context, io) : 0;
    if (io->type == IO_WRITE && command->err == -EIO && io->purpose == IO_DATA) {
        lose_track_of(port, io, true);
    } else if (io->type == IO_WRITE && command->err) {
        tear(disk, copy_write(port, io));
    } else if (io->type == IO_WRITE) {
        command->write = copy_write(port, io);
        land(disk, command->write);
        command->write->completed_tick = NEVER;
    } else if (io->type == IO_MEASURE && !command->err) {
        port->public.device.size = disk->options.size;
    } else if (io->type == IO_DISCARD && !command->err) {
        discard(disk, io->offset, io->length);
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
            timer_start(port->clock, &command->timer, draw_delay(port->disk));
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
        stabilize(disk, command->write, 8);
    else if (command->write)
        command->write->completed_tick = ++disk->tick;
    if (io->type == IO_FLUSH && !err) {
        list_for_each (write, &disk->cache, struct write, link)
            if (write->completed_tick < command->tick)
                stabilize(disk, write, 8);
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

    if (wait_out_stall(port, timer))
        return;
    if (command->has_run) {
        complete(command);
    } else {
        timer_start(port->clock, timer, draw_delay(port->disk));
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
    land_late_writes(port->disk, clock_now(port->clock), 0); /* so that a flush covers them */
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

    if (wait_out_stall(port, timer))
        return;
    if (!port->fenced)
        land_late_writes(port->disk, clock_now(port->clock), port->victim);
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
    list_for_each (command, &victim->commands, struct command, link)
        cut_off(command);
}

static void preempt(struct timer *timer)
{
    struct port *port = container_of(timer, struct port, call_timer);

    if (wait_out_stall(port, timer))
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
    timer_start(port->clock, &port->call_timer, draw_delay(port->disk));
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

    if (wait_out_stall(port, timer))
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
    land_late_writes(disk, 0, target->incarnation);
    return true;
}

static void close_fence(struct fence *fence)
{
    timer_stop(&port_of_fence(fence)->call_timer);
    timer_stop(&port_of_fence(fence)->list_timer);
}

struct sim_port *sim_disk_attach(struct sim_disk *disk, struct clock *clock)
{
    static const struct device_ops device_ops = {submit, close_device};
    static const struct fence_ops remote_ops = {register_mount, fence_mount, unregister, NULL,
                                                close_fence};
    static const struct fence_ops host_ops = {register_mount, fence_mount, unregister, has_ended,
                                              close_fence};
    static const struct fence_key_ops key_ops = {list_keys, describe_paths};
    struct port *port = xalloc(sizeof(*port));

    port->public.device = (struct device){.ops = &device_ops,
                                          .name = "simulated disk",
                                          .size = disk->options.size,
                                          .discard_limit = 64 * MIB,
                                          .discard_drain = SIM_DISCARD_DRAIN,
                                          .write_drain = disk->options.drain,
                                          .sector_size = disk->options.sector_size,
                                          .physical_sector_size = disk->options.sector_size};
    port->public.fence = (struct fence){disk->options.same_host ? &host_ops : &remote_ops,
                                        .method = FENCE_RESERVATIONS, .key_ops = &key_ops};
    port->disk = disk;
    port->clock = clock;
    list_init(&port->commands);
    list_append(&disk->ports, &port->link);
    return &port->public;
}

void sim_disk_power_cut(struct sim_disk *disk)
{
    list_for_each (port, &disk->ports, struct port, link)
        crash(port);
    list_for_each (write, &disk->late, struct write, link)
        tear(disk, write);
    list_for_each (write, &disk->cache, struct write, link) {
        uint64_t at = write->offset - write->offset % PAGE_BYTES,
                 end = write->offset + write->length;
        stabilize(disk, write, draw_share(disk));
        for (; at < end; at += PAGE_BYTES)
            memcpy(seen_at(disk, at), page_at(disk, at)->stable, PAGE_BYTES);
    }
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
    disk->stalled_until = until;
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
    list_splice(&disk->cache, &disk->late);
    list_splice(&disk->cache, &disk->late_discards);
    for (struct write *write; (write = list_pop(&disk->cache, struct write, link));)
        free(write);
    hash_for_each (shelf, &disk->shelves, struct shelf, link) {
        for (unsigned i = 0; i < SHELF_PAGES; i++)
            free(shelf->pages[i]);
        free(shelf);
    }
    hash_destroy(&disk->shelves);
    free(disk);
}
