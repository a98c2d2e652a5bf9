/* Operations on an open file of a mount, for `shoalctl layout` and `shoalctl sync`. They are
 * ioctls, not calls of protocol.h, so that the kernel decides who may ask: those who could open the
 * file. */
#pragma once

#include <sys/ioctl.h>

#include "format/format.h"

enum {
    LAYOUT_EXTENTS_AT_ONCE = 64
};

struct layout_extent {
    uint64_t index, start, blocks; /* `index` is a block of the file, `start` of the volume */
};

struct layout_extents {
    uint64_t from; /* given: a block of the file */
    uint64_t volume_blocks;
    uint32_t slot;  /* that owns the inode's group */
    uint32_t count; /* LAYOUT_EXTENTS_AT_ONCE if more may follow */
    struct layout_extent extents[LAYOUT_EXTENTS_AT_ONCE];
};

struct layout_block {
    uint64_t number; /* given */
    uint8_t bytes[BLOCK_BYTES];
};

/* Writes the file back first. Only a regular file has extents. */
#define LAYOUT_GET_EXTENTS _IOWR(0xe7, 1, struct layout_extents)

struct layout_sharing {
    uint64_t next, blocks; /* given as 0; `blocks` are those that other files refer to as well */
};

/* Likewise, for a regular file. */
#define LAYOUT_COUNT_SHARED _IOWR(0xe7, 19, struct layout_sharing)

/* For root with CAP_SYS_ADMIN: a block as this node has it cached, or else as the disk has it.
 * Takes no lock. */
#define LAYOUT_PEEK _IOWR(0xe7, 2, struct layout_block)

/* For any user: makes all that this node has written to the mount durable. */
#define CONTROL_SYNC_IOCTL _IO(0xe7, 3)

enum {
    CONTROL_PIECE_BYTES = 16000 /* an ioctl carries less than 16 KiB */
};

struct control_call {
    char command[64]; /* given, with its NUL */
    uint32_t offset;  /* given: 0 makes the call, and any other continues its last line */
    uint32_t length;  /* of that whole line */
    char piece[CONTROL_PIECE_BYTES];
};

/* For any user: a public command of protocol.h. EAGAIN means that the line has been forgotten. */
#define CONTROL_CALL_IOCTL _IOWR(0xe7, 4, struct control_call)
