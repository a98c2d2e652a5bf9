/* The directory that a volume is mounted on. Each function logs the cause of its failure. */
#pragma once

#include "control/mount_options.h"
#include "control/mounts.h"

enum {
    MOUNTPOINT_SERVED = 1
};

/* Finds the directory and makes way: waits for daemons that are leaving it or the device, and
 * removes a mount that no longer works. Returns MOUNTPOINT_SERVED if no new daemon is needed: the
 * device's mount there has rejoined after a failure, or the directory has been attached to a daemon
 * that was serving the device in other mount namespaces only. */
int mountpoint_prepare(const char *directory, const char *device,
                       const struct mount_options *options, struct place *place);

/* Mounts the connection `fuse_fd`, and updates `place`. */
int mountpoint_attach(struct place *place, const char *device, int fuse_fd,
                      const struct mount_options *options);

/* Call after the answer to the kernel's INIT, which can only lower the readahead size. */
void mountpoint_raise_readahead(const struct place *place);

/* Detaches the mount, if it is still there. Not on the loop's thread: the kernel waits for the
 * daemon to answer the end of a fuseblk mount. */
void mountpoint_detach(const struct place *place);
