#include "dlm/membership/heartbeat.h"

#include <string.h>

#define FENCING_TIMEOUT (5 * SECOND)
#define FENCING_TIME                                                                               \
    (2 * SECOND) /* the part of that timeout that is left once fencing can begin                   \
                  */

static bool lease_is_short(const struct net_heartbeat *heartbeat)
{
    return heartbeat->lease_end < endpoint_now(heartbeat->endpoint) + LEASE / 2;
}

uint64_t dlm_lease_end(const struct dlm *dlm)
{
    return dlm->endpoint->phase == PHASE_OUT ? 0 : dlm->heartbeat->lease_end;
}

bool dlm_lease_valid(struct dlm *dlm)
{
    uint64_t end = dlm_lease_end(dlm);

    return end == NEVER || endpoint_now(dlm->endpoint) < end;
}

/* ---- Sending */

static void make_due(struct net_heartbeat *heartbeat)
{
    timer_stop(&heartbeat->timer);
    heartbeat->due = true;
}

static void on_interval(struct timer *timer)
{
    struct net_heartbeat *heartbeat = container_of(timer, struct net_heartbeat, timer);

    heartbeat->due = true;
    settle_soon(heartbeat->endpoint);
}

void net_heartbeat_start(struct net_heartbeat *heartbeat)
{
    heartbeat->timer.fire = on_interval;
    if (heartbeat->endpoint->config.transport->standalone)
        heartbeat->lease_end = NEVER;
    else
        timer_start(heartbeat->endpoint->config.clock, &heartbeat->timer, HEARTBEAT_INTERVAL);
}

void net_heartbeat_stop(struct net_heartbeat *heartbeat)
{
    timer_stop(&heartbeat->timer);
}

void net_heartbeat_resume(struct net_heartbeat *heartbeat)
{
    memset(heartbeat->recent, 0, sizeof(heartbeat->recent));
    if (!heartbeat->in_flight && lease_is_short(heartbeat))
        make_due(heartbeat);
}

void net_heartbeat_flush(struct net_heartbeat *heartbeat)
{
    bool due = heartbeat->due;

    if (due) {
        heartbeat->due = false;
        heartbeat->in_flight = true;
        heartbeat->sent_at = endpoint_now(heartbeat->endpoint);
    }
    epoch_flush(heartbeat->epoch, due, due && lease_is_short(heartbeat));
}

/* ---- Receiving */

static void receive_own(struct net_heartbeat *heartbeat, bool applied)
{
    struct sent_heartbeat *recent = heartbeat->recent;

    if (!heartbeat->in_flight || heartbeat->endpoint->phase == PHASE_OUT)
        return;
    heartbeat->in_flight = false;
    if (applied) {
        memmove(recent + 1, recent, sizeof(heartbeat->recent) - sizeof(*recent));
        *recent = (struct sent_heartbeat){heartbeat->sent_at, heartbeat->epoch->position};
    }

    /* A heartbeat that missed the epoch, or was long on its way, has done little for the lease. */
    uint64_t age = endpoint_now(heartbeat->endpoint) - heartbeat->sent_at;
    if (heartbeat->epoch->id && (!applied || age > LEASE / 2) && lease_is_short(heartbeat)) {
        heartbeat->due = true;
        if (age < HEARTBEAT_INTERVAL)
            return;
    } else {
        timer_start(heartbeat->endpoint->config.clock, &heartbeat->timer, HEARTBEAT_INTERVAL);
    }
    peers_count_silence(heartbeat->epoch->peers);
    failover_explain_stall(heartbeat->failover);
}

void net_heartbeat_receive(struct net_heartbeat *heartbeat, struct peer *sender,
                           enum message_kind kind, bool applied)
{
    /* corosync's token is moving anyway, so a heartbeat that is half due joins the burst. */
    if (applied && timer_armed(&heartbeat->timer) &&
        heartbeat->timer.deadline <= endpoint_now(heartbeat->endpoint) + HEARTBEAT_INTERVAL / 2)
        make_due(heartbeat);
    if (kind != MESSAGE_HEARTBEAT)
        return;
    if (peers_note_heartbeat(heartbeat->epoch->peers, sender))
        epoch_owe_ack(heartbeat->epoch);
    if (endpoint_is_self(heartbeat->endpoint, sender->address))
        receive_own(heartbeat, applied);
}

/* ---- The lease */

static bool is_confirmed(const struct net_heartbeat *heartbeat, const struct sent_heartbeat *sent)
{
    const struct failover *failover = heartbeat->failover;
    uint64_t calm_since = MAX(failover->resumed_at, failover->quorate_since);
    uint64_t fenced_by = MAX(calm_since + FENCING_TIMEOUT, failover->evict_after + FENCING_TIME);
    size_t voters = 0, votes = 0;

    membership_for_each (member, &heartbeat->epoch->membership) {
        if (member->state >= MEMBER_STOPPED)
            continue;
        if (!member->present && sent->sent_at < fenced_by)
            return false;
        voters++;
        votes += member->index == heartbeat->epoch->self || member->acknowledged >= sent->position;
    }
    return 2 * votes > voters;
}

static void renew_lease(struct net_heartbeat *heartbeat)
{
    const struct endpoint *endpoint = heartbeat->endpoint;

    for (size_t i = 0; i < ARRAY_SIZE(heartbeat->recent) && heartbeat->recent[i].position; i++) {
        uint64_t old_end = heartbeat->lease_end, end = heartbeat->recent[i].sent_at + LEASE;
        if (end <= old_end || !is_confirmed(heartbeat, &heartbeat->recent[i]))
            continue;

        heartbeat->lease_end = end;
        uint64_t now = endpoint_now(endpoint);
        if (endpoint->phase == PHASE_JOINED && old_end <= now && now < end)
            endpoint->config.events->lease_renewed(endpoint->config.context);
        return;
    }
}

void net_heartbeat_settle(struct net_heartbeat *heartbeat)
{
    if (!heartbeat->epoch->id || !heartbeat->endpoint->quorate)
        return;
    renew_lease(heartbeat);

    /* An ack may fail to come, so a lease that is half gone calls for one urgent heartbeat. */
    if (heartbeat->in_flight || heartbeat->lease_end == NEVER ||
        heartbeat->lease_end < heartbeat->sent_at + LEASE / 2)
        return;
    if (lease_is_short(heartbeat))
        make_due(heartbeat);
    else
        settle_at(heartbeat->endpoint, heartbeat->lease_end - LEASE / 2 + 1);
}
