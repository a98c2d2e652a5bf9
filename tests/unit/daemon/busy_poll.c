/* When polling stops, on a core that is simulated by its sched_yield. */
#include "daemon/fuse/busy_poll.h"

#include <sched.h>

#include "tests/support/unit.h"

#define REQUEST_TIME (10 * MICROSECOND)

static uint64_t now, lost;
static uint64_t burst, gap, next_burst; /* another process wants the core for `burst` at a time */

int sched_yield(void)
{
    if (now >= next_burst) {
        now += burst;
        lost += burst;
        next_burst = now + gap;
    }
    return 0;
}

static uint64_t read_clock(struct clock *clock)
{
    return now;
}

/* Serves requests for 20 s, and returns the percentage of them that were polled for. */
static uint64_t percent_polled(uint64_t burst_time, uint64_t gap_time)
{
    static const struct clock_ops ops = {.now = read_clock};
    struct clock clock = {.ops = &ops};
    struct busy_poll poll = {.clock = &clock};
    uint64_t requests = 0, polled = 0;

    burst = burst_time;
    gap = gap_time;
    for (now = lost = next_burst = 0; now < 20 * SECOND; now += REQUEST_TIME, requests++) {
        busy_poll_renew(&poll, now);
        polled += busy_poll_continue(&poll);
    }
    return 100 * polled / MAX(requests, 1);
}

static void bursts_of_other_work_do_not_stop_it(void)
{
    CHECK_EQUAL(percent_polled(8 * MILLISECOND, 72 * MILLISECOND), 100);
}

static void little_time_is_lost_to_a_process_that_never_sleeps(void)
{
    CHECK(percent_polled(3 * MILLISECOND, 100 * MICROSECOND) <= 1);
    CHECK(lost <= now * 6 / 100);
}

static void one_core_is_yielded_once_for_each_request(void)
{
    static const struct clock_ops ops = {.now = read_clock};
    struct busy_poll poll = {.clock = &(struct clock){.ops = &ops}, .one_core = true};

    next_burst = NEVER;
    CHECK(!busy_poll_continue(&poll));
    busy_poll_renew(&poll, now);
    CHECK(busy_poll_continue(&poll));
    CHECK(!busy_poll_continue(&poll));
}

UNIT_MAIN(TEST(bursts_of_other_work_do_not_stop_it),
          TEST(little_time_is_lost_to_a_process_that_never_sleeps),
          TEST(one_core_is_yielded_once_for_each_request))
