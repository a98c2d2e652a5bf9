/* Who waits for what, in the whole cluster.
 *
 * Only a node that waits knows since when, and by what path it came to the inode. So the asking
 * node broadcasts {"ask": ID}, and each node replies with its waits_collect. A node that does not
 * reply in time is shown as silent, which often is the explanation. Calls share an inquiry and
 * inquiries are spaced, so that no user can keep the cluster busy with them.
 */
#include <stdlib.h>
#include <string.h>

#include "daemon/control/commands/handlers.h"
#include "daemon/control/waits.h"
#include "dlm/broadcast.h"
#include "dlm/members.h"
#include "dlm/waits.h"
#include "fs/status.h"

#define TIMEOUT (2 * SECOND)
#define SPACING (100 * MILLISECOND)

/* A process has one inquiry at a time. */
static struct {
    struct volume *volume;
    struct call **calls;
    size_t call_count, call_capacity;
    struct timer timer; /* to send the question, and then to give up on the rest of the replies */
    uint64_t id;
    json_t *replies; /* an array, from when the question has been sent */
} inquiry;

static void broadcast(json_t *message)
{
    char *text = json_dumps(message, JSON_COMPACT);

    dlm_broadcast(fs_dlm(inquiry.volume->fs), text, strlen(text));
    free(text);
    json_decref(message);
}

static json_t *own_reply(void)
{
    const struct volume *volume = inquiry.volume;
    json_t *reply = waits_collect(volume);

    json_object_set_new(reply, "node", json_integer(dlm_node_id(fs_dlm(volume->fs))));
    return reply;
}

static json_t *reply_of(uint32_t node_id)
{
    size_t i;
    json_t *reply;

    json_array_foreach (inquiry.replies, i, reply)
        if (number_at(reply, "node") == node_id)
            return reply;
    return NULL;
}

/* ---- The answer */

static bool same_at(const json_t *one, const json_t *other, const char *key)
{
    return json_equal(json_object_get(one, key), json_object_get(other, key));
}

static double sum_at(const json_t *one, const json_t *other, const char *key)
{
    return json_number_value(json_object_get(one, key)) +
           json_number_value(json_object_get(other, key));
}

static void add_contended(json_t *sums, json_t *entry)
{
    size_t i;
    json_t *sum;

    json_array_foreach (sums, i, sum) {
        if (!same_at(sum, entry, "kind") || !same_at(sum, entry, "number"))
            continue;
        json_object_set_new(sum, "waits", json_integer((json_int_t)sum_at(sum, entry, "waits")));
        json_object_set_new(sum, "seconds", json_real(sum_at(sum, entry, "seconds")));
        if (json_is_null(json_object_get(sum, "path")))
            json_object_set(sum, "path", json_object_get(entry, "path"));
        return;
    }
    json_array_append(sums, entry);
}

static const char *state_of(const struct fs_member *member)
{
    if (member->state == NODE_RECOVERING)
        return "failed";
    if (member->state == NODE_PARKED)
        return "parked";
    return reply_of(member->node_id) ? "answered" : "silent";
}

static json_t *describe_nodes(const struct fs_status *status)
{
    json_t *nodes = json_array();

    for (const struct fs_member *member = status->members;
         member < status->members + status->member_count; member++)
        json_array_append_new(nodes,
                              json_pack("{sI so ss}", "node", (json_int_t)member->node_id, "host",
                                        json_text(member->host), "state", state_of(member)));
    return nodes;
}

static json_t *compile(const struct fs_status *status)
{
    json_t *waits = json_array(), *contended = json_array(), *reply, *entry;
    json_int_t waiting = 0;
    size_t i, k;

    json_array_foreach (inquiry.replies, i, reply) {
        waiting += (json_int_t)number_at(reply, "waiting");
        json_array_extend(waits, json_object_get(reply, "waits"));
        json_array_foreach (json_object_get(reply, "contended"), k, entry)
            add_contended(contended, entry);
    }
    keep_longest(waits, WAITS_SHOWN);
    keep_longest(contended, CONTENDED_SHOWN);
    return json_pack("{sb so sI so so}", "quorum", status->quorate, "nodes", describe_nodes(status),
                     "waiting", waiting, "waits", waits, "contended", contended);
}

static void hide_paths(json_t *entries)
{
    size_t i;
    json_t *entry;

    json_array_foreach (entries, i, entry)
        json_object_set_new(entry, "path", json_null());
}

/* Whether a user may list a directory cannot be found out in a stall, so only root gets names. */
static void answer(struct call *call, const json_t *whole)
{
    json_t *copy = json_deep_copy(whole);

    if (call->uid) {
        hide_paths(json_object_get(copy, "waits"));
        hide_paths(json_object_get(copy, "contended"));
    }
    call_answer(call, copy);
}

static void conclude(struct timer *timer)
{
    struct fs *fs = inquiry.volume->fs;
    struct fs_status status;
    json_t *whole = inquiry.volume->bound && fs_status(fs, &status) ? compile(&status) : NULL;

    for (size_t i = 0; i < inquiry.call_count; i++) {
        if (whole)
            answer(inquiry.calls[i], whole);
        else
            call_fail(inquiry.calls[i], -EIO, "the volume has stopped");
    }
    json_decref(whole);
    json_decref(inquiry.replies);
    free(inquiry.calls);
    inquiry.replies = NULL;
    inquiry.calls = NULL;
    inquiry.call_count = inquiry.call_capacity = 0;
}

/* ---- The inquiry */

static void conclude_once_complete(void)
{
    struct dlm_members members;

    dlm_members(fs_dlm(inquiry.volume->fs), &members);
    for (size_t i = 0; i < members.count; i++)
        if (members.members[i].state <= DLM_NODE_SILENT && !reply_of(members.members[i].node_id))
            return;
    timer_start(&inquiry.volume->loop->clock, &inquiry.timer, 0);
}

static void heard(struct broadcast_listener *listener, uint32_t node_id, const void *text,
                  size_t length)
{
    if (node_id == dlm_node_id(fs_dlm(inquiry.volume->fs)))
        return;

    json_t *message = json_loadb(text, length, 0, NULL);
    json_t *asked = json_object_get(message, "ask"), *reply = json_object_get(message, "reply");

    if (asked) {
        broadcast(json_pack("{sO so}", "to", asked, "reply", own_reply()));
    } else if (reply && inquiry.replies && !reply_of(node_id) &&
               number_at(message, "to") == inquiry.id) {
        json_array_append(inquiry.replies, reply);
        conclude_once_complete();
    }
    json_decref(message);
}

/* Our own part does not go through corosync, which may be what is stuck. */
static void ask(struct timer *timer)
{
    struct clock *clock = &inquiry.volume->loop->clock;

    if (!inquiry.volume->bound) {
        conclude(timer);
        return;
    }
    inquiry.id = clock_random(clock) >> 1;
    inquiry.replies = json_pack("[o]", own_reply());
    broadcast(json_pack("{sI}", "ask", (json_int_t)inquiry.id));
    timer->fire = conclude;
    timer_start(clock, timer, TIMEOUT);
    conclude_once_complete();
}

void handle_locks(struct call *call)
{
    if (call_delays_restart(call)) {
        call_fail(call, -EAGAIN, "the daemon is being restarted: ask again");
        return;
    }
    inquiry.calls =
        xgrow(inquiry.calls, inquiry.call_count, &inquiry.call_capacity, sizeof(struct call *));
    inquiry.calls[inquiry.call_count++] = call;
    if (inquiry.call_count == 1) {
        inquiry.timer.fire = ask;
        timer_start(&call->volume->loop->clock, &inquiry.timer, SPACING);
    }
}

void locks_serve_peers(struct volume *volume)
{
    static struct broadcast_listener listener = {.heard = heard};

    inquiry.volume = volume;
    dlm_listen(fs_dlm(volume->fs), &listener);
}
