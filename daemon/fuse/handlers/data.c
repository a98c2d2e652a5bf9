/* READ and WRITE. One that bypasses the page cache is known by its naming a lock owner. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/notify.h"
#include "daemon/kcache/sizes.h"
#include "fs/merge.h"

/* How long READs are held up for a write that is itself waiting for a drop. The drop may need a
 * write-back, which the kernel does not send while waiting READs fill its queue. */
#define BYPASS_TIMEOUT SECOND

static void begin_transfer(struct request *request, enum transfer_kind kind, uint64_t offset,
                           size_t size)
{
    request->transfer =
        (struct transfer){.kind = kind, .range = {offset, offset + size}, .op = &request->op};
    transfer_begin(&request->handle->file->pages, &request->transfer);
}

/* ---- Reading */

static int run_read(struct request *request, struct txn *txn)
{
    struct fs_direct *direct = &request->io.direct;

    if (request->transfer.pages) {
        TRY(transfer_await_writes(&request->transfer, txn));
    } else {
        TRY(fs_direct_read(txn, request->ref, &request->io.read, direct));
        if (!direct->declined)
            return 0;
    }
    return fs_read(txn, request->ref, &request->io.read);
}

static void send_data(struct request *request)
{
    const struct fuse_read_in *arguments = request_arguments(request);
    size_t length = request_bytes_read(request);
    bool into_pages = !(arguments->read_flags & FUSE_READ_LOCKOWNER);

    open_file_was_read(request->handle->file, into_pages);
    if (into_pages && length < arguments->size)
        size_ended(request->handle->file, arguments->offset + length);
    request_reply_data(request);
}

void on_read(struct request *request)
{
    const struct fuse_read_in *arguments = request_arguments(request);

    request_use_handle(request, arguments->fh);
    if (!(arguments->read_flags & FUSE_READ_LOCKOWNER))
        begin_transfer(request, TRANSFER_READ, arguments->offset, arguments->size);
    else
        request->io.direct.buffer = request_scratch(request, MIN(arguments->size, FS_MAX_IO));
    request->io.read = (struct fs_read){
        .offset = arguments->offset,
        .length = arguments->size,
        .flags = (arguments->flags & O_DIRECT ? FS_IO_DIRECT : 0) |
                 (arguments->flags & O_NOATIME ? FS_IO_NOATIME : 0),
    };
    request_submit(request, run_read, send_data);
}

/* ---- Writing */

static const struct fuse_write_in *write_arguments(const struct request *request)
{
    return request_arguments(request);
}

static bool is_from_pages(const struct request *request)
{
    return !(write_arguments(request)->write_flags & FUSE_WRITE_LOCKOWNER);
}

/* Whether the kernel leaves it to us to keep its pages in step with this write. */
static bool goes_behind_pages(const struct request *request)
{
    return request->handle->direct && !is_from_pages(request);
}

static void send_written(struct request *request)
{
    request_reply_written(request, request->io.write.written);
}

/* The kernel follows a write through its pages with an FSYNC of its own. */
static void sync_write(struct request *request)
{
    unsigned flags = write_arguments(request)->flags;

    request->sync.data_only = (flags & O_SYNC) != O_SYNC && !request->requests->sync;
    if (flags & O_DSYNC && !is_from_pages(request))
        request_sync(request, request->handle, send_written);
    else
        send_written(request);
}

static void finish_write(struct request *request)
{
    const struct fs_write *write = &request->io.write;
    uint64_t kernel_offset = write_arguments(request)->offset;
    bool misplaced = write->flags & FS_IO_APPEND && write->offset != kernel_offset;

    if (goes_behind_pages(request))
        transfer_end(&request->transfer);
    if (write->mode_changed)
        vnode_invalidate_attrs(&request->kcache->env, request->vnode);
    size_reached(request->handle->file, kernel_offset + write->written);
    if (is_from_pages(request) && !(write->flags & FS_IO_WRITEBACK))
        open_file_has_pages(request->handle->file);
    if (misplaced || goes_behind_pages(request))
        open_file_invalidate(request->handle->file);
    if (!goes_behind_pages(request) ||
        !request_await_pages(request, request->handle->file, sync_write))
        sync_write(request);
}

static void save_writeback(struct request *request)
{
    struct fs_write *write = &request->io.write;

    changes_note(&request->requests->changes, request->ref, CHANGE_MAPPING | CHANGE_UNMERGED);
    pages_save(&request->handle->file->pages, write->offset + write->written,
               (const char *)write->data + write->written, write->length - write->written);
    write->written = write->length;
    send_written(request);
}

/* The kernel would take a short answer to a write-back for a whole one. */
static void refuse_writeback(struct request *request, int err)
{
    request->io.write.written = 0;
    if (err == -EDQUOT && fs_patch_lost(request->kcache->env.fs, request->ref, err))
        log_error("cannot write what was stored to a mapping of inode %" PRIu64 ": %s",
                  request->ref.ino, strerror(-err));
}

static void write_failed(struct request *request, int err)
{
    if (request->io.write.flags & FS_IO_WRITEBACK && !request->transfer.cancelled)
        refuse_writeback(request, err);
    if (err == -EPERM && request->io.write.flags & FS_IO_WRITEBACK)
        open_file_invalidate(
            request->handle->file); /* its pages show what the file's flags forbid */
    if (request->io.direct.submitted)
        open_file_invalidate(request->handle->file); /* any part may have been written */
    if (request->transfer.cancelled)
        save_writeback(request);
    else if (request->io.write.written && !request->kcache->env.failed)
        finish_write(request);
    else
        request_fail(request, err);
}

static bool is_direct(const struct request *request)
{
    return request->io.write.flags & FS_IO_DIRECT && !is_from_pages(request);
}

static int run_write(struct request *request, struct txn *txn)
{
    struct fs_direct *direct = &request->io.direct;

    if (is_direct(request)) {
        int result = fs_direct_write(txn, request->ref, &request->io.write, direct);
        if (direct->submitted)
            request_note_change(request);
        if (!direct->declined)
            return result;
    }
    return fs_write(txn, request->ref, &request->io.write);
}

static void start_write(struct request *request)
{
    request_try(request, run_write, finish_write, write_failed);
}

static void begin_bypass(struct request *request)
{
    begin_transfer(request, TRANSFER_BYPASS, request->io.write.offset, request->io.write.length);
}

static void bypass_timed_out(struct timer *timer)
{
    transfer_end(&container_of(timer, struct request, timer)->transfer);
}

static void start_bypassing_write(struct request *request)
{
    timer_stop(&request->timer);
    if (!request->transfer.pages)
        begin_bypass(request);
    start_write(request);
}

/* A dirty page that lacks this write would undo it when written back. So the pages are dropped
 * first, and none in the write's range may be read again until the write has been made. */
static void write_behind_mappings(struct request *request)
{
    begin_bypass(request);
    open_file_invalidate(request->handle->file);
    request->timer.fire = bypass_timed_out;
    timer_start(request->kcache->env.clock, &request->timer, BYPASS_TIMEOUT);
    if (!request_await_pages(request, request->handle->file, start_bypassing_write))
        start_bypassing_write(request);
}

static unsigned write_flags(const struct fuse_write_in *arguments)
{
    if (arguments->write_flags & FUSE_WRITE_CACHE)
        return FS_IO_WRITEBACK;
    return (arguments->flags & O_APPEND ? FS_IO_APPEND : 0) |
           (arguments->flags & O_DIRECT ? FS_IO_DIRECT : 0) |
           (arguments->write_flags & FUSE_WRITE_KILL_SUIDGID ? FS_IO_KILL_SETID : 0);
}

void on_write(struct request *request)
{
    const struct fuse_write_in *arguments = write_arguments(request);
    struct handle *handle = request_use_handle(request, arguments->fh);
    struct open_file *file = handle->file;

    request->io.write = (struct fs_write){
        .offset = arguments->offset,
        .data = arguments + 1,
        .length = arguments->size,
        .flags = write_flags(arguments),
        .caller = request_caller(request, false),
        .errors.cursor = handle->sync ? &handle->sync_cursor : &handle->write_cursor,
    };
    if (is_direct(request))
        handle_note_direct_write(handle);
    if (is_from_pages(request)) {
        bool writeback = request->io.write.flags & FS_IO_WRITEBACK;
        if (writeback && (file->has_outdated_pages || !request->kcache->env.fs))
            changes_lose_mapping(&request->requests->changes, handle);
        if (writeback && !request->requests->refusal && !handle_is_lost(handle) &&
            pages_must_save(&file->pages)) {
            save_writeback(request);
            return;
        }
        begin_transfer(request, writeback ? TRANSFER_WRITEBACK : TRANSFER_WRITE, arguments->offset,
                       arguments->size);
    }
    if (goes_behind_pages(request) && file->updaters)
        write_behind_mappings(request);
    else
        start_write(request);
}
