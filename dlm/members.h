/* Who has the volume mounted, as this node's lock manager knows it. */
#pragma once

#include "dlm/dlm.h"

enum {
    DLM_MEMBERS_MAX = 256 /* counting the dead that await recovery */
};

enum dlm_node_state {
    DLM_NODE_PRESENT,
    DLM_NODE_SILENT,      /* in the group, but its daemon has missed some heartbeats */
    DLM_NODE_UNREACHABLE, /* and nobody has had the quorum to evict it */
    DLM_NODE_EVICTED,     /* it may still be running */
    DLM_NODE_STOPPED,     /* ended or fenced */
    DLM_NODE_RECOVERED,   /* its lease has yet to run out */
    DLM_NODE_PARKED,      /* see dlm/parking.h */
};

struct dlm_members {
    bool quorate;
    size_t count;

    /* Oldest first. The oldest that is in the group is the coordinator, and recovers the dead. */
    struct dlm_member {
        uint64_t incarnation;
        uint32_t node_id;
        enum dlm_node_state state;
        uint64_t piggyback;
    } members[DLM_MEMBERS_MAX];
};

void dlm_members(const struct dlm *dlm, struct dlm_members *members);

/* How many epochs of protocol 1 this node has been in. It shows an older mount that has gone again.
 */
uint64_t dlm_old_epochs(const struct dlm *dlm);

/* Sets a number, at first 0, that goes with each of this node's messages. So a node that is
 * granted a lock knows every running member's number as it was after the lock's last release. */
void dlm_set_piggyback(struct dlm *dlm, uint64_t piggyback);

/* Evicts the mount on another node, as if it had frozen. Does nothing if it is out already. */
void dlm_evict(struct dlm *dlm, uint32_t node_id);
