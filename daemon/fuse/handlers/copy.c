/* copy_file_range. It shares what blocks it can, and copies the rest a piece at a time through the
 * request's scratch room. */
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/request/permissions.h"
#include "daemon/kcache/sizes.h"

/* The caller of copy_file_range cannot be interrupted until it gets an answer, whose count has 32
 * bits. */
#define LONGEST_COPY (64 * MIB)
#define LONGEST_REPLY GIB

/* A small file is copied, which keeps it beside its neighbours and leaves the source's lock where
 * it is. The kernel ends each request at the end of the source. */
#define LEAST_SHARED_FILE (64 * KIB)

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

static void next_piece(struct request *request);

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
    request_pause(request, next_piece);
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

static uint64_t bytes_left(const struct request *request)
{
    return MIN(copy_arguments(request)->len, LONGEST_REPLY) - request->io.copied;
}

static void read_piece(struct request *request, uint64_t most)
{
    request->io.read = (struct fs_read){
        .offset = copy_arguments(request)->off_in + request->io.copied,
        .length = MIN(bytes_left(request), most),
    };
    request_try(request, run_read_piece, write_piece, copy_failed);
}

/* Copying finds out which of the files is stale. */
static int run_share(struct request *request, struct txn *txn)
{
    const struct vnode *vnode = request->io.destination->file->vnode;

    TRY(files_await_merge(&request->kcache->files, txn, vnode));
    int result = fs_share(txn, request->ref, vnode_ref(vnode), request_caller(request, true),
                          &request->io.share);
    return result == -ESTALE ? -EAGAIN : result;
}

static void count_shared(struct request *request)
{
    request->io.copied += request->io.share.done;
    request->io.shared += request->io.share.done;
}

static void was_shared(struct request *request)
{
    count_shared(request);
    finish_copy(request);
}

/* Damaged reference counts must not keep a file from being copied. */
static void share_failed(struct request *request, int err)
{
    uint64_t offset = request->io.share.offset + request->io.share.done;

    count_shared(request);
    if (err == -EOPNOTSUPP || err == -EAGAIN || err == -EMLINK || err == -EUCLEAN)
        read_piece(request, offset % BLOCK_BYTES ? BLOCK_BYTES - offset % BLOCK_BYTES : FS_MAX_IO);
    else
        copy_failed(request, err);
}

static bool may_share(const struct fuse_copy_file_range_in *arguments)
{
    return arguments->off_in % BLOCK_BYTES == arguments->off_out % BLOCK_BYTES &&
           arguments->off_in + arguments->len >= LEAST_SHARED_FILE;
}

static void next_piece(struct request *request)
{
    const struct fuse_copy_file_range_in *arguments = copy_arguments(request);

    request->io.share = (struct fs_share){
        .source_offset = arguments->off_in + request->io.copied,
        .offset = arguments->off_out + request->io.copied,
        .length = bytes_left(request),
    };
    if (!bytes_left(request) || request->io.copied - request->io.shared >= LONGEST_COPY)
        finish_copy(request);
    else if (may_share(arguments))
        request_try(request, run_share, was_shared, share_failed);
    else
        read_piece(request, FS_MAX_IO);
}

void on_copy_file_range(struct request *request)
{
    request_use_handle(request, copy_arguments(request)->fh_in);
    request->io.destination =
        handle_find(&request->requests->handles, copy_arguments(request)->fh_out);
    next_piece(request);
}
