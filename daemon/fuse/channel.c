#include "daemon/fuse/channel.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"
#include "control/fuse_flags.h"
#include "daemon/fuse/handlers/handlers.h"

/* The longest that requests keep the loop from its other work, but for LEAST_RUN. */
#define TIME_SLICE (200 * MICROSECOND)

enum {
    LEAST_RUN = 8, /* of requests that need no waiting, so that a slow machine shares a turn too */
    LONGEST_QUEUE = 4096, /* past so many requests, they are coming as fast as they go */
};

static void disconnect(struct fuse_channel *channel)
{
    if (channel->connected)
        loop_unwatch(channel->loop, &channel->device);
    channel->connected = false;
    kcache_disconnect(channel->handlers->requests.kcache);
}

/* Returns NULL if there is no request. */
static const struct fuse_in_header *receive(struct fuse_channel *channel)
{
    struct fuse_in_header *header = requests_buffer(&channel->handlers->requests);

    if (channel->paused)
        return NULL;
    /* read() would also make this a point of cancellation, which costs and is never used. */
    if (syscall(SYS_read, channel->device.fd, header, MESSAGE_BYTES) >= 0) {
        channel->counts[counted_opcode(header)]++;
        return header;
    }
    header->unique = 0;
    if (errno == EAGAIN || errno == EINTR || errno == ENOENT)
        return NULL;
    if (errno != ENODEV)
        log_error("cannot read from the kernel: %m");
    disconnect(channel);
    return NULL;
}

static bool serve_one(struct fuse_channel *channel, uint64_t now)
{
    const struct fuse_in_header *header = receive(channel);

    if (header)
        dispatch_message(channel->handlers, header, now);
    return header;
}

/* Polling here is cheaper than through the loop, but blind to what a waiting request needs. */
static void device_ready(struct watch *watch, uint32_t events)
{
    struct fuse_channel *channel = container_of(watch, struct fuse_channel, device);
    struct clock *clock = &channel->loop->clock;
    uint64_t now = clock_now(clock), end = now + TIME_SLICE;

    for (unsigned run = 0;;) {
        bool served = serve_one(channel, now);
        bool waiting = requests_busy(&channel->handlers->requests);
        if (!served && (!channel->connected || waiting || !busy_poll_continue(&channel->poll)))
            return;
        now = clock_now(clock);
        if (served)
            busy_poll_renew(&channel->poll, now);
        run += served;
        if (now >= clock_next_deadline(clock) || (now >= end && (run >= LEAST_RUN || waiting)))
            return;
    }
}

void channel_serve_queued(struct fuse_channel *channel)
{
    for (unsigned count = 0; count < LONGEST_QUEUE && channel->connected; count++)
        if (!serve_one(channel, clock_now(&channel->loop->clock)))
            return;
}

int channel_open(struct fuse_channel *channel, struct loop *loop, struct handlers *handlers)
{
    *channel = (struct fuse_channel){.loop = loop, .handlers = handlers};
    busy_poll_init(&channel->poll, &loop->clock);
    channel->device = (struct watch){open("/dev/fuse", O_RDWR | O_CLOEXEC), device_ready};
    return channel->device.fd < 0 ? fail(-errno, "cannot open /dev/fuse: %m") : 0;
}

static int start_listening(struct fuse_channel *channel)
{
    if (fcntl(channel->device.fd, F_SETFL, O_NONBLOCK) ||
        loop_watch(channel->loop, &channel->device, EPOLLIN))
        return fail(-errno, "cannot listen to the kernel: %m");
    channel->connected = true;
    return 0;
}

int channel_connect(struct fuse_channel *channel)
{
    const struct fuse_in_header *init = receive(channel);

    if (!init)
        return fail(-ENOTCONN, "the mount was removed before it was ready");
    assert(init->opcode == FUSE_INIT);
    channel->flags = wire_negotiate(channel->device.fd, init);
    if ((channel->flags & REQUIRED_FUSE_FLAGS) != REQUIRED_FUSE_FLAGS)
        return fail(-EPROTO, "this kernel's FUSE is too old: shoal needs Linux 6.1 or later");
    return start_listening(channel);
}

int channel_take_over(struct fuse_channel *channel, int fd, uint64_t flags)
{
    close(channel->device.fd);
    channel->device.fd = fd;
    channel->flags = flags;
    return start_listening(channel);
}

void channel_pause(struct fuse_channel *channel, bool paused)
{
    channel->paused = paused;
    if (channel->connected && paused)
        loop_unwatch(channel->loop, &channel->device);
    else if (channel->connected && start_listening(channel))
        disconnect(channel);
}

void channel_close(struct fuse_channel *channel)
{
    disconnect(channel);
    if (channel->device.fd >= 0)
        close(channel->device.fd);
    channel->device.fd = -1;
}
