#include "dlm/members.h"

#include <string.h>

#include "dlm/membership/epoch.h"

#define NOTABLE_SILENCE (2 * SECOND)

enum dlm_protocol dlm_protocol(const struct dlm *dlm)
{
    return dlm->epoch->membership.protocol;
}

uint64_t dlm_old_epochs(const struct dlm *dlm)
{
    return dlm->epoch->old_epochs;
}

bool dlm_is_standalone(const struct dlm *dlm)
{
    return dlm->endpoint->config.transport->standalone;
}

uint32_t dlm_node_id(const struct dlm *dlm)
{
    return dlm->endpoint->config.transport->self.node;
}

bool dlm_knows(const struct dlm *dlm, uint64_t incarnation)
{
    return membership_find(&dlm->epoch->membership, incarnation) != NULL;
}

const char *dlm_host(const struct dlm *dlm, uint64_t incarnation)
{
    const struct member *member = membership_find(&dlm->epoch->membership, incarnation);

    return member ? member->host : "";
}

bool dlm_has_successor(const struct dlm *dlm, uint64_t incarnation, uint32_t node_id,
                       const char *host)
{
    membership_for_each (member, &dlm->epoch->membership)
        if (member->present && member->incarnation != incarnation &&
            member->address.node == node_id && !strcmp(member->host, host))
            return true;
    return false;
}

static enum dlm_node_state node_state(const struct dlm *dlm, const struct member *member)
{
    static const enum dlm_node_state if_absent[] = {
        [MEMBER_LIVE] = DLM_NODE_UNREACHABLE,
        [MEMBER_EVICTED] = DLM_NODE_EVICTED,
        [MEMBER_STOPPED] = DLM_NODE_STOPPED,
        [MEMBER_RECOVERED] = DLM_NODE_RECOVERED,
    };
    const struct peer *peer = peers_find(dlm->peers, member->address);

    if (member->parked_at)
        return DLM_NODE_PARKED;
    if (!member->present)
        return if_absent[member->state];
    return peer && peer->silence >= NOTABLE_SILENCE ? DLM_NODE_SILENT : DLM_NODE_PRESENT;
}

void dlm_members(const struct dlm *dlm, struct dlm_members *members)
{
    members->quorate = dlm->endpoint->quorate;
    members->count = 0;
    membership_for_each (member, &dlm->epoch->membership)
        members->members[members->count++] = (struct dlm_member){
            member->incarnation, member->address.node, node_state(dlm, member), member->piggyback};
}

void dlm_evict(struct dlm *dlm, uint32_t node_id)
{
    assert(node_id != dlm_node_id(dlm));
    membership_for_each (member, &dlm->epoch->membership) {
        struct peer *peer = peers_find(dlm->peers, member->address);
        if (member->present && peer && member->address.node == node_id)
            peers_request_round(dlm->peers, peer);
    }
}
