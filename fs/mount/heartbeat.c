#include "fs/mount/heartbeat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/members.h"
#include "fs/dir/orphan.h"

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
    bool stopping, leaves_cleanup;
    struct task *waiter; /* for the next durable write */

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
    bool urgent = heartbeat->stopping || heartbeat->read_wanted > heartbeat->reads_begun;

    if (!heartbeat->busy)
        timer_start(fs->config.clock, &heartbeat->timer,
                    urgent ? 0 : MAX(next_beat(heartbeat), now) - now);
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
    struct task *waiter = batch->durable ? heartbeat->waiter : NULL;

    heartbeat->busy = false;
    if (fs->phase == FS_ENDED)
        return;
    if (err) {
        fs_fail(fs, fail(err, "%s: cannot write the heartbeat: %s", batch->device->name,
                         err == -ENOLINK ? "this mount has been fenced" : strerror(-err)));
        return;
    }
    heartbeat->written_beat = get64(heartbeat->entry.beat);
    store_renew_disk_lease(fs_store(fs),
                           heartbeat->last_beat + HEARTBEAT_TIMEOUT - DLM_CACHE_GRACE);
    if (!heartbeat->stopping)
        dlm_set_piggyback(dlm_of(fs), get64(heartbeat->entry.beat));
    if (get32(heartbeat->entry.status) == SLOT_MOUNTED)
        schedule(fs);
    if (waiter) {
        heartbeat->waiter = NULL;
        task_resume(waiter, 0);
    }
}

static void write_entry(struct fs *fs, bool durable)
{
    struct heartbeat *heartbeat = fs->heartbeat;
    struct disk_slot_entry *entry = &heartbeat->entry;

    if (fs->phase != FS_MOUNTING) {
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
    }
    heartbeat->has_news |= follow_describe(fs, &heartbeat->entry);
    if (fs->phase == FS_UNMOUNTING && !heartbeat->stopping)
        heartbeat->entry.flags = to_le32(get32(heartbeat->entry.flags) | SLOT_LEAVING);
    if (!heartbeat->stopping &&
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
    if (heartbeat->stopping) {
        heartbeat->entry.status = to_le32(SLOT_FREE);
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
    heartbeat->leaves_cleanup = fs->config.read_only && get32(former->flags) & SLOT_NEEDS_CLEANUP;
    write_entry(fs, true);
    return task_after_call(heartbeat->waiter = task, next);
}

int heartbeat_stop(struct task *task, bool needs_cleanup, task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);
    struct heartbeat *heartbeat = fs->heartbeat;

    heartbeat->entry.flags =
        to_le32(needs_cleanup || heartbeat->leaves_cleanup ? SLOT_NEEDS_CLEANUP : 0);
    heartbeat->stopping = true;
    follow_leave(fs);
    dlm_set_piggyback(dlm_of(fs), 0);
    schedule(fs);
    return task_after_call(heartbeat->waiter = task, next);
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
