/* Virtual time for simulations. One timeline carries any number of clocks, one for each node
 * and each simulated part. Time moves only when no timer is due, and then jumps to the next
 * deadline, so a run depends on nothing but its seed. */
#pragma once

#include "base/clock.h"
#include "tests/support/random.h"

struct sim_time {
    uint64_t now;
    struct random random; /* seeds the clocks, and picks among those due at once */
    struct list clocks;
    struct sim_clock *running; /* whose timers are firing, or fired last */
};

struct sim_clock {
    struct clock clock;
    int64_t wall_skew; /* nanoseconds by which the wall clock is ahead */
    bool frozen;       /* as under SIGSTOP: time goes on, but no timer fires */

    struct sim_time *time;
    struct list link;
    struct random random;
};

void sim_time_init(struct sim_time *time, uint64_t seed);

/* Fires the timers of one clock, the next to have any due. If none is due by `limit`, returns
 * false with the time moved there, unless that is NEVER. */
bool sim_time_step(struct sim_time *time, uint64_t limit);

/* Steps through `duration`. With 0, runs only what needs no time to pass. */
void sim_time_run(struct sim_time *time, uint64_t duration);

/* Steps until `*flag` is set, for `patience` at most, and returns it. */
bool sim_time_await(struct sim_time *time, const bool *flag, uint64_t patience);

void sim_clock_init(struct sim_clock *clock, struct sim_time *time);

/* Disarms its remaining timers, which must still exist. May be called from one of them. */
void sim_clock_destroy(struct sim_clock *clock);
