/* FUSE's wire format: the layout of requests, and the sending of replies.
 *
 * The daemon speaks <linux/fuse.h> itself. libfuse 3.14, which Debian 12 has, cannot negotiate the
 * flags that we need, knows neither SYNCFS nor TMPFILE, and withholds fields that we read. It also
 * refuses every request until it has seen an INIT, so no successor could take a connection over.
 *
 * The kernel is trusted to send whole messages, with names that end in a zero byte.
 */
#pragma once

#include <linux/fuse.h>
#include <string.h>
#include <sys/uio.h>

#include "daemon/kcache/kcache.h"

#if FUSE_KERNEL_MINOR_VERSION < 39
#define FUSE_STATX 52 /* whose arguments start like those of FUSE_GETATTR */
#endif

enum {
    MESSAGE_BYTES = SAVED_REQUEST_BYTES
};

static inline const void *wire_arguments(const struct fuse_in_header *header)
{
    return header + 1;
}

static inline bool wire_is_lookup_of(const struct fuse_in_header *header, const char *name)
{
    return header->opcode == FUSE_LOOKUP && !strcmp(wire_arguments(header), name);
}

/* Each answers the request numbered `unique`. `err` is 0 or a negative errno. */
void wire_reply(int fd, uint64_t unique, const void *data, size_t size);
void wire_reply_parts(int fd, uint64_t unique, const struct iovec *parts, unsigned count);
void wire_reply_error(int fd, uint64_t unique, int err);

/* Whether the kernel has passed that request on, to any process, and has had no answer yet. */
bool wire_is_awaited(int fd, uint64_t unique);

/* Answers INIT, and returns the flags that are in force. */
uint64_t wire_negotiate(int fd, const struct fuse_in_header *header);

struct fuse_attr_out wire_attr(const struct stat *st, uint64_t timeout);
struct fuse_entry_out wire_entry(struct kernel_entry entry, const struct fs_attr *attr);

/* The kernel's struct fuse_statx_out, which Linux 6.1's header lacks. */
struct wire_statx {
    uint64_t attr_valid;
    uint32_t attr_valid_nsec, flags;
    uint64_t spare[2];
    struct statx stat;
};

struct wire_statx wire_statx(const struct fs_attr *attr, uint64_t timeout);
