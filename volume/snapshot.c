#include "volume/snapshot.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "device/backend.h"
#include "fence/method.h"
#include "format/superblock.h"
#include "volume/replay.h"

#define TABLE_START (SLOT_TABLE_BLOCK * BLOCK_BYTES)
#define TABLE_BYTES ((MAX_SLOTS + MOUNT_INTENTS) * BLOCK_BYTES)

struct snapshot {
    struct device device;
    struct fence_base fence;
    struct device *disk;
    struct disk_super super;
    struct geometry geometry;
    struct outbox outbox;

    struct replay_piece *pieces; /* of all journals, in the order of their addresses */
    size_t piece_count, piece_capacity;
    char *table; /* TABLE_BYTES */

    /* The disk's slot table, as it was at first and as it has last been read. */
    char *first_slots, *slots;
    struct batch check;
    struct list reading, unchecked, checking;
};

struct snapshot_read {
    struct list link;
    struct snapshot *snapshot;
    struct io *io;
    struct batch batch;
};

static size_t slots_bytes(const struct snapshot *snapshot)
{
    return snapshot->geometry.slot_count * BLOCK_BYTES;
}

/* ---- Checking that the volume is still unmounted */

static void end_read(struct snapshot_read *read, int err)
{
    outbox_post(&read->snapshot->outbox, read->io, err);
    list_remove(&read->link);
    free(read);
}

static void start_check(struct snapshot *snapshot);

static void slots_were_read(struct batch *batch, int err)
{
    struct snapshot *snapshot = container_of(batch, struct snapshot, check);

    if (!err && !snapshot->device.failure &&
        memcmp(snapshot->slots, snapshot->first_slots, slots_bytes(snapshot)) != 0) {
        snapshot->device.failure =
            "the volume has been mounted or changed under the snapshot mount";
        log_error("%s: %s", snapshot->disk->name, snapshot->device.failure);
    }
    list_for_each (read, &snapshot->checking, struct snapshot_read, link)
        end_read(read, snapshot->device.failure ? -EIO : err);
    start_check(snapshot);
}

/* A check that is under way may have seen the table before the newer reads saw their data. */
static void start_check(struct snapshot *snapshot)
{
    if (batch_running(&snapshot->check) || list_empty(&snapshot->unchecked))
        return;
    list_splice(&snapshot->checking, &snapshot->unchecked);
    batch_read(&snapshot->check, TABLE_START, snapshot->slots, slots_bytes(snapshot));
    batch_run(&snapshot->check, slots_were_read);
}

/* ---- Commands */

static void was_read(struct batch *batch, int err)
{
    struct snapshot_read *read = container_of(batch, struct snapshot_read, batch);

    if (err) {
        end_read(read, err);
        return;
    }
    list_move_to_end(&read->snapshot->unchecked, &read->link);
    start_check(read->snapshot);
}

/* The first piece that ends after the address; `piece_count` if there is none. */
static size_t find_piece(const struct snapshot *snapshot, uint64_t address)
{
    size_t low = 0, high = snapshot->piece_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (snapshot->pieces[middle].address + snapshot->pieces[middle].size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Where on the disk the bytes at an address are. Shortens `*length` to what is contiguous there. */
static uint64_t locate(const struct snapshot *snapshot, uint64_t address, uint64_t *length)
{
    size_t index = find_piece(snapshot, address);

    if (index == snapshot->piece_count)
        return address;
    const struct replay_piece *piece = &snapshot->pieces[index];
    if (address < piece->address) {
        *length = MIN(*length, piece->address - address);
        return address;
    }
    *length = MIN(*length, piece->address + piece->size - address);
    return piece->source + (address - piece->address);
}

static bool is_in_table(const struct io *io)
{
    return io->offset >= TABLE_START && io->offset + io->length <= TABLE_START + TABLE_BYTES;
}

static void transfer_table(struct snapshot *snapshot, const struct io *io)
{
    char *place = snapshot->table + (io->offset - TABLE_START);

    for (unsigned i = 0; i < io->segment_count; place += io->segments[i++].iov_len) {
        if (io->type == IO_READ)
            memcpy(io->segments[i].iov_base, place, io->segments[i].iov_len);
        else
            memcpy(place, io->segments[i].iov_base, io->segments[i].iov_len);
    }
}

static void add_reads(struct snapshot_read *read)
{
    const struct io *io = read->io;
    uint64_t address = io->offset;

    for (const struct iovec *segment = io->segments; segment < io->segments + io->segment_count;
         address += segment++->iov_len) {
        for (uint64_t done = 0, part; done < segment->iov_len; done += part) {
            part = segment->iov_len - done;
            uint64_t source = locate(read->snapshot, address + done, &part);
            batch_read(&read->batch, source, (char *)segment->iov_base + done, part);
        }
    }
}

/* A read of the table is checked too, so an idle mount notices a change with its next heartbeat. */
static void start_read(struct snapshot *snapshot, struct io *io)
{
    struct snapshot_read *read = xalloc(sizeof(*read));

    *read = (struct snapshot_read){.snapshot = snapshot, .io = io};
    list_append(&snapshot->reading, &read->link);
    batch_init(&read->batch, snapshot->disk, io->purpose);
    if (is_in_table(io))
        transfer_table(snapshot, io);
    else
        add_reads(read);
    batch_run(&read->batch, was_read);
}

static int absorb_write(struct snapshot *snapshot, const struct io *io)
{
    if (is_in_table(io)) {
        transfer_table(snapshot, io);
        return 0;
    }
    for (unsigned slot = 0; slot < snapshot->geometry.slot_count; slot++)
        if (io->length == BLOCK_BYTES &&
            io->offset ==
                area_id(slot, get64(snapshot->super.slot_start[slot]), AREA_JOURNAL).address)
            return 0;
    return -EROFS;
}

static void submit(struct device *device, struct io *io)
{
    struct snapshot *snapshot = container_of(device, struct snapshot, device);

    if (device->failure)
        outbox_post(&snapshot->outbox, io, -EIO);
    else if (io->type == IO_READ)
        start_read(snapshot, io);
    else
        outbox_post(&snapshot->outbox, io, io->type == IO_WRITE ? absorb_write(snapshot, io) : 0);
}

static void close_device(struct device *device)
{
    struct snapshot *snapshot = container_of(device, struct snapshot, device);

    list_splice(&snapshot->reading, &snapshot->unchecked);
    list_splice(&snapshot->reading, &snapshot->checking);
    list_for_each (read, &snapshot->reading, struct snapshot_read, link) {
        batch_abandon(&read->batch);
        free(read);
    }
    batch_abandon(&snapshot->check);
    outbox_destroy(&snapshot->outbox);
    free(snapshot->pieces);
    free(snapshot->table);
    free(snapshot->first_slots);
    free(snapshot->slots);
    free(snapshot);
}

struct device *snapshot_device(struct snapshot *snapshot)
{
    return &snapshot->device;
}

/* ---- The fence */

static void register_mount(struct fence *fence, uint64_t incarnation, fence_done *done,
                           void *context)
{
    fence_do_nothing(fence, done, context);
}

static void fence_mount(struct fence *fence, const struct fence_target *target, fence_done *done,
                        void *context)
{
    fence_do_nothing(fence, done, context);
}

static void close_fence(struct fence *fence)
{
    timer_stop(&container_of(fence, struct fence_base, fence)->reply);
}

struct fence *snapshot_fence(struct snapshot *snapshot)
{
    return &snapshot->fence.fence;
}

/* ---- Opening */

/* The second look at the table shows that `first_slots` is what the survey saw. */
static int check_unused(struct snapshot *snapshot, struct offline *offline, struct survey *survey)
{
    int err = offline_survey(offline, &snapshot->geometry, survey);

    if (!err)
        err = offline_read(offline, TABLE_START, snapshot->first_slots, slots_bytes(snapshot));
    if (!err)
        err = offline_recheck(offline, survey);
    if (*survey->user)
        log_error("%s is in use by %s: a snapshot mount is for a copy, or for a volume that is "
                  "mounted nowhere",
                  snapshot->disk->name, survey->user);
    return err;
}

/* A damaged entry may be that of a mount. */
static bool may_have_commits(const struct slot_view *view)
{
    return view->fault || slot_is_mounted(view);
}

static void add_piece(const struct replay_piece *piece, void *context)
{
    struct snapshot *snapshot = context;

    snapshot->pieces =
        xgrow(snapshot->pieces, snapshot->piece_count, &snapshot->piece_capacity, sizeof(*piece));
    snapshot->pieces[snapshot->piece_count++] = *piece;
}

static int index_journal(struct snapshot *snapshot, struct offline *offline, unsigned slot,
                         uint64_t budget)
{
    struct offline_replay journal;
    int err = offline_replay_read(offline, &journal, &snapshot->geometry, slot,
                                  get64(snapshot->super.slot_start[slot]));

    if (!err &&
        (snapshot->piece_count + journal.replay.image_count) * sizeof(*snapshot->pieces) > budget)
        err = fail(-ENOMEM, "%s: the index of its journals needs more than %s: raise cache=",
                   snapshot->disk->name, size_text(budget).text);
    if (!err)
        replay_visit_pieces(&journal.replay, add_piece, snapshot);
    if (!err && journal.replay.commits)
        log_line(LOG_INFO, "%s: replayed %" PRIu64 " commits of slot %u in memory",
                 snapshot->disk->name, journal.replay.commits, slot);
    replay_destroy(&journal.replay);
    return err;
}

static int by_address(const void *left, const void *right)
{
    const struct replay_piece *a = left, *b = right;

    return a->address < b->address ? -1 : a->address > b->address;
}

static int sort_pieces(struct snapshot *snapshot)
{
    struct replay_piece *pieces = snapshot->pieces;

    if (!pieces)
        return 0;
    qsort(pieces, snapshot->piece_count, sizeof(*pieces), by_address);
    for (size_t i = 1; i < snapshot->piece_count; i++)
        if (pieces[i - 1].address + pieces[i - 1].size > pieces[i].address)
            return fail(-EUCLEAN,
                        "%s: the journals hold two live images of byte %" PRIu64
                        ", as in a copy that was not made at one instant: run fsck.shoal",
                        snapshot->disk->name, pieces[i].address);
    return 0;
}

/* The entry keeps only the slot's usage, for df. As in a recovery, that of a slot which was not
 * unmounted comes from the slot's state if that can be read. */
static int free_slot(struct snapshot *snapshot, struct offline *through, unsigned slot,
                     const struct slot_view *view)
{
    struct record_id id = area_id(slot, get64(snapshot->super.slot_start[slot]), AREA_STATE);
    struct disk_slot_entry entry = {.blocks_used = view->entry.blocks_used,
                                    .inodes_used = view->entry.inodes_used};
    struct disk_slot_state *state = xalloc_io(BLOCK_BYTES);

    if (may_have_commits(view) && !offline_read(through, id.address, state, BLOCK_BYTES) &&
        !record_verify(&snapshot->geometry, state, &id)) {
        entry.blocks_used = state->blocks_used;
        entry.inodes_used = state->inodes_used;
    }
    slot_entry_write(&through->batch, &snapshot->geometry, slot, &entry, state);
    int err = offline_run(through);
    free(state);
    return err;
}

static int recover(struct snapshot *snapshot, struct offline *offline, uint64_t budget)
{
    struct offline through; /* the snapshot's device */
    struct survey survey;

    TRY(check_unused(snapshot, offline, &survey));
    for (unsigned slot = 0; slot < snapshot->geometry.slot_count; slot++)
        if (may_have_commits(&survey.slots[slot]))
            TRY(index_journal(snapshot, offline, slot, budget));
    TRY(sort_pieces(snapshot));
    offline_init(&through, &snapshot->device, offline->clock, offline->step, offline->context);
    for (unsigned slot = 0; slot < snapshot->geometry.slot_count; slot++)
        TRY(free_slot(snapshot, &through, slot, &survey.slots[slot]));
    return 0;
}

int snapshot_open(struct offline *offline, const struct disk_super *super, uint64_t budget,
                  struct snapshot **opened)
{
    static const struct device_ops device_ops = {submit, close_device};
    static const struct fence_ops fence_ops = {register_mount, fence_mount, fence_do_nothing,
                                               .close = close_fence};
    struct snapshot *snapshot = xalloc(sizeof(*snapshot));
    struct device *disk = offline->device;

    *snapshot = (struct snapshot){
        .device = {.ops = &device_ops,
                   .name = disk->name,
                   .size = disk->size,
                   .sector_size = disk->sector_size,
                   .physical_sector_size = disk->physical_sector_size},
        .disk = disk,
        .super = *super,
        .geometry = super_geometry(super),
        .table = xalloc(TABLE_BYTES),
    };
    snapshot->first_slots = xalloc_io(slots_bytes(snapshot));
    snapshot->slots = xalloc_io(slots_bytes(snapshot));
    fence_base_init(&snapshot->fence, offline->clock, &fence_ops, FENCE_NONE);
    outbox_init(&snapshot->outbox, offline->clock, &snapshot->device);
    batch_init(&snapshot->check, disk, IO_HEARTBEAT);
    list_init(&snapshot->reading);
    list_init(&snapshot->unchecked);
    list_init(&snapshot->checking);

    int err = recover(snapshot, offline, budget);
    if (err)
        device_close(&snapshot->device);
    else
        *opened = snapshot;
    return err;
}
