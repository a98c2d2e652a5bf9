/* What a file should hold, and what else it may hold after a crash.
 *
 * A crash may undo any part of what was done since the file was last durable. So each byte may
 * then be as it was at that time, or as any later edit left it, and be nothing else.
 */
#pragma once

#include "base/util.h"

struct bytes {
    uint8_t *data;
    size_t size, capacity;
};

/* The content at one moment. */
struct version {
    struct bytes bytes;
    uint64_t number; /* of edits that came before */
};

struct content {
    struct version current, durable;
    struct content_edit *edits; /* from `durable` to `current` */
    size_t edit_count, edit_capacity;
    uint64_t longest; /* the greatest size ever */
    bool doubtful;    /* `current` means nothing until content_adopt */
};

/* What a write puts at those offsets of a file: zeros if `pattern` is 0, and else no zero. */
void pattern_fill(uint64_t pattern, uint64_t offset, void *buffer, size_t length);

static inline uint64_t content_size(const struct content *content)
{
    return content->current.bytes.size;
}

void content_write(struct content *content, uint64_t offset, uint64_t length, uint64_t pattern);
void content_put(struct content *content, uint64_t offset, uint64_t length, const uint8_t *data);
void content_resize(struct content *content, uint64_t size);

/* Any part of the range may have become zeros, and the size may have become `size`. */
void content_may_zero(struct content *content, uint64_t offset, uint64_t length, uint64_t size);

/* Any edit since the durable version may have been undone, and zeros left where it added bytes. */
void content_lose(struct content *content);

/* `version` starts out zero, or as an earlier copy. The content is not doubtful. */
void content_copy(const struct content *content, struct version *version);

/* That version is durable. */
void content_secure(struct content *content, const struct version *version);

bool content_allows_size(const struct content *content, uint64_t size);

/* The offset of the first byte that a doubtful file of that size may not hold, or the size. */
size_t content_first_foreign(const struct content *content, const uint8_t *data, size_t size);

/* Ends the doubt. */
void content_adopt(struct content *content, const uint8_t *data, size_t size);

void content_destroy(struct content *content);
