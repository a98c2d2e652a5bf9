/* The seam for time and randomness, with the timers that run on it. The core reads no other
 * clock and draws no other random number, so a simulation replays from its seed. */
#pragma once

#include <time.h>

#include "base/list.h"

/* Durations and monotonic times are nanoseconds. */
#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)
#define NEVER UINT64_MAX

struct clock;

struct clock_ops {
    uint64_t (*now)(struct clock *clock); /* monotonic; goes on while the process is stopped */
    struct timespec (*wall)(struct clock *clock);
    uint64_t (*random)(struct clock *clock);
};

struct clock {
    const struct clock_ops *ops;
    struct list timers; /* soonest first, and in order of arming among equals */
};

struct timer {
    struct list link;
    uint64_t deadline;
    void (*fire)(struct timer *timer);
};

static inline uint64_t clock_now(struct clock *clock)
{
    return clock->ops->now(clock);
}

static inline struct timespec clock_wall(struct clock *clock)
{
    return clock->ops->wall(clock);
}

static inline bool time_is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec < b.tv_sec || (a.tv_sec == b.tv_sec && a.tv_nsec < b.tv_nsec);
}

static inline uint64_t clock_random(struct clock *clock)
{
    return clock->ops->random(clock);
}

void clock_init(struct clock *clock, const struct clock_ops *ops);

/* For whoever drives the clock. A timer armed by one that fires waits for the next call. */
uint64_t clock_next_deadline(const struct clock *clock);
void clock_fire_due(struct clock *clock);

/* Arms the timer, whose `fire` is set, in place of any earlier deadline. A delay of 0 defers
 * work until the current callback has returned. */
void timer_start(struct clock *clock, struct timer *timer, uint64_t delay);

/* The same, unless the timer would fire sooner as it is. */
void timer_start_within(struct clock *clock, struct timer *timer, uint64_t delay);

static inline void timer_stop(struct timer *timer)
{
    list_remove(&timer->link);
}

static inline bool timer_armed(const struct timer *timer)
{
    return list_linked(&timer->link);
}
