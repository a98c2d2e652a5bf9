/* The mount options that can change while a volume is mounted. */
#pragma once

#include "fs/fs.h"

struct fs_options {
    bool read_only;
    bool noatime, nodiratime;
    bool strictatime;      /* every read sets the access time */
    bool discard;          /* freed blocks are trimmed in the background */
    bool errors_read_only; /* damage makes the mount read-only */
    uint64_t commit_interval;
};

/* Overrides what struct fs_config says of the same. A mount that turns read-only refuses changes,
 * but still writes back, and frees the files that were removed. */
void fs_set_options(struct fs *fs, const struct fs_options *options);
