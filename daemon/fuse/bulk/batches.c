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

/* A walk fills one piece of the request's scratch room while a worker copies the other out. */
#define PIECE_BYTES (496 * KIB)

struct walk_room {
    struct bulk_cursors cursors;
    char pieces[2][PIECE_BYTES];
};

static_assert(sizeof(struct walk_room) <= FS_MAX_IO && BULK_MAX_BYTES <= FS_MAX_IO,
              "a request has room for a batch");

struct batch_request {
    struct request *request;
    struct bulk_caller caller;
    struct bulk_batch batch;
    struct unseen_changes unseen;
    size_t done_bytes;
    int err;
    bool in_operation;

    /* The worker's, while `in_job`. */
    bool in_job;
    struct job job;
    int memfd, job_err;
    struct {
        const void *data;
        size_t offset, bytes;
    } piece;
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

    return open_file_of_inode(&running->request->kcache->files, ino);
}

static void changed(void *context, uint64_t ino, enum bulk_aspect aspect)
{
    struct batch_request *running = context;

    changes_note(&running->request->requests->changes, (struct fs_ref){ino, 0},
                 aspect == BULK_NAMES_CHANGED ? CHANGE_NAMES : CHANGE_CONTENT);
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
            request->batch.queued = request->held = false;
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

    answer.call.done_bytes = running->done_bytes;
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
    running->in_job = true;
    running->job = (struct job){.run = run, .done = done};
    workers_submit(running->request->requests->reply_workers, &running->job);
}

static struct batch_request *job_ended(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);

    running->in_job = false;
    running->err = running->err ? running->err : running->job_err;
    return running;
}

/* ---- Changes */

static int run_changes(struct request *request, struct txn *txn)
{
    return fs_bulk_change(txn, &request->batch.running->batch);
}

static void changes_shown(struct unseen_changes *unseen)
{
    reply(container_of(unseen, struct batch_request, unseen));
}

/* The changes count as made through the directory's handle. If they are lost, the client's next
 * batch therefore gets EIO, as a program's next write would. */
static void changes_ended(struct request *request, int err)
{
    struct batch_request *running = request->batch.running;

    if (request->flags & MESSAGE_CHANGED && volume_is_usable(&request->kcache->env))
        changes_note_handle(&request->requests->changes, request->handle);
    call_of(request)->error = -err;
    running->done_bytes = running->batch.done_bytes;
    unseen_show(&running->unseen, changes_shown);
}

static void changes_made(struct request *request)
{
    changes_ended(request, 0);
}

/* ---- Walks */

static void walk_on(struct batch_request *running);

static int run_walk(struct request *request, struct txn *txn)
{
    return fs_bulk_walk(txn, &request->batch.running->batch);
}

static void piece_ended(struct request *request, int err)
{
    struct batch_request *running = request->batch.running;

    running->in_operation = false;
    running->err = running->err ? running->err : err;
    walk_on(running);
}

static void piece_filled(struct request *request)
{
    piece_ended(request, 0);
}

static void copy_piece(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);

    running->job_err = memfd_write(running->memfd, running->piece.offset, running->piece.data,
                                   running->piece.bytes);
}

static void piece_copied(struct job *job)
{
    walk_on(job_ended(job));
}

/* The last close of a large memfd takes long, so it is never the loop's. */
static void copy_cursors(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);

    if (!running->err)
        running->job_err = memfd_write(running->memfd, call_of(running->request)->offset,
                                       running->batch.cursors, sizeof(struct bulk_cursors));
    close(running->memfd);
}

static void cursors_copied(struct job *job)
{
    reply(job_ended(job));
}

static void hand_over_piece(struct batch_request *running)
{
    struct bulk_batch *batch = &running->batch;
    struct walk_room *room = container_of(batch->cursors, struct walk_room, cursors);

    running->piece.data = batch->buffer;
    running->piece.offset =
        call_of(running->request)->offset + sizeof(room->cursors) + running->done_bytes;
    running->piece.bytes = batch->done_bytes;
    submit_job(running, copy_piece, piece_copied);
    running->done_bytes += batch->done_bytes;
    batch->done_bytes = 0;
    batch->buffer = room->pieces[batch->buffer == room->pieces[0]];
}

/* Called whenever the operation or the worker has finished. */
static void walk_on(struct batch_request *running)
{
    struct bulk_batch *batch = &running->batch;

    if (running->in_operation || (running->in_job && batch->done_bytes))
        return;
    if (batch->done_bytes)
        hand_over_piece(running);

    size_t left = call_of(running->request)->bytes - sizeof(*batch->cursors) - running->done_bytes;
    if (!running->err && !batch->cursors->yielding.ended && left >= BULK_LEAST_WALK_BYTES) {
        batch->bytes = MIN(left, PIECE_BYTES);
        running->in_operation = true;
        request_try(running->request, run_walk, piece_filled, piece_ended);
    } else if (!running->in_job) {
        submit_job(running, copy_cursors, cursors_copied);
    }
}

/* ---- Starting */

static int open_and_read(struct batch_request *running)
{
    const struct request *request = running->request;
    const struct bulk_call *call = call_of(request);
    const struct bulk_batch *batch = &running->batch;

    TRY(sender_identify(&request->header, request->kcache->env.dev, call->directory,
                        !is_walk(request), &running->caller));
    running->memfd = memfd_open((pid_t)request->header.pid, call->memfd, request->header.uid);
    if (running->memfd < 0)
        return running->memfd;

    int err =
        is_walk(request)
            ? memfd_read(running->memfd, call->cursors, batch->cursors, sizeof(*batch->cursors))
            : memfd_read(running->memfd, call->offset, batch->buffer, batch->bytes);
    if (err || !is_walk(request))
        close(running->memfd);
    return err;
}

static void copy_in(struct job *job)
{
    struct batch_request *running = container_of(job, struct batch_request, job);

    running->job_err = open_and_read(running);
}

static void copied_in(struct job *job)
{
    struct batch_request *running = job_ended(job);
    struct request *request = running->request;

    /* request_try would itself answer a first step past the user's backlog. */
    request->run = run_changes;
    if (running->err)
        reply(running);
    else if (is_walk(request))
        walk_on(running);
    else
        request_try(request, run_changes, changes_made, changes_ended);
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
        .walk_flags = call->walk_flags,
    };
    if (is_walk(request)) {
        struct walk_room *room = request_scratch(request, sizeof(*room));
        running->batch.cursors = &room->cursors;
        running->batch.buffer = room->pieces[0];
    } else {
        running->batch.buffer = request_scratch(request, call->bytes);
        running->batch.bytes = call->bytes;
        request_use_handle(request, ioctl_of(request)->fh);
    }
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

    /* A batch that is queued has done nothing yet, so a restart need not wait for it. */
    request->batch.queued = request->held = running >= MOST_RUNNING;
    if (request->batch.queued)
        request_stay_killable(request);
    else
        start(request);
}

static bool has_good_size(const struct request *request)
{
    size_t bytes = call_of(request)->bytes;

    if (!is_walk(request))
        return bytes <= BULK_MAX_BYTES;
    return bytes >= sizeof(struct bulk_cursors) + BULK_LEAST_WALK_BYTES &&
           bytes <= BULK_MAX_WALK_BYTES;
}

void on_batch(struct request *request)
{
    if (!has_good_size(request))
        request_fail(request, -EINVAL);
    else if (backlog_is_full(&request->requests->backlogs, request->header.uid, 0))
        request_fail(request, -ENOMEM);
    else
        start_or_queue(request);
}
