/* A fuzzer's input, read as a series of choices. Past its end, all is zero. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/util.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void ignore_line(int level, const char *line)
{
}

static inline void fuzz_silence(void)
{
    log_set_sink(getenv("SHOAL_VERBOSE") ? NULL : ignore_line);
}

struct input {
    const uint8_t *next;
    size_t left;
};

static inline size_t input_bytes(struct input *input, void *buffer, size_t length)
{
    length = MIN(length, input->left);
    if (length)
        memcpy(buffer, input->next, length);
    input->next += length;
    input->left -= length;
    return length;
}

static inline uint64_t input_below(struct input *input, uint64_t limit)
{
    uint16_t number = 0;

    input_bytes(input, &number, limit > 256 ? 2 : 1);
    return number % limit;
}

/* Changes a few bytes. Headers and the ends of tree nodes are where most of the meaning is. */
static inline void input_patch(struct input *input, void *buffer, size_t size)
{
    uint8_t *bytes = buffer;
    unsigned how = input_below(input, 256), length = 1 + how / 16 % 8;
    size_t at = input_below(input, how % 4 == 3 ? size : MIN(size, 256));

    if (how % 4 == 2)
        at = size - 1 - at;
    if (how / 4 % 4 == 0)
        bytes[at] += input_below(input, 9) - 4;
    else if (how / 4 % 4 == 1)
        memset(bytes + at, how & 128 ? 0xff : 0, MIN(length, size - at));
    else
        input_bytes(input, bytes + at, MIN(length, size - at));
}
