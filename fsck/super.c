/* Whether every copy of the superblock agrees with the one in use. */
#include <string.h>

#include "format/superblock.h"
#include "fsck/check.h"

/* A volume of release 0.1.0 gains its protective MBR one copy at a time. */
static bool agrees(const struct check *check, const struct disk_super *copy)
{
    const struct disk_super *super = check->super;
    size_t from = offsetof(struct record_header, volume), to = offsetof(struct disk_super, mbr);

    return !memcmp((const char *)copy + from, (const char *)super + from, to - from) &&
           !memcmp(copy->slot_start, super->slot_start, check->geometry.slot_count * sizeof(le64));
}

static void check_copy(struct check *check, unsigned copy)
{
    const struct disk_super *super = check->super, *block = (const void *)check->buffer;
    const char *fault = "wrong magic number or version";

    volume_read(check, super_id(copy).address, check->buffer, BLOCK_BYTES);
    if (super_check(block, copy, &fault))
        problem(check, "superblock %u is damaged: %s", copy, fault);
    else if (agrees(check, block))
        return;
    else if (get64(block->header.volume) == check->geometry.volume &&
             get64(block->revision) != get64(super->revision))
        note(check, "superblock %u is of another revision: a change was interrupted", copy);
    else
        problem(check, "superblock %u differs from the one in use", copy);
    check->supers_stale = true;
}

void check_supers(struct check *check)
{
    for (unsigned copy = 0; super_block(copy) < check->geometry.blocks; copy++)
        check_copy(check, copy);
}
