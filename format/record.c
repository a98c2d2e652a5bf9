#include "format/record.h"

#include <isa-l/crc.h>
#include <string.h>
#include <xxhash.h>

uint32_t checksum(uint32_t seed, const void *bytes, size_t length)
{
    assert(length <= INT_MAX);
    return ~crc32_iscsi((unsigned char *)bytes, (int)length, ~seed);
}

/* Zeroes what a superblock's checksum takes as zero. */
static void super_clear_unused(struct disk_super *super)
{
    for (uint32_t slot = get32(super->slot_count); slot < MAX_SLOTS; slot++)
        super->slot_start[slot] = to_le64(0);
}

uint32_t record_size(const struct geometry *geometry, enum record_magic magic)
{
    bool small = magic == MAGIC_GROUP || magic == MAGIC_INODE || magic == MAGIC_COMMIT;
    return small ? geometry->inode_size : BLOCK_BYTES;
}

void record_init(const struct geometry *geometry, void *record, const struct record_id *id)
{
    memset(record, 0, record_size(geometry, id->magic));
    *(struct record_header *)record = (struct record_header){
        .magic = to_le32(id->magic),
        .address = to_le64(id->address),
        .owner = to_le64(id->owner),
        .volume = to_le64(geometry->volume),
    };
}

static uint32_t record_checksum(const struct geometry *geometry, const struct record_header *header,
                                uint32_t seed)
{
    size_t skipped = offsetof(struct record_header, address);
    union {
        struct disk_super super;
        char block[BLOCK_BYTES];
    } copy;

    if (get32(header->magic) == MAGIC_SUPER) {
        header = memcpy(&copy, header, sizeof(copy));
        super_clear_unused(&copy.super);
    }
    return checksum(seed ^ get32(header->magic), (const char *)header + skipped,
                    record_size(geometry, get32(header->magic)) - skipped);
}

void record_seal(const struct geometry *geometry, void *record, uint32_t seed)
{
    struct record_header *header = record;
    header->crc = to_le32(record_checksum(geometry, header, seed));
}

const char *record_verify(const struct geometry *geometry, const void *record,
                          const struct record_id *id)
{
    const struct record_header *header = record;

    if (get32(header->magic) != id->magic)
        return "wrong magic number";
    if (get32(header->crc) != record_checksum(geometry, header, id->seed))
        return "wrong checksum";
    if (get64(header->volume) != geometry->volume)
        return "belongs to another volume";
    if (get64(header->address) != id->address)
        return "belongs at another address";
    if (get64(header->owner) != id->owner)
        return "belongs to another owner";
    return record_verify_content(geometry, record);
}

/* `shoalctl inspect --json` prints these names, so they must not change. */
const char *record_kind(enum record_magic magic)
{
    static const struct {
        enum record_magic magic;
        const char *name;
    } kinds[] = {
        {MAGIC_SUPER, "superblock"},
        {MAGIC_SLOT_ENTRY, "slot entry"},
        {MAGIC_JOURNAL, "journal header"},
        {MAGIC_COMMIT, "commit"},
        {MAGIC_SLOT_STATE, "slot state"},
        {MAGIC_ROOT, "tree root"},
        {MAGIC_FREE_RING, "free log header"},
        {MAGIC_FREE_LOG, "free log block"},
        {MAGIC_LOCAL_BITMAP, "window pane"},
        {MAGIC_BITMAP, "bitmap"},
        {MAGIC_REFCOUNTS, "reference counts"},
        {MAGIC_GROUP, "group header"},
        {MAGIC_INODE, "inode"},
        {MAGIC_NODE, "tree node"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (kinds[i].magic == magic)
            return kinds[i].name;
    return "unknown record";
}

struct record_id super_id(unsigned copy)
{
    return (struct record_id){super_block(copy) * BLOCK_BYTES, 0, MAGIC_SUPER, 0};
}

struct record_id bitmap_id(uint64_t chunk)
{
    return (struct record_id){bitmap_block(chunk) * BLOCK_BYTES, chunk, MAGIC_BITMAP, 0};
}

struct record_id refcounts_id(uint64_t block, uint64_t chunk)
{
    return (struct record_id){block * BLOCK_BYTES, chunk, MAGIC_REFCOUNTS, 0};
}

struct record_id slot_entry_id(unsigned slot)
{
    return (struct record_id){(SLOT_TABLE_BLOCK + slot) * BLOCK_BYTES, slot, MAGIC_SLOT_ENTRY, 0};
}

struct record_id area_id(unsigned slot, uint64_t slot_start, unsigned area_block)
{
    static const enum record_magic first[AREA_LOCAL_BITMAPS] = {
        [AREA_JOURNAL] = MAGIC_JOURNAL,     [AREA_STATE] = MAGIC_SLOT_STATE,
        [AREA_GROUPS] = MAGIC_ROOT,         [AREA_ORPHANS] = MAGIC_ROOT,
        [AREA_FREE_RING] = MAGIC_FREE_RING,
    };
    enum record_magic magic = area_block < AREA_LOCAL_BITMAPS ? first[area_block]
                              : area_block < AREA_FREE_LOG    ? MAGIC_LOCAL_BITMAP
                                                              : MAGIC_FREE_LOG;
    return (struct record_id){(slot_start + area_block) * BLOCK_BYTES, slot, magic, 0};
}

struct record_id group_id(uint64_t start)
{
    return (struct record_id){start * BLOCK_BYTES, inode_number(start, 0), MAGIC_GROUP, 0};
}

struct record_id inode_id(const struct geometry *geometry, uint64_t ino, uint32_t generation)
{
    uint64_t offset = (uint64_t)inode_index(ino) * geometry->inode_size;
    return (struct record_id){inode_group(ino) * BLOCK_BYTES + offset, ino, MAGIC_INODE,
                              generation};
}

struct record_id node_id(uint64_t block, uint64_t owner, uint32_t seed)
{
    return (struct record_id){block * BLOCK_BYTES, owner, MAGIC_NODE, seed};
}

bool run_is_allocatable(const struct geometry *geometry, uint64_t start, uint64_t blocks)
{
    if (!blocks || start >= geometry->blocks || blocks > geometry->blocks - start)
        return false;
    uint64_t offset = start % REGION_BLOCKS;
    if (offset < REGION_HEAD_BLOCKS || offset + blocks > REGION_BLOCKS)
        return false;
    return start >= SLOT_TABLE_BLOCK + SLOT_TABLE_BLOCKS &&
           (start > super_block(1) || start + blocks <= super_block(1));
}

uint64_t journal_bytes(const struct disk_journal *journal)
{
    uint64_t blocks = 0;
    for (unsigned i = 0; i < get32(journal->extent_count); i++)
        blocks += get64(journal->extents[i].blocks);
    return blocks * BLOCK_BYTES;
}

uint64_t name_hash(uint64_t hash_key, const char *name, size_t length)
{
    return XXH3_64bits_withSeed(name, length, hash_key) & (HASH_RECENT - 1);
}
