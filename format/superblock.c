#include "format/superblock.h"

#include <string.h>

static const struct disk_mbr mbr = {.notice = "shoal volume: do not partition",
                                    .signature = {0x55, 0xaa}};

struct geometry super_geometry(const struct disk_super *super)
{
    return (struct geometry){
        .volume = get64(super->header.volume),
        .blocks = get64(super->blocks),
        .inode_size = get32(super->inode_size),
        .slot_count = get32(super->slot_count),
        .features = get64(super->incompat),
    };
}

void super_make_copy(const struct disk_super *super, unsigned copy, void *block)
{
    struct geometry geometry = super_geometry(super);
    struct disk_super *made = memset(block, 0, BLOCK_BYTES);

    *made = *super;
    made->mbr = mbr;
    made->mbr.disk_id = to_le32((uint32_t)geometry.volume | 1);
    made->header.address = to_le64(super_id(copy).address);
    record_seal(&geometry, made, 0);
}

bool super_has_mbr(const struct disk_super *super)
{
    struct disk_mbr found = super->mbr;

    found.disk_id = mbr.disk_id;
    return !memcmp(&found, &mbr, sizeof(mbr));
}

static bool is_sealed(const struct geometry *geometry, const struct disk_super *super)
{
    struct record_header copy[BLOCK_BYTES / sizeof(struct record_header)];

    memcpy(copy, super, sizeof(copy));
    record_seal(geometry, copy, 0);
    return get32(copy->crc) == get32(super->header.crc);
}

int super_check(const void *block, unsigned copy, const char **fault)
{
    const struct disk_super *super = block;
    struct geometry geometry = super_geometry(super);
    struct record_id id = super_id(copy);

    if (get32(super->header.magic) != MAGIC_SUPER)
        return -EMEDIUMTYPE;
    bool known =
        get32(super->version) == FORMAT_VERSION && !(get64(super->incompat) & ~KNOWN_INCOMPAT);
    if (!known && is_sealed(&geometry, super))
        return -EPROTONOSUPPORT;
    *fault = record_verify(&geometry, block, &id);
    return *fault ? -EUCLEAN : 0;
}
