#include "volume/recognise.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "volume/signatures.h"

/* The device must be long enough, with sectors no larger than an inode. */
static int super_check_device(const struct disk_super *super, const struct device *device)
{
    uint64_t bytes = get64(super->blocks) * BLOCK_BYTES;

    if (device->size < bytes)
        return fail(-ENXIO,
                    "%s is truncated: the volume takes %s (%" PRIu64
                    " bytes) but the device has %" PRIu64 " bytes",
                    device->name, size_text(bytes).text, bytes, device->size);
    if (device->sector_size > get32(super->inode_size))
        return fail(-EINVAL, "%s has sectors of %u bytes, larger than the volume's inodes of %u",
                    device->name, device->sector_size, get32(super->inode_size));
    return 0;
}

int super_explain(const struct device *device, const struct disk_super *super)
{
    const char *fault;
    int err = super_check(super, 0, &fault);

    if (err == -EMEDIUMTYPE)
        return fail(err, "%s is not a shoal volume", device->name);
    if (err == -EUCLEAN)
        return fail(err, "%s has a damaged superblock (%s): run fsck.shoal", device->name, fault);
    if (err && get32(super->version) != FORMAT_VERSION)
        return fail(err, "%s has format version %u, which needs a later shoal", device->name,
                    get32(super->version));
    if (err)
        return fail(err,
                    "%s has unknown incompat features (%#" PRIx64 "), which need a later shoal",
                    device->name, get64(super->incompat) & ~KNOWN_INCOMPAT);
    return super_check_device(super, device);
}

static int read_primary(struct offline *offline, struct disk_super *block)
{
    if (offline->device->size < BLOCK_BYTES)
        return fail(-EMEDIUMTYPE, "%s is not a shoal volume: it is too small",
                    offline->device->name);
    return offline_read(offline, 0, block, BLOCK_BYTES);
}

int super_read(struct loop *loop, struct device *device, struct disk_super *super)
{
    struct disk_super *block = xalloc_io(BLOCK_BYTES);
    struct offline offline;

    offline_init_on_loop(&offline, device, loop);
    int err = read_primary(&offline, block);
    if (!err && !(err = super_explain(device, block)))
        *super = *block;
    free(block);
    return err;
}

/* `super` is left alone unless a sound copy is found. */
static int find_copy(struct offline *offline, struct disk_super *block, struct disk_super *super)
{
    uint64_t blocks = MIN(offline->device->size / BLOCK_BYTES, MAX_VOLUME_BLOCKS);
    const char *fault;

    for (unsigned copy = 1; super_block(copy) < blocks; copy++) {
        TRY(offline_read(offline, super_id(copy).address, block, BLOCK_BYTES));
        int err = super_check(block, copy, &fault);
        if (err == -EPROTONOSUPPORT && !get64(super->blocks))
            return super_explain(offline->device, block);
        if (err || super_block(copy) >= get64(block->blocks))
            continue;
        if (!get64(super->blocks) || (get64(block->header.volume) == get64(super->header.volume) &&
                                      get64(block->revision) > get64(super->revision)))
            *super = *block;
    }
    return 0;
}

/* A copy can outlive its volume when the device is given to something else. */
static int check_not_foreign(struct offline *offline)
{
    char *found;

    TRY(signatures_find(offline, &found));
    if (!found)
        return 0;
    log_error("%s is not a shoal volume: it holds %s", offline->device->name, found);
    free(found);
    return -EMEDIUMTYPE;
}

static int find_with(struct offline *offline, struct disk_super *block, struct disk_super *super)
{
    const struct device *device = offline->device;
    const char *fault = NULL;

    TRY(read_primary(offline, block));
    int err = super_check(block, 0, &fault);
    if (!err || err == -EPROTONOSUPPORT) {
        *super = *block;
        return super_explain(device, block);
    }
    if (err == -EMEDIUMTYPE && !super_has_mbr(block))
        TRY(check_not_foreign(offline));
    TRY(find_copy(offline, block, super));
    if (get64(super->blocks))
        return super_check_device(super, device);
    if (fault)
        return fail(err, "%s has a damaged superblock (%s) and no sound copy", device->name, fault);
    return fail(err, "%s is not a shoal volume", device->name);
}

int super_find(struct offline *offline, struct disk_super *super)
{
    struct disk_super *block = xalloc_io(BLOCK_BYTES);

    *super = (struct disk_super){0};
    int err = find_with(offline, block, super);
    free(block);
    return err;
}
