/* What the guest in tests/guest/disk_load.c does to a disk, so that tests/tools/check_vm_disk.c can
 * tell what the disk must hold. The load is a series of rounds, and the number of a round decides
 * its requests. The guest has no C library, so this file uses none. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    LOAD_BLOCK_WORDS = 1024,
    LOAD_BLOCKS = 16384, /* 64 MiB */
    LOAD_DEPTH = 16,     /* the requests of a round, which are in flight together */
};

/* A block's content follows from its stamp. That is the number of the request that wrote it, or 0
 * if the block holds zeros. */
struct load_request {
    enum {
        LOAD_READ,
        LOAD_WRITE,
        LOAD_DISCARD
    } type;
    uint32_t block, stamp;
};

static inline uint32_t load_hash(uint32_t value)
{
    value = (value ^ value >> 16) * 0x9e3779b1;
    value = (value ^ value >> 15) * 0x9e3779b1;
    return value ^ value >> 16;
}

/* Returns a request of a round, and brings the disk's `stamps` up to date with it. The requests of
 * one round go to different blocks, so their order does not matter. */
static inline struct load_request load_next(uint32_t *stamps, uint32_t round, uint32_t index)
{
    uint32_t number = round * LOAD_DEPTH + index + 1, hash = load_hash(number), eighth = hash >> 29;
    struct load_request request = {
        .type = eighth < 3 ? LOAD_READ : (eighth < 7 ? LOAD_WRITE : LOAD_DISCARD),
        .block = hash % (LOAD_BLOCKS / LOAD_DEPTH) * LOAD_DEPTH + index,
    };

    if (request.type != LOAD_READ)
        stamps[request.block] = request.type == LOAD_WRITE ? number : 0;
    request.stamp = stamps[request.block];
    return request;
}

static inline void load_skip(uint32_t *stamps, uint32_t rounds)
{
    for (uint32_t i = 0; i < rounds * LOAD_DEPTH; i++)
        load_next(stamps, i / LOAD_DEPTH, i % LOAD_DEPTH);
}

static inline uint32_t load_word(uint32_t stamp, uint32_t index)
{
    return stamp * (2 * index + 1);
}

static inline bool load_matches(const uint32_t *block, uint32_t stamp)
{
    for (uint32_t i = 0; i < LOAD_BLOCK_WORDS; i++) {
        if (block[i] != load_word(stamp, i))
            return false;
    }
    return true;
}
