#include "daemon/fuse/locks/calls.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/fuse/callers/procfs.h"

#define IDENTIFY_DELAY (10 * MILLISECOND)

static const struct kcache_env *env_of(const struct lock_call *call)
{
    return &call->calls->requests->kcache->env;
}

/* ---- Telling an open file's wait from a process's
 *
 * Deadlock detection applies only to processes, and a request does not say which it is from. So
 * /proc is asked which command the waiting caller gave.
 */

/* Returns false if the caller has yet to fall asleep. A caller that /proc does not show counts as a
 * process. The request must be unanswered, or the caller could be in exec and block the read. */
static bool identify(struct lock_call *call)
{
    struct thread_syscall caller = {0};

    if (thread_syscall_read(call->poll.pid, &caller) == -EAGAIN)
        return false;
    if ((uint32_t)caller.arguments[1] == F_OFD_SETLKW)
        filelock_mark_ofd(lock_calls_dlm(call->calls), &call->request);
    list_remove(&call->unidentified_link);
    return true;
}

static void identify_waits(struct timer *timer)
{
    struct lock_calls *calls = container_of(timer, struct lock_calls, identify_timer);

    list_for_each (call, &calls->unidentified, struct lock_call, unidentified_link)
        if (!identify(call))
            timer_start_within(env_of(call)->clock, timer, IDENTIFY_DELAY);
}

/* Most calls end before the delay is over, and so cost no visit to /proc. */
static void identify_soon(struct lock_call *call)
{
    list_append(&call->calls->unidentified, &call->unidentified_link);
    timer_start_within(env_of(call)->clock, &call->calls->identify_timer, IDENTIFY_DELAY);
}

/* Whether the call is, or may yet turn out to be, of the kind that never gets EDEADLK. */
static bool may_be_ofd(struct lock_call *call)
{
    return (list_linked(&call->unidentified_link) && !identify(call)) || call->request.ofd;
}

/* ---- The kernel's request, for a successor to make again */

static struct saved_table *table_of(const struct lock_call *call)
{
    return &call->calls->requests->handles.saved->tables[SAVED_LOCK_CALLS];
}

static void save_message(struct lock_call *call, const struct fuse_in_header *header)
{
    call->saved = saved_add(table_of(call));

    struct fuse_in_header *copy = (void *)call->saved->bytes, fields = *header;
    fields.len = MIN(header->len, SAVED_LOCK_CALL_BYTES);
    fields.unique = 0;
    *copy = fields;
    memcpy(copy + 1, header + 1, fields.len - sizeof(*header));
    saved_publish(&copy->unique, header->unique);
}

static void drop_message(struct lock_call *call)
{
    saved_publish(&((struct fuse_in_header *)call->saved->bytes)->unique, 0);
    saved_remove(table_of(call), call->saved);
}

/* ---- Answers */

static void send_conflict(const struct lock_call *call)
{
    const struct filelock *lock = &call->request.lock;
    struct fuse_lk_out reply = {.lk.type = F_UNLCK};

    if (lock->mode != LOCK_NONE)
        reply.lk = (struct fuse_file_lock){
            .start = lock->first,
            .end = MIN(lock->last, INT64_MAX),
            .type = lock->mode == LOCK_EXCLUSIVE ? F_WRLCK : F_RDLCK,
            .pid = lock->pid,
        };
    wire_reply(env_of(call)->fd, call->unique, &reply, sizeof(reply));
}

static void answer_kernel(struct lock_call *call, int err)
{
    if (!call->unique)
        return;
    if (!err && !call->is_release && handle_is_lost(call->handle))
        err = -EIO;
    if (call->is_test && !err)
        send_conflict(call);
    else
        wire_reply_error(env_of(call)->fd, call->unique, err);
    if (call->by_unique.key)
        hash_remove(&call->calls->interruptible, &call->by_unique);
    drop_message(call);
    call->unique = 0;
    list_remove(&call->unidentified_link);
    signal_poll_stop(&call->poll);
}

void lock_call_answer(struct lock_call *call, int err)
{
    answer_kernel(call, err);
    list_remove(&call->link);
    free(call);
}

static bool takes_range(const struct lock_call *call)
{
    const struct filelock *lock = &call->request.lock;

    return !call->is_test && lock->family == FILELOCK_RANGE && lock->mode != LOCK_NONE;
}

/* A failure of the volume loses exactly the locks that have been noted here. */
static void note_holding(struct lock_call *call)
{
    const struct filelock *lock = &call->request.lock;
    struct handle *handle = call->handle;
    bool holds = filelock_holds(lock_calls_dlm(call->calls), lock);

    if (lock->family == FILELOCK_RANGE)
        lock_owner_set_holding(&call->calls->owners, handle->file, lock->owner, holds);
    else
        handle->saved->flags =
            (handle->saved->flags & ~HANDLE_FLOCKED) | (holds ? HANDLE_FLOCKED : 0);
}

static void hold(struct lock_call *call);

static void call_done(struct filelock_request *request, int err)
{
    struct lock_call *call = container_of(request, struct lock_call, request);
    struct lock_calls *calls = call->calls;

    if (err == -EDEADLK && request->cancelled)
        err = -EINTR;
    if (err == -EDEADLK && may_be_ofd(call)) {
        filelock_set(lock_calls_dlm(calls), request);
        return;
    }

    if (err == -EIO && !calls->requests->refusal) {
        hold(call);
        return;
    }
    if (err == -EINTR && call->recalled) {
        hold(call);
        if (!calls->requests->draining)
            lock_calls_resume(calls);
        return;
    }

    /* The kernel would start an interrupted call again. */
    if (err == -EINTR && calls->requests->refusal)
        err = calls->requests->refusal;

    /* Another thread may have closed the descriptor meanwhile, and the kernel will not unlock. */
    if (!err && call->unique && takes_range(call))
        lock_owner_note(&calls->owners, call->handle, request->lock.owner);
    if (call->unique && !call->is_test && !calls->requests->refusal)
        note_holding(call);
    lock_call_answer(call, err);
}

/* ---- Signals */

void lock_call_poll(struct lock_call *call, bool even_at_exit,
                    void (*dying)(struct signal_poll *poll))
{
    signal_poll_stop(&call->poll);
    call->poll =
        (struct signal_poll){.pid = call->poll.pid, .even_at_exit = even_at_exit, .dying = dying};
    signal_poll_start(&call->calls->requests->poller, &call->poll);
}

/* The call goes on by itself. Whatever it may yet lock goes when the process closes the file. */
static void caller_is_dying(struct signal_poll *poll)
{
    struct lock_call *call = container_of(poll, struct lock_call, poll);

    if (call->submitted)
        filelock_cancel(lock_calls_dlm(call->calls), &call->request);
    answer_kernel(call, -EINTR);
}

/* Even to cancel needs the cluster, so the caller may have to be let go first. */
static void cancel(struct lock_call *call)
{
    filelock_cancel(lock_calls_dlm(call->calls), &call->request);
    if (call->unique)
        lock_call_poll(call, true, caller_is_dying);
}

void lock_calls_interrupt(struct lock_calls *calls, uint64_t unique)
{
    struct lock_call *call = hash_find(&calls->interruptible, unique, struct lock_call, by_unique);
    if (!call)
        return;

    call->interrupted = true;
    call->saved->flags |= MESSAGE_INTERRUPTED;
    if (call->submitted)
        cancel(call);
    else if (call->held)
        lock_call_answer(call, -EINTR);
}

void lock_calls_cancel_waits(struct lock_calls *calls)
{
    list_for_each (call, &calls->submitted, struct lock_call, link)
        if (call->request.wait)
            cancel(call);
}

/* ---- Holding calls. To make a call twice is always safe. */

static bool is_unlock(const struct lock_call *call)
{
    return !call->is_test && call->request.lock.mode == LOCK_NONE;
}

static void hold(struct lock_call *call)
{
    const struct filelock_request *request = &call->request;

    if ((!call->unique && !is_unlock(call)) || call->interrupted) {
        lock_call_answer(call, -EINTR);
        return;
    }
    call->request =
        (struct filelock_request){.lock = request->lock, .wait = request->wait, .done = call_done};
    call->held = true;
    call->submitted = call->recalled = false;
    list_remove(&call->unidentified_link);
    list_move_to_end(&call->calls->held, &call->link);
    if (call->unique && !call->request.wait)
        lock_call_poll(call, true, caller_is_dying);
}

void lock_calls_recall_waits(struct lock_calls *calls)
{
    list_for_each (call, &calls->submitted, struct lock_call, link) {
        if (call->request.wait && !call->recalled) {
            call->recalled = true;
            filelock_cancel(lock_calls_dlm(calls), &call->request);
        }
    }
}

void lock_calls_take_back(struct lock_calls *calls)
{
    struct list later;

    list_init(&later);
    list_splice(&later, &calls->held);
    list_for_each (call, &calls->submitted, struct lock_call, link)
        hold(call);
    list_splice(&calls->held, &later);
}

void lock_calls_resume(struct lock_calls *calls)
{
    struct list held;

    list_init(&held);
    list_splice(&held, &calls->held);
    for (struct lock_call *call; (call = list_pop(&held, struct lock_call, link));) {
        call->held = false;
        if (call->unique || is_unlock(call))
            lock_call_submit(call);
        else
            lock_call_answer(call, 0);
    }
}

/* ---- Making calls */

struct filelock whole_file_unlock(const struct open_file *file, enum filelock_family family,
                                  uint64_t owner)
{
    return (struct filelock){
        .file = file->vnode->ino,
        .generation = file->vnode->generation,
        .family = family,
        .owner = owner,
        .last = INT64_MAX,
    };
}

struct lock_call *lock_call_create(struct lock_calls *calls, const struct fuse_in_header *header,
                                   struct handle *handle, struct filelock lock, bool wait)
{
    struct lock_call *call = xalloc(sizeof(*call));

    wait &= lock.mode != LOCK_NONE; /* so that no signal can interrupt an unlock */
    call->request = (struct filelock_request){.lock = lock, .wait = wait, .done = call_done};
    call->calls = calls;
    call->handle = handle;
    if (header) {
        call->unique = header->unique;
        call->uid = header->uid;
        call->poll.pid = (pid_t)header->pid;
        call->is_release = header->opcode == FUSE_RELEASE || header->opcode == FUSE_RELEASEDIR;
        save_message(call, header);
    }
    if (wait)
        hash_insert(&calls->interruptible, &call->by_unique, call->unique);
    return call;
}

void lock_call_submit(struct lock_call *call)
{
    struct lock_calls *calls = call->calls;

    if (calls->requests->refusal) {
        lock_call_answer(call, calls->requests->refusal);
        return;
    }
    if (!is_unlock(call) && handle_is_lost(call->handle)) {
        lock_call_answer(call, -EIO);
        return;
    }
    if (!lock_calls_have_volume(calls) || (calls->requests->draining && !is_unlock(call))) {
        hold(call);
        return;
    }
    call->submitted = true;
    call->request.user = account_of(&calls->requests->accounts, call->uid);
    list_append(&calls->submitted, &call->link);
    if (call->unique && !call->request.wait)
        lock_call_poll(call, true, caller_is_dying);
    if (takes_range(call))
        lock_owner_note(&calls->owners, call->handle, call->request.lock.owner);
    if (takes_range(call) && call->request.wait)
        identify_soon(call);

    bool interrupted = call->interrupted;
    (call->is_test ? filelock_test : filelock_set)(lock_calls_dlm(calls), &call->request);
    if (interrupted)
        cancel(call);
}

static bool may_hold(const struct lock_call *call)
{
    const struct lock_calls *calls = call->calls;

    if (lock_calls_have_volume(calls))
        return filelock_may_hold(lock_calls_dlm(calls), &call->request.lock);
    return calls->requests->handles.saved->tables[SAVED_LOCKS].extent->count;
}

/* Nobody can see a lock while the volume is away, so a close need not wait for the unlock. */
void lock_call_submit_if_held(struct lock_call *call)
{
    if (call->calls->requests->refusal) {
        lock_call_submit(call);
    } else if (may_hold(call)) {
        if (!lock_calls_have_volume(call->calls))
            answer_kernel(call, 0);
        lock_call_submit(call);
    } else {
        lock_call_answer(call, 0);
    }
}

void lock_calls_init(struct lock_calls *calls, struct requests *requests)
{
    *calls = (struct lock_calls){.requests = requests,
                                 .owners.handles = &requests->handles,
                                 .identify_timer.fire = identify_waits};
    list_init(&calls->submitted);
    list_init(&calls->held);
    list_init(&calls->unidentified);
    treap_set_secret((uint64_t)arc4random() << 32 | arc4random());
}

void lock_calls_close(struct lock_calls *calls)
{
    timer_stop(&calls->identify_timer);
    hash_destroy(&calls->interruptible);
}
