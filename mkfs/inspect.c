/* Whether a device may be formatted. */
#include <stdlib.h>

#include "base/log.h"
#include "format/superblock.h"
#include "mkfs/mkfs.h"
#include "volume/signatures.h"

static int check_no_volume(struct offline *offline, unsigned copy)
{
    void *block = xalloc_io(BLOCK_BYTES);
    const char *fault;
    int err = offline_read(offline, super_id(copy).address, block, BLOCK_BYTES);

    if (!err && super_check(block, copy, &fault) != -EMEDIUMTYPE)
        err = fail(-EEXIST, "%s already holds a shoal volume: give -f to overwrite it",
                   offline->device->name);
    free(block);
    return err;
}

int mkfs_inspect(struct offline *offline, bool force, struct survey *survey)
{
    char *found;

    TRY(offline_check_unused(offline, survey));
    if (force)
        return 0;
    TRY(check_no_volume(offline, 0)); /* whose MBR would pass for a partition table */
    TRY(signatures_find(offline, &found));
    if (!found)
        return check_no_volume(offline, 1); /* fsck could bring that volume back */
    log_error("%s already holds %s: give -f to overwrite it", offline->device->name, found);
    free(found);
    return -EEXIST;
}
