/* Drives the parts that parts.h lists: hands them the transport's events, and settles them. */
#include <stdlib.h>
#include <string.h>

#include "dlm/broadcast.h"
#include "dlm/locks/cache.h"
#include "dlm/membership/round.h"
#include "dlm/parking_changes.h"
#include "dlm/posix/filelocks.h"

/* The storage of the parts. */
struct lock_manager {
    struct dlm dlm;
    struct endpoint endpoint;
    struct peers peers;
    struct epoch epoch;
    struct failover failover;
    struct net_heartbeat heartbeat;
    struct round round;
    struct lock_cache locks;
    struct filelocks filelocks;
};

/* ---- Both tables in a round: see struct replica_ops */

static uint64_t fingerprint_tables(struct dlm *dlm, uint64_t seed)
{
    return FINGERPRINT(seed, table_fingerprint(&dlm->locks->table),
                       dlm->filelocks->table.fingerprint, 0);
}

static bool need_version_2(struct dlm *dlm)
{
    membership_for_each (member, &dlm->epoch->membership)
        if (member->parked_at)
            return true;
    return filelocks_have_delegations(dlm->filelocks);
}

static void write_tables(struct dlm *dlm, const struct membership *next, struct writer *snapshot)
{
    lock_cache_write_table(dlm->locks, snapshot);
    filelocks_write_table(dlm->filelocks, next, snapshot);
}

static bool read_tables(struct dlm *dlm, const struct membership *next, struct reader *snapshot,
                        bool adopt)
{
    struct table table = {.now = endpoint_now(dlm->endpoint)};

    table_read(&table, next, snapshot);
    struct reader file_locks = *snapshot;
    filelocks_check_table(next, snapshot);
    if (reader_expect(snapshot, !snapshot->left) && adopt) {
        lock_cache_adopt_table(dlm->locks, &table);
        filelocks_adopt_table(dlm->filelocks, next, &file_locks);
    } else {
        table_clear(&table);
    }
    return !snapshot->bad;
}

static void announce_leave(struct dlm *dlm)
{
    if (dlm->endpoint->parks)
        parking_announce_self(dlm);
    else
        put_number(epoch_change(dlm->epoch, CHANGE_REMOVE), dlm->endpoint->config.incarnation);
}

static void resume(struct dlm *dlm)
{
    if (dlm->endpoint->phase == PHASE_LEAVING) {
        announce_leave(dlm);
    } else if (dlm->endpoint->phase == PHASE_JOINED) {
        lock_cache_resume(dlm->locks, false);
        filelocks_resume(dlm->filelocks);
    }
    settle_soon(dlm->endpoint);
}

/* ---- Applying batches */

static void apply_remove(struct dlm *dlm, unsigned sender, struct reader *reader)
{
    struct membership *membership = &dlm->epoch->membership;
    struct member *member = membership_find(membership, take_number(reader, UINT64_MAX));

    if (!member || !reader_expect(reader, !member->present || member->index == sender))
        return;

    unsigned index = member->index;
    bool recovered = !member->present;
    if (index == dlm->epoch->self) {
        endpoint_drop_out(dlm->endpoint, -ESHUTDOWN);
        return;
    }
    if (recovered && !member->parked_at)
        log_notice("node %u has been recovered, and its locks are free", member->address.node);
    membership_remove(membership, member);
    lock_cache_remove_member(dlm->locks, index);
    filelocks_remove_member(dlm->filelocks, index);
    if (recovered)
        round_upgrade(dlm->round);
}

/* A malformed change ends the batch at the same point on every node. */
static void apply_batch(struct dlm *dlm, unsigned sender, struct reader *reader)
{
    bool needed_version_2 = need_version_2(dlm);

    while (reader->left && !reader->bad && dlm->epoch->id) {
        enum change change = take_number(reader, last_change(dlm_protocol(dlm)));
        if (change <= CHANGE_OPEN_LOCKS) {
            lock_cache_apply(dlm->locks, sender, change, reader);
        } else if (change == CHANGE_STATE) {
            failover_apply_state(dlm->failover, reader);
        } else if (change == CHANGE_REMOVE) {
            apply_remove(dlm, sender, reader);
            reader_expect(reader, !reader->left || membership_at(&dlm->epoch->membership, sender));
        } else if (change == CHANGE_SUCCEED) {
            failover_apply_succession(dlm->failover, reader);
        } else if (change == CHANGE_PARK) {
            parking_apply(dlm, sender, reader);
        } else {
            filelocks_apply(dlm->filelocks, sender, change, reader);
        }
    }
    if (needed_version_2 && !need_version_2(dlm) && dlm->epoch->id)
        round_downgrade(dlm->round);
    filelocks_end_batch(dlm->filelocks);
    epoch_take_fingerprint(dlm->epoch, dlm->locks->table.outcomes, dlm->filelocks->answers,
                           dlm->filelocks->table.fingerprint);
}

static void receive_batch(struct dlm *dlm, struct peer *sender, enum message_kind kind,
                          struct reader *reader)
{
    uint64_t id = take_number(reader, UINT64_MAX);
    struct member *member = membership_find_present(&dlm->epoch->membership, sender->address);
    bool accepted =
        id && id == dlm->epoch->id && member && epoch_accept(dlm->epoch, member, reader);

    if (accepted)
        apply_batch(dlm, member->index, reader);
    else if (!id && kind == MESSAGE_BATCH)
        round_receive_aside(dlm->round, sender, reader);
    net_heartbeat_receive(dlm->heartbeat, sender, kind, accepted);
}

/* ---- The transport's events */

static void on_view(void *context, const struct view *view)
{
    round_view(((struct dlm *)context)->round, view);
}

static void on_message(void *context, struct address sender, const void *data, size_t length)
{
    struct dlm *dlm = context;
    struct peer *peer = peers_find(dlm->peers, sender);
    struct reader reader = {.next = data, .left = length};
    enum message_kind kind;

    if (!peer || peer->evicted || !endpoint_receive(dlm->endpoint, sender.node, &reader, &kind))
        return;
    peers_note_message(dlm->peers, peer);
    if (kind >= MESSAGE_BATCH)
        receive_batch(dlm, peer, kind, &reader);
    else if (kind != MESSAGE_BROADCAST)
        round_receive(dlm->round, peer, kind, &reader);
    else if (dlm->endpoint->phase == PHASE_JOINED)
        broadcast_deliver(dlm, sender.node, reader.next, reader.left);
    if (reader.bad && !peer->suspected) {
        log_error("node %u sent a malformed lock message of %zu bytes: evicting it", sender.node,
                  length);
        peers_request_round(dlm->peers, peer);
    }
    settle_soon(dlm->endpoint);
}

static void on_quorum(void *context, bool quorate)
{
    struct dlm *dlm = context;

    if (endpoint_set_quorate(dlm->endpoint, quorate))
        failover_quorum_changed(dlm->failover);
}

static void on_failure(void *context, int err)
{
    endpoint_drop_out(((struct dlm *)context)->endpoint, err);
}

/* ---- Settling */

static void settle_join(struct dlm *dlm)
{
    struct endpoint *endpoint = dlm->endpoint;

    if (epoch_stable(dlm->epoch) && dlm_lease_valid(dlm)) {
        endpoint_joined(endpoint);
        lock_cache_resume(dlm->locks, true);
        filelocks_resume(dlm->filelocks);
        endpoint->config.events->joined(endpoint->config.context);
    } else if (endpoint_now(endpoint) >= endpoint->deadline) {
        const char *cause = !endpoint->quorate ? "the cluster has no quorum"
                            : !dlm->epoch->id  ? "corosync or another mount does not answer"
                                               : "a failed node has not been fenced yet";
        endpoint_drop_out(endpoint,
                          fail(-ETIMEDOUT, "cannot join the volume's other mounts: %s", cause));
    } else {
        settle_at(endpoint, endpoint->deadline);
    }
}

/* Any of these calls may reach the user, and so change the phase. */
static void settle(struct timer *timer)
{
    struct dlm *dlm = &container_of(timer, struct lock_manager, endpoint.settle)->dlm;

    filelocks_catch_up(dlm->filelocks);
    net_heartbeat_settle(dlm->heartbeat);
    if (dlm->endpoint->phase == PHASE_JOINING)
        settle_join(dlm);
    lockers_settle(dlm->locks);
    demote_settle(dlm->locks);
    lock_cache_settle(dlm->locks);
    filelocks_settle(dlm->filelocks);
    failover_settle(dlm->failover);
    open_locks_settle(dlm->locks);
    if (endpoint_settle(dlm->endpoint))
        net_heartbeat_flush(dlm->heartbeat);
}

/* ---- Joining and leaving */

static void on_drop_out(struct endpoint *endpoint)
{
    struct lock_manager *manager = container_of(endpoint, struct lock_manager, endpoint);

    epoch_end(&manager->epoch);
    net_heartbeat_stop(&manager->heartbeat);
}

struct dlm *dlm_join(const struct dlm_config *config)
{
    static const struct transport_events events = {on_view, on_message, on_quorum, on_failure};
    static const struct replica_ops ops = {fingerprint_tables, need_version_2, write_tables,
                                           read_tables, resume};
    struct lock_manager *all = xalloc(sizeof(*all));
    struct dlm *dlm = &all->dlm;
    struct dlm_config filled = *config;

    filled.host = filled.host ? filled.host : "";
    filled.protocol = filled.protocol ? filled.protocol : DLM_PROTOCOL_NEWEST;
    assert(filled.incarnation && strlen(filled.host) < DLM_HOST_BYTES);

    *dlm = (struct dlm){&all->endpoint, &all->peers,     &all->epoch,
                        &all->failover, &all->heartbeat, &all->round,
                        &all->locks,    &all->filelocks, NULL};
    all->endpoint = (struct endpoint){filled, .settle.fire = settle, .dropped_out = on_drop_out};
    all->peers = (struct peers){.endpoint = dlm->endpoint};
    all->epoch = (struct epoch){dlm->endpoint, dlm->peers, .membership.protocol = DLM_PROTOCOL_1};
    all->failover = (struct failover){dlm->endpoint, .epoch = dlm->epoch};
    all->heartbeat = (struct net_heartbeat){dlm->endpoint, dlm->epoch, .failover = dlm->failover};
    all->round = (struct round){dlm->endpoint,  dlm->peers, dlm->epoch, dlm->failover,
                                dlm->heartbeat, &ops,       .dlm = dlm};
    lock_cache_init(dlm->locks, dlm->epoch);
    filelocks_init(dlm->filelocks, dlm->heartbeat);
    net_heartbeat_start(dlm->heartbeat);
    endpoint_start(dlm->endpoint, &events, dlm);
    return dlm;
}

void dlm_leave(struct dlm *dlm)
{
    if (!endpoint_begin_leave(dlm->endpoint))
        return;

    /* A node that takes over our replay of a journal has to fence us first, so we go as if dead. */
    if (dlm->failover->recovering || (!dlm->endpoint->established && !dlm->epoch->id))
        endpoint_drop_out(dlm->endpoint, 0);
    else
        announce_leave(dlm);
}

void dlm_destroy(struct dlm *dlm)
{
    endpoint_drop_out(dlm->endpoint, 0);
    lockers_abandon(dlm->locks);
    lock_cache_destroy(dlm->locks);
    filelocks_destroy(dlm->filelocks);
    round_clear(dlm->round);
    writer_free(&dlm->epoch->changes);
    timer_stop(&dlm->endpoint->settle);
    free(container_of(dlm, struct lock_manager, dlm));
}

struct dlm_stats dlm_stats(const struct dlm *dlm)
{
    struct dlm_stats stats = dlm->locks->stats;

    stats.messages_sent = dlm->endpoint->messages_sent;
    stats.messages_received = dlm->endpoint->messages_received;
    stats.heartbeats_sent = dlm->endpoint->heartbeats_sent;
    membership_for_each (member, &dlm->epoch->membership)
        stats.members += member->present;
    return stats;
}
