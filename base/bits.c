#include "base/bits.h"

#include <string.h>

#include "base/endian.h"

static uint64_t word_at(const uint8_t *map, uint64_t index)
{
    return get64(((const le64 *)map)[index]);
}

void bits_assign(uint8_t *map, uint64_t from, uint64_t to, bool value)
{
    for (; from < to && from % 8; from++)
        bit_assign(map, from, value);
    for (; from < to && to % 8; to--)
        bit_assign(map, to - 1, value);
    if (from < to)
        memset(map + from / 8, value ? 0xff : 0, (to - from) / 8);
}

uint64_t bits_find(const uint8_t *map, uint64_t from, uint64_t to, bool value)
{
    while (from < to) {
        uint64_t word = word_at(map, from / 64);
        word = (value ? word : ~word) >> from % 64;
        if (word)
            return MIN(from + __builtin_ctzll(word), to);
        from += 64 - from % 64;
    }
    return to;
}

uint64_t bits_end(const uint8_t *map, uint64_t to)
{
    while (to && !bit_test(map, to - 1))
        to -= to % 8 == 0 && !map[to / 8 - 1] ? 8 : 1;
    return to;
}

uint64_t bits_find_run(const uint8_t *map, uint64_t from, uint64_t to, uint64_t length)
{
    for (;;) {
        uint64_t start = bits_find(map, from, to, true);
        if (to - start < MAX(length, 1))
            return to;
        from = bits_find(map, start, start + length, false);
        if (from == start + length)
            return start;
    }
}

uint64_t bits_count(const uint8_t *map, uint64_t to)
{
    uint64_t count = 0;
    for (uint64_t i = 0; i < to / 64; i++)
        count += __builtin_popcountll(word_at(map, i));
    if (to % 64)
        count += __builtin_popcountll(word_at(map, to / 64) << (64 - to % 64));
    return count;
}

uint64_t bits_longest_run(const uint8_t *map, uint64_t to)
{
    uint64_t longest = 0;
    for (uint64_t end = 0; end < to;) {
        uint64_t start = bits_find(map, end, to, true);
        end = bits_find(map, start, to, false);
        longest = MAX(longest, end - start);
    }
    return longest;
}
