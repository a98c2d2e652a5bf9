/* The transport on corosync: a process group for the order, and votequorum.
 *
 * The two report on separate descriptors, so while the nodes change, the latest report of quorum
 * may be about other nodes than the group's. A report counts only if it names the group's ring.
 */
#include <corosync/quorum.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "dlm/transport/admission.h"
#include "dlm/transport/sender.h"

enum {
    DISPATCH_BATCH = 64, /* events in one turn of the loop */
    OPEN_RETRY_MICROSECONDS = 20000,
};

#define BUSY_TIMEOUT (10 * SECOND) /* corosync turns callers away while a ring forms */

/* The values in effect, which grow with the number of nodes and change at a reload. */
#define TOKEN_KEY "runtime.config.totem.token"
#define CONSENSUS_KEY "runtime.config.totem.consensus"

struct ring {
    uint32_t node; /* both sides of a split may have the same sequence number */
    uint64_t sequence;
};

/* The connection to one of corosync's services. */
struct corosync_service {
    struct watch watch;
    struct corosync *corosync;
    cs_error_t (*dispatch)(uint64_t handle, cs_dispatch_flags_t flags);
    uint64_t handle; /* 0 until it is connected */
};

struct corosync {
    struct transport transport;
    struct loop *loop;
    struct corosync_service cmap, cpg, quorum;
    struct sender *sender;
    struct watch sender_watch;
    char *cluster_name;
    uint32_t token, consensus; /* in milliseconds */
    struct cpg_name group;
    struct census census;
    int place; /* see admission.h */
    bool running;

    struct address members[VIEW_MEMBERS_MAX];
    size_t member_count;
    struct ring group_ring; /* zero while it is changing */
    struct ring quorum_ring;
    bool quorum_ring_quorate;
};

static_assert(CPG_MEMBERS_MAX <= VIEW_MEMBERS_MAX, "a group fits in a view");

static struct corosync *corosync_of(struct transport *transport)
{
    return container_of(transport, struct corosync, transport);
}

static struct corosync *owner_of_cpg(cpg_handle_t handle)
{
    void *context = NULL;

    cpg_context_get(handle, &context);
    return context;
}

/* ---- Events */

static void report_quorum(struct corosync *corosync)
{
    const struct ring *group = &corosync->group_ring, *quorum = &corosync->quorum_ring;
    bool paired =
        group->sequence && group->sequence == quorum->sequence && group->node == quorum->node;

    if (corosync->running)
        corosync->transport.events->quorum(corosync->transport.context,
                                           paired && corosync->quorum_ring_quorate);
}

static void report_view(struct corosync *corosync, const struct departure *departures, size_t count)
{
    const struct view view = {corosync->members, corosync->member_count, departures, count};

    for (size_t i = 0; i < view.member_count; i++)
        if (corosync->running && address_equal(view.members[i], corosync->transport.self))
            corosync->transport.events->view(corosync->transport.context, &view);
}

static void on_message(cpg_handle_t handle, const struct cpg_name *group, uint32_t node,
                       uint32_t process, void *data, size_t length)
{
    struct corosync *corosync = owner_of_cpg(handle);

    if (corosync->running)
        corosync->transport.events->message(corosync->transport.context,
                                            (struct address){node, process}, data, length);
}

static void on_group_change(cpg_handle_t handle, const struct cpg_name *group,
                            const struct cpg_address *members, size_t member_count,
                            const struct cpg_address *left, size_t left_count,
                            const struct cpg_address *joined, size_t joined_count)
{
    struct corosync *corosync = owner_of_cpg(handle);
    struct departure *departures = xresize(NULL, left_count, sizeof(*departures));
    bool new_ring = false;

    for (size_t i = 0; i < left_count; i++) {
        bool ended = left[i].reason == CPG_REASON_LEAVE || left[i].reason == CPG_REASON_PROCDOWN;
        departures[i] = (struct departure){{left[i].nodeid, left[i].pid}, ended};
        new_ring |= !ended;
    }
    for (size_t i = 0; i < joined_count; i++)
        new_ring |= joined[i].reason == CPG_REASON_NODEUP;
    if (new_ring) {
        corosync->group_ring = (struct ring){0};
        report_quorum(corosync);
    }
    corosync->member_count = MIN(member_count, VIEW_MEMBERS_MAX);
    for (size_t i = 0; i < corosync->member_count; i++)
        corosync->members[i] = (struct address){members[i].nodeid, members[i].pid};
    report_view(corosync, departures, left_count);
    free(departures);
}

/* Every ring gives a view, so that nothing rests on all nodes having seen the group change. */
static void on_ring(cpg_handle_t handle, struct cpg_ring_id ring, uint32_t node_count,
                    const uint32_t *nodes)
{
    struct corosync *corosync = owner_of_cpg(handle);

    corosync->group_ring = (struct ring){0};
    report_quorum(corosync);
    report_view(corosync, NULL, 0);
    corosync->group_ring = (struct ring){ring.nodeid, ring.seq};
    report_quorum(corosync);
}

static void on_quorum(quorum_handle_t handle, uint32_t quorate, struct quorum_ring_id ring,
                      uint32_t node_count, const uint32_t *nodes)
{
    const void *context = NULL;

    quorum_context_get(handle, &context);
    struct corosync *corosync = (struct corosync *)context;
    corosync->quorum_ring = (struct ring){ring.nodeid, ring.seq};
    corosync->quorum_ring_quorate = quorate;
    report_quorum(corosync);
}

static void update_detection(struct corosync *corosync)
{
    corosync->transport.detection = ((uint64_t)corosync->token + corosync->consensus) * MILLISECOND;
}

static void on_timing(cmap_handle_t handle, cmap_track_handle_t track, int32_t event,
                      const char *key, struct cmap_notify_value value,
                      struct cmap_notify_value old_value, void *context)
{
    struct corosync *corosync = context;

    if (value.type != CMAP_VALUETYPE_UINT32)
        return;
    memcpy(strcmp(key, TOKEN_KEY) ? &corosync->consensus : &corosync->token, value.data,
           sizeof(uint32_t));
    update_detection(corosync);
}

static void unwatch_connections(struct corosync *corosync)
{
    loop_unwatch(corosync->loop, &corosync->cmap.watch);
    loop_unwatch(corosync->loop, &corosync->cpg.watch);
    loop_unwatch(corosync->loop, &corosync->quorum.watch);
}

static void unwatch(struct corosync *corosync)
{
    corosync->running = false;
    unwatch_connections(corosync);
    loop_unwatch(corosync->loop, &corosync->sender_watch);
}

/* A loss before corosync_start is not reported here: the sender fails when it tries to join. */
static void lose(struct corosync *corosync, cs_error_t error)
{
    unwatch_connections(corosync);
    if (!corosync->running)
        return;
    unwatch(corosync);
    corosync->transport.events->failed(
        corosync->transport.context,
        fail(-ENOTCONN, "lost the connection to corosync (%s)", cs_strerror(error)));
}

static void dispatch(struct watch *watch, uint32_t events)
{
    struct corosync_service *service = container_of(watch, struct corosync_service, watch);
    cs_error_t error = CS_OK;

    for (int i = 0; i < DISPATCH_BATCH && error == CS_OK; i++)
        error = service->dispatch(service->handle, CS_DISPATCH_ONE_NONBLOCKING);
    if (error != CS_OK && error != CS_ERR_TRY_AGAIN)
        lose(service->corosync, error);
    else if (events & (EPOLLHUP | EPOLLERR))
        lose(service->corosync, CS_ERR_LIBRARY);
}

static void sender_failed(struct watch *watch, uint32_t events)
{
    struct corosync *corosync = container_of(watch, struct corosync, sender_watch);
    lose(corosync, sender_error(corosync->sender));
}

/* ---- Operations */

static void corosync_start(struct transport *transport)
{
    corosync_of(transport)->running = true;
    sender_advance(corosync_of(transport)->sender, SENDER_JOINED);
}

static void corosync_send(struct transport *transport, const void *data, size_t length)
{
    sender_send(corosync_of(transport)->sender, data, length);
}

static void corosync_stop(struct transport *transport)
{
    unwatch(corosync_of(transport));
    sender_advance(corosync_of(transport)->sender, SENDER_LEFT);
}

static void corosync_close(struct transport *transport)
{
    struct corosync *corosync = corosync_of(transport);

    unwatch(corosync);
    if (corosync->sender)
        sender_destroy(corosync->sender);
    else if (corosync->cpg.handle)
        cpg_finalize(corosync->cpg.handle);
    if (corosync->quorum.handle)
        quorum_finalize(corosync->quorum.handle);
    if (corosync->cmap.handle)
        cmap_finalize(corosync->cmap.handle);
    if (corosync->place >= 0)
        close(corosync->place);
    free(corosync->cluster_name);
    free(corosync);
}

/* ---- Opening */

static cs_error_t connect_cmap(struct corosync *corosync)
{
    cmap_handle_t cmap;
    cs_error_t error = cmap_initialize(&cmap);

    if (error != CS_OK)
        return error;
    corosync->cmap.handle = cmap;
    return cmap_fd_get(cmap, &corosync->cmap.watch.fd);
}

static cs_error_t read_cluster_name(struct corosync *corosync)
{
    cs_error_t error =
        cmap_get_string(corosync->cmap.handle, "totem.cluster_name", &corosync->cluster_name);

    return error == CS_ERR_NOT_EXIST ? CS_OK : error;
}

static cs_error_t follow_key(struct corosync *corosync, const char *key, uint32_t *value)
{
    cmap_track_handle_t track;
    cs_error_t error =
        cmap_track_add(corosync->cmap.handle, key, CMAP_TRACK_ADD | CMAP_TRACK_MODIFY, on_timing,
                       corosync, &track);

    return error == CS_OK ? cmap_get_uint32(corosync->cmap.handle, key, value) : error;
}

static cs_error_t follow_timing(struct corosync *corosync)
{
    cs_error_t error = follow_key(corosync, TOKEN_KEY, &corosync->token);

    if (error == CS_OK)
        error = follow_key(corosync, CONSENSUS_KEY, &corosync->consensus);
    update_detection(corosync);
    return error;
}

static cs_error_t take_census(struct corosync *corosync)
{
    cs_error_t error = census_count_nodes(&corosync->census, corosync->cmap.handle);

    if (error != CS_OK)
        return error;
    return census_count_members(&corosync->census, corosync->cpg.handle, &corosync->group);
}

static cs_error_t connect_cpg(struct corosync *corosync)
{
    cpg_model_v1_data_t model = {CPG_MODEL_V1, on_message, on_group_change, on_ring,
                                 CPG_MODEL_V1_DELIVER_INITIAL_TOTEM_CONF};
    cpg_handle_t cpg;
    cs_error_t error = cpg_model_initialize(&cpg, CPG_MODEL_V1, (void *)&model, corosync);

    if (error != CS_OK)
        return error;
    corosync->cpg.handle = cpg;
    return cpg_fd_get(cpg, &corosync->cpg.watch.fd);
}

static cs_error_t read_node_id(struct corosync *corosync)
{
    return cpg_local_get(corosync->cpg.handle, &corosync->transport.self.node);
}

static cs_error_t connect_quorum(struct corosync *corosync)
{
    quorum_model_v1_data_t model = {.model = QUORUM_MODEL_V1, .quorum_notify_fn = on_quorum};
    quorum_handle_t quorum;
    uint32_t type;
    cs_error_t error =
        quorum_model_initialize(&quorum, QUORUM_MODEL_V1, (void *)&model, &type, corosync);

    if (error != CS_OK)
        return error;
    corosync->quorum.handle = quorum;
    if (type != QUORUM_SET)
        return CS_ERR_NOT_SUPPORTED;
    return quorum_fd_get(quorum, &corosync->quorum.watch.fd);
}

static cs_error_t read_quorum(struct corosync *corosync)
{
    int quorate = 0;
    cs_error_t error = quorum_getquorate(corosync->quorum.handle, &quorate);

    corosync->quorum_ring_quorate = quorate;
    return error;
}

static cs_error_t track_quorum(struct corosync *corosync)
{
    return quorum_trackstart(corosync->quorum.handle, CS_TRACK_CURRENT | CS_TRACK_CHANGES);
}

static int take_step(struct corosync *corosync, cs_error_t (*step)(struct corosync *corosync))
{
    struct clock *clock = &corosync->loop->clock;
    uint64_t deadline = clock_now(clock) + transport_timeout(&corosync->transport, BUSY_TIMEOUT);
    cs_error_t error = step(corosync);

    while (error == CS_ERR_TRY_AGAIN && clock_now(clock) < deadline) {
        loop_step(corosync->loop, OPEN_RETRY_MICROSECONDS * MICROSECOND);
        error = step(corosync);
    }
    switch (error) {
    case CS_OK:
        return 0;
    case CS_ERR_LIBRARY:
        return fail(-ECONNREFUSED, "corosync is not running on this node");
    case CS_ERR_ACCESS:
        return fail(-EACCES, "corosync refuses this user: run as root");
    case CS_ERR_NOT_SUPPORTED:
        return fail(-ENOTSUP, "corosync has no quorum provider: configure corosync_votequorum");
    default:
        return fail(-EIO, "cannot connect to corosync (%s)", cs_strerror(error));
    }
}

/* A corosync that has just started, as at boot, is alone until its links come up. */
static int await_quorum(struct corosync *corosync)
{
    struct clock *clock = &corosync->loop->clock;
    uint64_t deadline = clock_now(clock) + transport_timeout(&corosync->transport, QUORUM_TIMEOUT);

    for (;;) {
        TRY(take_step(corosync, read_quorum));
        if (corosync->quorum_ring_quorate)
            return 0;
        if (clock_now(clock) >= deadline)
            return fail(-ENOLINK, "the cluster has no quorum: see corosync-quorumtool");
        loop_step(corosync->loop, OPEN_RETRY_MICROSECONDS * MICROSECOND);
    }
}

static int open_corosync(struct corosync *corosync, const uint8_t volume_uuid[16])
{
    struct cpg_name *group = &corosync->group;

    group->length = sprintf(group->value, "shoal:");
    for (int i = 0; i < 16; i++)
        group->length += sprintf(group->value + group->length, "%02x", volume_uuid[i]);

    TRY(take_step(corosync, connect_cmap));
    TRY(take_step(corosync, follow_timing));
    TRY(take_step(corosync, read_cluster_name));
    TRY(take_step(corosync, connect_cpg));
    TRY(take_step(corosync, read_node_id));
    TRY(take_step(corosync, connect_quorum));
    TRY(await_quorum(corosync));
    TRY(take_step(corosync, track_quorum));
    TRY(take_step(corosync, take_census));
    TRY(admission_request(&corosync->census, group, corosync->transport.self.node,
                          &corosync->place));

    int err = sender_create(corosync->cpg.handle, group, &corosync->sender);
    if (!err) {
        corosync->sender_watch.fd = sender_failure_fd(corosync->sender);
        err = loop_watch(corosync->loop, &corosync->sender_watch, EPOLLIN);
    }
    if (!err)
        err = loop_watch(corosync->loop, &corosync->cmap.watch, EPOLLIN);
    if (!err)
        err = loop_watch(corosync->loop, &corosync->cpg.watch, EPOLLIN);
    if (!err)
        err = loop_watch(corosync->loop, &corosync->quorum.watch, EPOLLIN);
    return err ? fail(err, "cannot set up the connection to corosync: %s", strerror(-err)) : 0;
}

int transport_open_corosync(struct loop *loop, const uint8_t volume_uuid[16],
                            struct transport **transport)
{
    static const struct transport_ops ops = {corosync_start, corosync_send, corosync_stop,
                                             corosync_close};
    struct corosync *corosync = xalloc(sizeof(*corosync));

    corosync->transport = (struct transport){.ops = &ops, .self.process = getpid()};
    corosync->loop = loop;
    corosync->place = -1;
    corosync->cmap = (struct corosync_service){{-1, dispatch}, corosync, cmap_dispatch, 0};
    corosync->cpg = (struct corosync_service){{-1, dispatch}, corosync, cpg_dispatch, 0};
    corosync->quorum = (struct corosync_service){{-1, dispatch}, corosync, quorum_dispatch, 0};
    corosync->sender_watch = (struct watch){-1, sender_failed};

    int err = open_corosync(corosync, volume_uuid);
    if (err) {
        corosync_close(&corosync->transport);
        return err;
    }
    corosync->transport.cluster_name = corosync->cluster_name ? corosync->cluster_name : "";
    *transport = &corosync->transport;
    return 0;
}
