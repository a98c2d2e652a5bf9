#include "daemon/fuse/locks/unlocks.h"

static void resume(struct waiter *waiter)
{
    struct lock_call *call = container_of(waiter, struct lock_call, waiter);

    list_remove(&waiter->link);
    signal_poll_stop(&call->poll);
    call->next(call);
}

/* A process that is killed gives its locks up at once. */
static void caller_is_dying(struct signal_poll *poll)
{
    resume(&container_of(poll, struct lock_call, poll)->waiter);
}

static void await_pages(struct lock_call *call, void (*next)(struct lock_call *call))
{
    call->next = next;
    call->waiter.resume = resume;
    if (pages_wait(&call->handle->file->pages, &call->waiter))
        lock_call_poll(call, true, caller_is_dying);
    else
        next(call);
}

static bool needs_write_back(const struct lock_call *call)
{
    const struct filelock *lock = &call->request.lock;

    if (call->is_test || lock->mode == LOCK_EXCLUSIVE || !call->handle->file->updaters ||
        call->calls->requests->refusal)
        return false;
    return !lock_calls_have_volume(call->calls) || /* saved pages may be waiting for it */
           (!dlm_is_standalone(lock_calls_dlm(call->calls)) &&
            filelock_holds_exclusive(lock_calls_dlm(call->calls), lock));
}

void submit_after_write_back(struct lock_call *call)
{
    if (!needs_write_back(call)) {
        lock_call_submit(call);
        return;
    }
    open_file_invalidate(call->handle->file);
    await_pages(call, lock_call_submit);
}

void close_after_merge(struct lock_call *call, void (*next)(struct lock_call *call))
{
    if (call->handle->file->pages.saved.count)
        await_pages(call, next);
    else
        next(call);
}
