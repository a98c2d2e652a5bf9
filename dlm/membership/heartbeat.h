/* Heartbeats on the network, and the lease that they earn.
 *
 * A heartbeat that the members have acknowledged, under quorum, shows that this node had not been
 * evicted when it sent it. That earns a lease, which a coordinator waits out before it frees our
 * locks.
 *
 * A majority of the members is enough, so that one frozen daemon does not stop the rest. But an
 * absent, unfenced member may have had quorum in its turn, and recovered us. Fencing that member
 * rules this out, so renewal waits for the fence. The majority counts again only after
 * FENCING_TIMEOUT, by when the disk would have told this node that it has been fenced itself.
 *
 * After any message, corosync passes its token round some thirty times before it rests. So the
 * members send their heartbeats in one burst, with their lock messages if they can, and each member
 * then acknowledges the burst with one ack. All that costs about what one message does.
 */
#pragma once

#include "dlm/membership/failover.h"

struct net_heartbeat {
    struct endpoint *endpoint;
    struct epoch *epoch;
    struct failover *failover;
    struct timer timer;
    bool due, in_flight;
    uint64_t sent_at;
    struct sent_heartbeat {
        uint64_t sent_at, position;
    } recent[4]; /* of this epoch, latest first */
    uint64_t lease_end;
};

void net_heartbeat_start(struct net_heartbeat *heartbeat);
void net_heartbeat_stop(struct net_heartbeat *heartbeat);
void net_heartbeat_resume(struct net_heartbeat *heartbeat); /* an epoch has begun */

/* A batch of any kind has come. `applied` says that it belonged to this epoch. */
void net_heartbeat_receive(struct net_heartbeat *heartbeat, struct peer *sender,
                           enum message_kind kind, bool applied);
void net_heartbeat_settle(struct net_heartbeat *heartbeat); /* renews the lease */
void net_heartbeat_flush(
    struct net_heartbeat *heartbeat); /* epoch_flush, with a heartbeat if due */
