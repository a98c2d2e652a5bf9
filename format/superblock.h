/* Making and checking copies of the superblock. */
#pragma once

#include "format/record.h"

struct geometry super_geometry(const struct disk_super *super);

/* Fills a block, ready to be written where that copy belongs. */
void super_make_copy(const struct disk_super *super, unsigned copy, void *block);

/* Whether the block has the protective MBR that super_make_copy writes, whatever else it has lost.
 */
bool super_has_mbr(const struct disk_super *super);

/* Checks a block that was read from where superblock `copy` belongs. Returns 0, -EMEDIUMTYPE if
 * it is no superblock at all, -EPROTONOSUPPORT if it is of a later version or has unknown
 * incompat features, or -EUCLEAN with `fault` set if it is damaged. Logs nothing. */
int super_check(const void *block, unsigned copy, const char **fault);
