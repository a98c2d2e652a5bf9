/* For a mount that has the volume to itself, on a device that offers no fencing. It claims a
 * block device exclusively, which shuts out this host's other mounts and proves that the earlier
 * ones have ended. About other hosts it takes the caller's word. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "disk/aio.h"
#include "disk/fences.h"

/* A daemon that is leaving, or udev, may hold the device for a moment. */
#define CLAIM_PATIENCE (5 * SECOND)
#define CLAIM_INTERVAL (50 * MILLISECOND)

struct alone_fence {
    struct fence_base base;
    struct device *device;
    int claim_fd;
    struct timer retry;
    uint64_t deadline;
};

static struct alone_fence *alone_of(struct fence *fence)
{
    return container_of(fence, struct alone_fence, base.fence);
}

static int claim(struct alone_fence *alone)
{
    int fd = aio_device_fd(alone->device);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) || !S_ISBLK(status.st_mode))
        return 0;
    char *path = xformat("/proc/self/fd/%d", fd);
    alone->claim_fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);
    int err = alone->claim_fd < 0 ? -errno : 0;
    free(path);
    return err;
}

static void try_claim(struct timer *timer)
{
    struct alone_fence *alone = container_of(timer, struct alone_fence, retry);
    int err = claim(alone);

    if (err == -EBUSY && clock_now(alone->base.clock) < alone->deadline) {
        timer_start(alone->base.clock, timer, CLAIM_INTERVAL);
        return;
    }
    errno = -err;
    if (err == -EBUSY)
        log_error("%s is in use on this host", alone->device->name);
    else if (err)
        log_error("cannot open %s exclusively: %m", alone->device->name);
    fence_reply(&alone->base, err);
}

static void release_claim(struct alone_fence *alone)
{
    if (alone->claim_fd >= 0)
        close(alone->claim_fd);
    alone->claim_fd = -1;
}

static void enroll(struct fence *fence, uint64_t incarnation, fence_done *done, void *context)
{
    struct alone_fence *alone = alone_of(fence);

    fence_begin(&alone->base, done, context);
    alone->deadline = clock_now(alone->base.clock) + CLAIM_PATIENCE;
    try_claim(&alone->retry);
}

static void expel(struct fence *fence, const struct fence_target *target, fence_done *done,
                  void *context)
{
    fence_begin(&alone_of(fence)->base, done, context);
    fence_reply(&alone_of(fence)->base, 0);
}

static void withdraw(struct fence *fence, fence_done *done, void *context)
{
    release_claim(alone_of(fence));
    fence_skip_withdraw(fence, done, context);
}

static void close_fence(struct fence *fence)
{
    struct alone_fence *alone = alone_of(fence);

    timer_stop(&alone->retry);
    timer_stop(&alone->base.reply);
    release_claim(alone);
    free(alone);
}

struct fence *alone_fence_open(struct loop *loop, struct device *device)
{
    static const struct fence_ops ops = {enroll, expel, withdraw, NULL, close_fence};
    struct alone_fence *alone = xalloc(sizeof(*alone));

    fence_base_init(&alone->base, loop, &ops, "none (single node)");
    alone->device = device;
    alone->claim_fd = -1;
    alone->retry.fire = try_claim;
    return &alone->base.fence;
}
