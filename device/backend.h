/* What the real devices share: splitting commands and reporting their results. */
#pragma once

#include "base/clock.h"
#include "device/device.h"

/* A dead node's locks stay taken for 3.6 s in any case, and this default leaves the rest of that
 * time for a flush and a replay. */
#define DEFAULT_WRITE_DRAIN (2500 * MILLISECOND)

/* Sets the device's size and sectors, or refuses sectors that a volume cannot use. */
int device_set_geometry(struct device *device, uint64_t size, uint32_t sector_size,
                        uint32_t physical_sector_size);

/* For IO_MEASURE. */
void device_raise_size(struct device *device, uint64_t size);

/* A new array, to be freed, of the segments that hold `length` bytes of `io` from `skip` on. */
struct iovec *io_slice(const struct io *io, size_t skip, size_t length, unsigned *count);

/* Commands that are over, on their way to their `done`. A `done` may close the device, so the
 * device calls nothing back from where it still has work to do. */
struct outbox {
    struct clock *clock;
    struct device *device;
    struct list finished;
    struct timer timer;
    struct list awaiting_space; /* writes that a full disk has refused, to be sent again */
    struct timer resend;
    bool *closed;         /* while callbacks run */
    uint64_t quiet_until; /* a failing disk must not flood the log */
};

void outbox_init(struct outbox *outbox, struct clock *clock, struct device *device);
void outbox_destroy(struct outbox *outbox); /* calls nothing back */

/* After -ENOSPC, this may submit the command again instead: see `full_timeout`. */
void outbox_post(struct outbox *outbox, struct io *io, int err);

/* Logs why `io` failed, unless another failure was logged within the last second. */
void outbox_log_failure(struct outbox *outbox, const struct io *io, const char *cause);
