#include <stdlib.h>

#include "daemon/control/commands/handlers.h"
#include "daemon/fuse/rejoin.h"
#include "fs/freeze.h"
#include "fs/status.h"

/* How long to wait for a fresh slot table, before answering from the last one that was read. */
#define DISK_TIMEOUT SECOND
#define POLL_INTERVAL (2 * MILLISECOND)

struct status_call {
    struct call *call;
    struct timer poll;
    uint64_t progress, deadline;
};

/* A cause may quote a fence agent's output, which is not for everyone. */
static json_t *cause(const struct call *call, const char *text)
{
    return json_text(text && call->uid ? "only root may see the cause" : text);
}

static json_t *describe_members(const struct fs_status *status)
{
    static const char *const states[] = {
        [NODE_MOUNTING] = "mounting",     [NODE_MOUNTED] = "mounted",
        [NODE_UNMOUNTING] = "unmounting", [NODE_STALLED] = "stalled",
        [NODE_SILENT] = "silent",         [NODE_UNREACHABLE] = "unreachable",
        [NODE_RECOVERING] = "recovering", [NODE_PARKED] = "parked",
    };
    json_t *members = json_array();

    for (size_t i = 0; i < status->member_count; i++) {
        const struct fs_member *member = &status->members[i];
        size_t place = 0;
        for (size_t before = 0; before < i; before++)
            place += status->members[before].node_id <= member->node_id;
        json_array_insert_new(
            members, place,
            json_pack("{sI so so? ss so so?}", "node", (json_int_t)member->node_id, "host",
                      json_text(member->host), "slot",
                      member->slot < 0 ? NULL : json_integer(member->slot), "state",
                      states[member->state], "version", json_text(member->release), "protocol",
                      member->protocol ? json_integer(member->protocol) : NULL));
    }
    return members;
}

static json_t *describe_recovery(const struct call *call, const struct fs_status *status)
{
    static const char *const steps[] = {
        [RECOVERY_FENCING] = "fencing",
        [RECOVERY_REPLAYING] = "replaying",
        [RECOVERY_EXPIRING] = "expiring",
    };

    if (status->recovery.step == RECOVERY_NONE)
        return json_null();
    return json_pack("{sI sI ss? so}", "node", (json_int_t)status->recovery.node_id, "by",
                     (json_int_t)status->recovery.by, "step", steps[status->recovery.step], "error",
                     cause(call, status->recovery.obstacle));
}

static void add_path(void *paths, const char *name, enum path_state state)
{
    static const char *const states[] = {
        [PATH_REGISTERED] = "registered",
        [PATH_UNREGISTERED] = "unregistered",
        [PATH_DOWN] = "down",
    };

    json_array_append_new(paths,
                          json_pack("{so ss}", "name", json_text(name), "state", states[state]));
}

static json_t *describe_paths(struct fence *fence)
{
    json_t *paths = json_array();

    if (fence->key_ops)
        fence->key_ops->describe_paths(fence, add_path, paths);
    return paths;
}

static void add_loss(uint64_t ino, const char *path, const char *what, int64_t time, void *files)
{
    json_array_append_new(files,
                          json_pack("{sI so ss sI}", "inode", (json_int_t)ino, "path",
                                    json_text(path), "lost", what, "time", (json_int_t)time));
}

static void skip_loss(uint64_t ino, const char *path, const char *what, int64_t time, void *files)
{
}

/* Only root may see the names. */
static json_t *describe_losses(const struct call *call)
{
    json_t *files = json_array();
    uint64_t count = front_losses(call->volume->front, call->uid ? skip_loss : add_loss, files);

    return json_pack("{sI so}", "count", (json_int_t)count, "latest", files);
}

static json_t *describe_freeze(const struct fs *fs)
{
    uint32_t node_id;

    return fs_is_frozen(fs, &node_id) ? json_pack("{sI}", "node", (json_int_t)node_id)
                                      : json_null();
}

static json_t *describe_volume(const struct call *call, const struct fs_status *status)
{
    const struct volume *volume = call->volume;

    return json_pack(
        "{so so so sI sb ss si so so s{sI sI sI} so si sb so so so so sb}", "device",
        json_text(volume->device->name), "uuid", json_uuid(status->uuid), "label",
        json_text(status->label), "node", (json_int_t)status->node_id, "quorum", status->quorate,
        "fencing", fence_method_name(volume->fence->method), "slots", status->slots, "members",
        describe_members(status), "recovery", describe_recovery(call, status), "space", "bytes",
        (json_int_t)status->bytes, "used_bytes", (json_int_t)(status->bytes - status->free_bytes),
        "free_bytes", (json_int_t)status->free_bytes, "feature_names",
        json_features(status->features), "protocol", status->protocol, "syncfs",
        front_receives_syncfs(volume->front), "paths", describe_paths(volume->fence),
        "fencing_error", cause(call, status->fencing_error), "losses", describe_losses(call),
        "freeze", describe_freeze(volume->fs), "snapshot", volume->options->snapshot);
}

static void answer(struct call *call)
{
    const struct volume *volume = call->volume;
    struct fs_status status;

    if (volume->err && !volume_is_rejoining(volume))
        call_fail(call, -EIO, "the volume has stopped: %s",
                  call->uid ? "its daemon's log says why" : volume->failure);
    else if (volume->fs && fs_status(volume->fs, &status))
        call_answer(call, describe_volume(call, &status));
    else if (volume_is_rejoining(volume))
        call_fail(call, -EAGAIN, "the mount is waiting to rejoin, and its calls pause: %s",
                  call->uid ? "its daemon's log says why" : volume->failure);
    else
        call_fail(call, -EBUSY, "the volume is being mounted or unmounted");
}

static void poll_disk(struct timer *timer)
{
    struct status_call *inquiry = container_of(timer, struct status_call, poll);
    struct volume *volume = inquiry->call->volume;
    struct clock *clock = &volume->loop->clock;

    if (volume->fs && !call_delays_restart(inquiry->call) &&
        !fs_status_refreshed(volume->fs, &inquiry->progress) &&
        clock_now(clock) < inquiry->deadline) {
        timer_start(clock, timer, POLL_INTERVAL);
        return;
    }
    answer(inquiry->call);
    free(inquiry);
}

void handle_status(struct call *call)
{
    struct status_call *inquiry = xalloc(sizeof(*inquiry));

    inquiry->call = call;
    inquiry->poll.fire = poll_disk;
    inquiry->deadline = clock_now(&call->volume->loop->clock) + DISK_TIMEOUT;
    poll_disk(&inquiry->poll);
}
