#include "daemon/fuse/request/steps.h"

#include <fcntl.h>

#include "store/store.h"
#include "store/txn.h"

/* ---- Waiting */

static void begin_waiting(struct request *request, void (*dying)(struct signal_poll *poll))
{
    request->poll.pid = (pid_t)request->header.pid;
    request->poll.dying = dying;
    backlog_charge(&request->requests->backlogs, &request->charge, request->header.uid,
                   request->touched);
    signal_poll_start(&request->requests->poller, &request->poll);
}

static void abandon_operation(struct signal_poll *poll)
{
    fs_cancel(&container_of(poll, struct request, poll)->op);
}

/* ---- Noting what a request has changed */

static bool is_writeback(const struct request *request)
{
    return request->header.opcode == FUSE_WRITE && request->io.write.flags & FS_IO_WRITEBACK;
}

static struct handle *written_handle(const struct request *request)
{
    return request->header.opcode == FUSE_COPY_FILE_RANGE ? request->io.destination
                                                          : request->handle;
}

static void note_changes(struct request *request)
{
    struct changes *changes = &request->requests->changes;

    switch (request->header.opcode) {
    case FUSE_TMPFILE:
        return;
    case FUSE_RENAME:
    case FUSE_RENAME2:
        changes_note(changes, vnode_ref(request->entry.new_dir), CHANGE_NAMES);
        __attribute__((fallthrough));
    case FUSE_CREATE:
    case FUSE_MKNOD:
    case FUSE_MKDIR:
    case FUSE_SYMLINK:
    case FUSE_LINK:
    case FUSE_UNLINK:
    case FUSE_RMDIR:
        changes_note(changes, request->ref, CHANGE_NAMES);
        return;
    default:
        break;
    }
    if (is_writeback(request)) /* for which the kernel names any handle */
        changes_note(changes, request->ref, CHANGE_MAPPING);
    else if (written_handle(request) && written_handle(request)->file->vnode->flags & VNODE_REGULAR)
        changes_note_handle(changes, written_handle(request));
    else
        changes_note(changes, request->ref, CHANGE_CONTENT);
}

/* ---- Holding a request while the volume is away */

static void start_step(struct request *request);

/* The sequence numbers and error numbers of one mount mean nothing to the next. */
static void forget_progress(struct request *request)
{
    uint32_t opcode = request->header.opcode;

    request->sync.progress =
        (struct fs_sync){.errors.cursor = request->sync.progress.errors.cursor};
    if (opcode == FUSE_WRITE || opcode == FUSE_COPY_FILE_RANGE)
        request->io.write.sequence = request->io.write.errors.from = 0;
    if (opcode == FUSE_STATFS)
        request->statfs.progress = 0;
}

/* What a write has put in a volume that has failed does not count. */
static void give_up(struct request *request, int err)
{
    if (request->header.opcode == FUSE_WRITE && err == -EIO)
        request->io.write.written = 0;
    request->failed(request, err);
}

static void abandon_hold(struct signal_poll *poll)
{
    struct request *request = container_of(poll, struct request, poll);

    list_remove(&request->waiter.link);
    request->held = false;
    give_up(request, -EINTR);
}

static void hold_over(struct waiter *waiter)
{
    struct request *request = container_of(waiter, struct request, waiter);

    request->held = false;
    signal_poll_stop(&request->poll);
    start_step(request);
}

/* A write-back cannot wait, since the kernel does not drop its page meanwhile. Neither can the
 * host's sync(2), which has nothing to wait for once the volume has gone. */
static void hold(struct request *request)
{
    struct requests *requests = request->requests;

    if (is_writeback(request)) {
        changes_lose_mapping(&requests->changes, request->handle);
        request_fail(request, -EIO);
    } else if (request->leaseless && !request->kcache->env.fs) {
        bool is_lost =
            request->flags & MESSAGE_CHANGED && !requests->handles.saved->header->front.parked;
        if (request_report_loss(request, true))
            return;
        if (is_lost || request->kcache->files.pagecache.saved_pages)
            request_fail(request, -EIO);
        else
            request->next(request);
    } else {
        forget_progress(request);
        open_lock_keep(&request->kcache->open_locks, request->vnode);
        request->held = true;
        request->waiter.resume = hold_over;
        list_append(&requests->held, &request->waiter.link);
        begin_waiting(request, abandon_hold);
    }
}

bool requests_all_held(const struct requests *requests)
{
    list_for_each (request, &requests->active, struct request, link)
        if (!request->held || request->started)
            return false;
    return true;
}

void requests_fail_held(struct requests *requests, unsigned flags)
{
    list_for_each (request, &requests->held, struct request, waiter.link) {
        if ((request->flags & flags) == flags) {
            list_remove(&request->waiter.link);
            signal_poll_stop(&request->poll);
            request->held = false;
            give_up(request, -EIO);
        }
    }
}

/* ---- Operations */

void request_note_change(struct request *request)
{
    request->flags |= MESSAGE_CHANGED;
    request->changing = true;
}

static int run_operation(struct op *op, struct txn *txn)
{
    struct request *request = container_of(op, struct request, op);

    TRY(files_await_merge(&request->kcache->files, txn, request->vnode));
    if (!request->leaseless && request->header.opcode != FUSE_STATFS) /* which take no lock */
        TRY(vnode_confirm(request->kcache, txn, request->vnode));
    int result = request->run(request, txn);
    if ((!result || result == OP_MORE) && txn->bytes && txn->kind == TXN_ORDINARY)
        request_note_change(request);
    if (!result && txn->bytes && txn->kind != TXN_PASSIVE)
        directory_changed(&request->kcache->aliases, request->vnode);
    return result;
}

/* A device that has failed stops the volume at its next heartbeat. */
static bool was_cut_short(const struct op *op, int err)
{
    return err == -EIO && (op->store->stopped || op->store->device->failure);
}

static void operation_done(struct op *op, int err)
{
    struct request *request = container_of(op, struct request, op);

    signal_poll_stop(&request->poll);
    if (was_cut_short(op, err) && !request->requests->refusal) {
        hold(request);
        return;
    }
    if (err == -EINTR && request->requests->refusal) /* the kernel would start the call again */
        err = request->requests->refusal;
    if (request->changing && request->kcache->env.fs) {
        const struct handle *written = written_handle(request);
        note_changes(request);
        vnode_file_changed(request->kcache, written ? written->file->vnode : request->vnode);
    }
    request->changing = false;

    /* Only the loss of its open lock lets a file be freed under a handle. */
    if (err == -ESTALE && request->handle && request->vnode->flags & VNODE_REGULAR) {
        changes_lose_handle(&request->requests->changes, request->handle, CHANGE_FILE);
        err = -EIO;
    }
    if (err)
        request->failed(request, err);
    else
        request->next(request);
}

static bool uses_lost_handle(const struct request *request)
{
    const struct handle *source = request->handle, *destination = written_handle(request);

    return (source && handle_is_lost(source)) || (destination && handle_is_lost(destination));
}

/* A read from the kernel's pages shows only as a GETATTR that names the handle. */
static bool reads_over_loss(const struct request *request)
{
    const struct handle *handle = request->handle;
    uint32_t opcode = request->header.opcode;

    return handle && handle->file->hides_loss && handle->access == O_RDWR &&
           (opcode == FUSE_READ || opcode == FUSE_GETATTR || opcode == FUSE_COPY_FILE_RANGE);
}

static void start_step(struct request *request)
{
    struct requests *requests = request->requests;

    if (requests->refusal) {
        give_up(request, requests->refusal);
    } else if (uses_lost_handle(request) || reads_over_loss(request)) {
        if (!request_report_loss(request, false))
            give_up(request, -EIO);
    } else if (!request->kcache->env.fs ||
               (requests->draining && !request->started && !is_writeback(request))) {
        hold(request);
    } else {
        request->started = true;
        request->op = (struct op){
            .run = run_operation,
            .done = operation_done,
            .leaseless = request->leaseless,
            .unprivileged = request->header.uid != 0,
        };
        if (fs_submit(request->kcache->env.fs, &request->op))
            begin_waiting(request, abandon_operation);
    }
}

/* One thread can fill the kernel's queue with asynchronous writes, and expects no ENOMEM for it. */
static size_t backlog_allowance(const struct request *request)
{
    uint32_t opcode = request->header.opcode;
    unsigned flags = opcode == FUSE_READ    ? request->io.read.flags
                     : opcode == FUSE_WRITE ? request->io.write.flags
                                            : 0;

    return flags & FS_IO_DIRECT || opcode == FUSE_FSYNC ? MOST_BACKGROUND_REQUESTS * FS_MAX_IO : 0;
}

void request_try(struct request *request, request_run *run, request_step *next,
                 request_failed *failed)
{
    struct requests *requests = request->requests;

    if (!request->run && !requests->refusal &&
        backlog_is_full(&requests->backlogs, request->header.uid, backlog_allowance(request))) {
        request_fail(request, -ENOMEM);
        return;
    }
    request->run = run;
    request->next = next;
    request->failed = failed;
    start_step(request);
}

void request_submit(struct request *request, request_run *run, request_step *next)
{
    request_try(request, run, next, request_fail);
}

static struct request *first_waiting(const struct requests *requests)
{
    list_for_each (request, &requests->active, struct request, link)
        if (op_under_way(&request->op))
            return request;
    return NULL;
}

void requests_cancel(struct requests *requests)
{
    for (struct request *request; (request = first_waiting(requests));)
        fs_cancel(&request->op);
}

/* ---- Other waits */

static void go_on(struct request *request)
{
    if (request->kcache->env.failed)
        request_fail(request, -EIO);
    else
        request->next(request);
}

static void wait_over(struct waiter *waiter)
{
    struct request *request = container_of(waiter, struct request, waiter);

    signal_poll_stop(&request->poll);
    go_on(request);
}

struct waiter *request_waiter(struct request *request, request_step *next)
{
    request->next = next;
    request->waiter.resume = wait_over;
    return &request->waiter;
}

static void abandon_wait(struct signal_poll *poll)
{
    struct request *request = container_of(poll, struct request, poll);

    list_remove(&request->waiter.link);
    request_fail(request, -EINTR);
}

void request_stay_killable(struct request *request)
{
    begin_waiting(request, abandon_wait);
}

bool request_await_pages(struct request *request, struct open_file *file, request_step *next)
{
    if (!pages_wait(&file->pages, request_waiter(request, next)))
        return false;
    request_stay_killable(request);
    return true;
}

static void pause_over(struct timer *timer)
{
    go_on(container_of(timer, struct request, timer));
}

void request_pause(struct request *request, request_step *next)
{
    request->next = next;
    request->timer.fire = pause_over;
    timer_start(request->kcache->env.clock, &request->timer, 0);
}
