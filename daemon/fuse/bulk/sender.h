/* The thread that has sent a batch or asked for a clone, as /proc shows it. These functions are for
 * a worker.
 *
 * The thread sleeps in its ioctl until the reply, so its credentials cannot change meanwhile. Its
 * descriptors can, but whatever they refer to is something that it has.
 */
#pragma once

#include <linux/fuse.h>

#include "fs/clone/clone.h"

/* Opens what a descriptor of the thread refers to, with O_PATH, which asks no filesystem anything.
 * Returns the new descriptor or a negative errno. */
int sender_open(pid_t thread, int descriptor);

/* `directory` is the thread's descriptor of the inode that the request is about, on the filesystem
 * `dev`. Returns -EOPNOTSUPP if anything that `caller` cannot express may restrict the thread.
 * `caller` starts out zero, and is to be freed in any case. */
int sender_identify(const struct fuse_in_header *header, dev_t dev, int directory, bool changes,
                    struct bulk_caller *caller);

void sender_free(struct bulk_caller *caller);

struct cloner {
    struct clone_caller caller;
    uint64_t destination; /* a FUSE node id */
    char *mount_point;    /* the path of one that lies below the source, or NULL */
};

/* Like sender_identify, with descriptors of a clone's two ends. For a regular file `source` is -1,
 * and any thread will do, since the kernel checks its permissions. */
int sender_identify_cloner(const struct fuse_in_header *header, dev_t dev, int source,
                           int destination, struct cloner *cloner);

void sender_free_cloner(struct cloner *cloner);
