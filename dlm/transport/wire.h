/* The kinds of message and of change, and their encoding. A number takes seven bits a byte, lowest
 * first. A set of sub-locks is the lengths of its alternating gaps and runs, or its bitmap if that
 * is shorter. */
#pragma once

#include "dlm/dlm.h"
#include "dlm/transport/transport.h"

enum {
    MESSAGE_VERSION = 1,       /* the oldest protocol that we speak: every message starts with it */
    MESSAGE_SIZE = 256 * 1024, /* roughly the most; well under what corosync sends in one piece */
};

enum message_kind {
    MESSAGE_HELLO,
    MESSAGE_RESTART, /* asks for a round */
    MESSAGE_SNAPSHOT,
    MESSAGE_BROADCAST,
    MESSAGE_BATCH,
    MESSAGE_HEARTBEAT, /* a batch too */
    MESSAGE_ACK,       /* a batch too, sent to acknowledge everybody's heartbeats */
};

/* An aside is a batch with epoch id 0, of which protocol version 1 reads nothing more. */
enum aside {
    ASIDE_REPORT,   /* see compare.h */
    ASIDE_SNAPSHOT, /* of an interim epoch */
};

/* What a batch is made of. */
enum change {
    CHANGE_REQUEST,
    CHANGE_RELEASE,
    CHANGE_RELEASE_UNUSED, /* of a grant that the sender never came to use */
    CHANGE_OPEN_LOCKS,
    CHANGE_FILE_SET,
    CHANGE_FILE_CANCEL,
    CHANGE_FILE_RECHECK, /* a test has met a conflict, or a delegation */
    CHANGE_STATE,        /* of an absent member */
    CHANGE_REMOVE,       /* of a member: the sender, which leaves, or a recovered member */
    CHANGE_FILE_OFD,     /* from version 2: a waiter has turned out to be an open file's */
    CHANGE_FILE_RECLAIM,
    CHANGE_FILE_DELEGATE, /* asks for a delegation, which is granted at once or not at all */
    CHANGE_FILE_PUBLISH,  /* a lock or waiter that the sender has under a delegation */
    CHANGE_FILE_RETURN,   /* of a delegation */
    CHANGE_PARK,          /* of a member: the sender, which leaves, or an absent member */
    CHANGE_SUCCEED,       /* an absent member: the sender has taken its place under a front end */
};

/* The last kind of change that a version has. A later kind is malformed in its epochs. */
static inline enum change last_change(enum dlm_protocol protocol)
{
    return protocol >= DLM_PROTOCOL_2 ? CHANGE_SUCCEED : CHANGE_REMOVE;
}

/* A hash of some numbers that is the same on every architecture. */
#define FINGERPRINT(...) hash_numbers((uint64_t[]){__VA_ARGS__}, sizeof((uint64_t[]){__VA_ARGS__}))
uint64_t hash_numbers(uint64_t *numbers, size_t size); /* changes them */

/* All zero is empty and ready. */
struct writer {
    uint8_t *data;
    size_t length, capacity;
};

struct writer message_begin(enum message_kind kind);
struct writer aside_begin(enum aside aside);
void put_bytes(struct writer *writer, const void *data, size_t length);
void put_number(struct writer *writer, uint64_t number);
void put_padded_flag(struct writer *writer, bool flag, unsigned padding); /* up to 9 bytes */
void put_string(struct writer *writer, const char *text);
void put_address(struct writer *writer, struct address address);
void put_set(struct writer *writer, const struct lock_set *set);
void writer_free(struct writer *writer); /* leaves it empty */

/* Reading past the end or out of range sets `bad` for good and yields zeros. So a record is
 * read whole, and checked once before it is used. */
struct reader {
    const uint8_t *next;
    size_t left;
    bool bad;
};

uint64_t take_number(struct reader *reader, uint64_t most);
bool take_padded_flag(struct reader *reader, unsigned *padding);
void take_string(struct reader *reader, char *text, size_t size);
struct address take_address(struct reader *reader);
struct lock_set take_set(struct reader *reader);

/* Sets `bad` unless the condition holds. Returns whether all is well so far. */
static inline bool reader_expect(struct reader *reader, bool condition)
{
    reader->bad |= !condition;
    return !reader->bad;
}

/* Each item of a list follows a 1, and a 0 ends it. */
static inline bool take_another(struct reader *reader)
{
    return take_number(reader, 1);
}
