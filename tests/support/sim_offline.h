/* mkfs and fsck on a simulated disk. Whatever else runs on the timeline goes on meanwhile. */
#pragma once

#include "fsck/fsck.h"
#include "mkfs/mkfs.h"
#include "tests/support/sim_clock.h"
#include "tests/support/sim_disk.h"

struct sim_offline {
    struct offline offline;
    struct sim_clock clock;
    struct sim_port *port;
    int commands_left;
};

void sim_offline_open(struct sim_offline *sim, struct sim_time *time, struct sim_disk *disk);
void sim_offline_close(struct sim_offline *sim);

/* After so many writes and flushes, the rest fail. */
void sim_offline_fail_after(struct sim_offline *sim, int commands);
uint64_t sim_offline_writes(const struct sim_offline *sim);

/* Each step of mkfs in turn. `super` receives the new superblock. */
int mkfs_format(struct offline *offline, const struct mkfs_options *options,
                struct disk_super *super);
int sim_mkfs(struct sim_time *time, struct sim_disk *disk, const struct mkfs_options *options,
             struct disk_super *super);

/* Checks without writing, and prints each problem. */
int sim_check(struct sim_time *time, struct sim_disk *disk, struct fsck_result *result);

/* The same, returning the number of problems or a negative errno. */
int64_t sim_fsck(struct sim_time *time, struct sim_disk *disk);
