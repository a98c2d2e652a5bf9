#include "fs/mount/heartbeat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/members.h"
#include "fs/dir/orphan.h"
#include "fs/mount/evict.h"
#include "fs/mount/grace.h"
#include "fs/mount/park.h"
#include "fs/park.h"

/* A mount whose lease is running out may be asked to park, and reads the table this often. */
#define WARY_INTERVAL (200 * MILLISECOND)

struct heartbeat {
    struct fs *fs;
    struct disk_slot_entry entry;
    struct slot_reader reader;
    const struct slot_table *first_table;
    struct batch batch;
    void *block;
    struct timer timer;
    bool busy;             /* a read or a write is in flight */
    uint64_t last_beat;    /* when the latest write was submitted */
    uint64_t written_beat; /* the last beat whose write has completed */
    bool has_news;         /* the entry has changed, and does not wait for the next beat */
    bool leaves_cleanup;
    enum {
        BEATING,
        SILENT,  /* until the last write is asked for */
        ENDING,  /* the next write is the last */
        STOPPED, /* that write has been submitted */
    } state;
    void (*written)(void *context, int err); /* for the next durable write */
    void *context;

    uint64_t reads_begun, reads_ended, read_wanted;
    struct list readers;
};

static uint64_t next_beat(const struct heartbeat *heartbeat)
{
    return heartbeat->last_beat + HEARTBEAT_SECONDS * SECOND;
}

static void schedule(struct fs *fs)
{
    struct heartbeat *heartbeat = fs->heartbeat;
    uint64_t now = clock_now(fs->config.clock);
    uint64_t delay = MAX(next_beat(heartbeat), now) - now;

    if (heartbeat->busy || heartbeat->state == SILENT || heartbeat->state == STOPPED)
        return;
    if (heartbeat->state == ENDING || heartbeat->read_wanted > heartbeat->reads_begun)
        delay = 0;
    else if (park_may_be_asked(fs))
        delay = MIN(delay, WARY_INTERVAL);
    timer_start(fs->config.clock, &heartbeat->timer, delay);
}

static uint64_t request_read(struct fs *fs)
{
    fs->heartbeat->read_wanted = fs->heartbeat->reads_begun + 1;
    schedule(fs);
    return fs->heartbeat->read_wanted;
}

static void entry_was_written(struct batch *batch, int err)
{
    struct fs *fs = container_of(batch, struct heartbeat, batch)->fs;
    struct heartbeat *heartbeat = fs->heartbeat;

    heartbeat->busy = false;
    if (fs->phase == FS_ENDED)
        return;
    if (err) {
        fs_fail(fs, fail(err, "%s: cannot write the heartbeat: %s", batch->device->name,
                         err == -ENOLINK ? "this mount has been fenced" : strerror(-err)));
        return;
    }
    heartbeat->written_beat = get64(heartbeat->entry.beat);
    fs->unfenced_at = MAX(fs->unfenced_at, heartbeat->last_beat);
    if (!fs->has_stopped)
        store_renew_disk_lease(fs_store(fs),
                               heartbeat->last_beat + HEARTBEAT_TIMEOUT - DLM_CACHE_GRACE);
    if (heartbeat->state == BEATING)
        dlm_set_piggyback(dlm_of(fs), get64(heartbeat->entry.beat));
    schedule(fs);
    if (batch->durable)
        heartbeat->written(heartbeat->context, 0);
}

static void write_entry(struct fs *fs, bool durable)
{
    struct heartbeat *heartbeat = fs->heartbeat;
    struct disk_slot_entry *entry = &heartbeat->entry;

    if (fs->has_mounted) {
        entry->blocks_used = to_le64(fs->alloc.blocks_used);
        entry->inodes_used = to_le64(fs->alloc.inodes_used);
    }
    follow_describe(fs, entry);
    add64(&entry->beat, 1);
    timer_stop(&heartbeat->timer);
    heartbeat->has_news = false;
    heartbeat->busy = true;
    heartbeat->last_beat = clock_now(fs->config.clock);
    heartbeat->batch.durable = durable;
    slot_entry_write(&heartbeat->batch, &fs_store(fs)->geometry, fs->alloc.slot, entry,
                     heartbeat->block);
    batch_run(&heartbeat->batch, entry_was_written);
}

void heartbeat_take_usage(struct fs *fs, const struct slot_table *table)
{
    uint64_t blocks = 0, inodes = 0;

    for (unsigned slot = 0; slot < fs_store(fs)->geometry.slot_count; slot++) {
        if (table->slots[slot].fault)
            return;
        if (slot != fs->alloc.slot) {
            blocks += get64(table->slots[slot].entry.blocks_used);
            inodes += get64(table->slots[slot].entry.inodes_used);
        }
    }
    allocator_set_others_usage(&fs->alloc, blocks, inodes);
}

/* Heartbeats are not flushed, so one that has gone back shows that the target has lost its cache.
 * A later flush would then vouch for writes that are gone. */
static int check_own_slot(const struct fs *fs, const struct slot_view *view)
{
    const char *device = fs->config.device->name;

    if (view->fault)
        return 0;
    if (!slot_is_mounted(view) || get64(view->entry.incarnation) != fs->incarnation)
        return fail(-ENOLINK, "%s: slot %u has been taken from this mount; mount again", device,
                    fs->alloc.slot);
    if (get64(view->entry.beat) < fs->heartbeat->written_beat)
        return fail(-EIO, "%s has lost a write that it had acknowledged; mount again", device);
    return 0;
}

static void table_was_read(struct slot_table *table, int err)
{
    struct fs *fs = container_of(table, struct heartbeat, reader.table)->fs;
    struct heartbeat *heartbeat = fs->heartbeat;

    heartbeat->busy = false;
    heartbeat->reads_ended++;
    store_wake(fs_store(fs), &heartbeat->readers);
    if (fs->phase == FS_ENDED)
        return;
    int fault = err ? 0 : check_own_slot(fs, &table->slots[fs->alloc.slot]);
    if (fault) {
        fs_fail(fs, fault);
        return;
    }
    if (!err) {
        heartbeat_take_usage(fs, table);
        reaper_look_at_slots(fs, table);
        if (follow_look_at_slots(fs, table))
            request_read(fs);
        evictions_look_at_slots(fs, table);
        grace_look_at_slots(fs, table);
        park_look_at_slots(fs, table, heartbeat->entry.asked_to_park);
    }
    heartbeat->has_news |= follow_describe(fs, &heartbeat->entry);
    if ((fs->phase == FS_UNMOUNTING || fs->phase == FS_PARKING) && heartbeat->state == BEATING)
        heartbeat->entry.flags = to_le32(get32(heartbeat->entry.flags) | SLOT_LEAVING);
    if (heartbeat->state == BEATING &&
        (heartbeat->has_news || clock_now(fs->config.clock) >= next_beat(heartbeat)))
        write_entry(fs, false);
    else
        schedule(fs);
}

static void beat(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct heartbeat, timer)->fs;
    struct heartbeat *heartbeat = fs->heartbeat;

    if (fs->phase == FS_ENDED)
        return;
    if (heartbeat->state == ENDING) {
        heartbeat->state = STOPPED;
        write_entry(fs, true);
        return;
    }
    heartbeat->busy = true;
    heartbeat->reads_begun++;
    if (follow_is_due(fs, get64(heartbeat->entry.beat)))
        follow_and_read(&heartbeat->reader, table_was_read);
    else
        slot_table_read(&heartbeat->reader.table, table_was_read);
}

struct disk_slot_entry heartbeat_new_entry(struct fs *fs)
{
    struct disk_slot_entry entry = {
        .status = to_le32(SLOT_MOUNTED),
        .flags = to_le32(fs->config.read_only ? SLOT_READ_ONLY : 0),
        .incarnation = to_le64(fs->incarnation),
        .mounted = to_le64(clock_wall(fs->config.clock).tv_sec),
        .node_id = to_le32(dlm_node_id(dlm_of(fs))),
        .fence_method = to_le32(fs->config.fence->method),
        .grace = to_le32(div_round_up(fs->config.grace, SECOND)),
    };

    snprintf(entry.host, sizeof(entry.host), "%s", fs->config.host);
    snprintf(entry.cluster, sizeof(entry.cluster), "%s", fs->config.cluster);
    return entry;
}

int heartbeat_start(struct task *task, const struct disk_slot_entry *former, task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);
    struct heartbeat *heartbeat = fs->heartbeat;

    heartbeat->entry = heartbeat_new_entry(fs);
    heartbeat->entry.blocks_used = former->blocks_used;
    heartbeat->entry.inodes_used = former->inodes_used;

    /* A read-only mount leaves the slot as it finds it. */
    heartbeat->leaves_cleanup =
        fs->config.read_only && get32(former->flags) & (SLOT_NEEDS_CLEANUP | SLOT_PARKED);
    heartbeat->written = task_resume;
    heartbeat->context = task;
    write_entry(fs, true);
    return task_after_call(task, next);
}

void heartbeat_silence(struct fs *fs)
{
    fs->heartbeat->state = SILENT;
    timer_stop(&fs->heartbeat->timer);
    follow_leave(fs);
    dlm_set_piggyback(dlm_of(fs), 0);
}

static void write_last_entry(struct fs *fs, void (*done)(void *context, int err), void *context)
{
    heartbeat_silence(fs);
    fs->heartbeat->state = ENDING;
    fs->heartbeat->written = done;
    fs->heartbeat->context = context;
    schedule(fs);
}

void heartbeat_free_slot(struct fs *fs, bool needs_cleanup, void (*done)(void *context, int err),
                         void *context)
{
    struct heartbeat *heartbeat = fs->heartbeat;

    heartbeat->entry.status = to_le32(SLOT_FREE);
    heartbeat->entry.flags =
        to_le32(needs_cleanup || heartbeat->leaves_cleanup ? SLOT_NEEDS_CLEANUP : 0);
    write_last_entry(fs, done, context);
}

void heartbeat_park_slot(struct fs *fs, void (*done)(void *context, int err), void *context)
{
    struct disk_slot_entry *entry = &fs->heartbeat->entry;
    struct filelock_summary summary;

    static_assert(sizeof(summary) == sizeof(entry->locked_files), "the summary fits the entry");
    filelock_summarize(dlm_of(fs), &summary);
    memcpy(entry->locked_files, &summary, sizeof(summary));
    entry->flags = to_le32((get32(entry->flags) & SLOT_READ_ONLY) | SLOT_PARKED);
    entry->discard_drain = to_le32(0);
    if (!get32(entry->grace))
        entry->grace = to_le32(FS_DEFAULT_GRACE / SECOND);
    write_last_entry(fs, done, context);
}

void heartbeat_ask_to_park(struct fs *fs, const uint8_t slots[MAX_SLOTS / 8])
{
    struct disk_slot_entry *entry = &fs->heartbeat->entry;

    if (!get64(entry->beat) || !memcmp(entry->asked_to_park, slots, sizeof(entry->asked_to_park)))
        return;
    memcpy(entry->asked_to_park, slots, sizeof(entry->asked_to_park));
    heartbeat_publish(fs);
}

const struct slot_table *newest_slot_table(const struct fs *fs)
{
    const struct slot_table *own = &fs->heartbeat->reader.table;
    return own->read_at > fs->heartbeat->first_table->read_at ? own : fs->heartbeat->first_table;
}

bool heartbeat_is_stalled(const struct fs *fs)
{
    return clock_now(fs->config.clock) > fs->heartbeat->last_beat + HEARTBEAT_TIMEOUT;
}

void heartbeat_set_flag(struct fs *fs, enum slot_flag flag, bool value)
{
    le32 *flags = &fs->heartbeat->entry.flags;
    *flags = to_le32((get32(*flags) & ~flag) | (value ? flag : 0));
}

void heartbeat_set_discard_drain(struct fs *fs, unsigned seconds)
{
    fs->heartbeat->entry.discard_drain = to_le32(seconds);
}

uint64_t heartbeat_publish(struct fs *fs)
{
    fs->heartbeat->has_news = true;
    if (get64(fs->heartbeat->entry.beat))
        request_read(fs);
    return get64(fs->heartbeat->entry.beat) + 1;
}

bool heartbeat_has_written(const struct fs *fs, uint64_t beat)
{
    return fs->heartbeat->written_beat >= beat;
}

bool heartbeat_has_read(struct fs *fs, uint64_t *progress)
{
    if (!*progress)
        *progress = request_read(fs);
    return fs->heartbeat->reads_ended >= *progress;
}

int heartbeat_await_read(struct txn *txn, uint64_t *progress)
{
    struct fs *fs = fs_of(txn);
    return heartbeat_has_read(fs, progress) ? 0 : txn_yield(txn, &fs->heartbeat->readers);
}

void heartbeat_init(struct fs *fs, const struct slot_table *first_table)
{
    struct heartbeat *heartbeat = fs->heartbeat = xalloc(sizeof(*heartbeat));

    *heartbeat = (struct heartbeat){
        .fs = fs, .first_table = first_table, .block = xalloc_io(BLOCK_BYTES), .timer.fire = beat};
    slot_reader_init(&heartbeat->reader, fs, false);
    batch_init(&heartbeat->batch, fs->config.device, IO_HEARTBEAT);
    list_init(&heartbeat->readers);
}

void heartbeat_destroy(struct fs *fs)
{
    timer_stop(&fs->heartbeat->timer);
    slot_reader_destroy(&fs->heartbeat->reader);
    batch_abandon(&fs->heartbeat->batch);
    free(fs->heartbeat->block);
    free(fs->heartbeat);
}
