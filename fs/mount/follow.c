#include "fs/mount/follow.h"

#include <string.h>

#include "alloc/bitmap.h"
#include "base/log.h"
#include "format/superblock.h"

enum {
    BEATS_BETWEEN_READS = 10, /* a node may die between changing the superblock and saying so */
    MAX_REREADS = 3,          /* a read that overlaps a change may be torn or out of date */
};

struct follower {
    bool behind, asked_for_size; /* as the last heartbeat found */
    bool paused, leaving;
};

static uint64_t supported_features(const struct fs *fs)
{
    return KNOWN_INCOMPAT & ~(fs->config.protocol < DLM_PROTOCOL_2 ? FEATURE_LOCK_V2 : 0);
}

static const char *objection(const struct fs *fs, const struct disk_super *super)
{
    const struct disk_super *known = &fs->config.super;
    const char *fault = "wrong magic number";
    int err = super_check(super, 0, &fault);

    if (err == -EPROTONOSUPPORT || (!err && get64(super->incompat) & ~supported_features(fs)))
        return "it has a format or features that need a later shoal";
    if (err)
        return fault;
    if (get64(super->header.volume) != get64(known->header.volume) ||
        memcmp(super->uuid, known->uuid, sizeof(super->uuid)) != 0)
        return "it has been given another identity";
    if (get64(super->ro_compat) & ~KNOWN_RO_COMPAT && !fs->config.read_only)
        return "it has gained features that this version can only read";
    if (get64(super->revision) < get64(known->revision) ||
        get64(super->blocks) < get64(known->blocks) ||
        get32(super->slot_count) < get32(known->slot_count) ||
        get32(super->inode_size) != get32(known->inode_size))
        return "it is older than the one read before";
    if (get64(super->blocks) > fs->config.device->size / BLOCK_BYTES)
        return "the volume has outgrown this node's view of the device";
    return NULL;
}

const char *follow_adopt(struct fs *fs, const struct disk_super *super)
{
    const char *fault = objection(fs, super);

    if (fault)
        return fault;
    fs->config.super = *super;
    store_set_geometry(fs_store(fs), super_geometry(super));
    bitmap_cover_volume(&fs->alloc);
    return NULL;
}

void follow_pause(struct fs *fs, bool paused)
{
    fs->follower->paused = paused;
}

void follow_leave(struct fs *fs)
{
    fs->follower->leaving = true;
}

/* ---- Reading the superblock and the slot table */

static task_step measure_device, adopt_super;

static bool entry_counts(const struct fs *fs)
{
    return (fs->phase == FS_MOUNTED || fs->phase == FS_UNMOUNTING) && !fs->follower->leaving;
}

static struct slot_reader *reader_of(struct task *task)
{
    return container_of(task, struct slot_reader, follow);
}

static int read_super(struct task *task, struct txn *txn)
{
    batch_read(&task->batch, super_id(0).address, task->buffer, BLOCK_BYTES);
    return task_after_io(task, measure_device);
}

/* If measuring fails, the size stays as it was. */
static int measure_device(struct task *task, struct txn *txn)
{
    const struct disk_super *super = task->buffer;

    reader_of(task)->super_err = task->io_err;
    if (!task->io_err && (get64(super->blocks) > txn->store->device->size / BLOCK_BYTES ||
                          fs_of(txn)->follower->asked_for_size))
        batch_measure(&task->batch);
    return task_after_io(task, adopt_super);
}

static int adopt_super(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    int err = reader_of(task)->super_err;
    const char *fault = err || fs->follower->paused ? NULL : follow_adopt(fs, task->buffer);

    if (fault && reader_of(task)->rereads++ < MAX_REREADS)
        return task_next(task, read_super);
    if (fault || (err && !entry_counts(fs)))
        return fail(fault ? -EUCLEAN : err, "%s: cannot use the superblock: %s",
                    fs->config.device->name, fault ? fault : strerror(-err));
    return 0;
}

static void super_was_followed(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);
    struct slot_reader *reader = reader_of(task);

    if (err && entry_counts(fs))
        fs_fail(fs, err);
    if (err)
        reader->done(&reader->table, err);
    else
        slot_table_read(&reader->table, reader->done);
}

void follow_and_read(struct slot_reader *reader, slot_table_done *done)
{
    reader->done = done;
    reader->rereads = 0;
    task_start(&reader->follow, read_super);
}

static void resume_waiter(struct slot_table *table, int err)
{
    task_resume(container_of(table, struct slot_reader, table)->waiter, err);
}

int task_after_follow(struct task *task, struct slot_reader *reader, task_step *next)
{
    follow_and_read(reader, resume_waiter);
    return task_after_call(reader->waiter = task, next);
}

int task_after_read(struct task *task, struct slot_reader *reader, task_step *next)
{
    slot_table_read(&reader->table, resume_waiter);
    return task_after_call(reader->waiter = task, next);
}

int task_after_watch(struct task *task, struct slot_reader *reader, task_step *next)
{
    slot_table_watch(&reader->table, resume_waiter);
    return task_after_call(reader->waiter = task, next);
}

void slot_reader_init(struct slot_reader *reader, struct fs *fs, bool of_intents)
{
    struct store *store = fs_store(fs);

    (of_intents ? intent_table_init : slot_table_init)(&reader->table, store->clock, store->device,
                                                       &store->geometry);
    task_init(&reader->follow, store, IO_HEARTBEAT, BLOCK_BYTES, super_was_followed);
    reader->follow.op.leaseless = true;
}

void slot_reader_destroy(struct slot_reader *reader)
{
    slot_table_destroy(&reader->table);
    task_destroy(&reader->follow);
}

/* ---- What the slots show */

int follow_lagging_slot(const struct fs *fs, const struct slot_table *table)
{
    uint64_t revision = get64(fs->config.super.revision);

    for (int slot = 0; slot < (int)table->geometry->slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        if (view->fault || (slot_may_write(view) && get64(view->entry.revision) < revision))
            return slot;
    }
    return -1;
}

bool follow_is_due(const struct fs *fs, uint64_t beat)
{
    return fs->follower->behind || fs->follower->asked_for_size || beat % BEATS_BETWEEN_READS == 0;
}

bool follow_look_at_slots(struct fs *fs, const struct slot_table *table)
{
    struct follower *follower = fs->follower;
    bool was_due = follower->behind || follower->asked_for_size;

    follower->behind = follower->asked_for_size = false;
    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        if (!slot_may_write(view))
            continue;
        follower->behind |= get64(view->entry.revision) > get64(fs->config.super.revision);
        follower->asked_for_size |= get32(view->entry.flags) & SLOT_GROWING;
    }
    if (follow_lagging_slot(fs, table) < 0) {
        bitmap_open_volume(&fs->alloc);
        fs->agreed_features = fs_store(fs)->geometry.features;
    }
    return !was_due && (follower->behind || follower->asked_for_size);
}

bool follow_describe(const struct fs *fs, struct disk_slot_entry *entry)
{
    struct disk_slot_entry before = *entry;
    bool waits = fs->alloc.open_blocks < fs->alloc.store.geometry.blocks;

    entry->features = to_le64(supported_features(fs));
    entry->protocol = to_le32(fs->config.protocol);
    memcpy(entry->release, SHOAL_VERSION, sizeof(SHOAL_VERSION));
    entry->revision = fs->config.super.revision;
    entry->device_blocks = to_le64(fs->config.device->size / BLOCK_BYTES);
    entry->flags = to_le32((get32(entry->flags) & ~SLOT_CONFINED) | (waits ? SLOT_CONFINED : 0));
    return memcmp(entry, &before, sizeof(before)) != 0;
}

void follower_init(struct fs *fs)
{
    fs->follower = xalloc(sizeof(*fs->follower));
}
