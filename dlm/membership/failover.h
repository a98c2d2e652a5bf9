/* What happens to a member that goes without calling dlm_leave.
 *
 * An unreachable member is waited for until the coordinator, the oldest present member, has quorum
 * and evicts it. The coordinator then has its user fence and replay the dead members one by one,
 * and frees their locks when their leases have run out. If the coordinator dies, the next oldest
 * member starts over.
 *
 * No grant is safe until an evicted member is fenced: that member may have quorum too, now or
 * later, and grant itself the same locks. A member whose process was seen to end cannot.
 *
 * A member's state is knowledge, not a decision of the tables. So a new state holds at once on the
 * node that learns it, and reaches the other nodes by a change, or else by the next hello.
 */
#pragma once

#include "dlm/membership/epoch.h"

#define LEASE (2500 * MILLISECOND) /* from the sending of a heartbeat: see heartbeat.h */

struct failover {
    struct endpoint *endpoint;
    struct epoch *epoch;
    uint64_t recovering;  /* the incarnation that the user is recovering, or 0 */
    uint64_t evict_after; /* unreachable members have until then to return */
    uint64_t quorum_lost_at, quorate_since, resumed_at;
    uint64_t left_alone; /* the incarnation of the only member to have departed, or 0 */
    uint64_t last_heard; /* that member's lease counts from no later than this */
    unsigned stalled_beats;
    bool has_missed_quorum; /* the log says that it waits for quorum */
};

void failover_departed(struct failover *failover, const struct departure *departure);
void failover_quorum_changed(struct failover *failover);

/* A new epoch's membership has replaced `old`. Announces each death that only `old` records. */
void failover_resume(struct failover *failover, const struct membership *old);
void failover_apply_state(struct failover *failover, struct reader *reader);
void failover_apply_succession(struct failover *failover, struct reader *reader);
void failover_explain_stall(struct failover *failover); /* called once a heartbeat */
void failover_settle(struct failover *failover);
