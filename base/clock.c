#include "base/clock.h"

void clock_init(struct clock *clock, const struct clock_ops *ops)
{
    clock->ops = ops;
    list_init(&clock->timers);
}

uint64_t clock_next_deadline(const struct clock *clock)
{
    const struct timer *first = list_first(&clock->timers, struct timer, link);
    return first ? first->deadline : NEVER;
}

void clock_fire_due(struct clock *clock)
{
    uint64_t now = clock_now(clock);
    struct list due;

    list_init(&due);
    while (clock_next_deadline(clock) <= now)
        list_move_to_end(&due, clock->timers.next);
    for (struct timer *timer; (timer = list_pop(&due, struct timer, link));)
        timer->fire(timer);
}

static void arm(struct clock *clock, struct timer *timer, uint64_t deadline)
{
    struct list *position = &clock->timers;

    timer_stop(timer);
    timer->deadline = deadline;
    list_for_each (other, &clock->timers, struct timer, link) {
        if (other->deadline > deadline) {
            position = &other->link;
            break;
        }
    }
    list_insert_before(position, &timer->link);
}

void timer_start(struct clock *clock, struct timer *timer, uint64_t delay)
{
    arm(clock, timer, clock_now(clock) + delay);
}

void timer_start_within(struct clock *clock, struct timer *timer, uint64_t delay)
{
    uint64_t deadline = clock_now(clock) + delay;
    if (!timer_armed(timer) || deadline < timer->deadline)
        arm(clock, timer, deadline);
}
