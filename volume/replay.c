#include "volume/replay.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"

uint64_t journal_locate(const struct disk_journal *journal, uint64_t offset, uint64_t *length)
{
    for (unsigned i = 0;; i = (i + 1) % get32(journal->extent_count)) {
        uint64_t extent_bytes = get64(journal->extents[i].blocks) * BLOCK_BYTES;
        if (offset < extent_bytes) {
            *length = MIN(*length, extent_bytes - offset);
            return get64(journal->extents[i].start) * BLOCK_BYTES + offset;
        }
        offset -= extent_bytes;
    }
}

void journal_transfer(struct batch *batch, enum io_type type, const struct disk_journal *journal,
                      uint64_t offset, void *buffer, uint64_t length)
{
    for (uint64_t done = 0, part; done < length; done += part) {
        part = length - done;
        uint64_t address = journal_locate(journal, offset + done, &part);
        if (type == IO_READ)
            batch_read(batch, address, (char *)buffer + done, part);
        else
            batch_write(batch, address, (char *)buffer + done, part);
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

/* ---- The buffer */

static const void *buffer_at(const struct replay *replay, uint64_t distance)
{
    return replay->buffer.bytes + (distance - replay->buffer.start);
}

static bool buffer_has(const struct replay *replay, uint64_t distance, uint64_t length)
{
    return distance >= replay->buffer.start && distance + length <= replay->buffer.end;
}

static void buffer_was_read(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);

    if (!ended_by(replay, err))
        replay->buffer.resume(replay);
}

/* Reads as much as fits of the journal between two distances. */
static void buffer_read(struct replay *replay, uint64_t start, uint64_t limit,
                        void (*resume)(struct replay *replay))
{
    replay->buffer.start = start;
    replay->buffer.end = MIN(start + replay->buffer.capacity, limit);
    replay->buffer.resume = resume;
    journal_transfer(&replay->batch, IO_READ, replay->journal, get64(replay->journal->tail) + start,
                     replay->buffer.bytes, replay->buffer.end - start);
    batch_run(&replay->batch, buffer_was_read);
}

/* ---- Reading */

/* The commit header of the journal's owner that stands `distance` bytes past the tail, if any. */
static const struct disk_commit *commit_at(const struct replay *replay, uint64_t distance)
{
    const struct disk_commit *commit = buffer_at(replay, distance);
    uint64_t offset = (get64(replay->journal->tail) + distance) % journal_bytes(replay->journal);
    struct record_id id = {offset, replay->id.owner, MAGIC_COMMIT, 0};

    if (record_verify(replay->geometry, commit, &id) ||
        get64(commit->owner) != get64(replay->journal->owner))
        return NULL;
    return commit;
}

static uint64_t next_sequence(const struct replay *replay)
{
    return get64(replay->journal->sequence) + replay->commits;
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

static int by_age(const void *left, const void *right)
{
    const struct replay_image *a = left, *b = right;

    return a->distance < b->distance ? -1 : a->distance > b->distance;
}

static int by_address_then_age(const void *left, const void *right)
{
    const struct replay_image *a = left, *b = right;

    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return by_age(a, b);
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
    replay->image_count = replay->distinct_count = kept;
}

static void end_reading(struct replay *replay, bool damaged)
{
    keep_newest_images(replay);
    if (damaged)
        log_error("the journal of slot %" PRIu64 " is damaged after %" PRIu64
                  " commits: run fsck.shoal",
                  replay->id.owner, replay->commits);
    replay->done(replay, damaged ? -EUCLEAN : 0);
}

/* A commit is begun only when the one before is durable. So a later commit proves that the chain
 * broke at damage, and not at a write which a crash cut short. */
static void look_for_later_commit(struct replay *replay)
{
    uint64_t size = journal_bytes(replay->journal);

    for (; replay->distance < size; replay->distance += BLOCK_BYTES) {
        if (!buffer_has(replay, replay->distance, BLOCK_BYTES)) {
            buffer_read(replay, replay->distance, size, look_for_later_commit);
            return;
        }
        const struct disk_commit *commit = commit_at(replay, replay->distance);
        if (commit && get64(commit->sequence) > next_sequence(replay))
            break;
    }
    end_reading(replay, replay->distance < size);
}

enum chain {
    CHAIN_GOES_ON,
    CHAIN_ENDS,
    CHAIN_IS_DAMAGED, /* at a commit that is whole but makes no sense */
};

static enum chain begin_commit(struct replay *replay)
{
    const struct disk_commit *commit = commit_at(replay, replay->distance);

    if (!commit || get64(commit->sequence) != next_sequence(replay))
        return CHAIN_ENDS;
    replay->commit.end =
        replay->distance + commit_bytes(replay->geometry, get32(commit->record_bytes));
    replay->distance += replay->geometry->inode_size;
    replay->commit.records_end = replay->distance + get32(commit->record_bytes);
    replay->commit.expected_crc = get32(commit->record_crc);
    return replay->commit.end > journal_bytes(replay->journal) ? CHAIN_IS_DAMAGED : CHAIN_GOES_ON;
}

/* A commit with a senseless record is read to its end all the same, since the checksum tells damage
 * from a torn write. */
static void take_record(struct replay *replay)
{
    const struct geometry *geometry = replay->geometry;
    const struct record_header *header = buffer_at(replay, replay->distance);
    uint64_t left = replay->commit.records_end - replay->distance;
    uint32_t size =
        left < geometry->inode_size ? BLOCK_BYTES : record_size(geometry, get32(header->magic));

    replay->commit.senseless |= size > left || !belongs_in_journal(geometry, header);
    if (!replay->commit.senseless) {
        size_t index = replay->image_count + replay->commit.image_count++;
        replay->images =
            xgrow(replay->images, index, &replay->image_capacity, sizeof(*replay->images));
        replay->images[index] = (struct replay_image){.address = get64(header->address),
                                                      .owner = get64(header->owner),
                                                      .magic = get32(header->magic),
                                                      .size = size,
                                                      .crc = checksum(0, header, size),
                                                      .distance = replay->distance};
    }
    replay->commit.crc = checksum(replay->commit.crc, header, MIN(size, left));
    replay->distance += MIN(size, left);
}

/* Takes all of the commit's images, or none. */
static enum chain end_commit(struct replay *replay)
{
    if (replay->commit.crc != replay->commit.expected_crc)
        return CHAIN_ENDS;
    if (replay->commit.senseless)
        return CHAIN_IS_DAMAGED;
    replay->image_count += replay->commit.image_count;
    replay->distance = replay->live_bytes = replay->commit.end;
    replay->commits++;
    memset(&replay->commit, 0, sizeof(replay->commit));
    if (replay->image_count > 2 * replay->distinct_count)
        keep_newest_images(replay);
    return CHAIN_GOES_ON;
}

static void follow_commits(struct replay *replay)
{
    uint64_t size = journal_bytes(replay->journal);
    enum chain chain = CHAIN_GOES_ON;

    while (chain == CHAIN_GOES_ON && replay->live_bytes < size) {
        if (replay->commit.end && replay->distance == replay->commit.records_end) {
            chain = end_commit(replay);
        } else if (!buffer_has(replay, replay->distance,
                               MIN(BLOCK_BYTES, size - replay->distance))) {
            buffer_read(replay, replay->distance, size, follow_commits);
            return;
        } else if (replay->commit.end) {
            take_record(replay);
        } else {
            chain = begin_commit(replay);
        }
    }
    replay->distance = replay->live_bytes;
    if (chain == CHAIN_IS_DAMAGED)
        end_reading(replay, true);
    else
        look_for_later_commit(replay);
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
    /* Even the smallest journal takes several buffers, so all of this code runs in every test. */
    replay->buffer.capacity =
        MIN(REPLAY_BUFFER_BYTES, round_up(journal_bytes(replay->journal) / 4, BLOCK_BYTES));
    replay->buffer.bytes = xalloc_io(replay->buffer.capacity);
    follow_commits(replay);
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

void replay_visit_pieces(const struct replay *replay,
                         void (*visit)(const struct replay_piece *piece, void *context),
                         void *context)
{
    for (size_t i = 0; i < replay->image_count; i++) {
        const struct replay_image *image = &replay->images[i];
        uint64_t offset = get64(replay->journal->tail) + image->distance;
        for (uint64_t done = 0, part; done < image->size; done += part) {
            part = image->size - done;
            uint64_t source = journal_locate(replay->journal, offset + done, &part);
            visit(&(struct replay_piece){image->address + done, part, source}, context);
        }
    }
}

/* ---- Applying */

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
    /* No mount has incarnation 0, so a commit that lands late is never replayed. */
    journal->owner = to_le64(0);
    add64(&journal->sequence, replay->commits);
    record_seal(replay->geometry, journal, 0);
    batch->durable = true;
    batch_write(batch, replay->id.address, journal, BLOCK_BYTES);
    batch_run(batch, was_emptied);
}

static void apply_next_window(struct batch *batch, int err);

/* Writes home, in disk order, the images that the buffer has. */
static void apply_buffer(struct replay *replay)
{
    struct replay_image *first = replay->images + replay->applied, *end = first;

    for (;
         end < replay->images + replay->image_count && buffer_has(replay, end->distance, end->size);
         end++) {
        if (checksum(0, buffer_at(replay, end->distance), end->size) != end->crc) {
            replay->done(replay,
                         fail(-EIO, "the journal of slot %" PRIu64 " has changed since it was read",
                              replay->id.owner));
            return;
        }
    }
    qsort(first, end - first, sizeof(*first), by_address_then_age);
    for (const struct replay_image *image = first; image < end; image++)
        batch_write(&replay->batch, image->address, buffer_at(replay, image->distance),
                    image->size);
    replay->applied += end - first;
    batch_run(&replay->batch, apply_next_window);
}

static void apply_next_window(struct batch *batch, int err)
{
    struct replay *replay = replay_of(batch);

    if (ended_by(replay, err))
        return;
    if (replay->applied < replay->image_count) {
        buffer_read(replay, replay->images[replay->applied].distance, replay->live_bytes,
                    apply_buffer);
    } else {
        batch_flush(batch);
        batch_run(batch, home_is_durable);
    }
}

void replay_apply(struct replay *replay, replay_done *done)
{
    if (replay->image_count)
        qsort(replay->images, replay->image_count, sizeof(*replay->images), by_age);

    /* The last commit may have been read from the target's cache. If it were lost from there
     * with some of its images already home, the next replay could not finish the job. */
    replay->done = done;
    batch_flush(&replay->batch);
    batch_run(&replay->batch, apply_next_window);
}

void replay_destroy(struct replay *replay)
{
    if (replay->journal)
        batch_abandon(&replay->batch);
    free(replay->images);
    free(replay->buffer.bytes);
    free(replay->journal);
    *replay = (struct replay){0};
}
