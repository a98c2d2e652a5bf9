/* copy_file_range, a piece at a time through the request's scratch room. */
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/sizes.h"

/* The caller of copy_file_range cannot be interrupted until it gets an answer. */
#define LONGEST_COPY (64 * MIB)

static const struct fuse_copy_file_range_in *copy_arguments(const struct request *request)
{
    return request_arguments(request);
}

static void send_copied(struct request *request)
{
    size_reached(request->io.destination->file,
                 request->io.copied ? copy_arguments(request)->off_out + request->io.copied : 0);
    request_reply_written(request, request->io.copied);
}

static void finish_copy(struct request *request)
{
    request_sync_if_asked(request, request->io.destination, send_copied);
}

/* What has been put in a volume that has gone does not count. */
static void copy_failed(struct request *request, int err)
{
    request->io.copied += request->io.write.written;
    if (request->io.copied && volume_is_usable(&request->kcache->env))
        finish_copy(request);
    else
        request_fail(request, err);
}

static void read_piece(struct request *request);

static int run_read_piece(struct request *request, struct txn *txn)
{
    return fs_read(txn, request->ref, &request->io.read);
}

/* A request's own ESTALE would count against its handle, which is the source's. */
static int run_write_piece(struct request *request, struct txn *txn)
{
    const struct vnode *vnode = request->io.destination->file->vnode;

    TRY(files_await_merge(&request->kcache->files, txn, vnode));
    int result = fs_write(txn, vnode_ref(vnode), &request->io.write);
    if (result != -ESTALE)
        return result;
    changes_lose_handle(&request->requests->changes, request->io.destination, CHANGE_FILE);
    return -EIO;
}

static void piece_written(struct request *request)
{
    request->io.copied += request->io.write.written;
    request->io.write.written = 0;
    request_pause(request, read_piece);
}

static void write_piece(struct request *request)
{
    size_t length = request_bytes_read(request);

    if (!length) {
        finish_copy(request);
        return;
    }
    request->io.write = (struct fs_write){
        .offset = copy_arguments(request)->off_out + request->io.copied,
        .data = request_gather(request),
        .length = length,
        .flags = FS_IO_KILL_SETID,
        .caller = request_caller(request, true),
    };
    request_try(request, run_write_piece, piece_written, copy_failed);
}

static void read_piece(struct request *request)
{
    const struct fuse_copy_file_range_in *arguments = copy_arguments(request);
    uint64_t left = MIN(arguments->len, LONGEST_COPY) - request->io.copied;

    request->io.read = (struct fs_read){
        .offset = arguments->off_in + request->io.copied,
        .length = MIN(left, FS_MAX_IO),
    };
    if (left)
        request_try(request, run_read_piece, write_piece, copy_failed);
    else
        finish_copy(request);
}

void on_copy_file_range(struct request *request)
{
    request_use_handle(request, copy_arguments(request)->fh_in);
    request->io.destination =
        handle_find(&request->requests->handles, copy_arguments(request)->fh_out);
    read_piece(request);
}
