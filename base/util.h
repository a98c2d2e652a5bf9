/* Small macros and the allocation policy that every layer shares. */
#pragma once

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h> /* MIN, MAX */

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* Returns from the calling function with the result of `call` unless that is 0. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int try_result = (call);                                                                   \
        if (try_result)                                                                            \
            return try_result;                                                                     \
    } while (0)

static inline uint64_t div_round_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return div_round_up(value, unit) * unit;
}

static inline uint64_t clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return MIN(MAX(value, low), high);
}

/* Running out of memory stops the process, which the cluster survives like any crash. So no
 * size given to these may come unchecked from a disk, a message or a user. */
#define ALLOCATOR __attribute__((returns_nonnull, warn_unused_result))
ALLOCATOR void *xalloc(size_t size); /* zeroed */
ALLOCATOR void *xalloc_raw(size_t size);
ALLOCATOR void *xalloc_io(size_t size); /* not zeroed; aligned for O_DIRECT */
ALLOCATOR void *xresize(void *array, size_t count, size_t element_size);
ALLOCATOR char *xstrdup(const char *text);
ALLOCATOR char *xformat(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Returns `array`, enlarged if need be so that element `count` exists. */
ALLOCATOR void *xgrow(void *array, size_t count, size_t *capacity, size_t element_size);
