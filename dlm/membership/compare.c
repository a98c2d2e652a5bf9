#include "dlm/membership/compare.h"

/* Identifies the batches that this node has applied in its last epoch. */
static uint64_t history(const struct epoch *epoch)
{
    return FINGERPRINT(epoch->last_id, epoch->position, epoch->digests[epoch->position % HISTORY],
                       0);
}

void compare_send_report(struct epoch *epoch, uint64_t fingerprint)
{
    struct writer report = aside_begin(ASIDE_REPORT);

    put_number(&report, history(epoch));
    put_number(&report, fingerprint | 1);
    endpoint_send(epoch->endpoint, &report);
}

void compare_receive_report(struct epoch *epoch, struct member *sender, struct reader *reader)
{
    uint64_t its_history = take_number(reader, UINT64_MAX);
    uint64_t fingerprint = take_number(reader, UINT64_MAX);

    if (sender && !epoch->id && its_history == history(epoch))
        sender->fingerprint = fingerprint;
}

/* The fingerprint that most present members have reported; in a tie, the oldest member's. */
static uint64_t prevailing_fingerprint(const struct membership *membership)
{
    uint64_t best = 0;
    size_t best_votes = 0;

    membership_for_each (member, membership) {
        size_t votes = 0;
        if (!member->fingerprint || member->fingerprint == best || !member->present)
            continue;
        membership_for_each (voter, membership)
            votes += voter->present && voter->fingerprint == member->fingerprint;
        if (votes > best_votes) {
            best = member->fingerprint;
            best_votes = votes;
        }
    }
    return best;
}

bool compare_reports(struct epoch *epoch)
{
    const struct member *self =
        membership_find(&epoch->membership, epoch->endpoint->config.incarnation);
    bool agreed = true;

    if (!self || !self->fingerprint)
        return true;
    if (self->fingerprint != prevailing_fingerprint(&epoch->membership)) {
        endpoint_drop_out(epoch->endpoint,
                          fail(-EPROTO, "this node's lock tables differ from the other nodes', "
                                        "through a bug or bad memory: unmount the volume and "
                                        "mount it again"));
        return false;
    }
    membership_for_each (member, &epoch->membership) {
        struct peer *peer = member->present ? peers_find(epoch->peers, member->address) : NULL;
        if (!member->fingerprint || member->fingerprint == self->fingerprint)
            continue;
        member->diverged = true;
        if (peer) {
            log_error("evicting node %u, whose lock tables differ: new locks wait until it has "
                      "been recovered",
                      member->address.node);
            peers_request_round(epoch->peers, peer);
            agreed = false;
        }
    }
    return agreed;
}
