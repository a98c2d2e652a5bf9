/* Puts the parts of the front together, and takes them through the life of a mount. */
#include "daemon/fuse/front.h"

#include <stdlib.h>

#include "control/fuse_flags.h"
#include "control/mounts.h"
#include "daemon/fuse/parts/parts.h"
#include "daemon/kcache/flush.h"

static void serve_queued(void *context)
{
    channel_serve_queued(&((struct front *)context)->channel);
}

static enum deadlock_risk deadlock_risk(void *context, const struct open_file *file)
{
    return requests_deadlock_risk(&((struct front *)context)->handlers.requests, file);
}

int front_create(struct loop *loop, front_asked *asked, void *context, struct front **created)
{
    static const struct kcache_events events = {serve_queued, deadlock_risk};
    struct saved_state saved;

    TRY(saved_state_create(&saved));
    struct front *front = *created = xalloc(sizeof(*front));
    struct handlers *handlers = &front->handlers;

    front->saved = saved;
    handlers->asked = asked;
    handlers->asked_context = context;
    races_init(&handlers->races, &front->kcache);
    lock_calls_init(&handlers->lock_calls, &handlers->requests);
    wal_locks_init(&handlers->wal_locks, &handlers->lock_calls);

    /* All three run even if one fails, so that front_destroy finds every part set up. */
    int kcache_err = kcache_init(&front->kcache, loop, &front->saved, &events, front);
    int requests_err = requests_init(&handlers->requests, loop, &front->kcache);
    TRY(channel_open(&front->channel, loop, handlers));
    return kcache_err ? kcache_err : requests_err;
}

void front_destroy(struct front *front)
{
    if (!front)
        return;
    front_close(front);
    requests_destroy(&front->handlers.requests);
    kcache_destroy(&front->kcache);
    saved_state_destroy(&front->saved);
    free(front);
}

/* ---- Towards the volume */

void front_invalidate(struct front *front, struct fs_invalidation *invalidation)
{
    invalidations_add(&front->kcache.invalidations, invalidation);
}

bool front_in_use(struct front *front, uint64_t ino)
{
    return open_lock_wanted(&front->kcache.open_locks, ino);
}

void front_freezing(struct front *front)
{
    files_flush_mappings(&front->kcache.files, &front->files_flushing);
}

bool front_may_freeze(const struct front *front)
{
    return !front->files_flushing;
}

/* ---- Towards the kernel */

int front_fd(const struct front *front)
{
    return front->channel.device.fd;
}

int front_connect(struct front *front, dev_t dev)
{
    front->is_fuseblk = is_fuseblk(dev);
    TRY(kcache_connect(&front->kcache, front->channel.loop, front_fd(front), dev));
    inodes_add_root(&front->kcache);
    TRY(channel_connect(&front->channel));
    requests_drop_message(&front->handlers.requests);
    front->saved.header->front.fuse_flags = front->channel.flags;
    return 0;
}

bool front_connected(const struct front *front)
{
    return front->channel.connected;
}

void front_set_sync(struct front *front, bool sync, bool dirsync)
{
    front->handlers.requests.sync = sync;
    front->handlers.requests.dirsync = sync || dirsync;
}

bool front_receives_syncfs(const struct front *front)
{
    return front->is_fuseblk || front->channel.flags & FUSE_HAS_SYNCFS;
}

bool front_poll(struct front *front)
{
    return busy_poll_continue(&front->channel.poll);
}

void front_watch_lease(struct front *front, struct open_table *table)
{
    kcache_watch_lease(&front->kcache, table);
    changes_review(&front->handlers.requests.changes);
}

void front_drop_pages(struct front *front)
{
    files_invalidate_all(&front->kcache.files);
}

bool front_dropping_pages(const struct front *front)
{
    return front->kcache.files.jobs || front->kcache.files.pagecache.saved_pages;
}

static void refuse_requests(struct requests *requests)
{
    if (!requests->refusal)
        requests_refuse(requests, -ENOTCONN);
}

void front_refuse(struct front *front)
{
    refuse_requests(&front->handlers.requests);
    lock_calls_cancel_waits(&front->handlers.lock_calls);
    lock_calls_resume(&front->handlers.lock_calls);
    front_drop_pages(front); /* for good, since no READ is answered any more */
}

bool front_busy(const struct front *front)
{
    const struct handlers *handlers = &front->handlers;

    return requests_busy(&handlers->requests) || kcache_busy(&front->kcache) ||
           !list_empty(&handlers->lock_calls.submitted) ||
           !list_empty(&handlers->wal_locks.requested);
}

void front_close(struct front *front)
{
    struct handlers *handlers = &front->handlers;

    assert(!front_busy(front));
    refuse_requests(&handlers->requests); /* but starts no drop of pages, which would outlast us */
    channel_close(&front->channel);
    close_all_handles(handlers);
    wal_locks_close(&handlers->wal_locks);
    lock_calls_close(&handlers->lock_calls);
    races_close(&handlers->races);
    kept_answers_close(&handlers->answers);
    requests_close(&handlers->requests);
    kcache_close(&front->kcache);
}

/* ---- Statistics */

struct front_stats front_stats(const struct front *front)
{
    struct front_stats stats = {
        .inodes = front->kcache.vnodes.count,
        .leases = front->kcache.dentries.names.count,
        .timeouts_awaited = front->kcache.dentries.timeouts_awaited,
    };

    for (unsigned opcode = 0; opcode < FRONT_OPCODES; opcode++)
        stats.requests[opcode] = front->channel.counts[opcode];
    return stats;
}

const struct histogram *front_latency(const struct front *front, unsigned opcode)
{
    return &front->handlers.requests.latencies[opcode];
}

void front_activities(const struct front *front, unsigned most,
                      void (*visit)(const struct front_activity *activity, void *context),
                      void *context)
{
    list_for_each (request, &front->handlers.requests.active, struct request, link) {
        if (!most--)
            return;
        visit(&(struct front_activity){request->header.opcode, request->header.pid,
                                       request->ref.ino, request_age(request)},
              context);
    }
}

char *front_path(const struct front *front, uint64_t ino)
{
    return path_of_inode(&front->kcache.paths, ino);
}
