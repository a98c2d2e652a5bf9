/* A sparse disk in memory that many simulated nodes share, as unkind as the device and fence
 * seams allow: commands run in any order, and a flush covers only what it must. All chance
 * comes from the seed. The nodes' clocks are taken to show the same time. */
#pragma once

#include "base/clock.h"
#include "device/device.h"
#include "fence/fence.h"

struct sim_disk_options {
    uint64_t size;
    uint32_t sector_size; /* 0 for 512 */
    uint64_t seed;
    uint64_t latency; /* of a typical command; some take ten times as long. 0 is allowed */
    uint64_t drain;   /* how late a crashed or fenced node's write may land; fencing takes this */
    bool same_host;   /* the fence offers has_ended */

    /* It starts as a copy of this one, which must outlast it and stay as it is. */
    const struct sim_disk *base;
};

enum {
    SIM_DISCARD_DRAIN = 10 /* seconds */
};

struct sim_disk;

/* One node's path to the disk. It stays valid, closed or not, until the disk is destroyed.
 * A discard that is cut off lands all the same, as late as SIM_DISCARD_DRAIN allows.
 * A port may write without registering. Once it is fenced its commands fail with -ENOLINK. */
struct sim_port {
    struct device device;
    struct fence fence;

    /* No command or fence call of this port runs before this time. */
    uint64_t stalled_until;

    /* As behind a gateway with reservations of its own: the others can neither see nor preempt
     * this port's key, or this port sees none of theirs. */
    bool key_hidden, sees_no_keys;

    bool reads_when_fenced; /* as under a real reservation */

    /* If set, is asked as each command runs: an error fails the command. A failed write may
     * still have reached any of its sectors; and after -EIO, one of file data may land late. */
    int (*fault)(void *context, const struct io *io);
    void *fault_context;
};

struct sim_disk *sim_disk_create(const struct sim_disk_options *options);
void sim_disk_destroy(struct sim_disk *disk); /* before the clocks of ports still open */

struct sim_port *sim_disk_attach(struct sim_disk *disk, struct clock *clock);

/* The node dies: each write in flight lands, tears, lands late or vanishes. From now on the
 * port calls nothing back, ignores what it is given and leaves its clock alone. Call this
 * before freeing the node's buffers. device_close does the same. */
void sim_port_crash(struct sim_port *port);

bool sim_port_is_fenced(const struct sim_port *port);

/* The reservation goes with the last key, unless that mount keeps it. A real disk would then let
 * fenced nodes write, but this one does not. */
bool sim_disk_is_reserved(const struct sim_disk *disk);

/* Has `landed` called as each write, or each piece of a torn one, becomes visible. */
typedef void sim_disk_observer(void *context, uint64_t offset);
void sim_disk_observe(struct sim_disk *disk, sim_disk_observer *landed, void *context);

/* Crashes every port, and loses any subset of the sectors that were not flushed. */
void sim_disk_power_cut(struct sim_disk *disk);

/* Ports that are attached already see the new size once they measure it. */
void sim_disk_grow(struct sim_disk *disk, uint64_t size);

/* Stalls all ports, those attached later too. A shorter stall does not end a longer one, but 0
 * does. */
void sim_disk_stall(struct sim_disk *disk, uint64_t until);

/* Any bytes, at once. A poke is durable. */
void sim_disk_peek(struct sim_disk *disk, uint64_t offset, void *buffer, size_t length);
void sim_disk_poke(struct sim_disk *disk, uint64_t offset, const void *buffer, size_t length);
