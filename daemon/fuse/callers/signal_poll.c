#include "daemon/fuse/callers/signal_poll.h"

#include <signal.h>

#include "daemon/fuse/callers/procfs.h"

#define POLL_INTERVAL (250 * MILLISECOND)

/* A short wait is seen through, so that a process's locks are free when it has exited. */
enum {
    INTERVALS_OF_GRACE = 4,
    LOOKS_PER_INTERVAL = 256, /* or one user's waiting threads could keep the loop in /proc */
};

/* Any fatal signal shows as SIGKILL in each thread, until the thread begins to exit; it then gives
 * up its memory before it closes its files. The file `stat` would say so too, but to read that
 * takes a lock that a process holds while exec closes files. */
static bool is_dying(const struct signal_poll *poll)
{
    struct thread_status status;

    if (!thread_status_read(poll->pid, &status, NULL))
        return false;
    return status.pending_signals >> (SIGKILL - 1) & 1 || (poll->even_at_exit && status.is_exiting);
}

static void look_at_callers(struct timer *timer)
{
    struct signal_poller *poller = container_of(timer, struct signal_poller, timer);
    struct list turn;
    unsigned looks = 0;

    list_init(&turn);
    list_splice(&turn, &poller->polls);
    list_for_each (poll, &turn, struct signal_poll, link)
        poll->intervals++;
    for (struct signal_poll *poll;
         looks < LOOKS_PER_INTERVAL && (poll = list_pop(&turn, struct signal_poll, link));) {
        bool is_due = poll->intervals > INTERVALS_OF_GRACE;
        looks += is_due;
        if (is_due && is_dying(poll))
            poll->dying(poll);
        else
            signal_poll_start(poller, poll);
    }

    /* Callers that had no look go first next time. */
    list_splice(&turn, &poller->polls);
    list_splice(&poller->polls, &turn);
    if (!list_empty(&poller->polls))
        timer_start_within(poller->clock, timer, POLL_INTERVAL);
}

void signal_poll_start(struct signal_poller *poller, struct signal_poll *poll)
{
    list_move_to_end(&poller->polls, &poll->link);
    timer_start_within(poller->clock, &poller->timer, POLL_INTERVAL);
}

void signal_poller_init(struct signal_poller *poller, struct clock *clock)
{
    *poller = (struct signal_poller){.clock = clock, .timer.fire = look_at_callers};
    list_init(&poller->polls);
}

void signal_poller_close(struct signal_poller *poller)
{
    timer_stop(&poller->timer);
}
