/* Whether a device may be formatted. */
#include <stdlib.h>

#include "base/log.h"
#include "disk/signatures.h"
#include "disk/superblock.h"
#include "mkfs/mkfs.h"

/* The slot table is read on its own terms, since a volume may be mounted although its superblock
 * is damaged or of a later version. `slot_count` is 0 if there is no table. */
static int find_slot_table(struct offline *offline, struct geometry *geometry)
{
    char *table = xalloc_io(MAX_SLOTS * BLOCK_BYTES);
    int err = offline_read(offline, slot_entry_id(0).address, table, MAX_SLOTS * BLOCK_BYTES);

    *geometry = (struct geometry){0};
    for (unsigned slot = 0; slot < MAX_SLOTS && !err; slot++) {
        const struct record_header *entry = (const void *)(table + slot * BLOCK_BYTES);
        struct geometry own = {.volume = get64(entry->volume), .slot_count = slot + 1};
        struct record_id id = slot_entry_id(slot);
        if (!record_verify(&own, entry, &id) &&
            (!geometry->slot_count || own.volume == geometry->volume))
            *geometry = own;
    }
    free(table);
    return err;
}

static int check_unused(struct offline *offline, struct survey *survey)
{
    struct geometry geometry;

    TRY(find_slot_table(offline, &geometry));
    int err = offline_survey(offline, &geometry, survey);
    offline_log_user(offline->device, survey->user);
    return err ? err : offline_check_unclaimed(offline);
}

/* Even one that has lost its primary superblock, which fsck can bring back. */
static int check_no_volume(struct offline *offline)
{
    void *block = xalloc_io(BLOCK_BYTES);
    const char *fault;
    int err = 0;

    for (unsigned copy = 0; copy < 2 && !err; copy++) {
        err = offline_read(offline, super_id(copy).address, block, BLOCK_BYTES);
        if (!err && super_check(block, copy, &fault) != -EMEDIUMTYPE)
            err = fail(-EEXIST, "%s already holds a shoal volume: give -f to overwrite it",
                       offline->device->name);
    }
    free(block);
    return err;
}

int mkfs_inspect(struct offline *offline, bool force, struct survey *survey)
{
    char *found;

    TRY(check_unused(offline, survey));
    if (force)
        return 0;
    TRY(signatures_find(offline, &found));
    if (!found)
        return check_no_volume(offline);
    log_error("%s already holds %s: give -f to overwrite it", offline->device->name, found);
    free(found);
    return -EEXIST;
}
