/* The slot table: who has the volume mounted, as the disk alone tells it. */
#pragma once

#include "base/clock.h"
#include "device/batch.h"
#include "fence/fence.h"
#include "format/record.h"

/* A heartbeat that has stood still for this long is taken for dead. */
#define HEARTBEAT_TIMEOUT (4 * HEARTBEAT_SECONDS * SECOND)

struct slot_table;
typedef void slot_table_done(struct slot_table *table, int err);

struct slot_table {
    struct slot_view {
        struct disk_slot_entry entry; /* all zero if damaged */
        const char *fault;            /* NULL unless damaged */
        uint64_t still_for;           /* how long reads have shown the same beat */
        bool suspect;                 /* set by the caller of slot_table_watch */
        bool alive;                   /* the result of that watch */
    } slots[MAX_SLOTS];

    struct clock *clock;
    const struct geometry *geometry;
    struct batch batch;
    struct timer timer;
    unsigned first; /* entry: 0, or the first mount intent */
    void *blocks;
    unsigned entries_read; /* the geometry may gain slots meanwhile */
    unsigned rereads;
    uint64_t asked_at;    /* when the latest read was submitted */
    uint64_t read_at;     /* 0 before the first read */
    uint64_t watch_until; /* 0 for a plain read */
    slot_table_done *done;
};

void slot_table_init(struct slot_table *table, struct clock *clock, struct device *device,
                     const struct geometry *geometry);

/* The same for the mount intents. An intent that does not verify is not read again. */
void intent_table_init(struct slot_table *table, struct clock *clock, struct device *device,
                       const struct geometry *geometry);

/* Call while the table is idle, or after its device has been closed. */
void slot_table_destroy(struct slot_table *table);

/* Reads every entry. An entry that fails to verify is read again, since it may have been caught in
 * mid-write, before it counts as damaged. `err` is the device's, and has been logged. */
void slot_table_read(struct slot_table *table, slot_table_done *done);

/* After a read: reads on until a suspect slot shows life (a new beat, or a new mount), no suspect
 * slot may write any more, or HEARTBEAT_TIMEOUT has passed. A mount that is leaving is waited
 * for. */
void slot_table_watch(struct slot_table *table, slot_table_done *done);

static inline bool slot_is_mounted(const struct slot_view *slot)
{
    return get32(slot->entry.status) == SLOT_MOUNTED;
}

static inline bool slot_is_parked(const struct slot_view *slot)
{
    return slot_is_mounted(slot) && get32(slot->entry.flags) & SLOT_PARKED;
}

/* Whether the slot's mount has neither unmounted, parked nor been recovered. */
static inline bool slot_may_write(const struct slot_view *slot)
{
    return slot_is_mounted(slot) && !slot_is_parked(slot);
}

/* The release of shoal that wrote the entry, and the newest lock protocol that it speaks. */
const char *slot_release(const struct disk_slot_entry *entry);
unsigned slot_protocol(const struct disk_slot_entry *entry);

bool slot_table_is_damaged(const struct slot_table *table); /* in any entry, as last read */

/* The slot that a mount has, or had last; -1 if there is none. */
int slot_table_find(const struct slot_table *table, uint64_t incarnation);

/* Refuses, with advice, if a slot is marked mounted whose mount that method cannot stop. */
int slots_check_reach(const struct slot_view *slots, unsigned count, enum fence_method method,
                      const char *device);

/* Whether a mount has been fenced by a reservation, and its node has not shown by a later mount
 * that the fenced one is over. */
bool slots_have_fenced_mount(const struct slot_view *slots, unsigned count);

/* Seconds to wait, after fencing the slot's mount, before any free block is used. Logs a wait. */
unsigned slot_discard_drain(const struct slot_view *view, unsigned slot);

struct fence_target slot_fence_target(const struct slot_view *slot);

/* Adds the write of an entry to the batch. `block` is an I/O buffer of one block. */
void slot_entry_write(struct batch *batch, const struct geometry *geometry, unsigned slot,
                      const struct disk_slot_entry *entry, void *block);
