/* Polling for the next request, which mostly comes sooner than a sleeping thread wakes on another
 * core. Polling pays only on an idle core, so it stops when others want this one.
 *
 * With only one core, polling is a single yield after each request. The client then runs until it
 * waits for its next answer, which spares the daemon a sleep and the client a wake-up call. */
#pragma once

#include "base/clock.h"

struct busy_poll {
    struct clock *clock;
    uint64_t until, in_debt_until, last_yield;
    bool one_core;
};

void busy_poll_init(struct busy_poll *poll, struct clock *clock);

/* A request has been served. */
void busy_poll_renew(struct busy_poll *poll, uint64_t now);

/* Returns true, after yielding the core, if the caller should look for work and not sleep. */
bool busy_poll_continue(struct busy_poll *poll);
