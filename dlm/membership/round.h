/* Rounds: the one way in which mounts join, part and merge.
 *
 * A new view, or a peer's request, ends the epoch and begins a round. Every peer says hello with
 * its membership. When all have, each reaches the same verdicts, and the state source sends a
 * snapshot of its tables, which all adopt. Any member's tables will do, because no node uses a
 * grant that some member lacks. Releases and requests that the snapshot lacks are sent again.
 *
 * A hello names no round. A node has only one hello in flight, and no round ends without it, so
 * the hello is still true in whichever round it arrives.
 *
 * A request for a round may evict a peer. The round then goes on without that peer, which drops out
 * if it ever reads the request.
 *
 * The state source chooses the epoch's protocol version. A mount of version 1 may join at any
 * moment and read whatever is in flight, so every version keeps version 1's hello and kinds of
 * message. Only the contents of snapshots and batches differ, which only an epoch's members read.
 *
 * Version 1 knows no delegations, and only their holders know what they stand for. So while the
 * tables have any, a newcomer of version 1 is left out of an interim epoch, in which all are
 * returned. It cannot read that epoch's snapshot, and so waits until the next round admits it.
 */
#pragma once

#include "dlm/membership/heartbeat.h"

/* A round's calls to the tables, which lie above it. */
struct replica_ops {
    uint64_t (*fingerprint)(struct dlm *dlm, uint64_t seed);
    bool (*need_version_2)(struct dlm *dlm);
    void (*write)(struct dlm *dlm, const struct membership *next, struct writer *snapshot);

    /* Returns false, and changes nothing, unless the rest of the snapshot is sound. */
    bool (*read)(struct dlm *dlm, const struct membership *next, struct reader *snapshot,
                 bool adopt);

    /* An epoch has begun on the adopted tables. Changes sent before it may have been lost. */
    void (*resume)(struct dlm *dlm);
};

struct round {
    struct endpoint *endpoint;
    struct peers *peers;
    struct epoch *epoch;
    struct failover *failover;
    struct net_heartbeat *heartbeat;
    const struct replica_ops *ops;
    struct dlm *dlm; /* for `ops` */

    unsigned protocols[VIEW_MEMBERS_MAX]; /* the newest that each peer speaks; 0 before its hello */
    struct hello *hellos[VIEW_MEMBERS_MAX]; /* in order of arrival */
    size_t hello_count;
    bool hello_in_flight, awaits_snapshot;
    struct address source;
    struct writer snapshot; /* as much as has come */
};

void round_view(struct round *round, const struct view *view);
void round_receive(struct round *round, struct peer *sender, enum message_kind kind,
                   struct reader *reader);
void round_receive_aside(struct round *round, struct peer *sender, struct reader *reader);
void round_clear(struct round *round);

/* The tables have ceased to need version 2, which ends an interim epoch. */
void round_downgrade(struct round *round);

/* A dead member has been removed, and may have been the last to need an older protocol. */
void round_upgrade(struct round *round);
