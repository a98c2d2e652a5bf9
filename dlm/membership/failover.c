#include "dlm/membership/failover.h"

/* A split heals in steps. Members that come back a little after quorum does are not evicted. */
#define HEALING_TIMEOUT (3 * SECOND)

/* Allows for clocks' rates, and for the sides of a split learning of it at different times. */
#define LEASE_MARGIN (100 * MILLISECOND)

/* Any change of corosync's ring suspends quorum for a moment. In a longer time, the other side may
 * have gained members to acknowledge its heartbeats. */
#define BRIEF_QUORUM_LOSS SECOND

enum {
    FIRST_EXPLANATION = 2, /* heartbeats into a stall */
    EXPLANATION_INTERVAL = 30,
};

static struct member *find_member(struct failover *failover, uint64_t incarnation)
{
    return membership_find(&failover->epoch->membership, incarnation);
}

static bool needs_recovery(const struct member *member)
{
    return !member->present && !member->parked_at && !member->parking;
}

static bool learn_state(struct failover *failover, struct member *member, enum member_state state)
{
    if (state <= member->state)
        return false;
    if (member->state == MEMBER_LIVE)
        member->dead_since = endpoint_now(failover->endpoint);
    member->state = state;
    return true;
}

static void announce_state(struct failover *failover, struct member *member,
                           enum member_state state)
{
    if (!member || member->present || !learn_state(failover, member, state))
        return;

    struct writer *change = epoch_change(failover->epoch, CHANGE_STATE);
    put_number(change, member->incarnation);
    put_number(change, state);
    settle_soon(failover->endpoint);
}

void failover_apply_state(struct failover *failover, struct reader *reader)
{
    struct member *member = find_member(failover, take_number(reader, UINT64_MAX));
    enum member_state state = take_number(reader, MEMBER_RECOVERED);

    if (member && reader_expect(reader, !member->present))
        learn_state(failover, member, state);
}

void failover_apply_succession(struct failover *failover, struct reader *reader)
{
    struct member *member = find_member(failover, take_number(reader, UINT64_MAX));

    if (member && !member->present && !member->succeeded_at)
        member->succeeded_at = endpoint_now(failover->endpoint);
}

/* A lease needs another member's acknowledgement. If all the others have stayed with us, we have
 * received whichever heartbeat they acknowledged. */
static void note_last_heartbeat(struct failover *failover, const struct member *member)
{
    const struct epoch *epoch = failover->epoch;
    const struct peer *peer = peers_find(epoch->peers, member->address);
    bool alone = peer && epoch->id && epoch->membership.protocol >= DLM_PROTOCOL_2;

    membership_for_each (other, &epoch->membership)
        alone &= !needs_recovery(other);
    failover->left_alone = alone ? member->incarnation : 0;
    failover->last_heard = alone ? MAX(peer->heartbeat_at, failover->resumed_at) : 0;
}

/* The end of a process counts only if the member was present until then. An absent member may have
 * fenced us meanwhile, and taken locks that we know nothing of. */
void failover_departed(struct failover *failover, const struct departure *departure)
{
    struct member *member =
        membership_find_present(&failover->epoch->membership, departure->address);

    if (!member)
        return;
    note_last_heartbeat(failover, member);
    member->present = false;
    if (departure->ended)
        learn_state(failover, member, MEMBER_STOPPED);
    log_warning("node %u %s", member->address.node,
                departure->ended ? "has stopped without unmounting" : "is unreachable");
}

void failover_quorum_changed(struct failover *failover)
{
    uint64_t now = endpoint_now(failover->endpoint);

    if (!failover->endpoint->quorate) {
        failover->quorum_lost_at = now;
        return;
    }
    failover->quorate_since = now;
    if (!failover->quorum_lost_at)
        return;
    if (now - failover->quorum_lost_at > BRIEF_QUORUM_LOSS)
        failover->left_alone = 0;

    /* A member of protocol 1 resumes renewing its lease after a fixed wait, whatever the token. */
    uint64_t longest =
        failover->epoch->membership.protocol == DLM_PROTOCOL_1
            ? HEALING_TIMEOUT
            : transport_timeout(failover->endpoint->config.transport, HEALING_TIMEOUT);
    failover->evict_after =
        MAX(failover->evict_after, now + MIN(now - failover->quorum_lost_at, longest));
}

void failover_resume(struct failover *failover, const struct membership *old)
{
    failover->resumed_at = endpoint_now(failover->endpoint);
    membership_for_each (member, &failover->epoch->membership) {
        const struct member *known = membership_find(old, member->incarnation);
        member->dead_since = endpoint_now(failover->endpoint);
        if (!failover->endpoint->established || !known || known->state == MEMBER_LIVE)
            continue;
        announce_state(failover, member, known->state);
        member->dead_since = known->dead_since;
    }
}

void dlm_fenced(struct dlm *dlm, uint64_t incarnation)
{
    announce_state(dlm->failover, find_member(dlm->failover, incarnation), MEMBER_STOPPED);
}

void dlm_recovered(struct dlm *dlm, uint64_t incarnation)
{
    if (dlm->failover->recovering == incarnation)
        dlm->failover->recovering = 0;
    announce_state(dlm->failover, find_member(dlm->failover, incarnation), MEMBER_RECOVERED);
    settle_soon(dlm->endpoint);
}

static uint64_t caches_expire(const struct failover *failover, const struct member *member)
{
    bool left_alone = failover->left_alone == member->incarnation && failover->endpoint->quorate;
    uint64_t renewed_until =
        left_alone ? failover->last_heard : MAX(member->dead_since, failover->quorate_since);
    uint64_t silent_from =
        MIN(renewed_until + LEASE, member->succeeded_at ? member->succeeded_at : NEVER);

    return silent_from + DLM_CACHE_GRACE + LEASE_MARGIN;
}

uint64_t dlm_caches_expire(struct dlm *dlm, uint64_t incarnation)
{
    const struct member *member = find_member(dlm->failover, incarnation);
    return member ? caches_expire(dlm->failover, member) : 0;
}

/* The absent member in the earliest state, which is the one that holds up the most. */
static const struct member *most_pressing(const struct failover *failover)
{
    const struct member *found = NULL;

    membership_for_each (member, &failover->epoch->membership)
        if (needs_recovery(member) && (!found || member->state < found->state))
            found = member;
    return found;
}

/* Called only when all dead members are fenced, for one may have been replaying another's journal.
 */
static void remove_recovered(struct failover *failover)
{
    membership_for_each (member, &failover->epoch->membership) {
        uint64_t due = caches_expire(failover, member);
        if (!needs_recovery(member) || member->removing)
            continue;
        if (endpoint_now(failover->endpoint) < due) {
            settle_at(failover->endpoint, due);
            continue;
        }
        member->removing = true;
        put_number(epoch_change(failover->epoch, CHANGE_REMOVE), member->incarnation);
    }
}

void failover_settle(struct failover *failover)
{
    struct endpoint *endpoint = failover->endpoint;
    const struct member *member = most_pressing(failover);
    const struct member *coordinator = membership_coordinator(&failover->epoch->membership);

    if (!member || !failover->epoch->id || endpoint->phase != PHASE_JOINED || !endpoint->quorate ||
        !coordinator || coordinator->incarnation != endpoint->config.incarnation)
        return;
    if (member->state == MEMBER_LIVE) {
        if (endpoint_now(endpoint) < failover->evict_after) {
            settle_at(endpoint, failover->evict_after);
            return;
        }
        membership_for_each (other, &failover->epoch->membership)
            announce_state(failover, other, MEMBER_EVICTED); /* unless it is present */
    }
    if (failover->recovering)
        return;
    if (member->state == MEMBER_RECOVERED) {
        remove_recovered(failover);
        return;
    }
    failover->recovering = member->incarnation;
    endpoint->config.events->recover(endpoint->config.context, member->incarnation,
                                     member->address.node);
}

void failover_explain_stall(struct failover *failover)
{
    const struct member *member = most_pressing(failover);
    const struct member *coordinator = membership_coordinator(&failover->epoch->membership);
    bool waits_for_member = coordinator && member && member->state != MEMBER_RECOVERED;
    bool quorate = failover->endpoint->quorate;

    if (quorate && failover->has_missed_quorum)
        log_notice("the cluster has quorum again");
    failover->has_missed_quorum &= !quorate;
    if (quorate && !waits_for_member) {
        failover->stalled_beats = 0;
        return;
    }
    if (++failover->stalled_beats % EXPLANATION_INTERVAL != FIRST_EXPLANATION)
        return;
    failover->has_missed_quorum = !quorate;
    if (!quorate)
        log_warning("waiting for the cluster to regain quorum");
    else if (member->state < MEMBER_STOPPED)
        log_warning("new locks wait until node %u has fenced node %u", coordinator->address.node,
                    member->address.node);
    else
        log_warning("the locks of node %u wait until node %u has recovered it",
                    member->address.node, coordinator->address.node);
}
