#include "tests/support/sim_clock.h"

#define BOOT_TIME (1000 * SECOND) /* not 0, which code may take for "never yet" */
#define WALL_AT_BOOT (1700000000 * SECOND)

static struct sim_clock *sim_clock_of(struct clock *clock)
{
    return container_of(clock, struct sim_clock, clock);
}

static uint64_t sim_now(struct clock *clock)
{
    return sim_clock_of(clock)->time->now;
}

static struct timespec sim_wall(struct clock *clock)
{
    uint64_t wall = WALL_AT_BOOT + sim_now(clock) + sim_clock_of(clock)->wall_skew;
    return (struct timespec){.tv_sec = wall / SECOND, .tv_nsec = wall % SECOND};
}

static uint64_t sim_random(struct clock *clock)
{
    return random_next(&sim_clock_of(clock)->random);
}

void sim_clock_init(struct sim_clock *clock, struct sim_time *time)
{
    static const struct clock_ops ops = {sim_now, sim_wall, sim_random};

    *clock = (struct sim_clock){.time = time, .random = {random_next(&time->random)}};
    clock_init(&clock->clock, &ops);
    list_append(&time->clocks, &clock->link);
}

void sim_clock_destroy(struct sim_clock *clock)
{
    list_for_each (timer, &clock->clock.timers, struct timer, link)
        timer_stop(timer);
    list_remove(&clock->link);
}

void sim_time_init(struct sim_time *time, uint64_t seed)
{
    *time = (struct sim_time){.now = BOOT_TIME, .random = {seed}};
    list_init(&time->clocks);
}

bool sim_time_step(struct sim_time *time, uint64_t limit)
{
    struct sim_clock *next = NULL;
    uint64_t soonest = NEVER;
    unsigned ties = 0;

    list_for_each (clock, &time->clocks, struct sim_clock, link) {
        uint64_t due = MAX(clock_next_deadline(&clock->clock), time->now);
        if (clock->frozen || due == NEVER || due > soonest)
            continue;
        ties = due == soonest ? ties + 1 : 1;
        soonest = due;
        if (ties == 1 || random_one_in(&time->random, ties))
            next = clock;
    }
    if (!next || soonest > limit) {
        if (limit != NEVER)
            time->now = MAX(time->now, limit);
        return false;
    }
    time->now = soonest;
    time->running = next;
    clock_fire_due(&next->clock);
    return true;
}

void sim_time_run(struct sim_time *time, uint64_t duration)
{
    const bool never = false;
    sim_time_await(time, &never, duration);
}

bool sim_time_await(struct sim_time *time, const bool *flag, uint64_t patience)
{
    uint64_t limit = patience == NEVER ? NEVER : time->now + patience;

    while (!*flag && sim_time_step(time, limit))
        continue;
    return *flag;
}
