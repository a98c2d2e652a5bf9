/* Making, sealing and verifying records. */
#pragma once

#include "format/format.h"

/* What is needed of the superblock to find and check other records. */
struct geometry {
    uint64_t volume;
    uint64_t blocks;
    uint32_t inode_size;
    uint32_t slot_count;
    uint64_t features; /* incompat bits */
};

/* What a record should be, as known from whatever pointed to it. */
struct record_id {
    uint64_t address;
    uint64_t owner;
    enum record_magic magic;
    uint32_t seed;
};

uint32_t checksum(uint32_t seed, const void *bytes, size_t length);
uint32_t record_size(const struct geometry *geometry, enum record_magic magic);

/* Zeroes the record and fills in its header. */
void record_init(const struct geometry *geometry, void *record, const struct record_id *id);
void record_seal(const struct geometry *geometry, void *record, uint32_t seed);

/* Returns NULL, or which check failed. Code may trust the lengths, counts and block numbers of
 * a record that has passed, each taken alone. */
const char *record_verify(const struct geometry *geometry, const void *record,
                          const struct record_id *id);

/* The part of record_verify that looks past the header. */
const char *record_verify_content(const struct geometry *geometry, const void *record);

/* Whether the tree of a file with that mode may have items of that type. */
bool file_may_hold(unsigned mode, enum key_type type);

/* The flags that an inode with that mode may have. */
unsigned inode_flags_allowed(const struct geometry *geometry, unsigned mode);

/* "inode", "bitmap" and so on. */
const char *record_kind(enum record_magic magic);

/* ---- The identities of records */

struct record_id super_id(unsigned copy);
struct record_id bitmap_id(uint64_t chunk);
struct record_id refcounts_id(uint64_t block, uint64_t chunk);
struct record_id slot_entry_id(unsigned slot);
struct record_id area_id(unsigned slot, uint64_t slot_start, unsigned area_block);
struct record_id group_id(uint64_t start);
struct record_id inode_id(const struct geometry *geometry, uint64_t ino, uint32_t generation);
struct record_id node_id(uint64_t block, uint64_t owner, uint32_t seed);

/* ---- Measures */

static inline uint64_t chunk_count(const struct geometry *geometry)
{
    return div_round_up(geometry->blocks, CHUNK_BLOCKS);
}

/* The first of a group's directory blocks. */
static inline uint64_t group_dir_blocks_start(const struct geometry *geometry, uint64_t start,
                                              unsigned records)
{
    return start + (uint64_t)records * geometry->inode_size / BLOCK_BYTES;
}

/* Whether the run is not empty, lies within the volume and is clear of region heads, superblock
 * copies and the slot table. */
bool run_is_allocatable(const struct geometry *geometry, uint64_t start, uint64_t blocks);

uint64_t journal_bytes(const struct disk_journal *journal);

/* The number of a name's KEY_HASH item. */
uint64_t name_hash(uint64_t hash_key, const char *name, size_t length);
