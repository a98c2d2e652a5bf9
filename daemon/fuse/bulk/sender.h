/* The thread that has sent a batch, as /proc shows it. These functions are for a worker.
 *
 * The thread sleeps in its ioctl until the reply, so its credentials cannot change meanwhile. Its
 * descriptors can, but whatever they refer to is something that it has.
 */
#pragma once

#include <linux/fuse.h>

#include "fs/bulk/bulk.h"

/* Opens what a descriptor of the thread refers to, with O_PATH, which asks no filesystem anything.
 * Returns the new descriptor or a negative errno. */
int sender_open(pid_t thread, int descriptor);

/* `directory` is the thread's descriptor of the inode that the request is about, on the filesystem
 * `dev`. Returns -EOPNOTSUPP if anything that `caller` cannot express may restrict the thread.
 * `caller` starts out zero, and is to be freed in any case. */
int sender_identify(const struct fuse_in_header *header, dev_t dev, int directory, bool changes,
                    struct bulk_caller *caller);

void sender_free(struct bulk_caller *caller);
