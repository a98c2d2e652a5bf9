#include "volume/slots.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

#define WATCH_INTERVAL (100 * MILLISECOND)
#define LONGEST_WATCHED_READ (HEARTBEAT_SECONDS * SECOND)
#define REREAD_DELAY (2 * MILLISECOND)
enum {
    MAX_REREADS = 3
};

static unsigned entry_count(const struct slot_table *table)
{
    return table->first ? MOUNT_INTENTS : table->geometry->slot_count;
}

static const struct disk_slot_entry *entry_read(const struct slot_table *table, unsigned slot)
{
    return (const void *)((const char *)table->blocks + slot * BLOCK_BYTES);
}

static const char *entry_fault(const struct slot_table *table, unsigned slot)
{
    struct record_id id = slot_entry_id(table->first + slot);
    return record_verify(table->geometry, entry_read(table, slot), &id);
}

static bool all_verify(const struct slot_table *table)
{
    for (unsigned slot = 0; slot < entry_count(table); slot++)
        if (entry_fault(table, slot))
            return false;
    return true;
}

static void update_view(struct slot_table *table, unsigned slot, uint64_t now)
{
    struct slot_view *view = &table->slots[slot];
    struct disk_slot_entry before = view->entry;

    view->fault = entry_fault(table, slot);
    view->entry = view->fault ? (struct disk_slot_entry){0} : *entry_read(table, slot);
    bool moved = get64(view->entry.beat) != get64(before.beat) ||
                 get64(view->entry.incarnation) != get64(before.incarnation);
    view->still_for = moved ? 0 : view->still_for + now - table->read_at;
    if (!table->watch_until)
        view->suspect = false;
    view->alive = view->suspect && slot_may_write(view) && moved;
    if (view->alive && get32(view->entry.flags) & SLOT_LEAVING) {
        view->alive = false;
        table->watch_until = now + HEARTBEAT_TIMEOUT;
    }
}

static bool worth_watching(const struct slot_table *table)
{
    bool undecided = false;

    for (unsigned slot = 0; slot < entry_count(table); slot++) {
        const struct slot_view *view = &table->slots[slot];
        if (view->alive)
            return false;
        undecided |= view->suspect && slot_may_write(view);
    }
    return undecided && clock_now(table->clock) < table->watch_until;
}

static void was_read(struct batch *batch, int err)
{
    struct slot_table *table = container_of(batch, struct slot_table, batch);

    if (err) {
        log_error("%s: cannot read the slot table: %s", batch->device->name, strerror(-err));
        table->done(table, err);
        return;
    }
    bool outgrown = table->entries_read != entry_count(table);
    if (outgrown || (!table->first && !all_verify(table) && table->rereads++ < MAX_REREADS)) {
        timer_start(table->clock, &table->timer, REREAD_DELAY);
        return;
    }
    table->rereads = 0;

    /* While the whole disk stalls, no mount can show life. */
    uint64_t now = clock_now(table->clock);
    if (table->watch_until && now - table->asked_at > LONGEST_WATCHED_READ)
        table->watch_until += now - table->asked_at;
    for (unsigned slot = 0; slot < entry_count(table); slot++)
        update_view(table, slot, now);
    table->read_at = now;
    if (worth_watching(table))
        timer_start(table->clock, &table->timer, WATCH_INTERVAL);
    else
        table->done(table, 0);
}

static void read_now(struct timer *timer)
{
    struct slot_table *table = container_of(timer, struct slot_table, timer);

    table->asked_at = clock_now(table->clock);
    table->entries_read = entry_count(table);
    batch_read(&table->batch, slot_entry_id(table->first).address, table->blocks,
               table->entries_read * BLOCK_BYTES);
    batch_run(&table->batch, was_read);
}

void slot_table_init(struct slot_table *table, struct clock *clock, struct device *device,
                     const struct geometry *geometry)
{
    *table = (struct slot_table){
        .clock = clock,
        .geometry = geometry,
        .timer.fire = read_now,
        .blocks = xalloc_io(MAX_SLOTS * BLOCK_BYTES),
    };
    batch_init(&table->batch, device, IO_HEARTBEAT);
}

void intent_table_init(struct slot_table *table, struct clock *clock, struct device *device,
                       const struct geometry *geometry)
{
    slot_table_init(table, clock, device, geometry);
    table->first = MAX_SLOTS;
}

void slot_table_destroy(struct slot_table *table)
{
    timer_stop(&table->timer);
    batch_abandon(&table->batch);
    free(table->blocks);
}

void slot_table_read(struct slot_table *table, slot_table_done *done)
{
    table->done = done;
    table->watch_until = 0;
    read_now(&table->timer);
}

void slot_table_watch(struct slot_table *table, slot_table_done *done)
{
    table->done = done;
    table->watch_until = clock_now(table->clock) + HEARTBEAT_TIMEOUT;
    read_now(&table->timer);
}

const char *slot_release(const struct disk_slot_entry *entry)
{
    return *entry->release ? entry->release : "0.1.0";
}

unsigned slot_protocol(const struct disk_slot_entry *entry)
{
    return MAX(get32(entry->protocol), 1);
}

bool slot_table_is_damaged(const struct slot_table *table)
{
    for (unsigned slot = 0; slot < entry_count(table); slot++)
        if (table->slots[slot].fault)
            return true;
    return false;
}

int slot_table_find(const struct slot_table *table, uint64_t incarnation)
{
    for (int slot = 0; slot < (int)entry_count(table); slot++)
        if (get64(table->slots[slot].entry.incarnation) == incarnation)
            return slot;
    return -1;
}

/* Turning a node off stops any mount. If we fence on the same host and the slot names another
 * method, this image is a copy of the disk, which that mount cannot reach. */
static bool reaches(enum fence_method ours, unsigned theirs)
{
    return ours == theirs || theirs == FENCE_NONE || theirs == FENCE_SAME_HOST ||
           (ours != FENCE_NONE && ours != FENCE_RESERVATIONS);
}

int slots_check_reach(const struct slot_view *slots, unsigned count, enum fence_method method,
                      const char *device)
{
    for (unsigned slot = 0; slot < count; slot++) {
        unsigned theirs = get32(slots[slot].entry.fence_method);
        if (slot_is_mounted(&slots[slot]) && !reaches(method, theirs))
            return fail(-EPERM,
                        "%s was not unmounted on %s, which fenced by '%s', and '%s' cannot stop "
                        "that mount: mount the volume as it did, or make sure that it is off and "
                        "run 'fsck.shoal -y --fenced'",
                        device, slots[slot].entry.host, fence_method_name(theirs),
                        fence_method_name(method));
    }
    return 0;
}

static bool has_successor(const struct slot_view *slots, unsigned count,
                          const struct disk_slot_entry *entry)
{
    for (unsigned slot = 0; slot < count; slot++)
        if (get32(slots[slot].entry.node_id) == get32(entry->node_id) &&
            get64(slots[slot].entry.mounted) > get64(entry->mounted))
            return true;
    return false;
}

bool slots_have_fenced_mount(const struct slot_view *slots, unsigned count)
{
    for (unsigned slot = 0; slot < count; slot++) {
        const struct disk_slot_entry *entry = &slots[slot].entry;
        if (get32(entry->flags) & SLOT_FENCED && get32(entry->fence_method) == FENCE_RESERVATIONS &&
            !has_successor(slots, count, entry))
            return true;
    }
    return false;
}

unsigned slot_discard_drain(const struct slot_view *view, unsigned slot)
{
    unsigned seconds = slot_is_mounted(view) ? get32(view->entry.discard_drain) : 0;

    if (seconds)
        log_warning(
            "the mount of slot %u was discarding free space: waiting %u s for its last discard",
            slot, seconds);
    return seconds;
}

struct fence_target slot_fence_target(const struct slot_view *slot)
{
    return (struct fence_target){
        .incarnation = get64(slot->entry.incarnation),
        .node_id = get32(slot->entry.node_id),
        .host = slot->entry.host,
    };
}

void slot_entry_write(struct batch *batch, const struct geometry *geometry, unsigned slot,
                      const struct disk_slot_entry *entry, void *block)
{
    struct record_id id = slot_entry_id(slot);
    size_t header = sizeof(entry->header);

    record_init(geometry, block, &id);
    memcpy((char *)block + header, (const char *)entry + header, sizeof(*entry) - header);
    record_seal(geometry, block, 0);
    batch_write(batch, id.address, block, BLOCK_BYTES);
}
