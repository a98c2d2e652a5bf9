#include "daemon/fuse/busy_poll.h"

#include <sched.h>
#include <unistd.h>

#define POLL_TIME (50 * MICROSECOND)

/* A yield that lasts this long shows that others want the core, and a sleeper would have been
 * woken ahead of them. Time lost so is a debt, which takes BACK_OFF_FACTOR times as long to pay
 * off. Polling stops while there is more debt than a passing disturbance leaves. */
#define BUSY_YIELD (500 * MICROSECOND)
#define TOLERATED_DEBT (300 * MILLISECOND)

enum {
    BACK_OFF_FACTOR = 20,

    /* Undisturbed polling pays so much more off. Otherwise the bursts of work that a write-back
     * causes, in the disk's driver or in a target on this host, would keep polling stopped. */
    REBATE_FACTOR = 3,
};

void busy_poll_init(struct busy_poll *poll, struct clock *clock)
{
    *poll = (struct busy_poll){.clock = clock, .one_core = sysconf(_SC_NPROCESSORS_ONLN) == 1};
}

void busy_poll_renew(struct busy_poll *poll, uint64_t now)
{
    poll->until = poll->one_core ? NEVER : now + POLL_TIME;
}

static void account(struct busy_poll *poll, uint64_t start, uint64_t end)
{
    uint64_t rebate = MIN(end - poll->last_yield, 2 * BUSY_YIELD) * REBATE_FACTOR;

    if (end - start > BUSY_YIELD)
        poll->in_debt_until =
            MAX(poll->in_debt_until, start) + MIN((end - start) * BACK_OFF_FACTOR, TOLERATED_DEBT);
    else
        poll->in_debt_until -= MIN(poll->in_debt_until, rebate);
    poll->last_yield = end;
}

bool busy_poll_continue(struct busy_poll *poll)
{
    uint64_t now = clock_now(poll->clock);

    if (now >= poll->until || poll->in_debt_until > now + TOLERATED_DEBT)
        return false;
    if (poll->one_core)
        poll->until = 0;
    sched_yield(); /* the client may be waiting for this very core */
    account(poll, now, clock_now(poll->clock));
    return true;
}
