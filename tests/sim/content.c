#include "tests/sim/content.h"

#include <stdlib.h>
#include <string.h>

#include "format/format.h"

struct content_edit {
    uint64_t number;
    uint64_t offset, length, pattern;
    uint64_t size; /* of the file afterwards */
    uint8_t *data; /* if set, stands for the pattern */
};

void pattern_fill(uint64_t pattern, uint64_t offset, void *buffer, size_t length)
{
    uint8_t *out = buffer;

    if (!pattern) {
        memset(out, 0, length);
        return;
    }
    for (uint64_t word = offset / 8, skipped = offset % 8; length; word++, skipped = 0) {
        uint64_t value = (pattern + word) * UINT64_C(0x9e3779b97f4a7c15);
        size_t part = MIN(length, 8 - skipped);
        value = (value ^ value >> 29) | UINT64_C(0x0101010101010101);
        if (part == 8)
            memcpy(out, &value, 8);
        else
            memcpy(out, (uint8_t *)&value + skipped, part);
        out += part;
        length -= part;
    }
}

static void bytes_set_size(struct bytes *bytes, size_t size)
{
    bytes->data = xgrow(bytes->data, size, &bytes->capacity, 1);
    bytes->size = size;
}

static void bytes_assign(struct bytes *bytes, const uint8_t *data, size_t size)
{
    bytes_set_size(bytes, size);
    if (size)
        memcpy(bytes->data, data, size);
}

static void remember(struct content *content, struct content_edit edit)
{
    edit.number = ++content->current.number;
    content->edits =
        xgrow(content->edits, content->edit_count, &content->edit_capacity, sizeof(edit));
    content->edits[content->edit_count++] = edit;
    content->longest = MAX(content->longest, edit.size);
}

void content_resize(struct content *content, uint64_t size)
{
    struct bytes *bytes = &content->current.bytes;
    uint64_t old = bytes->size, from = MIN(old, size);

    /* As on ext4, a truncation that a crash undoes may have cleared the rest of its block. */
    uint64_t to = size < old ? round_up(size, BLOCK_BYTES) : size;
    remember(content, (struct content_edit){.offset = from, .length = to - from, .size = size});
    bytes_set_size(bytes, size);
    memset(bytes->data + from, 0, size - from);
}

void content_write(struct content *content, uint64_t offset, uint64_t length, uint64_t pattern)
{
    struct bytes *bytes = &content->current.bytes;

    if (offset > bytes->size)
        content_resize(content, offset);
    bytes_set_size(bytes, MAX(bytes->size, offset + length));
    pattern_fill(pattern, offset, bytes->data + offset, length);
    remember(content, (struct content_edit){0, offset, length, pattern, bytes->size, NULL});
}

void content_put(struct content *content, uint64_t offset, uint64_t length, const uint8_t *data)
{
    uint8_t *copy = memcpy(xalloc_raw(length), data, length);

    content_write(content, offset, length, 0);
    memcpy(content->current.bytes.data + offset, copy, length);
    content->edits[content->edit_count - 1].data = copy;
}

void content_may_zero(struct content *content, uint64_t offset, uint64_t length, uint64_t size)
{
    uint64_t old = content_size(content);

    remember(content, (struct content_edit){.offset = offset, .length = length, .size = size});
    if (size > old)
        remember(content, (struct content_edit){.offset = old, .length = size - old, .size = size});
    content->doubtful = true;
}

void content_lose(struct content *content)
{
    uint64_t size = content->durable.bytes.size, least = size;

    for (size_t i = 0; i < content->edit_count; i++)
        least = MIN(least, content->edits[i].size);
    remember(content, (struct content_edit){
                          .offset = least, .length = content->longest - least, .size = size});
    content->doubtful = true;
}

void content_copy(const struct content *content, struct version *version)
{
    assert(!content->doubtful);
    bytes_assign(&version->bytes, content->current.bytes.data, content_size(content));
    version->number = content->current.number;
}

void content_secure(struct content *content, const struct version *version)
{
    size_t kept = 0;

    if (version->number <= content->durable.number)
        return;
    bytes_assign(&content->durable.bytes, version->bytes.data, version->bytes.size);
    content->durable.number = version->number;
    for (size_t i = 0; i < content->edit_count; i++)
        if (content->edits[i].number > version->number)
            content->edits[kept++] = content->edits[i];
        else
            free(content->edits[i].data);
    content->edit_count = kept;
}

/* Write-back moves the size up a page at a time. */
bool content_allows_size(const struct content *content, uint64_t size)
{
    uint64_t least = content->durable.bytes.size, most = least;
    bool had = size == least;

    if (!content->doubtful)
        return size == content_size(content);
    for (size_t i = 0; i < content->edit_count; i++) {
        had |= size == content->edits[i].size;
        least = MIN(least, content->edits[i].size);
        most = MAX(most, content->edits[i].size);
    }
    return had || (size % BLOCK_BYTES == 0 && least <= size && size <= most);
}

static void mark_equal(uint8_t *marks, const uint8_t *left, const uint8_t *right, size_t length)
{
    if (length && !memcmp(left, right, length)) {
        memset(marks, true, length);
        return;
    }
    for (size_t i = 0; i < length; i++)
        marks[i] |= left[i] == right[i];
}

static size_t first_foreign_in_page(const struct content *content, uint64_t start,
                                    const uint8_t *page, size_t length)
{
    const struct bytes *durable = &content->durable.bytes;
    uint8_t explained[BLOCK_BYTES] = {0}, written[BLOCK_BYTES];
    const uint8_t *foreign;

    if (start < durable->size)
        mark_equal(explained, page, durable->data + start, MIN(length, durable->size - start));
    for (size_t i = content->edit_count; (foreign = memchr(explained, false, length)) && i--;) {
        const struct content_edit *edit = &content->edits[i];
        uint64_t from = MAX(edit->offset, start);
        uint64_t to = MIN(edit->offset + edit->length, start + length);
        if (from >= to)
            continue;
        if (edit->data)
            memcpy(written, edit->data + (from - edit->offset), to - from);
        else
            pattern_fill(edit->pattern, from, written, to - from);
        mark_equal(explained + (from - start), page + (from - start), written, to - from);
    }
    return foreign ? (size_t)(foreign - explained) : length;
}

size_t content_first_foreign(const struct content *content, const uint8_t *data, size_t size)
{
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        size_t length = MIN(size - at, BLOCK_BYTES);
        size_t good = first_foreign_in_page(content, at, data + at, length);
        if (good < length)
            return at + good;
    }
    return size;
}

void content_adopt(struct content *content, const uint8_t *data, size_t size)
{
    bytes_assign(&content->current.bytes, data, size);
    content->current.number++;
    content->doubtful = false;
}

void content_destroy(struct content *content)
{
    free(content->current.bytes.data);
    free(content->durable.bytes.data);
    for (size_t i = 0; i < content->edit_count; i++)
        free(content->edits[i].data);
    free(content->edits);
}
