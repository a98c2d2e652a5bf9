#include "daemon/fuse/bulk/batches.h"

#include <stdlib.h>
#include <unistd.h>

#include "control/bulk.h"
#include "daemon/fuse/bulk/memfd.h"
#include "daemon/fuse/bulk/sender.h"
#include "daemon/kcache/unseen.h"

/* Each running batch takes a turn in every round of the loop. A user's further batches wait. */
enum {
    MOST_RUNNING = 4
};

struct batch_request {
    struct request *request;
    struct job job;
    int memfd, err;
    struct bulk_caller caller;
    struct bulk_batch batch;
    struct unseen_changes unseen;
};

static const struct fuse_ioctl_in *ioctl_of(const struct request *request)
{
    return request_arguments(request);
}

static struct bulk_call *call_of(const struct request *request)
{
    return (struct bulk_call *)(ioctl_of(request) + 1);
}

static bool is_walk(const struct request *request)
{
    return ioctl_of(request)->cmd == BULK_WALK_IOCTL;
}

bool request_is_batch(const struct request *request)
{
    return request->header.opcode == FUSE_IOCTL &&
           (is_walk(request) || ioctl_of(request)->cmd == BULK_CHANGE_IOCTL) &&
           ioctl_of(request)->in_size == sizeof(struct bulk_call) &&
           ioctl_of(request)->out_size == sizeof(struct bulk_call);
}

/* ---- What a batch asks of the front */

static bool is_open(void *context, uint64_t ino)
{
    const struct batch_request *running = context;
    const struct vnode *vnode = vnode_find(&running->request->kcache->vnodes, ino);

    return vnode && vnode->flags & VNODE_OPEN;
}

static void changed(void *context, uint64_t ino, enum bulk_aspect aspect)
{
    struct batch_request *running = context;

    if (aspect == BULK_NAMES_CHANGED)
        unseen_names(&running->unseen, ino);
    else if (aspect == BULK_BYTES_CHANGED)
        unseen_bytes(&running->unseen, ino);
    else
        unseen_attrs(&running->unseen, ino);
}

static void removed(void *context, struct fs_name name, uint64_t ino, bool orphan)
{
    unseen_removal(&((struct batch_request *)context)->unseen, name, ino, orphan);
}

/* ---- Ending */

static void start(struct request *request);

static void pass_turn(struct requests *requests, uint32_t account)
{
    list_for_each (request, &requests->active, struct request, link) {
        if (request_is_batch(request) && request->batch.queued &&
            request->batch.account == account) {
            request->batch.queued = false;
            signal_poll_stop(&request->poll);
            start(request);
            return;
        }
    }
}

static void reply(struct batch_request *running)
{
    struct request *request = running->request;
    struct {
        struct fuse_ioctl_out out;
        struct bulk_call call;
    } answer = {.call = *call_of(request)};

    answer.call.done_bytes = running->batch.done_bytes;
    answer.call.begun = running->batch.begun;
    request->batch.running = NULL;
    pass_turn(request->requests, request->batch.account);
    if (running->err)
        request_fail(request, running->err);
    else
        request_reply(request, &answer, sizeof(answer));
    sender_free(&running->caller);
    free(running);
}

static void submit_job(struct batch_request *running, void (*run)(struct job *job),
                       void (*done)(struct job *job))
{
    running->job = (struct job){.run = run, .done = done};
    workers_submit(running->request->requests->reply_workers, &running->job);
}

/* The last close of a large memfd takes long, so it is never the loop's. */
static void copy_out(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);
    const struct bulk_batch *batch = &running->batch;

    if (!running->err)
        running->err = memfd_write(running->memfd, call_of(running->request)->offset, batch->buffer,
                                   sizeof(struct bulk_cursors) + batch->done_bytes);
    close(running->memfd);
}

static void copied_out(struct job *job)
{
    reply(container_of(job, struct batch_request, job));
}

static void changes_shown(struct unseen_changes *unseen)
{
    reply(container_of(unseen, struct batch_request, unseen));
}

static void ended(struct request *request, int err)
{
    struct batch_request *running = request->batch.running;

    if (is_walk(request)) {
        running->err = err;
        submit_job(running, copy_out, copied_out);
    } else {
        call_of(request)->error = -err;
        unseen_show(&running->unseen, changes_shown);
    }
}

static void succeeded(struct request *request)
{
    ended(request, 0);
}

/* ---- Starting */

static int run_batch(struct request *request, struct txn *txn)
{
    return (is_walk(request) ? fs_bulk_walk : fs_bulk_change)(txn, &request->batch.running->batch);
}

static void copy_in(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);
    const struct request *request = running->request;
    const struct bulk_call *call = call_of(request);
    bool walks = is_walk(request);

    running->err = sender_identify(&request->header, request->kcache->env.dev, call->directory,
                                   !walks, &running->caller);
    if (running->err)
        return;
    running->memfd = memfd_open((pid_t)request->header.pid, call->memfd, request->header.uid);
    if (running->memfd < 0) {
        running->err = running->memfd;
        return;
    }
    running->err = memfd_read(running->memfd, call->offset, running->batch.buffer,
                              walks ? MIN(call->bytes, sizeof(struct bulk_cursors)) : call->bytes);
    if (running->err || !walks)
        close(running->memfd);
}

static void copied_in(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);
    struct request *request = running->request;

    /* request_try would answer a refused request itself, and so would a first step past the user's
     * backlog. */
    request->run = run_batch;
    if (running->err)
        reply(running);
    else if (request->requests->refusal)
        ended(request, request->requests->refusal);
    else
        request_try(request, run_batch, succeeded, ended);
}

static void start(struct request *request)
{
    static const struct bulk_events events = {is_open, changed, removed};
    const struct bulk_call *call = call_of(request);
    struct batch_request *running = request->batch.running = xalloc(sizeof(*running));

    running->request = request;
    running->unseen.kcache = request->kcache;
    running->batch = (struct bulk_batch){
        .caller = &running->caller,
        .events = &events,
        .context = running,
        .directory = request->ref,
        .buffer = request_scratch(request, call->bytes),
        .bytes = call->bytes,
        .walk_flags = call->walk_flags,
    };
    submit_job(running, copy_in, copied_in);
}

static void start_or_queue(struct request *request)
{
    uint32_t account = account_of(&request->requests->accounts, request->header.uid);
    unsigned running = 0;

    list_for_each (other, &request->requests->active, struct request, link)
        running +=
            request_is_batch(other) && other->batch.running && other->batch.account == account;
    request->batch.account = account;
    request->batch.queued = running >= MOST_RUNNING;
    if (request->batch.queued)
        request_stay_killable(request);
    else
        start(request);
}

void on_batch(struct request *request)
{
    if (call_of(request)->bytes > BULK_MAX_BYTES)
        request_fail(request, -EINVAL);
    else if (backlog_is_full(&request->requests->backlogs, request->header.uid))
        request_fail(request, -ENOMEM);
    else
        start_or_queue(request);
}
