/* Changing the superblock of a mounted volume. Holding the mount lock, so that no node mounts and
 * no other change is made:
 *
 *   1. To enable a feature, refuse unless every mounted slot's entry shows support for it. To grow,
 *      have every mounted node measure the device, and refuse unless all see enough.
 *   2. Write what the change needs where nothing looks yet: new chunks' bitmaps; or a new slot's
 *      area and entry, and its place in the superblock's unused part.
 *   3. Flush, write the superblock's copies, and then the primary.
 *   4. Wait until every node has followed (follow.h).
 *
 * In step 3 only the first sector differs, so its write to the primary makes the change, whole or
 * not at all. A copy may be ahead of the primary, but is never behind, and is sound either way.
 * Slots are added one at a time, by steps 2 and 3.
 */
#include <inttypes.h>
#include <string.h>

#include "alloc/next_slot.h"
#include "base/log.h"
#include "base/text.h"
#include "dlm/transport/transport.h"
#include "format/blank.h"
#include "format/features.h"
#include "format/superblock.h"
#include "fs/admin/request.h"
#include "fs/mount/demote.h"
#include "fs/mount/heartbeat.h"

#define POLL (50 * MILLISECOND)

enum {
    BEATS_TO_MEASURE = 5 /* after so many, a node has looked at the device's size */
};

struct tuner {
    struct admin_task admin;
    struct fs_tuning *tuning;
    bool locked;
    bool in_doubt; /* the primary superblock is being written */
    struct disk_super next;

    uint64_t table_read, deadline;
    uint64_t asking_beat; /* our own, which asks the others to measure the device */
    uint64_t first_beats[MAX_SLOTS];
    uint64_t chunk; /* the next to get a bitmap */
    struct disk_next_slot slot;
    uint64_t slot_sequence; /* of the commit that sets its space aside */
};

/* The steps, in order. */
static task_step lock, plan, check_support, check_sizes, write_bitmaps, flush, write_copies,
    write_primary, adopt, next_slot, write_slot, await_followers;

static struct tuner *tuner_of(struct task *task)
{
    return container_of(task, struct tuner, admin.task);
}

static void *buffer_block(const struct tuner *tuner, unsigned index)
{
    return (char *)tuner->admin.task.buffer + index * BLOCK_BYTES;
}

static uint64_t journal_blocks(struct fs *fs)
{
    return fs_store(fs)->journal.size / BLOCK_BYTES;
}

static int begin_polling(struct tuner *tuner, task_step *next)
{
    const struct fs_config *config = &tuner->admin.fs->config;

    tuner->deadline =
        clock_now(config->clock) + transport_timeout(config->transport, FOLLOW_TIMEOUT);
    return task_next(&tuner->admin.task, next);
}

static int await_table(struct tuner *tuner, struct txn *txn)
{
    TRY(heartbeat_await_read(txn, &tuner->table_read));
    tuner->table_read = 0;
    return 0;
}

static int poll_again(struct tuner *tuner, unsigned slot, const char *consequence)
{
    struct task *task = &tuner->admin.task;
    const struct disk_slot_entry *entry = &newest_slot_table(tuner->admin.fs)->slots[slot].entry;

    TRY(admin_progress(task, "waiting for the other nodes", 0, 0));
    if (clock_now(tuner->admin.fs->config.clock) > tuner->deadline)
        return admin_fail(task, -ETIMEDOUT, "node %u (%s, slot %u) does not answer; %s",
                          get32(entry->node_id), entry->host, slot, consequence);
    return task_after_pause(task, POLL, task->step);
}

/* ---- What is to change */

static int lock(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    struct fs *fs = fs_of(txn);

    if (fs_is_read_only(fs))
        return admin_fail(task, -EROFS, "this mount is read-only");
    TRY(admin_await_thaw(task)); /* a freeze needs the mount lock to begin */
    TRY(mount_lock_take(txn));
    tuner->locked = true;
    batch_read(&task->batch, super_id(0).address, task->buffer, BLOCK_BYTES);
    batch_measure(&task->batch);
    return task_after_io(task, plan);
}

static int plan_size(struct tuner *tuner)
{
    struct task *task = &tuner->admin.task;
    uint64_t bytes = tuner->tuning->bytes, device = tuner->admin.fs->config.device->size;
    struct geometry before = super_geometry(&tuner->next), after = before;

    if (tuner->tuning->relative)
        bytes += before.blocks * BLOCK_BYTES;
    if (bytes > device)
        return admin_fail(task, -ENOSPC, "the device has only %s (%" PRIu64 " bytes)",
                          size_text(device).text, device);
    if (bytes / BLOCK_BYTES > MAX_VOLUME_BLOCKS)
        return admin_fail(task, -EFBIG, "a volume has at most %s",
                          size_text(MAX_VOLUME_BLOCKS * BLOCK_BYTES).text);
    after.blocks =
        volume_blocks_within(MIN((bytes ? bytes : device) / BLOCK_BYTES, MAX_VOLUME_BLOCKS));
    if (after.blocks < before.blocks)
        return admin_fail(task, -EINVAL, "a volume cannot shrink, and this one has %s",
                          size_text(before.blocks * BLOCK_BYTES).text);
    tuner->next.blocks = to_le64(after.blocks);
    add64(&tuner->next.fixed_blocks, fixed_place_blocks(&after) - fixed_place_blocks(&before));
    tuner->chunk = chunk_count(&before);
    return 0;
}

static int check_slots(struct tuner *tuner)
{
    struct task *task = &tuner->admin.task;
    unsigned wanted = tuner->tuning->slots, count = get32(tuner->next.slot_count);
    uint64_t free = allocator_free_blocks(&tuner->admin.fs->alloc);

    if (wanted > MAX_SLOTS)
        return admin_fail(task, -EINVAL, "a volume has at most %d slots", MAX_SLOTS);
    if (wanted < count)
        return admin_fail(task, -EINVAL, "slots cannot be removed, and the volume has %u", count);
    uint64_t needed = (wanted - count) * (AREA_BLOCKS + journal_blocks(tuner->admin.fs));
    if (needed > free)
        return admin_fail(task, -ENOSPC, "the new slots' journals take %s, but only %s are free",
                          size_text(needed * BLOCK_BYTES).text, size_text(free * BLOCK_BYTES).text);
    return 0;
}

static int plan_settings(struct tuner *tuner)
{
    const struct fs_tuning *tuning = tuner->tuning;
    struct disk_super *next = &tuner->next;

    if (tuning->label && strlen(tuning->label) >= sizeof(next->label))
        return admin_fail(&tuner->admin.task, -EINVAL,
                          "the label is too long: it may have %zu bytes", sizeof(next->label) - 1);
    if (tuning->label)
        memcpy(memset(next->label, 0, sizeof(next->label)), tuning->label, strlen(tuning->label));
    if (tuning->uuid)
        memcpy(next->uuid, tuning->uuid, sizeof(next->uuid));
    if (tuning->expected_files)
        next->expected_files = to_le32(tuning->expected_files);
    if (tuning->expected_file_size)
        next->expected_file_size = to_le32(tuning->expected_file_size);
    return 0;
}

static int plan_features(struct tuner *tuner)
{
    const struct fs_tuning *tuning = tuner->tuning;
    uint64_t features = features_of_incompat(get64(tuner->next.incompat));
    uint64_t lasting = tuning->disable & ~REVERSIBLE_FEATURES;

    if (lasting)
        return admin_fail(&tuner->admin.task, -EINVAL, "%s cannot be disabled",
                          features_text(lasting).text);

    /* A kernel that has been told of no attributes would not enforce the new ACLs. */
    if (tuning->enable & ~features & FEATURE_XATTR && !tuning->offline)
        return admin_fail(&tuner->admin.task, -EBUSY,
                          "xattr can be enabled only on a DEVICE that is mounted nowhere");
    features = (features & ~tuning->disable) | tuning->enable;
    tuner->next.incompat = to_le64(incompat_of_features(features));
    return 0;
}

static int plan_reserve(struct tuner *tuner)
{
    uint32_t reserve = tuner->tuning->root_reserve;

    if (reserve > MAX_ROOT_RESERVE)
        return admin_fail(&tuner->admin.task, -EINVAL, "at most %d%% can be reserved",
                          MAX_ROOT_RESERVE / PARTS_PER_PERCENT);
    if (reserve && !(get64(tuner->next.incompat) & FEATURE_QUOTA))
        return admin_fail(&tuner->admin.task, -EOPNOTSUPP,
                          "reserving space needs the feature quota: add '--enable quota'");
    tuner->next.root_reserve = to_le32(reserve);
    return 0;
}

static int carry_out(struct tuner *tuner)
{
    struct task *task = &tuner->admin.task;
    const struct disk_super *before = &tuner->tuning->before;

    if (get64(tuner->next.blocks) > get64(before->blocks)) {
        heartbeat_set_flag(tuner->admin.fs, SLOT_GROWING, true);
        tuner->asking_beat = heartbeat_publish(tuner->admin.fs);
        return begin_polling(tuner, check_sizes);
    }
    return task_next(task, memcmp(&tuner->next, before, sizeof(*before)) ? flush : next_slot);
}

static uint64_t new_features(const struct tuner *tuner)
{
    return get64(tuner->next.incompat) & ~get64(tuner->tuning->before.incompat);
}

static int plan(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    struct fs_tuning *tuning = tuner->tuning;

    TRY(admin_io_result(task, "read the superblock"));
    const char *fault = follow_adopt(fs_of(txn), task->buffer);
    if (fault)
        return admin_fail(task, -EUCLEAN, "cannot use the superblock (%s): run fsck.shoal", fault);
    tuning->before = tuner->next = fs_of(txn)->config.super;
    TRY(plan_settings(tuner));
    TRY(plan_features(tuner));
    if (tuning->reserves)
        TRY(plan_reserve(tuner));
    if (tuning->slots)
        TRY(check_slots(tuner));
    if (tuning->grow)
        TRY(plan_size(tuner));
    return new_features(tuner) ? task_next(task, check_support) : carry_out(tuner);
}

/* ---- Enabling features */

/* A mount that has no slot yet reads the superblock again once it has the mount lock. Were this
 * node to die first, though, that mount might be left to recover a volume that it cannot read. */
static int check_support(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);

    TRY(await_table(tuner, txn));
    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        const struct slot_view *view = &newest_slot_table(fs_of(txn))->slots[slot];
        uint64_t lacking = new_features(tuner) & ~get64(view->entry.features);
        if (view->fault)
            return admin_fail(task, -EUCLEAN, "the entry of slot %u is damaged: run fsck.shoal",
                              slot);
        if (slot_is_mounted(view) && lacking)
            return admin_fail(task, -EOPNOTSUPP,
                              "node %u (%s) runs shoal %s, which lacks %s: upgrade it and mount "
                              "again there",
                              get32(view->entry.node_id), view->entry.host,
                              slot_release(&view->entry), features_text(lacking).text);
    }
    if (dlm_protocol(dlm_of(fs_of(txn))) == DLM_PROTOCOL_1)
        return admin_fail(task, -EAGAIN,
                          "a node with an older shoal is mounting or being recovered: try again");
    return carry_out(tuner);
}

/* ---- Growing */

static int check_sizes(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    uint64_t blocks = get64(tuner->next.blocks);
    int undecided = -1;

    if (!heartbeat_has_written(fs_of(txn), tuner->asking_beat))
        return task_after_pause(task, POLL, check_sizes);
    TRY(await_table(tuner, txn));
    for (int slot = 0; slot < (int)txn->store->geometry.slot_count; slot++) {
        const struct slot_view *view = &newest_slot_table(fs_of(txn))->slots[slot];
        uint64_t seen = get64(view->entry.device_blocks), beat = get64(view->entry.beat);
        if (!view->fault && (!slot_may_write(view) || seen >= blocks))
            continue;
        undecided = slot;
        if (!tuner->first_beats[slot])
            tuner->first_beats[slot] = beat;
        if (beat >= tuner->first_beats[slot] + BEATS_TO_MEASURE)
            return admin_fail(
                task, -ENOSPC, "node %u (%s) sees only %s of the device: rescan it there",
                get32(view->entry.node_id), view->entry.host, size_text(seen * BLOCK_BYTES).text);
    }
    if (undecided >= 0)
        return poll_again(tuner, undecided, "nothing has been changed");
    heartbeat_set_flag(fs_of(txn), SLOT_GROWING, false);

    /* A size is never lowered, so make sure that this one still holds. */
    batch_read(&task->batch, (blocks - 1) * BLOCK_BYTES, task->buffer, BLOCK_BYTES);
    return task_after_io(task, write_bitmaps);
}

/* The chunk in which the volume used to end is left to whoever next locks its bitmap. */
static int write_bitmaps(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    struct geometry geometry = super_geometry(&tuner->next);
    uint64_t chunks = chunk_count(&geometry);

    TRY(admin_io_result(task, "prepare the new space"));
    TRY(admin_progress(task, "bitmaps", tuner->chunk, chunks));
    if (tuner->chunk == chunks)
        return task_next(task, flush);
    for (unsigned i = 0; i < REGION_CHUNKS && tuner->chunk < chunks; i++, tuner->chunk++) {
        struct disk_bitmap *bitmap = buffer_block(tuner, i);
        blank_bitmap(&geometry, bitmap, tuner->chunk);
        seal_bitmap(&geometry, bitmap);
        batch_write(&task->batch, bitmap_id(tuner->chunk).address, bitmap, BLOCK_BYTES);
    }
    return task_after_io(task, write_bitmaps);
}

/* ---- Writing the superblock */

/* Those of `first` <= copy < `end` that the volume has, from that block of the buffer on. */
static void add_supers(struct tuner *tuner, unsigned first, unsigned end, unsigned index)
{
    for (unsigned copy = first; copy < end && super_block(copy) < get64(tuner->next.blocks);
         copy++) {
        void *block = buffer_block(tuner, index++);
        super_make_copy(&tuner->next, copy, block);
        batch_write(&tuner->admin.task.batch, super_id(copy).address, block, BLOCK_BYTES);
    }
}

static int flush(struct task *task, struct txn *txn)
{
    TRY(admin_io_result(task, "prepare the change"));
    batch_flush(&task->batch);
    return task_after_io(task, write_copies);
}

static int write_copies(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);

    TRY(admin_io_result(task, "prepare the change"));
    add64(&tuner->next.revision, 1);
    task->batch.durable = true;
    add_supers(tuner, 1, UINT_MAX, 0);
    return task_after_io(task, write_primary);
}

static int write_primary(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);

    TRY(admin_io_result(task, "write the superblock's copies"));
    tuner->in_doubt = true;
    follow_pause(fs_of(txn), true);
    add_supers(tuner, 0, 1, 0);
    return task_after_io(task, adopt);
}

static int adopt(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    struct fs *fs = fs_of(txn);

    TRY(admin_io_result(task, "write the superblock"));
    tuner->in_doubt = task->batch.durable = false;
    follow_pause(fs, false);
    memcpy(fs->config.super.uuid, tuner->next.uuid, sizeof(tuner->next.uuid));
    const char *fault = follow_adopt(fs, task->buffer);
    assert(!fault);
    log_notice("%s: changed the superblock (revision %" PRIu64 ", size %s, slots %u, features %s)",
               fs->config.device->name, get64(tuner->next.revision),
               size_text(get64(tuner->next.blocks) * BLOCK_BYTES).text,
               get32(tuner->next.slot_count),
               features_text(features_of_incompat(get64(tuner->next.incompat))).text);
    heartbeat_publish(fs);
    return task_next(task, next_slot);
}

static int await_followers(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    struct fs *fs = fs_of(txn);
    const struct slot_table *table = newest_slot_table(fs);

    TRY(await_table(tuner, txn));
    int waited_for = follow_lagging_slot(fs, table);
    for (int slot = 0; slot < (int)txn->store->geometry.slot_count && waited_for < 0; slot++)
        if (slot_is_mounted(&table->slots[slot]) &&
            get32(table->slots[slot].entry.flags) & SLOT_CONFINED)
            waited_for = slot;
    if (waited_for < 0)
        return 0;
    return poll_again(
        tuner, waited_for,
        "the change is made, and takes effect once that node answers or is recovered");
}

/* ---- Adding a slot */

static int next_slot(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    unsigned count = txn->store->geometry.slot_count;

    if (count >= tuner->tuning->slots)
        return begin_polling(tuner, await_followers);
    TRY(admin_progress(task, "slots", count, tuner->tuning->slots));
    int err = next_slot_set_aside(txn, journal_blocks(fs_of(txn)), &tuner->slot);
    if (err == -ENOSPC)
        return admin_fail(task, err,
                          "the free space is in pieces too small for another journal; the volume "
                          "has %u slots",
                          count);
    TRY(err);
    tuner->slot_sequence =
        txn->bytes ? txn->store->journal.sequence : journal_last_change(txn->store);
    return task_next(task, write_slot);
}

static int write_slot(struct task *task, struct txn *txn)
{
    struct tuner *tuner = tuner_of(task);
    unsigned slot = get32(tuner->slot.slot);
    le64 start = tuner->slot.runs[0].start;

    TRY(journal_await_checkpointed(txn, tuner->slot_sequence));
    next_slot_format(&fs_of(txn)->alloc, &tuner->slot, task->buffer);
    batch_write(&task->batch, get64(start) * BLOCK_BYTES, task->buffer, AREA_BLOCKS * BLOCK_BYTES);
    slot_entry_write(&task->batch, &txn->store->geometry, slot, &(struct disk_slot_entry){0},
                     buffer_block(tuner, AREA_BLOCKS));
    tuner->next.slot_start[slot] = start;
    add_supers(tuner, 0, UINT_MAX, AREA_BLOCKS + 1);

    add32(&tuner->next.slot_count, 1);
    add64(&tuner->next.fixed_blocks, next_slot_blocks(&tuner->slot));
    return task_after_io(task, flush);
}

static void end(struct task *task)
{
    const struct tuner *tuner = tuner_of(task);
    struct fs *fs = tuner->admin.fs;

    if (!tuner->locked)
        return;

    /* Nobody knows which superblock the disk has now. Recovery settles that. */
    if (tuner->in_doubt && !fs_store(fs)->stopped)
        fs_fail(fs, fail(-EIO, "%s: %s", fs->config.device->name, tuner->admin.request->cause));
    heartbeat_set_flag(fs, SLOT_GROWING, false);
    mount_lock_release(fs);
}

void fs_tune(struct fs *fs, struct fs_tuning *tuning)
{
    struct tuner *tuner =
        admin_start(fs, &tuning->request, sizeof(*tuner), REGION_CHUNKS * BLOCK_BYTES, lock, end);

    tuner->tuning = tuning;
}
