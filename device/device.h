/* The device seam: asynchronous reads, writes and flushes of one shared disk.
 *
 * Commands may run and complete in any order. A completed write is seen by every later read,
 * from any node, but survives a power cut only if it was `durable` or a flush submitted after
 * its completion has completed. Only a single sector is written atomically. A device waits out
 * a stalled or reconnecting target itself: an error is final.
 *
 * A write that fails may have changed any of its sectors. After -ENOSPC, which says that a thin
 * disk is full, it changes no more; after another error it may yet do so for `write_drain`.
 */
#pragma once

#include <sys/uio.h>

#include "base/clock.h"

/* The most that one command may carry. */
#define IO_MAX_BYTES (4 * MIB)
enum {
    IO_MAX_SEGMENTS = 1024
};

enum io_type {
    IO_READ,
    IO_WRITE,
    IO_FLUSH,

    /* Raises the device's `size` if the disk has grown. */
    IO_MEASURE,

    /* A discard has no segments, and leaves the range undefined. Fencing may not stop a discard, so
     * it is never sent late or twice: it fails with -EAGAIN, having done nothing, unless it can be
     * sent within DISCARD_SEND_TIMEOUT. After any error but that and -EOPNOTSUPP, it may yet take
     * effect. */
    IO_DISCARD,
};

#define DISCARD_SEND_TIMEOUT SECOND

/* Why a command was issued, for statistics and traces. */
enum io_purpose {
    IO_METADATA,
    IO_JOURNAL,
    IO_DATA,
    IO_ATIME,     /* metadata and journal commands that only access times caused */
    IO_HEARTBEAT, /* the slot table */
    IO_PURPOSES,
};

struct io {
    enum io_type type;
    enum io_purpose purpose;
    bool durable; /* a write that is on stable storage when it completes */
    unsigned segment_count;
    uint64_t offset; /* in bytes; it and each segment are aligned to the sector */
    size_t length;   /* of all segments together */
    struct iovec *segments;
    void (*done)(struct io *io, int err); /* never called from within device_submit */

    /* These fields belong to the device until `done`. */
    struct list link;
    uint64_t deadline; /* for sending it again to a full disk; 0 until the disk refuses it */
};

struct io_counts {
    uint64_t reads, writes, flushes;
    uint64_t bytes_read, bytes_written;
    uint64_t seeks, seek_bytes; /* commands that did not start where the last one ended */
};

struct device;

struct device_ops {
    void (*submit)(struct device *device, struct io *io); /* queues without limit */
    void (*close)(struct device *device);
};

struct device {
    const struct device_ops *ops;
    const char *name;    /* fit to show: no secrets */
    const char *failure; /* why every command fails, if an error code cannot say it; or NULL */
    uint64_t size;
    uint32_t sector_size, physical_sector_size;
    unsigned queue_depth; /* commands that it sends to the disk at once; 0 if there is no limit */

    uint64_t discard_limit; /* bytes in one discard; 0 if the disk takes none */
    unsigned discard_drain; /* seconds within which a discard is assumed to land, if ever */
    uint64_t write_drain;   /* the same for a failed or fenced write, in nanoseconds */

    /* Seconds for which a write of anything but file data waits for a full disk to be given space,
     * before it fails with -ENOSPC. The device's user may raise it from 0. */
    unsigned full_timeout;

    /* Heartbeats and access times do not move `position`, so they add no seeks to the rest. */
    struct io_counts counts[IO_PURPOSES];
    uint64_t position;

    unsigned batches_running; /* see batch.h */

    /* If set, sees each command but IO_MEASURE as it is submitted. */
    void (*trace)(void *context, const struct io *io);
    void *trace_context;
};

static inline bool io_transfers(const struct io *io)
{
    return io->type == IO_READ || io->type == IO_WRITE;
}

void device_submit(struct device *device, struct io *io);

/* Commands in flight are waited for or abandoned; their `done` is not called. */
static inline void device_close(struct device *device)
{
    device->ops->close(device);
}
