/* Little-endian integers for the disk and the wire. They are wrapped so that a missed
 * conversion fails to compile, and packed so that they may stand at any address. */
#pragma once

#include <endian.h>
#include <stdint.h>

#define DEFINE_LITTLE_ENDIAN(bits)                                                                 \
    typedef struct __attribute__((packed)) {                                                       \
        uint##bits##_t raw;                                                                        \
    } le##bits;                                                                                    \
    static inline uint##bits##_t get##bits(le##bits stored)                                        \
    {                                                                                              \
        return le##bits##toh(stored.raw);                                                          \
    }                                                                                              \
    static inline le##bits to_le##bits(uint##bits##_t value)                                       \
    {                                                                                              \
        return (le##bits){htole##bits(value)};                                                     \
    }                                                                                              \
    static inline void add##bits(le##bits *stored, int64_t change)                                 \
    {                                                                                              \
        *stored = to_le##bits(get##bits(*stored) + (uint64_t)change);                              \
    }

DEFINE_LITTLE_ENDIAN(16)
DEFINE_LITTLE_ENDIAN(32)
DEFINE_LITTLE_ENDIAN(64)
