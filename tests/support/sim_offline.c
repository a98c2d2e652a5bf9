#include "tests/support/sim_offline.h"

#include <stdio.h>

static void step(void *time)
{
    bool progress = sim_time_step(time, NEVER);
    assert(progress);
}

void sim_offline_open(struct sim_offline *sim, struct sim_time *time, struct sim_disk *disk)
{
    sim_clock_init(&sim->clock, time);
    sim->port = sim_disk_attach(disk, &sim->clock.clock);
    offline_init(&sim->offline, &sim->port->device, &sim->clock.clock, step, time);
    sim->offline.fence = &sim->port->fence;
}

void sim_offline_close(struct sim_offline *sim)
{
    sim->port->fence.ops->close(&sim->port->fence);
    device_close(&sim->port->device);
    sim_clock_destroy(&sim->clock);
}

static int fail_late(void *commands_left, const struct io *io)
{
    return io->type != IO_READ && --*(int *)commands_left < 0 ? -EIO : 0;
}

void sim_offline_fail_after(struct sim_offline *sim, int commands)
{
    sim->commands_left = commands;
    sim->port->fault = fail_late;
    sim->port->fault_context = &sim->commands_left;
}

uint64_t sim_offline_writes(const struct sim_offline *sim)
{
    uint64_t writes = 0;

    for (unsigned purpose = 0; purpose < IO_PURPOSES; purpose++)
        writes += sim->port->device.counts[purpose].writes;
    return writes;
}

int mkfs_format(struct offline *offline, const struct mkfs_options *options,
                struct disk_super *super)
{
    struct mkfs_plan plan;
    struct survey survey;

    TRY(mkfs_plan(options, offline->device, &plan));
    TRY(mkfs_inspect(offline, options->force, &survey));
    return mkfs_write(offline, &plan, &survey, super);
}

int sim_mkfs(struct sim_time *time, struct sim_disk *disk, const struct mkfs_options *options,
             struct disk_super *super)
{
    struct sim_offline sim;

    sim_offline_open(&sim, time, disk);
    int err = mkfs_format(&sim.offline, options, super);
    sim_offline_close(&sim);
    return err;
}

static void print_problem(void *context, enum fsck_finding finding, const char *line)
{
    if (finding == FSCK_PROBLEM)
        fprintf(stderr, "fsck: %s\n", line);
}

int sim_check(struct sim_time *time, struct sim_disk *disk, struct fsck_result *result)
{
    struct sim_offline sim;

    sim_offline_open(&sim, time, disk);
    int err = fsck_run(&sim.offline, &(struct fsck_options){.report = print_problem}, result);
    sim_offline_close(&sim);
    return err;
}

int64_t sim_fsck(struct sim_time *time, struct sim_disk *disk)
{
    struct fsck_result result;
    int err = sim_check(time, disk, &result);

    return err ? err : (int64_t)result.problems;
}
