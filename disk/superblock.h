/* Recognising a volume. */
#pragma once

#include "base/loop.h"
#include "disk/device.h"
#include "disk/record.h"

struct geometry super_geometry(const struct disk_super *super);

/* Fills a block, ready to be written where that copy belongs. */
void super_make_copy(const struct disk_super *super, unsigned copy, void *block);

/* Checks a block that was read from where superblock `copy` belongs. Returns 0, -EMEDIUMTYPE if
 * it is no superblock at all, -EPROTONOSUPPORT if it is of a later version or has unknown
 * incompat features, or -EUCLEAN with `fault` set if it is damaged. Logs nothing. */
int super_check(const void *block, unsigned copy, const char **fault);

/* Whether the device can hold the volume: long enough, with sectors no larger than an inode.
 * Logs why not. */
int super_check_device(const struct disk_super *super, const struct device *device);

/* Makes both checks of a block read from where the primary belongs, and logs why one failed. */
int super_explain(const struct device *device, const struct disk_super *super);

/* Reads the primary superblock and checks it so. */
int super_read(struct loop *loop, struct device *device, struct disk_super *super);
