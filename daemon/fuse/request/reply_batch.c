#include "daemon/fuse/request/reply_batch.h"

#include <stdlib.h>

#define STUCK_AFTER (10 * MILLISECOND)

struct reply_batch {
    struct requests *requests;
    struct request **members;
    size_t count, capacity;
    atomic_size_t taken; /* members that a worker has begun on */
    size_t taken_before; /* at the last check */
    size_t senders;
    struct timer timer;
};

struct reply_sender {
    struct job job;
    struct reply_batch *batch;
};

void reply_send(const struct request *request)
{
    int fd = request->kcache->env.fd;

    if (request->reply.err)
        wire_reply_error(fd, request->header.unique, request->reply.err);
    else
        wire_reply(fd, request->header.unique, request->reply.data, request->reply.size);
}

static void run_sender(struct job *job)
{
    struct reply_batch *batch = container_of(job, struct reply_sender, job)->batch;

    for (size_t index; (index = batch->taken++) < batch->count;)
        reply_send(batch->members[index]);
}

static void sender_done(struct job *job)
{
    struct reply_sender *sender = container_of(job, struct reply_sender, job);
    struct reply_batch *batch = sender->batch;

    free(sender);
    if (--batch->senders)
        return;
    timer_stop(&batch->timer);
    for (size_t i = 0; i < batch->count; i++)
        request_end(batch->members[i]);
    free(batch->members);
    free(batch);
}

static void add_sender(struct reply_batch *batch)
{
    struct reply_sender *sender = xalloc(sizeof(*sender));

    *sender = (struct reply_sender){{.run = run_sender, .done = sender_done}, batch};
    batch->senders++;
    workers_submit(batch->requests->reply_workers, &sender->job);
}

/* The number of senders doubles, since the replies that follow may get stuck in the same way. */
static void check_progress(struct timer *timer)
{
    struct reply_batch *batch = container_of(timer, struct reply_batch, timer);
    size_t taken = batch->taken;

    if (taken >= batch->count)
        return;
    if (taken && taken <= batch->taken_before + batch->senders)
        for (size_t more = MIN(batch->senders, batch->count - taken); more; more--)
            add_sender(batch);
    batch->taken_before = taken;
    timer_start(batch->requests->kcache->env.clock, timer, STUCK_AFTER);
}

static void close_batch(struct timer *timer)
{
    struct reply_batch *batch = container_of(timer, struct reply_batch, timer);

    batch->requests->reply_batch = NULL;
    add_sender(batch);
    timer->fire = check_progress;
    timer_start(batch->requests->kcache->env.clock, timer, STUCK_AFTER);
}

void reply_send_by_worker(struct request *request)
{
    struct requests *requests = request->requests;
    struct reply_batch *batch = requests->reply_batch;

    if (!batch) {
        batch = requests->reply_batch = xalloc(sizeof(*batch));
        batch->requests = requests;
        batch->timer.fire = close_batch;
        timer_start(request->kcache->env.clock, &batch->timer, 0);
    }
    batch->members =
        xgrow(batch->members, batch->count, &batch->capacity, sizeof(struct request *));
    batch->members[batch->count++] = request;
}
