#include "device/batch.h"

#include <stdlib.h>

struct batch_command {
    struct io io;
    struct list link;
    struct batch *batch;
    size_t capacity; /* of io.segments */
};

void batch_init(struct batch *batch, struct device *device, enum io_purpose purpose)
{
    *batch = (struct batch){.device = device, .purpose = purpose};
    list_init(&batch->commands);
}

void batch_abandon(struct batch *batch)
{
    for (struct batch_command *command;
         (command = list_pop(&batch->commands, struct batch_command, link));) {
        free(command->io.segments);
        free(command);
    }
    batch->pending = 0;
}

static void command_done(struct io *io, int err)
{
    struct batch *batch = container_of(io, struct batch_command, io)->batch;

    /* -ENOSPC promises that nothing more will land, and any other error breaks that promise. */
    if (!batch->err || (err && batch->err == -ENOSPC))
        batch->err = err;
    if (--batch->pending)
        return;
    batch->device->batches_running--;
    batch_abandon(batch);
    batch->done(batch, batch->err);
}

static struct batch_command *add_command(struct batch *batch, enum io_type type, uint64_t offset)
{
    struct batch_command *command = xalloc(sizeof(*command));

    assert(!batch_running(batch));
    command->batch = batch;
    command->io = (struct io){
        .type = type,
        .purpose = batch->purpose,
        .durable = type == IO_WRITE && batch->durable,
        .offset = offset,
        .done = command_done,
    };
    list_append(&batch->commands, &command->link);
    return command;
}

static struct batch_command *command_for(struct batch *batch, enum io_type type, uint64_t offset)
{
    struct batch_command *last = list_last(&batch->commands, struct batch_command, link);

    if (last && last->io.type == type && last->io.offset + last->io.length == offset &&
        last->io.length < IO_MAX_BYTES && last->io.segment_count < IO_MAX_SEGMENTS)
        return last;
    return add_command(batch, type, offset);
}

static void add_segment(struct batch_command *command, char *buffer, size_t length)
{
    struct io *io = &command->io;
    struct iovec *last = io->segment_count ? &io->segments[io->segment_count - 1] : NULL;

    io->length += length;
    if (last && (char *)last->iov_base + last->iov_len == buffer) {
        last->iov_len += length;
        return;
    }
    io->segments = xgrow(io->segments, io->segment_count, &command->capacity, sizeof(*last));
    io->segments[io->segment_count++] = (struct iovec){buffer, length};
}

static void add(struct batch *batch, enum io_type type, uint64_t offset, char *buffer,
                size_t length)
{
    for (size_t added = 0, part; added < length; added += part) {
        struct batch_command *command = command_for(batch, type, offset + added);
        part = MIN(length - added, IO_MAX_BYTES - command->io.length);
        add_segment(command, buffer + added, part);
    }
}

void batch_read(struct batch *batch, uint64_t offset, void *buffer, size_t length)
{
    add(batch, IO_READ, offset, buffer, length);
}

void batch_write(struct batch *batch, uint64_t offset, const void *buffer, size_t length)
{
    add(batch, IO_WRITE, offset, (char *)buffer, length);
}

void batch_flush(struct batch *batch)
{
    add_command(batch, IO_FLUSH, 0);
}

void batch_measure(struct batch *batch)
{
    add_command(batch, IO_MEASURE, 0);
}

void batch_discard(struct batch *batch, uint64_t offset, size_t length)
{
    add_command(batch, IO_DISCARD, offset)->io.length = length;
}

void batch_run(struct batch *batch, batch_done *done)
{
    assert(!batch_running(batch));
    batch->done = done;
    batch->err = 0;
    batch->device->batches_running += !list_empty(&batch->commands);
    list_for_each (command, &batch->commands, struct batch_command, link) {
        batch->pending++;
        device_submit(batch->device, &command->io);
    }
    if (!batch->pending)
        done(batch, 0);
}
