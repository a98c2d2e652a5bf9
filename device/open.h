/* Opens the real device that a user named. */
#pragma once

#include "base/loop.h"
#include "device/device.h"

enum {
    DEFAULT_DISK_TIMEOUT = 300 /* seconds */
};

struct device_options {
    bool read_only;
    const char *initiator;   /* iSCSI name; NULL for the host's own */
    const char *credentials; /* a file with CHAP secrets; NULL to look in the environment */
    unsigned timeout;        /* seconds to wait for a silent iSCSI target; 0 for 300 */
};

/* A URL may hold a secret until device_open has accepted it: show only `device->name`. */
bool device_is_url(const char *name);

/* `name` is a block device, a tag (tags.h), an image file or iscsi://host[:port]/iqn/lun. Blocks
 * until the device is ready, for a bounded time. Logs the cause of a failure. A device does not
 * survive a fork, and an iSCSI one has the process ignore SIGPIPE. Commands fail with -ENOLINK once
 * the mount is fenced. */
int device_open(struct loop *loop, const char *name, const struct device_options *options,
                struct device **device);
