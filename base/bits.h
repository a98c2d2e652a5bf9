/* Bitmaps in disk order: bit n is bit n % 8 of byte n / 8. A map's size is a multiple of
 * eight bytes. Ranges are half open. */
#pragma once

#include "base/util.h"

static inline bool bit_test(const uint8_t *map, uint64_t bit)
{
    return map[bit / 8] >> bit % 8 & 1;
}

static inline void bit_assign(uint8_t *map, uint64_t bit, bool value)
{
    map[bit / 8] = (map[bit / 8] & ~(1U << bit % 8)) | (unsigned)value << bit % 8;
}

void bits_assign(uint8_t *map, uint64_t from, uint64_t to, bool value);

/* The first bit of the range that has `value`, or `to`. */
uint64_t bits_find(const uint8_t *map, uint64_t from, uint64_t to, bool value);

/* One past the last set bit below `to`, or 0. */
uint64_t bits_end(const uint8_t *map, uint64_t to);

/* Where the range's first run of at least `length` set bits starts, or `to`. */
uint64_t bits_find_run(const uint8_t *map, uint64_t from, uint64_t to, uint64_t length);

/* Of the set bits below `to`. */
uint64_t bits_count(const uint8_t *map, uint64_t to);
uint64_t bits_longest_run(const uint8_t *map, uint64_t to);
