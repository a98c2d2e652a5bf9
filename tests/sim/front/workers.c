/* Takes the place of base/workers.c, so that a run depends on nothing but its seed. No job blocks
 * here, since the connection is a socket. */
#include "base/workers.h"

#include <stdlib.h>

#define LONGEST_DELAY (2 * MILLISECOND)

struct workers {
    struct clock *clock;
    struct list jobs;
    struct timer timer;
};

static void run_jobs(struct timer *timer)
{
    struct workers *workers = container_of(timer, struct workers, timer);

    for (struct job *job; (job = list_pop(&workers->jobs, struct job, link));) {
        job->run(job);
        job->done(job);
    }
}

struct workers *workers_create(struct loop *loop, unsigned thread_limit)
{
    struct workers *workers = xalloc(sizeof(*workers));

    *workers = (struct workers){.clock = &loop->clock, .timer.fire = run_jobs};
    list_init(&workers->jobs);
    return workers;
}

void workers_submit(struct workers *workers, struct job *job)
{
    list_append(&workers->jobs, &job->link);
    timer_start_within(workers->clock, &workers->timer,
                       clock_random(workers->clock) % LONGEST_DELAY);
}

void workers_destroy(struct workers *workers)
{
    if (!workers)
        return;
    run_jobs(&workers->timer);
    timer_stop(&workers->timer);
    free(workers);
}
