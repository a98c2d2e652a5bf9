#include "daemon/fuse/takeover.h"

#include <stdlib.h>
#include <string.h>

#include "control/mounts.h"
#include "daemon/fuse/locks/kept.h"
#include "daemon/fuse/parts/parts.h"

#define FLUSH_SLICE (5 * MILLISECOND)

/* ---- Handing over */

uint64_t front_stop_caching(struct front *front)
{
    front->kcache.env.uncached = true;
    front->next_to_invalidate = 1;
    binds_refresh(front->kcache.open_locks.binds);
    return REPLY_LIFE;
}

/* Attributes expire by themselves, but the ACLs that go with them do not. */
bool front_flush_caches(struct front *front)
{
    struct kcache *kcache = &front->kcache;

    if (front->next_to_invalidate)
        front->next_to_invalidate = kcache_invalidate_attrs(
            kcache, front->next_to_invalidate, clock_now(kcache->env.clock) + FLUSH_SLICE);
    return !front->next_to_invalidate;
}

bool front_drain(struct front *front)
{
    struct handlers *handlers = &front->handlers;
    struct open_files *files = &front->kcache.files;

    handlers->requests.draining = true;
    lock_calls_recall_waits(&handlers->lock_calls);
    files_revoke_all(files);
    if (!requests_all_held(&handlers->requests) || files_revoking(files) ||
        files->pagecache.saved_pages || !list_empty(&handlers->lock_calls.submitted) ||
        !list_empty(&handlers->wal_locks.requested))
        return false;
    channel_pause(&front->channel, true);
    kcache_invalidate_attrs(&front->kcache, 1, NEVER);
    front->saved.header->front.quiescent = true;
    return true;
}

void front_go_on(struct front *front, bool caching)
{
    struct handlers *handlers = &front->handlers;

    front->saved.header->front.quiescent = false;
    front->kcache.env.uncached = !caching;
    handlers->requests.draining = false;
    channel_pause(&front->channel, false);
    lock_calls_resume(&handlers->lock_calls);
    requests_resume(&handlers->requests);
}

/* ---- Unanswered requests */

struct unanswered {
    const struct saved_message **messages;
    size_t count, capacity;
};

static const struct fuse_in_header *header_of(const struct saved_message *message)
{
    return (const void *)message->bytes;
}

static int by_arrival(const void *left, const void *right)
{
    uint64_t a = header_of(*(const struct saved_message *const *)left)->unique;
    uint64_t b = header_of(*(const struct saved_message *const *)right)->unique;

    return (a > b) - (a < b);
}

static int collect(struct unanswered *found, const struct saved_view *view, enum saved_kind kind,
                   size_t room)
{
    saved_for_each (message, view, kind, struct saved_message) {
        const struct fuse_in_header *header = header_of(message);
        if (!header->unique)
            continue;
        if (header->len < sizeof(*header) || header->len > room)
            return saved_damage("a request has a wrong length");
        found->messages =
            xgrow(found->messages, found->count, &found->capacity, sizeof(struct saved_message *));
        found->messages[found->count++] = message;
    }
    return 0;
}

/* The predecessor may have closed the handle, and died before it could say so. */
static bool is_finished_release(const struct requests *requests,
                                const struct fuse_in_header *header)
{
    const struct fuse_release_in *arguments = wire_arguments(header);

    return (header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR) &&
           !hash_find(&requests->handles.by_number, arguments->fh, struct handle, link);
}

/* Only a request that the kernel still waits for is whole, and names a node id and a handle that
 * are sure to exist. */
static void serve_again(struct front *front, const struct saved_message *message)
{
    struct handlers *handlers = &front->handlers;
    const struct fuse_in_header *saved = header_of(message);
    int fd = front_fd(front);

    if (!wire_is_awaited(fd, saved->unique))
        return;

    struct fuse_in_header *header = requests_buffer(&handlers->requests);
    if (message->flags & MESSAGE_CHANGED) {
        wire_reply_error(fd, saved->unique, -EIO);
    } else if (is_finished_release(&handlers->requests, saved)) {
        wire_reply_error(fd, saved->unique, 0);
    } else {
        memcpy(header, saved, saved->len);
        dispatch_message(handlers, header, clock_now(front->kcache.env.clock));
        if (message->flags & MESSAGE_INTERRUPTED)
            lock_calls_interrupt(&handlers->lock_calls, saved->unique);
    }
}

/* A lock call is in both tables for a moment. */
static void serve_unanswered(struct front *front, struct unanswered *found)
{
    if (found->count)
        qsort(found->messages, found->count, sizeof(struct saved_message *), by_arrival);
    for (size_t i = 0; i < found->count; i++)
        if (!i || by_arrival(&found->messages[i - 1], &found->messages[i]))
            serve_again(front, found->messages[i]);
}

/* ---- Taking over */

static int inherit_tables(struct front *front, const struct saved_view *view)
{
    struct handlers *handlers = &front->handlers;

    front->saved.header->front = view->header.front;
    front->saved.header->front.quiescent = false;
    TRY(kcache_inherit(&front->kcache, view));
    TRY(handles_inherit(&handlers->requests.handles, view));
    TRY(kcache_inherit_names(&front->kcache, view));
    TRY(changes_inherit(&handlers->requests.changes, view));
    TRY(lock_owners_inherit(&handlers->lock_calls.owners, view));
    return kept_locks_inherit(&handlers->wal_locks, view);
}

int front_take_over(struct front *front, int fd, const struct saved_view *view,
                    uint64_t *caching_for)
{
    bool quiescent = view->header.front.quiescent && view->header.front.parked;
    struct unanswered found = {0};

    TRY(channel_take_over(&front->channel, fd, view->header.front.fuse_flags));
    front->is_fuseblk = is_fuseblk(view->header.mount.dev);
    TRY(kcache_connect(&front->kcache, front->channel.loop, fd, view->header.mount.dev));
    TRY(inherit_tables(front, view));

    int err = collect(&found, view, SAVED_REQUESTS, SAVED_REQUEST_BYTES);
    if (!err)
        err = collect(&found, view, SAVED_LOCK_CALLS, SAVED_LOCK_CALL_BYTES);
    if (!err) {
        front_assess(front, quiescent);
        serve_unanswered(front, &found);
    }
    free(found.messages);
    *caching_for = quiescent ? 0 : REPLY_LIFE;
    return err;
}
