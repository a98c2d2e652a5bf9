#include "daemon/fuse/request/replies.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/fuse/request/permissions.h"
#include "daemon/fuse/request/reply_batch.h"
#include "daemon/fuse/request/steps.h"

/* A read that bypasses the page cache lands in the caller's memory, and the kernel locks each of
 * those pages within our write of the reply, even of an error. The page may belong to a mapping of
 * one of our own files, and be locked until we have served a request for it. So a worker sends such
 * a reply. */
static bool reply_may_block(const struct request *request)
{
    const struct fuse_read_in *arguments = request_arguments(request);

    return request->header.opcode == FUSE_READ && arguments->read_flags & FUSE_READ_LOCKOWNER;
}

static int fd_of(const struct request *request)
{
    return request->kcache->env.fd;
}

/* ---- The mount options sync and dirsync. For writes, the kernel itself asks for a sync.
 *
 * nfsd tells its client that each change of a name or of attributes is durable, but FUSE gives it
 * no way to ask for that. So its requests are treated as if the mount had both options. */

static bool makes_name(uint32_t opcode)
{
    return opcode == FUSE_CREATE || opcode == FUSE_MKNOD || opcode == FUSE_MKDIR ||
           opcode == FUSE_SYMLINK || opcode == FUSE_LINK;
}

static bool reply_awaits_commit(const struct request *request)
{
    uint32_t opcode = request->header.opcode;
    bool changes_inode = opcode == FUSE_SETATTR || opcode == FUSE_SETXATTR ||
                         opcode == FUSE_REMOVEXATTR || opcode == FUSE_IOCTL;
    bool changes_name = makes_name(opcode) || opcode == FUSE_UNLINK || opcode == FUSE_RMDIR ||
                        opcode == FUSE_RENAME || opcode == FUSE_RENAME2;

    if (request->reply.err || !(changes_inode || changes_name))
        return false;
    return (changes_name ? request->requests->dirsync : request->requests->sync) ||
           caller_is_nfsd(request);
}

static int run_commit(struct request *request, struct txn *txn)
{
    return fs_commit(txn, &request->reply.sequence);
}

static void send_committed(struct request *request)
{
    reply_send(request);
    request_end(request);
}

/* The commit needs no lock, so a handover may begin meanwhile. The kernel must therefore not cache
 * what the reply says. */
static void reply_after_commit(struct request *request)
{
    struct fuse_entry_out *entry = request->reply.copy = xalloc(request->reply.size + 1);

    if (request->reply.size)
        request->reply.data = memcpy(request->reply.copy, request->reply.data, request->reply.size);
    if (makes_name(request->header.opcode))
        entry->entry_valid = entry->attr_valid = entry->entry_valid_nsec = entry->attr_valid_nsec =
            0;
    request->leaseless = true;
    request_submit(request, run_commit, send_committed);
}

/* ---- Kinds of reply */

void request_reply(struct request *request, const void *data, size_t size)
{
    request->reply.data = data;
    request->reply.size = size;
    if (reply_awaits_commit(request)) {
        reply_after_commit(request);
        return;
    }
    if (reply_may_block(request)) {
        reply_send_by_worker(request);
        return;
    }
    reply_send(request);
    request_end(request);
}

void request_fail(struct request *request, int err)
{
    request->reply.err = err == -EUCLEAN ? -EIO : err; /* programs know damage as EIO */
    request_reply(request, NULL, 0);
}

bool request_report_loss(struct request *request, bool syncs_volume)
{
    struct changes *changes = &request->requests->changes;
    struct fs_ref ref = request->ref;
    bool is_fsync = request->header.opcode == FUSE_FSYNC || request->header.opcode == FUSE_FSYNCDIR;
    bool of_inode = is_fsync && changes_owe_error(changes, ref);
    bool of_volume = syncs_volume && changes_owe_volume_error(changes);

    if (!of_inode && !of_volume)
        return false;
    request_fail(request, -EIO);
    if (of_inode)
        changes_clear_error(changes, ref);
    if (of_volume)
        changes_clear_volume_error(changes);
    return true;
}

void request_succeed(struct request *request)
{
    request_reply(request, NULL, 0);
}

void request_reply_written(struct request *request, uint32_t bytes)
{
    request_reply(request, &(struct fuse_write_out){.size = bytes}, sizeof(struct fuse_write_out));
}

size_t request_bytes_read(const struct request *request)
{
    size_t length = 0;

    for (unsigned i = 0; i < request->io.read.segment_count; i++)
        length += request->io.read.segments[i].iov_len;
    return length;
}

char *request_gather(struct request *request)
{
    const struct fs_read *read = &request->io.read;
    char *data = request_scratch(request, request_bytes_read(request)), *end = data;

    if (read->segment_count && read->segments[0].iov_base == data) /* a direct read */
        return data;
    for (unsigned i = 0; i < read->segment_count; i++)
        end = mempcpy(end, read->segments[i].iov_base, read->segments[i].iov_len);
    return data;
}

void request_reply_data(struct request *request)
{
    const struct fs_read *read = &request->io.read;

    if (reply_may_block(request)) {
        request_reply(request, request_gather(request), request_bytes_read(request));
        return;
    }
    wire_reply_parts(fd_of(request), request->header.unique, read->segments, read->segment_count);
    request_end(request);
}
