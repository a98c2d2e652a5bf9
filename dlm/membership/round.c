#include "dlm/membership/round.h"

#include <stdlib.h>
#include <string.h>

#include "dlm/membership/compare.h"

#define SNAPSHOT_MAX GIB

void round_clear(struct round *round)
{
    while (round->hello_count)
        free(round->hellos[--round->hello_count]);
    round->awaits_snapshot = false;
    writer_free(&round->snapshot);
}

static void begin_round(struct round *round)
{
    const struct dlm_config *config = &round->endpoint->config;
    struct epoch *epoch = round->epoch;
    bool established = round->endpoint->established;

    epoch_end(epoch);
    round_clear(round);
    memset(round->protocols, 0, sizeof(round->protocols));
    if (round->hello_in_flight)
        return;
    if (established && config->protocol >= DLM_PROTOCOL_2 && !config->transport->standalone)
        compare_send_report(epoch, round->ops->fingerprint(
                                       round->dlm, epoch->fingerprints[epoch->position % HISTORY]));

    struct writer hello = message_begin(MESSAGE_HELLO);
    put_number(&hello, config->incarnation);
    put_string(&hello, config->host);
    /* Version 1 allows no further field, so the length of this flag gives the newest version. */
    put_padded_flag(&hello, established, config->protocol - DLM_PROTOCOL_1);
    if (established)
        membership_write(&epoch->membership, &hello);
    round->hello_in_flight = true;
    endpoint_send(round->endpoint, &hello);
}

void round_view(struct round *round, const struct view *view)
{
    for (size_t i = 0; i < view->departure_count; i++)
        failover_departed(round->failover, &view->departures[i]);
    peers_set_view(round->peers, view);
    begin_round(round);
}

static void drop_out_evicted(struct round *round)
{
    endpoint_drop_out(round->endpoint,
                      fail(-ENOLINK, "the other nodes have evicted this one from the cluster"));
}

static void receive_restart(struct round *round, struct reader *reader)
{
    bool evicts = take_number(reader, 1);
    struct peer *peer = evicts ? peers_find(round->peers, take_address(reader)) : NULL;

    if (!reader_expect(reader, !reader->left) || (evicts && (!peer || peer->evicted)))
        return;
    if (peer && endpoint_is_self(round->endpoint, peer->address)) {
        drop_out_evicted(round);
        return;
    }
    if (peer) {
        peer_evict(peer);
        failover_departed(round->failover, &(struct departure){.address = peer->address});
    }
    begin_round(round);
}

/* ---- Versions */

/* An absent member keeps the version from rising: until it is removed, its locks guard its
 * journal by the rules under which it took them. */
static enum dlm_protocol common_protocol(const struct round *round,
                                         const struct membership *membership)
{
    unsigned protocol = round->endpoint->config.protocol;

    membership_for_each (member, membership) {
        const struct peer *peer =
            member->present ? peers_find(round->peers, member->address) : NULL;
        unsigned newest = peer ? round->protocols[peer - round->peers->all] : 0;
        protocol = MIN(protocol, newest ? newest : round->epoch->membership.protocol);
    }
    return protocol;
}

void round_upgrade(struct round *round)
{
    const struct membership *membership = &round->epoch->membership;

    if (membership_coordinator(membership)->index == round->epoch->self &&
        common_protocol(round, membership) > membership->protocol)
        peers_request_round(round->peers, NULL);
}

void round_downgrade(struct round *round)
{
    const struct membership *membership = &round->epoch->membership;

    if (membership->interim && membership_coordinator(membership)->index == round->epoch->self)
        peers_request_round(round->peers, NULL);
}

static void log_protocol(const struct round *round, enum dlm_protocol former,
                         enum dlm_protocol protocol)
{
    const struct endpoint *endpoint = round->endpoint;

    if (endpoint->established && protocol > former)
        log_notice("every mount speaks lock protocol version %u, which is now in use", protocol);
    if (protocol == endpoint->config.protocol || (endpoint->established && protocol == former))
        return;
    for (size_t i = 0; i < round->peers->count; i++)
        if (round->protocols[i] == protocol)
            log_notice("node %u runs an older shoal: using lock protocol version %u",
                       round->peers->all[i].address.node, protocol);
}

/* ---- Snapshots */

/* The next epoch's membership, of the peers that speak at least that version. */
static void renew_membership(const struct round *round, const struct hello *self,
                             enum dlm_protocol least, struct membership *next)
{
    struct hello *hellos[VIEW_MEMBERS_MAX];
    size_t count = 0;

    for (size_t i = 0; i < round->hello_count; i++) {
        const struct peer *peer = peers_find(round->peers, round->hellos[i]->address);
        if (round->protocols[peer - round->peers->all] >= least)
            hellos[count++] = round->hellos[i];
    }
    *next = round->epoch->membership;
    membership_renew(next, self, hellos, count);
    next->protocol = common_protocol(round, next);
}

static void send_snapshot(struct round *round, const struct hello *self)
{
    struct membership next;
    struct writer snapshot = {0};

    renew_membership(round, self, DLM_PROTOCOL_1, &next);

    bool interim = next.protocol == DLM_PROTOCOL_1 && self->established &&
                   round->ops->need_version_2(round->dlm);
    if (interim)
        renew_membership(round, self, DLM_PROTOCOL_2, &next);
    membership_write_snapshot(&next, clock_random(round->endpoint->config.clock) | 1, &snapshot);
    round->ops->write(round->dlm, &next, &snapshot);
    for (size_t offset = 0; offset < snapshot.length; offset += MESSAGE_SIZE) {
        struct writer piece =
            interim ? aside_begin(ASIDE_SNAPSHOT) : message_begin(MESSAGE_SNAPSHOT);
        put_number(&piece, snapshot.length);
        put_number(&piece, offset);
        put_bytes(&piece, snapshot.data + offset, MIN(snapshot.length - offset, MESSAGE_SIZE));
        endpoint_send(round->endpoint, &piece);
    }
    writer_free(&snapshot);
}

/* A mount keeps its address for life. */
static bool agrees_with_hellos(const struct round *round, const struct membership *membership)
{
    for (size_t i = 0; i < round->hello_count; i++) {
        const struct member *member = membership_find(membership, round->hellos[i]->incarnation);
        if (member && member->present && !address_equal(member->address, round->hellos[i]->address))
            return false;
    }
    return true;
}

/* Changes nothing unless the whole snapshot is sound. */
static bool adopt_snapshot(struct round *round, struct reader *snapshot, bool interim)
{
    struct endpoint *endpoint = round->endpoint;
    struct membership next, old = round->epoch->membership;
    uint64_t id = membership_read_snapshot(&next, endpoint->config.protocol, snapshot);
    const struct member *self = membership_find(&next, endpoint->config.incarnation);

    next.interim = interim;
    reader_expect(snapshot, agrees_with_hellos(round, &next));
    if (!round->ops->read(round->dlm, &next, snapshot, self && self->present))
        return false;
    if (self && self->present) {
        membership_inherit(&next, &old);
        epoch_begin(round->epoch, id, &next, self->index);
        round->epoch->old_epochs += next.protocol == DLM_PROTOCOL_1;
        log_protocol(round, old.protocol, next.protocol);
        failover_resume(round->failover, &old);
        net_heartbeat_resume(round->heartbeat);
        round->ops->resume(round->dlm);
    } else if (self || endpoint->established) {
        drop_out_evicted(round);
    } else {
        endpoint_drop_out(endpoint,
                          fail(-EUSERS, "too many mounts await recovery: try again later"));
    }
    return true;
}

static void receive_snapshot(struct round *round, const struct peer *sender, struct reader *reader,
                             bool interim)
{
    size_t length = take_number(reader, SNAPSHOT_MAX);
    size_t offset = take_number(reader, length);

    if (!reader_expect(reader, reader->left <= length - offset) || !round->awaits_snapshot ||
        !address_equal(sender->address, round->source))
        return;
    if (offset != round->snapshot.length) { /* a piece was lost, so a new view must be coming */
        round_clear(round);
        peers_request_round(round->peers, NULL);
        return;
    }
    put_bytes(&round->snapshot, reader->next, reader->left);
    if (round->snapshot.length < length)
        return;
    reader_expect(
        reader,
        adopt_snapshot(round, &(struct reader){round->snapshot.data, length, false}, interim));
    round_clear(round);
}

/* ---- Hellos */

static void decide(struct round *round)
{
    const struct hello *self = NULL;

    membership_judge(round->hellos, round->hello_count);
    for (size_t i = 0; i < round->hello_count; i++)
        if (endpoint_is_self(round->endpoint, round->hellos[i]->address))
            self = round->hellos[i];
    assert(self);

    switch (self->verdict) {
    case HELLO_EVICTED:
        drop_out_evicted(round);
        break;
    case HELLO_SECOND_MOUNT:
        endpoint_drop_out(
            round->endpoint,
            fail(-EBUSY,
                 "the volume is already mounted on this node (node %u); if this device is a copy "
                 "of it, give it an identity of its own with 'shoalctl tune --new-uuid DEVICE'",
                 self->address.node));
        break;
    case HELLO_ACCEPTED:
        round->awaits_snapshot = true;
        round->source = self->source->address;
        if (self->source == self)
            send_snapshot(round, self);
        break;
    }
}

static bool all_heard(const struct round *round)
{
    for (size_t i = 0; i < round->peers->count; i++)
        if (!round->protocols[i] && !round->peers->all[i].evicted)
            return false;
    return true;
}

static void receive_hello(struct round *round, const struct peer *sender, struct reader *reader)
{
    struct hello *hello = xalloc(sizeof(*hello));
    unsigned padding, *protocol = &round->protocols[sender - round->peers->all];

    if (endpoint_is_self(round->endpoint, sender->address))
        round->hello_in_flight = false;
    hello->address = sender->address;
    hello->incarnation = take_number(reader, UINT64_MAX);
    take_string(reader, hello->host, sizeof(hello->host));
    hello->established = take_padded_flag(reader, &padding);
    if (hello->established)
        membership_read(&hello->membership, reader);
    if (!reader_expect(reader, hello->incarnation && !reader->left) || *protocol) {
        free(hello);
        return;
    }
    *protocol = DLM_PROTOCOL_1 + padding;
    round->hellos[round->hello_count++] = hello;
    if (all_heard(round) && compare_reports(round->epoch))
        decide(round);
}

void round_receive(struct round *round, struct peer *sender, enum message_kind kind,
                   struct reader *reader)
{
    if (reader->bad)
        return;
    if (kind == MESSAGE_HELLO)
        receive_hello(round, sender, reader);
    else if (kind == MESSAGE_RESTART)
        receive_restart(round, reader);
    else
        receive_snapshot(round, sender, reader, false);
}

void round_receive_aside(struct round *round, struct peer *sender, struct reader *reader)
{
    struct epoch *epoch = round->epoch;

    if (round->endpoint->config.protocol < DLM_PROTOCOL_2)
        return;
    if (take_number(reader, ASIDE_SNAPSHOT) == ASIDE_SNAPSHOT)
        receive_snapshot(round, sender, reader, true);
    else
        compare_receive_report(epoch, membership_find_present(&epoch->membership, sender->address),
                               reader);
}
