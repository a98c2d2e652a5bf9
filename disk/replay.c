#include "disk/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

void journal_transfer(struct batch *batch, enum io_type type, const struct disk_journal *journal,
                      uint64_t offset, void *buffer, uint64_t length)
{
    for (unsigned i = 0; length; i = (i + 1) % get32(journal->extent_count)) {
        uint64_t extent_bytes = get64(journal->extents[i].blocks) * BLOCK_BYTES;
        if (offset >= extent_bytes) {
            offset -= extent_bytes;
            continue;
        }
        uint64_t address = get64(journal->extents[i].start) * BLOCK_BYTES + offset;
        uint64_t part = MIN(length, extent_bytes - offset);
        if (type == IO_READ)
            batch_read(batch, address, buffer, part);
        else
            batch_write(batch, address, buffer, part);
        buffer = (char *)buffer + part;
        length -= part;
        offset = 0;
    }
}

static struct replay *replay_of(struct batch *batch)
{
    return container_of(batch, struct replay, batch);
}

/* Ends the current call if `err` says that its I/O failed. */
static bool ended_by(struct replay *replay, int err)
{
    if (err) {
        log_error("cannot replay the journal of slot %" PRIu64 ": %s", replay->id.owner,
                  strerror(-err));
        replay->done(replay, err);
    }
    return err != 0;
}

/* The commit header of the journal's epoch that stands `distance` bytes past the tail, if any. */
static const struct disk_commit *commit_at(const struct replay *replay, uint64_t distance)
{
    const struct disk_commit *commit = (const void *)(replay->log + distance);
    uint64_t offset = (get64(replay->journal->tail) + distance) % journal_bytes(replay->journal);
    struct record_id id = {offset, replay->id.owner, MAGIC_COMMIT, 0};

    if (record_verify(replay->geometry, commit, &id) ||
        get64(commit->epoch) != get64(replay->journal->epoch))
        return NULL;
    return commit;
}

/* Whether a commit may hold this record, at the address that it gives. */
static bool belongs_in_journal(const struct geometry *geometry, const struct record_header *header)
{
    uint64_t address = get64(header->address), owner = get64(header->owner);
    enum record_magic magic = get32(header->magic);

    if (get64(header->volume) != geometry->volume || address % record_size(geometry, magic) ||
        record_verify_content(geometry, header))
        return false;
    if (magic == MAGIC_BITMAP)
        return address == bitmap_id(owner).address;
    return magic != MAGIC_SUPER && magic != MAGIC_SLOT_ENTRY && magic != MAGIC_JOURNAL &&
           magic != MAGIC_COMMIT && run_is_allocatable(geometry, address / BLOCK_BYTES, 1);
}

/* Adds all of a commit's records to the images, or none. */
static bool take_records(struct replay *replay, const char *records, uint64_t bytes,
                         size_t *capacity)
{
    size_t count = replay->image_count;

    for (uint64_t at = 0, size; at < bytes; at += size) {
        const struct record_header *header = (const void *)(records + at);
        if (bytes - at < replay->geometry->inode_size)
            return false;
        size = record_size(replay->geometry, get32(header->magic));
        if (size > bytes - at || !belongs_in_journal(replay->geometry, header))
            return false;
        replay->images = xgrow(replay->images, count, capacity, sizeof(*replay->images));
        replay->images[count++] = (struct replay_image){get64(header->address), header, size};
    }
    replay->image_count = count;
    return true;
}

/* Returns false if the chain ends at a commit that is whole but makes no sense. */
static bool follow_commits(struct replay *replay)
{
    uint64_t size = journal_bytes(replay->journal);
    size_t capacity = 0;

    while (replay->live_bytes < size) {
        const struct disk_commit *commit = commit_at(replay, replay->live_bytes);
        if (!commit ||
            get64(commit->sequence) != get64(replay->journal->sequence) + replay->commits)
            break;
        const char *records = (const char *)commit + replay->geometry->inode_size;
        uint32_t record_bytes = get32(commit->record_bytes);
        uint64_t bytes = commit_bytes(replay->geometry, record_bytes);
        if (bytes > size - replay->live_bytes)
            return false;
        if (checksum(0, records, record_bytes) != get32(commit->record_crc))
            break;
        if (!take_records(replay, records, record_bytes, &capacity))
            return false;
        replay->live_bytes += bytes;
        replay->commits++;
    }
    return true;
}

/* A commit is begun only when the one before is durable. So a later one proves that the chain
 * broke at damage, and not at a write which a crash cut short. */
static bool has_later_commit(const struct replay *replay)
{
    uint64_t missing = get64(replay->journal->sequence) + replay->commits;

    for (uint64_t at = replay->live_bytes; at < journal_bytes(replay->journal); at += BLOCK_BYTES) {
        const struct disk_commit *commit = commit_at(replay, at);
        if (commit && get64(commit->sequence) > missing)
            return true;
    }
    return false;
}

static int by_address_then_age(const void *left, const void *right)
{
    const struct replay_image *a = left, *b = right;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return a->record < b->record ? -1 : a->record > b->record;
}

static void keep_newest_images(struct replay *replay)
{
    size_t kept = 0;

    if (!replay->image_count)
        return;
    qsort(replay->images, replay->image_count, sizeof(*replay->images), by_address_then_age);
    for (size_t i = 0; i < replay->image_count; i++) {
        if (kept && replay->images[kept - 1].address == replay->images[i].address)
            kept--;
        replay->images[kept++] = replay->images[i];
    }
    replay->image_count = kept;
}

static void log_was_read(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);

    if (ended_by(replay, err))
        return;
    if (!follow_commits(replay) || has_later_commit(replay))
        err = fail(-EUCLEAN,
                   "the journal of slot %" PRIu64 " is damaged after %" PRIu64
                   " commits: run fsck.shoal",
                   replay->id.owner, replay->commits);
    keep_newest_images(replay);
    replay->done(replay, err);
}

static void header_was_read(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);

    if (ended_by(replay, err))
        return;
    const char *fault = record_verify(replay->geometry, replay->journal, &replay->id);
    if (fault) {
        log_error("the journal header of slot %" PRIu64 " is damaged (%s): run fsck.shoal",
                  replay->id.owner, fault);
        replay->done(replay, -EUCLEAN);
        return;
    }
    uint64_t size = journal_bytes(replay->journal);
    replay->log = xalloc_io(size);
    journal_transfer(batch, IO_READ, replay->journal, get64(replay->journal->tail), replay->log,
                     size);
    batch_run(batch, log_was_read);
}

void replay_read(struct replay *replay, struct device *device, const struct geometry *geometry,
                 unsigned slot, uint64_t slot_start, replay_done *done)
{
    *replay = (struct replay){
        .geometry = geometry,
        .id = area_id(slot, slot_start, AREA_JOURNAL),
        .journal = xalloc_io(BLOCK_BYTES),
        .done = done,
    };
    batch_init(&replay->batch, device, IO_JOURNAL);
    batch_read(&replay->batch, replay->id.address, replay->journal, BLOCK_BYTES);
    batch_run(&replay->batch, header_was_read);
}

static void was_emptied(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);

    if (!ended_by(replay, err))
        replay->done(replay, 0);
}

static void home_is_durable(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);
    struct disk_journal *journal = replay->journal;

    if (ended_by(replay, err))
        return;
    /* No mount has epoch 0, so a commit that lands late is never replayed. */
    journal->epoch = to_le64(0);
    add64(&journal->sequence, replay->commits);
    record_seal(replay->geometry, journal, 0);
    batch->durable = true;
    batch_write(batch, replay->id.address, journal, BLOCK_BYTES);
    batch_run(batch, was_emptied);
}

static void home_was_written(struct batch *batch, int err)
{
    if (ended_by(replay_of(batch), err))
        return;
    batch_flush(batch);
    batch_run(batch, home_is_durable);
}

static void log_is_durable(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);

    if (ended_by(replay, err))
        return;
    for (size_t i = 0; i < replay->image_count; i++)
        batch_write(batch, replay->images[i].address, replay->images[i].record,
                    replay->images[i].size);
    batch_run(batch, home_was_written);
}

void replay_apply(struct replay *replay, replay_done *done)
{
    /* The last commit may have been read from the target's cache. If it were lost from there
     * with some of its images already home, the next replay could not finish the job. */
    replay->done = done;
    batch_flush(&replay->batch);
    batch_run(&replay->batch, log_is_durable);
}

void replay_destroy(struct replay *replay)
{
    if (replay->journal)
        batch_abandon(&replay->batch);
    free(replay->images);
    free(replay->log);
    free(replay->journal);
    *replay = (struct replay){0};
}
