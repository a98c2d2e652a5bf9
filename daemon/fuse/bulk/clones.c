#include "daemon/fuse/bulk/clones.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/clone.h"
#include "daemon/fuse/bulk/mappings.h"
#include "daemon/fuse/bulk/sender.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/unseen.h"
#include "store/store.h"

/* How often a request looks for its turn, and for a restart that it is in the way of. */
#define POLL_INTERVAL (20 * MILLISECOND)

struct clone_job {
    struct request *request;
    struct job job;
    int refusal; /* of the ioctl as a whole */
    struct cloner cloner;
    uint64_t path_changes; /* of struct aliases, before the cloner was identified */
    bool takes_turns;
    uint32_t account;

    struct clone *clone; /* while it runs */
    struct store *store;
    struct clone_request order;
    struct clone_result result;
    bool ended;
    int err;

    struct list waiters;
    struct timer poll;
    struct paused_mappings mappings;
    struct unseen_changes unseen;
};

static const struct fuse_ioctl_in *ioctl_of(const struct request *request)
{
    return request_arguments(request);
}

static struct clone_call *call_of(const struct request *request)
{
    return (struct clone_call *)(ioctl_of(request) + 1);
}

static bool is_tree(const struct request *request)
{
    return request->vnode->flags & VNODE_DIRECTORY;
}

static struct clock *clock_of(const struct clone_job *job)
{
    return job->request->kcache->env.clock;
}

/* ---- What a clone asks of the front */

static bool pause_mappings(void *context, uint64_t ino)
{
    return mappings_pause(&((struct clone_job *)context)->mappings, ino);
}

static void resume_mappings(void *context)
{
    mappings_resume(&((struct clone_job *)context)->mappings);
}

static void mappings_written_back(struct paused_mappings *mappings)
{
    fs_clone_resume(container_of(mappings, struct clone_job, mappings)->clone);
}

/* A clone is durable before it is answered, so there is no loss to report later. */
static void changed(void *context, uint64_t ino, enum bulk_aspect aspect)
{
    struct clone_job *job = context;

    if (aspect == BULK_NAMES_CHANGED) {
        job->request->flags |= MESSAGE_CHANGED;
        unseen_names(&job->unseen, ino);
    } else {
        unseen_attrs(&job->unseen, ino);
    }
}

/* If the volume has stopped, a request whose tree has its name goes on only if nothing is lost. */
static void ended(void *context, int err)
{
    struct clone_job *job = context;
    bool cut_short = job->store->stopped || err == -EINTR;

    job->clone = NULL;
    job->ended = !cut_short || job->result.named;
    job->err = cut_short ? 0 : err;
    mappings_close(&job->mappings);
    if (job->takes_turns)
        turn_end(&job->request->requests->clone_turns, job->account,
                 clock_now(clock_of(job)) + job->result.longest_pause);
    store_wake(job->store, &job->waiters);
}

/* ---- Ending */

static void reply(struct unseen_changes *unseen)
{
    struct clone_job *job = container_of(unseen, struct clone_job, unseen);
    struct request *request = job->request;
    struct {
        struct fuse_ioctl_out out;
        struct clone_call call;
    } answer = {.call = {.error = -job->err,
                         .at_source = job->result.at_source,
                         .entries = job->result.entries,
                         .bytes = job->result.bytes,
                         .longest_pause = job->result.longest_pause}};

    memcpy(answer.call.path, job->result.path, sizeof(answer.call.path));
    if (job->refusal)
        request_fail(request, job->refusal);
    else
        request_reply(request, &answer, sizeof(answer));
    sender_free_cloner(&job->cloner);
    free(job);
}

static void finish(struct request *request, int err)
{
    struct clone_job *job = request->clone;

    job->refusal = err;
    timer_stop(&job->poll);
    if (job->clone)
        fs_clone_cancel(job->clone);
    unseen_show(&job->unseen, reply);
}

/* ---- Running */

static int run_clone(struct request *request, struct txn *txn)
{
    struct clone_job *job = request->clone;

    if (job->ended || (!job->clone && request->requests->draining))
        return 0;
    if (!job->clone && (!job->takes_turns || turn_take(&request->requests->clone_turns,
                                                       job->account, clock_now(clock_of(job))))) {
        job->store = txn->store;
        job->clone = fs_clone(request->kcache->env.fs, &job->order, &job->result);
    }
    timer_start(clock_of(job), &job->poll, POLL_INTERVAL);
    return txn_sleep(txn, &job->waiters);
}

/* A request that has not started is held for the successor. */
static void waited(struct request *request)
{
    if (request->clone->ended) {
        finish(request, 0);
    } else {
        request->started = false;
        request_try(request, run_clone, waited, finish);
    }
}

static void poll_fired(struct timer *timer)
{
    struct clone_job *job = container_of(timer, struct clone_job, poll);
    const struct op *waiting = list_first(&job->waiters, struct op, link);

    if (job->clone && job->request->requests->draining && !job->result.named)
        fs_clone_cancel(job->clone);
    else if (waiting)
        store_wake(waiting->store, &job->waiters);
}

/* ---- Starting */

static void identify(struct job *work)
{
    struct clone_job *job = container_of(work, struct clone_job, job);
    const struct request *request = job->request;
    const struct clone_call *call = call_of(request);

    job->refusal = sender_identify_cloner(&request->header, request->kcache->env.dev,
                                          job->order.name.name ? call->source : -1,
                                          call->destination, &job->cloner);
}

static void identified(struct job *work)
{
    struct clone_job *job = container_of(work, struct clone_job, job);
    struct request *request = job->request;
    const struct vnode *vnode = vnode_by_node_id(&request->kcache->vnodes, job->cloner.destination);

    if (job->refusal || !vnode) {
        finish(request, job->refusal ? job->refusal : -ESTALE);
        return;
    }
    if (job->cloner.mount_point) {
        job->err = -EXDEV;
        job->result.at_source = true;
        snprintf(job->result.path, sizeof(job->result.path), "%s", job->cloner.mount_point);
        finish(request, 0);
        return;
    }
    /* A directory that has moved away and back may have hidden a mount point from the worker. */
    if (job->path_changes != request->kcache->aliases.path_changes)
        job->cloner.caller.mounts_checked = (struct timespec){0};
    job->order.file = job->order.name.dir = vnode_ref(vnode);
    request->run = run_clone; /* or request_try would itself answer past the user's backlog */
    request_try(request, run_clone, waited, finish);
}

static int check_call(struct request *request, bool is_administrator)
{
    const struct clone_call *call = call_of(request);

    if (ioctl_of(request)->in_size != sizeof(*call) || ioctl_of(request)->out_size != sizeof(*call))
        return -ENOTTY;
    if (request_use_handle(request, ioctl_of(request)->fh)->access != O_RDONLY &&
        request->handle->access != O_RDWR)
        return -EBADF;
    if (!memchr(call->name, '\0', sizeof(call->name)) || call->consistent > CLONE_LONGEST_PAUSE ||
        (is_tree(request) && bulk_path_depth(call->name) != 1))
        return -EINVAL;
    if (call->consistent > CLONE_USERS_PAUSE && !is_administrator)
        return -EPERM;
    return backlog_is_full(&request->requests->backlogs, request->header.uid, 0) ? -ENOMEM : 0;
}

void on_clone(struct request *request)
{
    static const struct clone_events events = {pause_mappings, resume_mappings, changed, ended};
    bool is_administrator = caller_is_administrator(request);
    int err = check_call(request, is_administrator);

    if (err) {
        request_fail(request, err);
        return;
    }

    struct clone_job *job = request->clone = xalloc(sizeof(*job));
    job->request = request;
    job->path_changes = request->kcache->aliases.path_changes;
    job->takes_turns = !is_administrator;
    job->account = account_of(&request->requests->accounts, request->header.uid);
    job->order = (struct clone_request){
        .source = request->ref,
        .name.name = is_tree(request) ? call_of(request)->name : NULL,
        .consistent_pause = call_of(request)->consistent * SECOND,
        .caller = &job->cloner.caller,
        .events = &events,
        .context = job,
    };
    job->unseen.kcache = request->kcache;
    job->poll.fire = poll_fired;
    list_init(&job->waiters);
    mappings_init(&job->mappings, request->kcache, mappings_written_back);
    job->job = (struct job){.run = identify, .done = identified};
    workers_submit(request->requests->reply_workers, &job->job);
}
