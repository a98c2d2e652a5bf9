#include "dlm/membership/peers.h"

#include <string.h>

#define SILENCE_TIMEOUT (8 * SECOND)

struct peer *peers_find(struct peers *peers, struct address address)
{
    for (size_t i = 0; i < peers->count; i++)
        if (address_equal(peers->all[i].address, address))
            return &peers->all[i];
    return NULL;
}

void peers_request_round(struct peers *peers, struct peer *suspect)
{
    struct writer message = message_begin(MESSAGE_RESTART);

    put_number(&message, suspect != NULL);
    if (suspect) {
        suspect->suspected = true;
        put_address(&message, suspect->address);
    }
    endpoint_send(peers->endpoint, &message);
}

void peer_evict(struct peer *peer)
{
    peer->evicted = peer->suspected = true;
}

static bool has_departed(const struct view *view, struct address address)
{
    for (size_t i = 0; i < view->departure_count; i++)
        if (address_equal(view->departures[i].address, address))
            return true;
    return false;
}

/* A newcomer cannot know who has been evicted, so silent peers are evicted again in each view. */
void peers_set_view(struct peers *peers, const struct view *view)
{
    struct peer next[VIEW_MEMBERS_MAX];

    assert(view->member_count <= VIEW_MEMBERS_MAX);
    for (size_t i = 0; i < view->member_count; i++) {
        const struct peer *old = peers_find(peers, view->members[i]);
        next[i] = (struct peer){.address = view->members[i]};
        if (!old || has_departed(view, old->address))
            continue;
        next[i].silence = old->silence;
        next[i].counted_at = old->counted_at;
        if (old->silence >= SILENCE_TIMEOUT)
            peers_request_round(peers, &next[i]);
    }
    peers->count = view->member_count;
    memcpy(peers->all, next, peers->count * sizeof(*next));
}

void peers_note_message(struct peers *peers, struct peer *sender)
{
    sender->silence = 0;
    sender->counted_at = endpoint_now(peers->endpoint);
}

void peers_count_silence(struct peers *peers)
{
    uint64_t now = endpoint_now(peers->endpoint);

    for (struct peer *peer = peers->all; peer < peers->all + peers->count; peer++) {
        uint64_t passed = MIN(now - peer->counted_at, HEARTBEAT_INTERVAL);
        peer->silence = MIN(peer->silence + passed, SILENCE_TIMEOUT);
        peer->counted_at = now;
        if (peer->silence >= SILENCE_TIMEOUT && !peer->suspected) {
            log_warning(
                "heartbeat timeout: evicting node %u, whose daemon has been silent for %" PRIu64
                " s",
                peer->address.node, SILENCE_TIMEOUT / SECOND);
            peers_request_round(peers, peer);
        }
    }
}

bool peers_note_heartbeat(struct peers *peers, struct peer *sender)
{
    uint64_t now = endpoint_now(peers->endpoint);

    sender->heartbeat_at = now;
    sender->in_step_until = now + HEARTBEAT_INTERVAL / 2;
    for (const struct peer *peer = peers->all; peer < peers->all + peers->count; peer++)
        if (!peer->evicted && peer->silence <= HEARTBEAT_INTERVAL && peer->in_step_until <= now)
            return false;
    for (size_t i = 0; i < peers->count; i++)
        peers->all[i].in_step_until = 0;
    return true;
}
