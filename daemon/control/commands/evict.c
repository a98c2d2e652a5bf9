/* Evicts another node, and follows its recovery to the end. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "daemon/control/commands/handlers.h"
#include "dlm/transports.h"
#include "fs/park.h"
#include "fs/status.h"

#define POLL_INTERVAL (50 * MILLISECOND)

/* After this time the call fails, while the recovery goes on. */
#define TIMEOUT (60 * SECOND)

struct evict_call {
    struct call *call;
    struct timer poll;
    uint64_t incarnation, deadline;
    uint32_t node_id;
};

static bool is_named(const struct fs_member *member, const char *name)
{
    uint64_t number;

    if (parse_number(name, 0, UINT32_MAX, &number))
        return member->node_id == number;
    return member->host && !strcmp(member->host, name);
}

/* Returns NULL, having failed the call, unless the name is one other node's. Of several mounts
 * of that node, it returns the latest. */
static const struct fs_member *choose(struct call *call, const struct fs_status *status)
{
    const char *name = json_string_value(json_object_get(call->arguments, "node"));
    const struct fs_member *chosen = NULL;
    bool several = false;

    for (size_t i = 0; name && i < status->member_count; i++) {
        if (!is_named(&status->members[i], name))
            continue;
        several |= chosen && chosen->node_id != status->members[i].node_id;
        chosen = &status->members[i];
    }
    if (!chosen)
        call_fail(call, -ESRCH, "no node '%s' has the volume mounted", name ? name : "");
    else if (several)
        call_fail(call, -EINVAL, "several nodes are called '%s': give a number", name);
    else if (chosen->node_id == status->node_id)
        call_fail(call, -EINVAL, "that is this node: unmount it, or evict it from another");
    else if (!status->quorate)
        call_fail(call, -ENOLINK, "the cluster has no quorum");
    else
        return chosen;
    return NULL;
}

/* Returns true once the call has ended. */
static bool conclude(struct evict_call *eviction, const struct fs_status *status)
{
    struct call *call = eviction->call;
    uint32_t node_id = eviction->node_id;
    bool ours = status->recovery.node_id == node_id && status->recovery.by == status->node_id;

    if (!dlm_knows(fs_dlm(call->volume->fs), eviction->incarnation))
        call_answer(call, json_pack("{sI}", "evicted", (json_int_t)node_id));
    else if (ours && status->recovery.obstacle)
        call_fail(call, -EIO, "node %u is evicted, but its recovery has to be tried again: %s",
                  node_id, status->recovery.obstacle);
    else if (status->recovery.step && call->volume->fence->method == FENCE_MANUAL)
        call_fail(
            call, -EINPROGRESS,
            "node %u is evicted: once it cannot write, run 'shoalctl fence --confirm' on node %u",
            node_id, status->recovery.by);
    else if (call_abandoned(call) || clock_now(&call->volume->loop->clock) > eviction->deadline)
        call_fail(call, -ETIMEDOUT, "node %u has not been recovered yet: see 'shoalctl status'",
                  node_id);
    else
        return false;
    return true;
}

static void follow(struct timer *timer)
{
    struct evict_call *eviction = container_of(timer, struct evict_call, poll);
    struct volume *volume = eviction->call->volume;
    struct fs_status status;

    if (volume->err || !volume->bound || !fs_status(volume->fs, &status)) {
        call_fail(eviction->call, -EIO, "the volume has stopped: %s", volume->failure);
    } else if (!conclude(eviction, &status)) {
        timer_start(&volume->loop->clock, timer, POLL_INTERVAL);
        return;
    }
    free(eviction);
}

void handle_evict(struct call *call)
{
    struct clock *clock = &call->volume->loop->clock;
    struct fs_status status;

    fs_status(call->volume->fs, &status);
    const struct fs_member *member = choose(call, &status);
    if (!member)
        return;
    fs_evict(call->volume->fs, member->incarnation, member->node_id);

    struct evict_call *eviction = xalloc(sizeof(*eviction));
    *eviction = (struct evict_call){
        .call = call,
        .poll.fire = follow,
        .incarnation = member->incarnation,
        .deadline = clock_now(clock) + transport_timeout(call->volume->transport, TIMEOUT),
        .node_id = member->node_id,
    };
    timer_start(clock, &eviction->poll, POLL_INTERVAL);
}
