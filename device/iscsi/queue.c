#include "device/iscsi/queue.h"

#include <stdlib.h>

#include "base/log.h"

#define QUEUE_DEPTH 64

/* After so many seconds without an answer, the path is shown as down. */
#define TICKS_TO_REPORT 3

/* A process that stood still for this long may have been fenced meanwhile. */
#define LONGEST_PAUSE (5 * SECOND)

struct iscsi_transfer {
    struct io *io;
    uint64_t expiry; /* of a discard */
    unsigned pieces;
    int err;
    union {
        uint8_t capacity[32];
        struct unmap_parameters unmap;
    };
};

struct piece {
    struct scsi_command command;
    struct iscsi_transfer *transfer;
    uint64_t offset;
    size_t length;
    struct iovec *segments; /* its own, for libiscsi changes them as it goes */
    unsigned segment_count;
    struct iscsi_queue *queue;
    bool flushes;      /* the next step is a flush */
    bool forced;       /* it was sent with FUA */
    uint64_t deadline; /* for sending it again; 0 until the target turns it away */
};

static void finish_piece(struct piece *piece, int err)
{
    struct iscsi_transfer *transfer = piece->transfer;

    if (err && (!transfer->err || transfer->err == -ENOSPC)) /* any other error overrides -ENOSPC */
        transfer->err = err;
    if (!--transfer->pieces) {
        outbox_post(&piece->queue->outbox, transfer->io, transfer->err);
        free(transfer);
    }
    free(piece->segments);
    free(piece);
}

static void send_piece(struct iscsi_queue *queue, struct piece *piece)
{
    struct scsi_command *command = &piece->command;
    const struct io *io = piece->transfer->io;
    uint32_t sector_size = queue->device.sector_size;

    piece->forced = io->type == IO_WRITE && io->durable && !queue->lacks_fua && !piece->flushes;
    if (piece->flushes) {
        scsi_flush(command);
    } else if (io->type == IO_MEASURE) {
        scsi_read_capacity(command, piece->transfer->capacity, sizeof(piece->transfer->capacity));
    } else if (io->type == IO_DISCARD) {
        scsi_unmap(command, io->offset / sector_size, io->length / sector_size,
                   &piece->transfer->unmap);
    } else {
        scsi_transfer(command, io->type == IO_WRITE, piece->forced, piece->offset / sector_size,
                      piece->length / sector_size);
        command->segments = piece->segments;
        command->segment_count = piece->segment_count;
        command->length = piece->length;
    }
    queue->in_flight++;
    session_send(&queue->path.session, command);
}

static void pump(struct iscsi_queue *queue)
{
    struct piece *piece;

    while (queue->lun->err && (piece = list_pop(&queue->waiting, struct piece, command.link)))
        finish_piece(piece, queue->lun->err);
    if (!queue->path.usable)
        return;
    bool resets = queue->lun->busy && queue->lun->request.action == LUN_RESET;
    if (queue->request && !(resets && queue->in_flight)) {
        session_send(&queue->path.session, queue->request);
        queue->request = NULL;
    }
    if (queue->held || resets)
        return;
    if (queue->unsettled)
        timer_start(queue->clock, &queue->pause, queue->device.write_drain);
    queue->unsettled = false;
    while (!timer_armed(&queue->pause) && queue->in_flight < QUEUE_DEPTH &&
           (piece = list_pop(&queue->waiting, struct piece, command.link))) {
        if (piece->transfer->expiry && clock_now(queue->clock) > piece->transfer->expiry)
            finish_piece(piece, -EAGAIN);
        else
            send_piece(queue, piece);
    }
}

static void resume(struct timer *timer)
{
    pump(container_of(timer, struct iscsi_queue, pause));
}

static void alarm_guard(struct iscsi_queue *queue)
{
    queue->held = queue->lun->guard != NULL;
    if (queue->lun->guard)
        queue->lun->guard->alarm(queue->lun->guard);
}

static void shut_down(struct iscsi_queue *queue, int err)
{
    if (queue->lun->err)
        return;
    if (err == -ENOLINK)
        log_error("%s: this mount has been fenced, or the target has lost its reservations",
                  queue->device.name);
    queue->lun->err = err;
    timer_stop(&queue->tick);
    timer_stop(&queue->pause);
    path_close(&queue->path);
    pump(queue);
    alarm_guard(queue);
}

/* Whether to send the piece again. */
static bool may_retry(struct iscsi_queue *queue, struct piece *piece)
{
    uint64_t now = clock_now(queue->clock);

    if (!piece->deadline)
        piece->deadline = now + queue->timeout * SECOND;
    if (piece->command.outcome == SCSI_ATTENTION)
        alarm_guard(queue);
    else if (!timer_armed(&queue->pause))
        timer_start(queue->clock, &queue->pause, SCSI_BUSY_DELAY);
    return now < piece->deadline;
}

static int take_capacity(struct iscsi_queue *queue, const uint8_t *data)
{
    struct lun_facts *facts = &queue->path.facts;
    uint64_t sectors = capacity_sectors(data, facts->sector_size);

    facts->sectors = MAX(facts->sectors, sectors);
    device_raise_size(&queue->device, sectors * facts->sector_size);
    return sectors ? 0 : -EIO;
}

/* 0 or an error if the piece is finished, or else -EAGAIN. */
static int judge(struct iscsi_queue *queue, struct piece *piece)
{
    const struct scsi_command *command = &piece->command;
    const struct io *io = piece->transfer->io;

    if (piece->flushes && scsi_flushed(command))
        return 0;
    switch (command->outcome) {
    case SCSI_DONE:
        if (io->type == IO_MEASURE)
            return take_capacity(queue, piece->transfer->capacity);
        if (command->missing && io_transfers(io))
            return -EIO;
        piece->flushes = io->type == IO_WRITE && io->durable && !piece->forced;
        return piece->flushes ? -EAGAIN : 0;
    case SCSI_REFUSED:
        queue->lacks_fua |= piece->forced; /* as LIO does when its write cache is off */
        return piece->forced ? -EAGAIN : io->type == IO_DISCARD ? -EOPNOTSUPP : -EIO;
    case SCSI_LOST:
        queue->unsettled |= command->sends_data;
        return io->type == IO_DISCARD ? -EIO : -EAGAIN;
    case SCSI_ATTENTION:
    case SCSI_BUSY:
        return may_retry(queue, piece) ? -EAGAIN : -EIO;
    case SCSI_NO_SPACE:
        return -ENOSPC;
    case SCSI_CONFLICT:
        return queue->lun->registered ? -ENOLINK : -EBUSY;
    default:
        return -EIO;
    }
}

static void piece_answered(struct scsi_command *command)
{
    struct piece *piece = container_of(command, struct piece, command);
    struct iscsi_queue *queue = piece->queue;
    int err = queue->lun->err ? queue->lun->err : judge(queue, piece);

    queue->in_flight--;
    if (err == -EAGAIN) {
        list_insert_before(queue->waiting.next, &command->link);
    } else {
        queue->silent_ticks = 0;
        if (err == -ENOLINK)
            shut_down(queue, err);
        else if (err && !queue->lun->err)
            outbox_log_failure(&queue->outbox, piece->transfer->io, scsi_explain(command).text);
        finish_piece(piece, err);
    }
    pump(queue);
}

void iscsi_queue_submit(struct device *device, struct io *io)
{
    struct iscsi_queue *queue = container_of(device, struct iscsi_queue, device);
    uint64_t limit = (uint64_t)queue->path.facts.transfer_limit * device->sector_size;
    size_t length = io_transfers(io) ? io->length : 0, done = 0;

    if (queue->read_only && io->type != IO_READ && io->type != IO_MEASURE) {
        outbox_post(&queue->outbox, io, io->type == IO_FLUSH ? 0 : -EROFS);
        return;
    }
    struct iscsi_transfer *transfer = xalloc(sizeof(*transfer));
    transfer->io = io;
    if (io->type == IO_DISCARD)
        transfer->expiry = clock_now(queue->clock) + DISCARD_SEND_TIMEOUT;
    do {
        struct piece *piece = xalloc(sizeof(*piece));
        piece->command.done = piece_answered;
        piece->queue = queue;
        piece->transfer = transfer;
        piece->flushes = io->type == IO_FLUSH;
        piece->offset = io->offset + done;
        piece->length = limit ? MIN(length - done, limit) : length;
        if (length)
            piece->segments = io_slice(io, done, piece->length, &piece->segment_count);
        done += piece->length;
        transfer->pieces++;
        list_append(&queue->waiting, &piece->command.link);
    } while (done < length);
    pump(queue);
}

static void path_up(struct path *path)
{
    pump(container_of(path, struct iscsi_queue, path));
}

static void path_down(struct path *path)
{
    struct iscsi_queue *queue = container_of(path, struct iscsi_queue, path);

    queue->lun->paths[0].session++;
    alarm_guard(queue);
}

/* If the other mounts fenced this one and then left, no reservation stops its writes. So what was
 * queued before a long sleep must not be sent after it: the mount starts over and proves itself. */
static bool may_go_on(struct session *session)
{
    struct iscsi_queue *queue = container_of(session, struct iscsi_queue, path.session);

    if (!queue->lun->registered || clock_now(queue->clock) < queue->last_tick + LONGEST_PAUSE)
        return true;
    session_abort(session, -ETIMEDOUT, "this process was stopped for a while");
    return false;
}

static void tick(struct timer *timer)
{
    struct iscsi_queue *queue = container_of(timer, struct iscsi_queue, tick);
    struct path *path = &queue->path;

    if (may_go_on(&path->session) && session_check_timeouts(&path->session))
        log_warning("%s: timeout: the target has not answered a command; aborting it",
                    queue->device.name);
    queue->last_tick = clock_now(queue->clock);
    timer_start(queue->clock, timer, SECOND);
    if (path->usable && !queue->in_flight && list_empty(&queue->waiting) && !queue->lun->busy) {
        queue->silent_ticks = 0;
    } else if (queue->silent_ticks++ >= queue->timeout) {
        log_error("%s: timeout: giving up on the target after %u seconds: %s", queue->device.name,
                  queue->timeout, path->usable ? "it serves no commands" : path->session.cause);
        shut_down(queue, -EIO);
    }
    queue->lun->paths[0].silent = !path->usable || queue->silent_ticks > TICKS_TO_REPORT;
}

void iscsi_queue_init(struct iscsi_queue *queue, struct loop *loop,
                      const struct device_options *options)
{
    queue->path = (struct path){.name = queue->device.name,
                                .up = path_up,
                                .down = path_down,
                                .session = {.loop = loop, .may_go_on = may_go_on}};
    queue->device.queue_depth = QUEUE_DEPTH;
    queue->clock = &loop->clock;
    queue->read_only = options->read_only;
    queue->timeout = options->timeout ? options->timeout : DEFAULT_DISK_TIMEOUT;
    queue->pause.fire = resume;
    queue->tick.fire = tick;
    list_init(&queue->waiting);
    outbox_init(&queue->outbox, &loop->clock, &queue->device);
}

void iscsi_queue_start(struct iscsi_queue *queue)
{
    tick(&queue->tick);
}

void iscsi_queue_send_request(struct iscsi_queue *queue, struct scsi_command *command)
{
    queue->request = command;
    pump(queue);
}

void iscsi_queue_request_succeeded(struct iscsi_queue *queue)
{
    if (!queue->in_flight && list_empty(&queue->waiting) && !queue->held)
        queue->silent_ticks = 0;
}

bool iscsi_queue_hold(struct iscsi_queue *queue)
{
    queue->held = true;
    return !queue->in_flight;
}

void iscsi_queue_fail(struct iscsi_queue *queue, const char *cause)
{
    queue->device.failure = cause;
    shut_down(queue, fail(-EIO, "%s: %s", queue->device.name, cause));
}

void iscsi_queue_admit(struct iscsi_queue *queue, int err)
{
    if (err) {
        shut_down(queue, err);
    } else {
        queue->held = false;
        pump(queue);
    }
}
