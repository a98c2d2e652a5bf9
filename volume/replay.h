/* Reading a slot's journal and writing its commits home.
 *
 * No other journal holds a live image of any address that this one does, and nobody else writes
 * those addresses until it has been replayed. So replay takes no locks and may be repeated.
 *
 * The journal passes through a buffer of at most REPLAY_BUFFER_BYTES: once to check the
 * commits and list their images, and once more to write those home.
 */
#pragma once

#include "device/batch.h"
#include "format/record.h"

#define REPLAY_BUFFER_BYTES (8 * MIB)

struct replay;
typedef void replay_done(struct replay *replay, int err); /* an error has been logged */

struct replay {
    /* After replay_read: the newest image of each address, in disk order. */
    struct replay_image {
        uint64_t address, owner;
        enum record_magic magic;
        uint32_t size, crc;
        uint32_t distance; /* from the journal's tail */
    } * images;
    size_t image_count;
    uint64_t commits, live_bytes;

    const struct geometry *geometry;
    struct record_id id;
    struct disk_journal *journal; /* its header block */
    size_t image_capacity, distinct_count;

    /* The part of the journal that is in memory, and what is waiting for it to be read. */
    struct {
        char *bytes;
        uint64_t capacity;
        uint64_t start, end; /* distances */
        void (*resume)(struct replay *replay);
    } buffer;

    /* The commit that is being read. Its images follow the first `image_count`. */
    struct {
        uint64_t records_end, end; /* distances; 0 between commits */
        uint32_t crc, expected_crc;
        size_t image_count;
        bool senseless;
    } commit;

    uint64_t distance; /* how far the journal has been read */
    size_t applied;    /* images that have been sent home */
    struct batch batch;
    replay_done *done;
};

/* Writes nothing. Fails with -EUCLEAN if the header is damaged or if a commit that was once
 * complete is. After a damaged commit, the images are those of the commits before it, and
 * replay_apply would drop the rest. */
void replay_read(struct replay *replay, struct device *device, const struct geometry *geometry,
                 unsigned slot, uint64_t slot_start, replay_done *done);

/* Writes the images home and then empties the journal, all durably. */
void replay_apply(struct replay *replay, replay_done *done);

/* An image, or a part of one, as it lies in the journal. */
struct replay_piece {
    uint64_t address, size;
    uint64_t source; /* on the disk */
};

/* In place of replay_apply, for those who read the records from the journal. */
void replay_visit_pieces(const struct replay *replay,
                         void (*visit)(const struct replay_piece *piece, void *context),
                         void *context);

/* Call while the replay is idle, or after its device has been closed. */
void replay_destroy(struct replay *replay);

/* The address on the disk of an offset in a journal, which wraps around its end. Shortens `*length`
 * to what is contiguous from there. */
uint64_t journal_locate(const struct disk_journal *journal, uint64_t offset, uint64_t *length);

/* Adds a transfer of part of a journal to the batch, wrapping around its end. */
void journal_transfer(struct batch *batch, enum io_type type, const struct disk_journal *journal,
                      uint64_t offset, void *buffer, uint64_t length);

/* What a commit with that many bytes of records takes in the journal. */
static inline uint64_t commit_bytes(const struct geometry *geometry, uint64_t record_bytes)
{
    return round_up(geometry->inode_size + record_bytes, BLOCK_BYTES);
}
