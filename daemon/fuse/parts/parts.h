/* The parts of the front, for the files that put them together. */
#pragma once

#include "daemon/fuse/channel.h"
#include "daemon/fuse/handlers/handlers.h"

/* Each part uses only parts that come before it. */
struct front {
    struct saved_state saved;
    struct kcache kcache;
    struct handlers handlers;
    struct fuse_channel channel;
    bool is_fuseblk;
    unsigned files_flushing;     /* for a freeze */
    uint32_t next_to_invalidate; /* takeover.c: the index of a vnode, or 0 */
};

/* rejoin.c: takes stock once the volume has gone, in this process or in a predecessor. */
void front_assess(struct front *front, bool quiescent);
