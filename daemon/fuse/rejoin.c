#include "daemon/fuse/rejoin.h"

#include "daemon/fuse/locks/kept.h"
#include "daemon/fuse/parts/parts.h"
#include "daemon/fuse/request/losses.h"

static void serve_queued(void *front)
{
    channel_serve_queued(&((struct front *)front)->channel);
}

static void review_held(struct handlers *handlers)
{
    wal_locks_resume(&handlers->wal_locks);
    lock_calls_resume(&handlers->lock_calls);
    requests_resume(&handlers->requests);
}

void front_bind(struct front *front, struct fs *fs)
{
    front->saved.header->front.parked = false;
    saved_clear(&front->saved.tables[SAVED_LOCKS]);
    front->kcache.env.fs = fs;
    changes_bind(&front->handlers.requests.changes);
    kcache_bind(&front->kcache, fs);

    /* A close returns once its RELEASE is queued, and that RELEASE may free the lock. */
    filelock_on_refusal(fs_dlm(fs), serve_queued, front);
    review_held(&front->handlers);
}

bool front_may_park(struct front *front)
{
    files_revoke_all(&front->kcache.files);
    return !files_revoking(&front->kcache.files);
}

void front_park(struct front *front)
{
    changes_parked(&front->handlers.requests.changes);
    kept_locks_save(&front->saved, fs_dlm(front->kcache.env.fs));
    saved_barrier();
    front->saved.header->front.parked = true;
}

void front_lose_locks(struct front *front)
{
    struct handlers *handlers = &front->handlers;

    hash_for_each (handle, &handlers->requests.handles.by_number, struct handle, link)
        if (handle_holds_locks(handle))
            changes_lose_handle(&handlers->requests.changes, handle, CHANGE_LOCKS);
    wal_locks_lose(&handlers->wal_locks);
    saved_clear(&front->saved.tables[SAVED_LOCKS]);
}

void front_assess(struct front *front, bool quiescent)
{
    struct requests *requests = &front->handlers.requests;

    changes_lose(&requests->changes);
    if (!front->saved.header->front.parked) {
        front_lose_locks(front);
        requests_fail_held(requests, MESSAGE_CHANGED);
    }
    review_held(&front->handlers);
    if (!quiescent)
        kcache_invalidate_all(&front->kcache);
}

void front_unbind(struct front *front)
{
    struct handlers *handlers = &front->handlers;
    bool for_good = handlers->requests.refusal;

    kcache_unbind(&front->kcache, front->saved.header->front.parked && !for_good);
    lock_calls_take_back(&handlers->lock_calls);
    if (for_good) {
        changes_lose(&handlers->requests.changes);
        review_held(handlers);
    } else {
        front_assess(front, false);
    }
}

void front_fail(struct front *front)
{
    requests_refuse(&front->handlers.requests, -EIO);
    kcache_fail(&front->kcache);
    if (!front->kcache.env.fs)
        front_unbind(front);
}

void front_fail_held(struct front *front)
{
    requests_fail_held(&front->handlers.requests, 0);
}

void front_abandon_waits(struct front *front)
{
    struct handlers *handlers = &front->handlers;

    assert(handlers->requests.refusal);
    changes_lose_unmerged(&handlers->requests.changes);
    kcache_discard_saved_pages(&front->kcache);
    requests_cancel(&handlers->requests);
    if (volume_is_usable(&front->kcache.env))
        filelock_detach(fs_dlm(front->kcache.env.fs));
    lock_calls_take_back(&handlers->lock_calls);
    review_held(handlers);
}

void front_describe_predecessor(struct front *front, struct fs_predecessor *predecessor)
{
    predecessor->locks = kept_locks_list(&front->saved, &predecessor->lock_count);
    predecessor->inodes = open_locks_list(&front->kcache.open_locks, &predecessor->inode_count);
}

struct saved_state *front_saved_state(struct front *front)
{
    return &front->saved;
}

uint64_t front_losses(struct front *front,
                      void (*visit)(uint64_t ino, const char *path, const char *what, int64_t time,
                                    void *context),
                      void *context)
{
    const struct saved_table *table = &front->saved.tables[SAVED_LOSSES];

    for (uint32_t index = 0; index < table->extent->count; index++) {
        const struct saved_loss *loss = saved_at(table, index);
        visit(loss->ino, *loss->path ? loss->path : NULL, loss_name(loss->flags), loss->time,
              context);
    }
    return front->saved.header->front.lost_files;
}
