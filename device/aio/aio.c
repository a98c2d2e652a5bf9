#include "device/aio/aio.h"

#include <fcntl.h>
#include <libaio.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "device/aio/blocking_calls.h"
#include "device/aio/submitter.h"
#include "device/backend.h"
#include "device/filesystems.h"

enum {
    RING_DEPTH = 128
};
#define RETRY_DELAY (10 * MILLISECOND)

struct aio_request {
    struct iocb iocb;
    struct list link; /* while unused */
    struct io *io;
    size_t transferred;
    struct iovec *rest; /* after a short transfer */
};

struct aio_device {
    struct device device;
    struct loop *loop;
    int fd;
    bool read_only, held;
    int err; /* of every command from now on */
    struct aio_guard *guard;
    unsigned writes_out; /* that the submitter or the kernel has */
    io_context_t ring;
    struct submitter submitter;
    struct watch completions;
    struct timer retry;
    struct outbox outbox;
    struct blocking_calls calls;
    struct list waiting; /* commands for which there is no request yet */
    struct list ready;   /* requests that the kernel has yet to take */
    struct list unused;
    struct aio_request requests[RING_DEPTH];
};

static void prepare(struct aio_device *aio, struct aio_request *request)
{
    struct io *io = request->io;
    struct iovec *segments = io->segments;
    unsigned count = io->segment_count;
    uint64_t offset = io->offset + request->transferred;

    if (request->transferred) {
        free(request->rest);
        segments = io_slice(io, request->transferred, io->length - request->transferred, &count);
        request->rest = segments;
    }
    if (io->type == IO_FLUSH)
        io_prep_fdsync(&request->iocb, aio->fd);
    else if (io->type == IO_READ)
        io_prep_preadv(&request->iocb, aio->fd, segments, count, offset);
    else
        io_prep_pwritev2(&request->iocb, aio->fd, segments, count, offset,
                         io->durable ? RWF_DSYNC : 0);
    io_set_eventfd(&request->iocb, aio->completions.fd);
    list_append(&aio->ready, &request->link);
}

static void finish(struct aio_device *aio, struct aio_request *request, int err)
{
    outbox_post(&aio->outbox, request->io, err);
    free(request->rest);
    request->rest = NULL;
    list_append(&aio->unused, &request->link);
}

void aio_device_set_guard(struct device *device, struct aio_guard *guard)
{
    container_of(device, struct aio_device, device)->guard = guard;
}

bool aio_device_hold(struct device *device)
{
    struct aio_device *aio = container_of(device, struct aio_device, device);

    aio->held = !aio->err;
    return !aio->writes_out && !aio->calls.under_way;
}

void aio_device_admit(struct device *device, int err)
{
    struct aio_device *aio = container_of(device, struct aio_device, device);

    if (aio->err || (!err && !aio->held))
        return;
    if (err == -ENOLINK)
        log_error("%s is reserved for other nodes: this one is fenced, or never registered",
                  device->name);
    if (err)
        submitter_stop(&aio->submitter);
    aio->err = err;
    aio->held = false;
    timer_start(&aio->loop->clock, &aio->retry, 0);
}

static void meet_conflict(struct aio_device *aio)
{
    if (aio->guard && !aio->err) {
        aio->held = true;
        aio->guard->conflict(aio->guard);
    } else {
        aio_device_admit(&aio->device, -ENOLINK);
    }
}

/* `result` is a count of bytes or a negative errno. */
static void handle_result(struct aio_device *aio, struct aio_request *request, long result)
{
    struct io *io = request->io;

    if (submitter_resend(&aio->submitter, &request->iocb, result))
        return;
    aio->writes_out -= io->type == IO_WRITE;
    if (result == -EBADE) {
        list_append(&aio->ready, &request->link);
        meet_conflict(aio);
    } else if (result == -EAGAIN) {
        list_append(&aio->ready, &request->link);
        timer_start_within(&aio->loop->clock, &aio->retry, RETRY_DELAY);
    } else if (result == -ECANCELED && aio->err) {
        finish(aio, request, aio->err);
    } else if (result < 0 || (!result && io->type != IO_FLUSH)) {
        outbox_log_failure(&aio->outbox, io, result ? strerror(-result) : "the device has shrunk");
        finish(aio, request, result == -ENOSPC || result == -EDQUOT ? -ENOSPC : -EIO);
    } else if (io->type != IO_FLUSH && (request->transferred += result) < io->length) {
        prepare(aio, request);
    } else {
        finish(aio, request, 0);
    }
}

static struct aio_request *next_ready(struct aio_device *aio)
{
    if (list_empty(&aio->ready) && !list_empty(&aio->waiting) && !list_empty(&aio->unused)) {
        struct aio_request *request = list_pop(&aio->unused, struct aio_request, link);
        *request = (struct aio_request){.io = list_pop(&aio->waiting, struct io, link)};
        prepare(aio, request);
    }
    return list_pop(&aio->ready, struct aio_request, link);
}

static void feed_ring(struct aio_device *aio)
{
    struct aio_request *request;

    while (!aio->held && !timer_armed(&aio->retry) && (request = next_ready(aio))) {
        aio->writes_out += request->io->type == IO_WRITE;
        submitter_send(&aio->submitter, &request->iocb, request->io);
    }
}

static void refused(struct submitter *submitter, struct iocb *iocb, int err)
{
    struct aio_device *aio = container_of(submitter, struct aio_device, submitter);

    handle_result(aio, container_of(iocb, struct aio_request, iocb), err);

    /* No completion may come to have the ring fed again. */
    if (err != -EAGAIN && !list_empty(&aio->waiting))
        timer_start_within(&aio->loop->clock, &aio->retry, 0);
}

static void retry(struct timer *timer)
{
    feed_ring(container_of(timer, struct aio_device, retry));
}

static void reap(struct watch *watch, uint32_t ready)
{
    struct aio_device *aio = container_of(watch, struct aio_device, completions);
    struct io_event events[RING_DEPTH];
    eventfd_t signals;

    eventfd_read(watch->fd, &signals);
    int count = io_getevents(aio->ring, 0, RING_DEPTH, events, &(struct timespec){0});
    if (count == -EINTR)
        eventfd_write(watch->fd, 1);
    for (int i = 0; i < count; i++)
        handle_result(aio, container_of(events[i].obj, struct aio_request, iocb), events[i].res);
    feed_ring(aio);
}

static void submit(struct device *device, struct io *io)
{
    struct aio_device *aio = container_of(device, struct aio_device, device);

    if (aio->read_only && io->type != IO_READ && io->type != IO_MEASURE) {
        outbox_post(&aio->outbox, io, io->type == IO_FLUSH ? 0 : -EROFS);
    } else if (io_transfers(io) || io->type == IO_FLUSH) {
        list_append(&aio->waiting, &io->link);
        feed_ring(aio);
    } else if (aio->err || (aio->held && io->type == IO_DISCARD)) {
        outbox_post(&aio->outbox, io, aio->err ? aio->err : -EAGAIN);
    } else {
        blocking_calls_submit(&aio->calls, io);
    }
}

static void drain(struct aio_device *aio)
{
    aio->guard = NULL;
    aio->err = aio->err ? aio->err : -ESHUTDOWN;
    submitter_destroy(&aio->submitter);
    blocking_calls_destroy(&aio->calls);
    if (aio->ring)
        io_destroy(aio->ring); /* waits for what is in flight */
    aio->ring = NULL;
}

static void close_device(struct device *device)
{
    struct aio_device *aio = container_of(device, struct aio_device, device);

    drain(aio);
    for (unsigned i = 0; i < RING_DEPTH; i++)
        free(aio->requests[i].rest);
    if (aio->completions.fd >= 0) {
        loop_unwatch(aio->loop, &aio->completions);
        close(aio->completions.fd);
    }
    if (aio->fd >= 0)
        close(aio->fd);
    timer_stop(&aio->retry);
    outbox_destroy(&aio->outbox);
    free((char *)device->name);
    free(aio);
}

static const struct device_ops aio_ops = {submit, close_device};

int aio_device_fd(const struct device *device)
{
    return device->ops == &aio_ops ? container_of(device, struct aio_device, device)->fd : -1;
}

void aio_device_drain(struct device *device)
{
    if (device->ops == &aio_ops)
        drain(container_of(device, struct aio_device, device));
}

static int measure_block_device(struct aio_device *aio)
{
    const char *path = aio->device.name;
    uint64_t size;
    unsigned sector, physical, write_protected;

    if (ioctl(aio->fd, BLKGETSIZE64, &size) || ioctl(aio->fd, BLKSSZGET, &sector) ||
        ioctl(aio->fd, BLKPBSZGET, &physical) || ioctl(aio->fd, BLKROGET, &write_protected))
        return fail(-errno, "cannot get the size of %s: %m", path);
    if (!size)
        return fail(-ENOMEDIUM, "%s is empty: nothing is attached to it", path);
    if (write_protected && !aio->read_only)
        return fail(-EROFS, "%s is write-protected", path);
    return device_set_geometry(&aio->device, size, sector, physical);
}

/* For filesystems that do not state what O_DIRECT needs. */
static uint32_t probe_alignment(int fd)
{
    void *buffer = xalloc_io(4096);
    uint32_t size = 512;

    while (size < 4096 && pread(fd, buffer, size, 0) < 0 && errno == EINVAL)
        size *= 2;
    free(buffer);
    return size;
}

static int measure_image(struct aio_device *aio)
{
    struct statx status;

    if (statx(aio->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_DIOALIGN, &status))
        return fail(-errno, "cannot get the size of %s: %m", aio->device.name);
    uint32_t sector = status.stx_mask & STATX_DIOALIGN
                          ? MAX(MAX(status.stx_dio_offset_align, status.stx_dio_mem_align), 512)
                          : probe_alignment(aio->fd);
    return device_set_geometry(&aio->device, status.stx_size, sector, sector);
}

static int open_path(struct aio_device *aio)
{
    const char *path = aio->device.name;
    struct stat status;

    /* Look first: opening a FIFO would block, and opening a tape would rewind it. */
    if (stat(path, &status))
        return fail(-errno, "cannot open %s: %m", path);
    if (S_ISDIR(status.st_mode))
        return fail(-EISDIR, "%s is a directory, not a block device or an image file", path);
    if (!S_ISBLK(status.st_mode) && !S_ISREG(status.st_mode))
        return fail(-ENOTBLK, "%s is neither a block device nor an image file", path);

    int flags = (aio->read_only ? O_RDONLY : O_RDWR) | O_CLOEXEC;
    aio->fd = open(path, flags | O_DIRECT);
    if (aio->fd < 0 && errno == EINVAL && S_ISREG(status.st_mode)) {
        /* As on an older tmpfs. One host has one page cache, so its mounts still agree. */
        aio->fd = open(path, flags);
        if (aio->fd >= 0 && !file_is_local(aio->fd))
            return fail(-EINVAL,
                        "%s is on a filesystem that lacks O_DIRECT and is not known to be local",
                        path);
    }
    if (aio->fd < 0)
        return fail(-errno, "cannot open %s%s: %m", path, aio->read_only ? "" : " for writing");
    return S_ISBLK(status.st_mode) ? measure_block_device(aio) : measure_image(aio);
}

static int open_ring(struct aio_device *aio)
{
    int err = io_setup(RING_DEPTH, &aio->ring);
    if (err)
        return fail(err, "cannot set up asynchronous I/O: %s",
                    err == -EAGAIN ? "raise the sysctl fs.aio-max-nr" : strerror(-err));
    aio->completions.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (aio->completions.fd < 0 || loop_watch(aio->loop, &aio->completions, EPOLLIN) ||
        submitter_init(&aio->submitter, aio->loop, aio->fd, aio->ring, refused) ||
        blocking_calls_init(&aio->calls, aio->loop, aio->fd, &aio->outbox))
        return fail(-errno, "cannot set up asynchronous I/O: %m");
    return 0;
}

int aio_device_open(struct loop *loop, const char *path, bool read_only, struct device **device)
{
    struct aio_device *aio = xalloc(sizeof(*aio));

    aio->device =
        (struct device){.ops = &aio_ops, .name = xstrdup(path), .queue_depth = RING_DEPTH};
    aio->loop = loop;
    aio->fd = -1;
    aio->read_only = read_only;
    aio->completions = (struct watch){-1, reap};
    aio->retry.fire = retry;
    outbox_init(&aio->outbox, &loop->clock, &aio->device);
    list_init(&aio->waiting);
    list_init(&aio->ready);
    list_init(&aio->unused);
    for (unsigned i = 0; i < RING_DEPTH; i++)
        list_append(&aio->unused, &aio->requests[i].link);

    int err = open_path(aio);
    if (!err)
        err = open_ring(aio);
    if (err)
        close_device(&aio->device);
    else
        *device = &aio->device;
    return err;
}
