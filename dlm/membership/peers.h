/* The processes in the transport's view, members or not, and how long each has been silent.
 *
 * corosync never notices a frozen daemon, so such a peer stays in the view until it is evicted for
 * its silence. Silence grows only when a heartbeat of our own comes back, and by one interval at
 * most. So neither a stalled network nor a stall of this node is held against a peer.
 */
#pragma once

#include "dlm/membership/endpoint.h"

#define HEARTBEAT_INTERVAL SECOND

struct peer {
    struct address address;
    uint64_t silence;       /* since its last message */
    uint64_t counted_at;    /* when `silence` was last brought up to date */
    uint64_t heartbeat_at;  /* when its last heartbeat in this view came */
    uint64_t in_step_until; /* its last heartbeat belongs to the current burst until then */
    bool suspected;         /* we have asked for a round without it */
    bool evicted;           /* this view goes on without it */
};

struct peers {
    struct endpoint *endpoint;
    struct peer all[VIEW_MEMBERS_MAX];
    size_t count;
};

struct peer *peers_find(struct peers *peers, struct address address);
void peers_set_view(struct peers *peers, const struct view *view);

/* Asks everybody to begin a new round, and unless `suspect` is NULL to evict that peer. */
void peers_request_round(struct peers *peers, struct peer *suspect);
void peer_evict(struct peer *peer); /* such a request has been delivered */

void peers_note_message(struct peers *peers, struct peer *sender);
void peers_count_silence(struct peers *peers);

/* Returns true if that heartbeat completes a burst: no other peer's heartbeat is awaited. */
bool peers_note_heartbeat(struct peers *peers, struct peer *sender);
