/* The FUSE device: reading the kernel's requests from it, and passing them to their handlers. */
#pragma once

#include "daemon/fuse/busy_poll.h"
#include "daemon/fuse/front.h"

struct handlers;

struct fuse_channel {
    struct loop *loop;
    struct handlers *handlers;
    struct watch device;
    bool connected, paused;
    uint64_t flags; /* as INIT settled them */
    struct busy_poll poll;
    uint64_t counts[FRONT_OPCODES];
};

/* These log the cause of a failure. channel_close follows in either case. */
int channel_open(struct fuse_channel *channel, struct loop *loop, struct handlers *handlers);
int channel_connect(struct fuse_channel *channel); /* once the device has been mounted */
int channel_take_over(struct fuse_channel *channel, int fd, uint64_t flags); /* or this instead */

/* A channel that is paused reads nothing. */
void channel_pause(struct fuse_channel *channel, bool paused);

/* Serves the requests that the kernel has queued. Not from within a handler. */
void channel_serve_queued(struct fuse_channel *channel);

void channel_close(struct fuse_channel *channel);
