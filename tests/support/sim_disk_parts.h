/* What the three files of the simulated disk share. */
#pragma once

#include "base/hash.h"
#include "tests/support/random.h"
#include "tests/support/sim_disk.h"

enum {
    SMALLEST_SECTOR = 512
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

/* ---- sim_medium.c */

struct write *write_copy(struct port *port, const struct io *io);
void medium_land(struct sim_disk *disk, struct write *write);

/* Takes the write out of the cache. `share` of every eight of its sectors become stable. */
void medium_stabilize(struct sim_disk *disk, struct write *write, unsigned share);

/* Lands some of the write's sectors, and frees it. */
void medium_tear(struct sim_disk *disk, struct write *write);

/* Zeroes what has ever been written there, durably. */
void medium_discard(struct sim_disk *disk, uint64_t offset, uint64_t length);

/* Lands those that are due, and all of the mount `drained` if that is not 0. */
void medium_land_late_writes(struct sim_disk *disk, uint64_t now, uint64_t drained);

void medium_lose_power(struct sim_disk *disk);
void medium_free(struct sim_disk *disk);

/* ---- sim_disk.c */

uint64_t disk_draw_delay(struct sim_disk *disk);

/* If the port is stalled, arms the timer for when it no longer is. */
bool port_wait_out_stall(struct port *port, struct timer *timer);

/* Decides the fate of the commands of a port that has been fenced. */
void port_cut_off(struct port *port);

/* ---- sim_fence.c */

void port_init_fence(struct port *port);
