#include "dlm/transport/wire.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    SET_AS_BITMAP = 64 /* in place of the count of edges, which is smaller */
};

uint64_t hash_numbers(uint64_t *numbers, size_t size)
{
    for (size_t i = 0; i < size / sizeof(*numbers); i++)
        numbers[i] = htole64(numbers[i]);
    return XXH3_64bits(numbers, size);
}

struct writer message_begin(enum message_kind kind)
{
    struct writer message = {0};

    put_number(&message, MESSAGE_VERSION);
    put_number(&message, kind);
    return message;
}

struct writer aside_begin(enum aside aside)
{
    struct writer message = message_begin(MESSAGE_BATCH);

    put_number(&message, 0);
    put_number(&message, aside);
    return message;
}

void put_bytes(struct writer *writer, const void *data, size_t length)
{
    if (!length)
        return;
    writer->data = xgrow(writer->data, writer->length + length, &writer->capacity, 1);
    memcpy(writer->data + writer->length, data, length);
    writer->length += length;
}

void put_number(struct writer *writer, uint64_t number)
{
    uint8_t bytes[10];
    size_t length = 0;

    for (; number >= 0x80; number >>= 7)
        bytes[length++] = number | 0x80;
    bytes[length++] = number;
    put_bytes(writer, bytes, length);
}

/* The padding is leading zeros, so take_number reads the same flag. */
void put_padded_flag(struct writer *writer, bool flag, unsigned padding)
{
    uint8_t bytes[10] = {flag};

    assert(padding < sizeof(bytes));
    for (unsigned i = 0; i < padding; i++)
        bytes[i] |= 0x80;
    put_bytes(writer, bytes, padding + 1);
}

void put_string(struct writer *writer, const char *text)
{
    put_number(writer, strlen(text));
    put_bytes(writer, text, strlen(text));
}

void put_address(struct writer *writer, struct address address)
{
    put_number(writer, address.node);
    put_number(writer, address.process);
}

void put_set(struct writer *writer, const struct lock_set *set)
{
    unsigned distances[SET_AS_BITMAP], count = 0;

    for (unsigned at = 0; count < SET_AS_BITMAP; count++) {
        unsigned edge = bits_find(set->bits, at, LOCK_SUBLOCKS, count % 2 == 0);
        if (edge == LOCK_SUBLOCKS)
            break;
        distances[count] = edge - at;
        at = edge;
    }
    put_number(writer, count);
    if (count == SET_AS_BITMAP) {
        put_bytes(writer, set->bits, sizeof(set->bits));
        return;
    }
    for (unsigned i = 0; i < count; i++)
        put_number(writer, distances[i]);
}

void writer_free(struct writer *writer)
{
    free(writer->data);
    *writer = (struct writer){0};
}

static void take_bytes(struct reader *reader, void *data, size_t length)
{
    if (!reader_expect(reader, length <= reader->left))
        return;
    memcpy(data, reader->next, length);
    reader->next += length;
    reader->left -= length;
}

uint64_t take_number(struct reader *reader, uint64_t most)
{
    uint64_t number = 0;

    for (unsigned shift = 0;; shift += 7) {
        uint8_t byte = 0;
        take_bytes(reader, &byte, 1);
        if (!reader_expect(reader, shift < 63 || byte <= 1))
            return 0;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return reader_expect(reader, number <= most) ? number : 0;
    }
}

bool take_padded_flag(struct reader *reader, unsigned *padding)
{
    size_t before = reader->left;
    bool flag = take_number(reader, 1);

    *padding = reader->bad ? 0 : before - reader->left - 1;
    return flag;
}

void take_string(struct reader *reader, char *text, size_t size)
{
    memset(text, 0, size);
    take_bytes(reader, text, take_number(reader, size - 1));
}

struct address take_address(struct reader *reader)
{
    uint32_t node = take_number(reader, UINT32_MAX);

    return (struct address){node, take_number(reader, UINT32_MAX)};
}

struct lock_set take_set(struct reader *reader)
{
    struct lock_set set = {0};
    unsigned count = take_number(reader, SET_AS_BITMAP), at = 0;

    if (count == SET_AS_BITMAP) {
        take_bytes(reader, set.bits, sizeof(set.bits));
        return set;
    }
    for (unsigned i = 0; i < count; i++) {
        at += take_number(reader, LOCK_SUBLOCKS - 1 - at);
        bits_assign(set.bits, at, LOCK_SUBLOCKS, i % 2 == 0);
    }
    return reader->bad ? (struct lock_set){0} : set;
}
