/* The journal of a mount that crashed: its header, its commits' headers and the images in them. */
#include <stdlib.h>

#include "tests/fuzz/volume.h"
#include "volume/replay.h"

#define LIVE_BYTES (512 * KIB) /* covers all that the specimen has committed */

enum {
    MOST_COMMITS = 16
};

struct log {
    const struct geometry *geometry;
    uint64_t address;
    char *bytes;
    struct disk_commit *commits[MOST_COMMITS];
    unsigned commit_count;
};

static void read_log(struct log *log, struct sim_disk *disk, const struct record_id *id)
{
    struct disk_journal header;

    sim_disk_peek(disk, id->address, &header, sizeof(header));
    log->address = get64(header.extents[0].start) * BLOCK_BYTES + get64(header.tail);
    log->bytes = xalloc_io(LIVE_BYTES);
    sim_disk_peek(disk, log->address, log->bytes, LIVE_BYTES);
    for (struct disk_commit *commit = (void *)log->bytes;
         get32(commit->header.magic) == MAGIC_COMMIT && log->commit_count < MOST_COMMITS;
         commit =
             (void *)((char *)commit + commit_bytes(log->geometry, get32(commit->record_bytes))))
        log->commits[log->commit_count++] = commit;
    assert(log->commit_count > 1);
}

/* Inodes and their nodes are sealed with their group's stamp, which no image states. */
static uint32_t seed_of(const struct original *original, const struct record_header *image)
{
    for (size_t i = 0; i < original->record_count; i++) {
        const struct record_id *id = &original->records[i];
        if (id->seed && inode_group(id->owner) == inode_group(get64(image->owner)))
            return get32(image->magic) == MAGIC_GROUP ? 0 : id->seed;
    }
    return 0;
}

static void patch_commit(struct input *input, const struct original *original, struct log *log,
                         struct disk_commit *commit)
{
    char *records = (char *)commit + log->geometry->inode_size, *image = records;
    uint64_t room = log->bytes + LIVE_BYTES - BLOCK_BYTES - records;
    unsigned skipped = input_below(input, 16);

    if (!skipped--) {
        input_patch(input, (char *)commit + sizeof(commit->header),
                    sizeof(*commit) - sizeof(commit->header));
    } else {
        for (uint32_t size; skipped--; image += size) {
            size = record_size(log->geometry, get32(((struct record_header *)image)->magic));
            if ((uint64_t)(image - records) + size >= MIN(get32(commit->record_bytes), room))
                break;
        }
        struct record_header *header = (void *)image;
        uint32_t seed = seed_of(original, header);
        input_patch(input, image, record_size(log->geometry, get32(header->magic)));
        record_seal(log->geometry, image, seed);
    }
    commit->record_crc = to_le32(checksum(0, records, MIN(get32(commit->record_bytes), room)));
    record_seal(log->geometry, commit, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    const struct original *original = fuzz_original(true);
    struct sim_cluster *copy = fuzz_copy(original);
    struct record_id id = area_id(0, get64(copy->config.super.slot_start[0]), AREA_JOURNAL);
    struct log log = {.geometry = &original->specimen.geometry};
    unsigned use = input_below(&input, 4);

    read_log(&log, copy->disk, &id);
    for (unsigned patches = 1 + input_below(&input, MOST_PATCHES); patches; patches--) {
        unsigned which = input_below(&input, 2 * log.commit_count + 1);
        if (which)
            patch_commit(&input, original, &log, log.commits[(which - 1) / 2]);
        else
            fuzz_record(&input, copy, original, &id);
    }
    sim_disk_poke(copy->disk, log.address, log.bytes, LIVE_BYTES);
    free(log.bytes);
    if (use == 2)
        fuzz_use_snapshot(copy);
    else
        fuzz_use(copy, use == 3);
    return 0;
}
