/* Requests about file locks, and the closes that free them.
 *
 * The kernel names an open file by its address, which a later open may get while read-ahead still
 * holds up the first one's RELEASE. So the owner of a flock is our handle's number instead.
 */
#include <fcntl.h>
#include <stdlib.h>

#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/locks/unlocks.h"

void on_lock(struct handlers *handlers, const struct fuse_in_header *header)
{
    const struct fuse_lk_in *arguments = wire_arguments(header);
    struct handle *handle = handle_find(&handlers->requests.handles, arguments->fh);
    struct filelock lock = whole_file_unlock(handle->file, FILELOCK_FLOCK, arguments->fh);

    lock.pid = header->pid;
    if (!(arguments->lk_flags & FUSE_LK_FLOCK)) {
        lock.family = FILELOCK_RANGE;
        lock.owner = arguments->owner;
        lock.pid = arguments->lk.pid;
        lock.first = arguments->lk.start;
        lock.last = arguments->lk.end;
    }
    if (arguments->lk.type != F_UNLCK)
        lock.mode = arguments->lk.type == F_WRLCK ? LOCK_EXCLUSIVE : LOCK_SHARED;

    struct lock_call *call = lock_call_create(&handlers->lock_calls, header, handle, lock,
                                              header->opcode == FUSE_SETLKW);
    call->is_test = header->opcode == FUSE_GETLK;
    wal_locks_admit(&handlers->wal_locks, call);
}

/* The kernel interrupts only a request that we have read, and wants no answer to the interrupt. */
void on_interrupt(struct handlers *handlers, const struct fuse_in_header *header)
{
    const struct fuse_interrupt_in *arguments = wire_arguments(header);

    lock_calls_interrupt(&handlers->lock_calls, arguments->unique);
}

/* ---- Closes */

static struct lock_call *create_unlock(struct handlers *handlers,
                                       const struct fuse_in_header *header, struct handle *handle,
                                       enum filelock_family family, uint64_t owner)
{
    return lock_call_create(&handlers->lock_calls, header, handle,
                            whole_file_unlock(handle->file, family, owner), false);
}

/* While the volume is away, unlocks are kept for it and their callers go on. So only an owner that
 * has asked for a lock may leave one, or a loop of dup and close would fill the memory. */
static void flush(struct lock_call *call)
{
    struct lock_calls *calls = call->calls;

    if (lock_owner_flushed(&calls->owners, call->handle->file, call->request.lock.owner) ||
        lock_calls_have_volume(calls) || calls->requests->refusal)
        lock_call_submit_if_held(call);
    else
        lock_call_answer(call, 0);
}

struct time_update {
    struct op op;
    struct lock_call *call;
};

static int run_time_update(struct op *op, struct txn *txn)
{
    const struct lock_call *call = container_of(op, struct time_update, op)->call;

    return fs_record_times(txn, call->handle->file->vnode->ino);
}

static void time_update_done(struct op *op, int err)
{
    struct time_update *update = container_of(op, struct time_update, op);
    struct lock_call *call = update->call;

    free(update);
    call->op = NULL;
    signal_poll_stop(&call->poll);
    flush(call);
}

static void abandon_time_update(struct signal_poll *poll)
{
    fs_cancel(container_of(poll, struct lock_call, poll)->op);
}

/* Once the writer's close has returned, the file's times stay as they are. */
static void flush_with_times(struct lock_call *call)
{
    const struct kcache_env *env = &call->calls->requests->kcache->env;

    if (!call->handle->writes_directly || !volume_is_usable(env) ||
        !fs_owes_times(env->fs, call->handle->file->vnode->ino)) {
        flush(call);
        return;
    }

    struct time_update *update = xalloc(sizeof(*update));
    *update = (struct time_update){{.run = run_time_update, .done = time_update_done}, call};
    call->op = &update->op;
    lock_call_poll(call, true, abandon_time_update);
    fs_submit(env->fs, call->op);
}

void on_flush(struct handlers *handlers, const struct fuse_in_header *header)
{
    const struct fuse_flush_in *arguments = wire_arguments(header);
    struct handle *handle = handle_find(&handlers->requests.handles, arguments->fh);

    close_after_merge(
        create_unlock(handlers, header, handle, FILELOCK_RANGE, arguments->lock_owner),
        flush_with_times);
}

static void close_handle(struct handlers *handlers, struct handle *handle)
{
    for (uint64_t owner; lock_owner_take(&handlers->lock_calls.owners, handle, &owner);)
        lock_call_submit_if_held(create_unlock(handlers, NULL, handle, FILELOCK_RANGE, owner));
    if (handle->file->opens == 1)
        wal_lock_release(&handlers->wal_locks, handle->file);
    handle_close(&handlers->requests.handles, handle);
}

static void release(struct lock_call *call)
{
    close_handle(container_of(call->calls, struct handlers, lock_calls), call->handle);
    lock_call_answer(call, 0);
}

/* The answer to a RELEASE does not wait for any unlock, so each unlock is a call of its own. */
static void release_with_flock(struct lock_call *call)
{
    lock_call_submit_if_held(
        lock_call_create(call->calls, NULL, call->handle, call->request.lock, false));
    release(call);
}

void on_release(struct handlers *handlers, const struct fuse_in_header *header)
{
    const struct fuse_release_in *arguments = wire_arguments(header);
    struct handle *handle = handle_find(&handlers->requests.handles, arguments->fh);

    close_after_merge(create_unlock(handlers, header, handle, FILELOCK_FLOCK, arguments->fh),
                      arguments->release_flags & FUSE_RELEASE_FLOCK_UNLOCK ? release_with_flock
                                                                           : release);
}

void close_all_handles(struct handlers *handlers)
{
    hash_for_each (handle, &handlers->requests.handles.by_number, struct handle, link)
        close_handle(handlers, handle);
}
