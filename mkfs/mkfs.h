/* Making a volume. Every function logs the cause of a failure. */
#pragma once

#include "format/run.h"
#include "volume/offline.h"

/* Zero or NULL chooses the default. */
struct mkfs_options {
    uint64_t bytes; /* of the device, from its start */
    uint64_t slots, inode_size, journal_bytes;
    uint64_t features; /* incompat bits; every release can mount a volume with none */
    const char *label;
    const uint8_t *uuid;
    uint32_t uid, gid; /* of the root directory */
    bool local;
    bool force; /* overwrite what the device holds */
};

enum {
    MKFS_JOURNAL_RUNS = 3 /* it may span a superblock copy, or a region's head */
};

struct mkfs_plan {
    struct mkfs_options options; /* with the defaults filled in */
    struct geometry geometry;    /* without the volume's id */
    uint64_t fixed_blocks;
    struct run root_group;
    struct mkfs_slot {
        struct run area, journal[MKFS_JOURNAL_RUNS];
        uint64_t group_goal, window_goal;
    } slots[MAX_SLOTS];
};

/* Checks the options and lays the volume out. Uses only the device's name, size and sector. */
int mkfs_plan(const struct mkfs_options *options, const struct device *device,
              struct mkfs_plan *plan);

/* Refuses a device that is in use or, without `force`, holds something. Writes nothing. */
int mkfs_inspect(struct offline *offline, bool force, struct survey *survey);

/* Fences the crashed mounts of the survey and writes the volume. `super` receives its superblock.
 * A crash leaves the old volume, no volume or the new one. */
int mkfs_write(struct offline *offline, const struct mkfs_plan *plan, struct survey *survey,
               struct disk_super *super);
