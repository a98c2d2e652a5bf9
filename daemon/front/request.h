/* Requests: one message from the kernel, and the operations that answer it.
 *
 * The message is read straight into the request, so names and data stay valid for as long as it
 * has to wait. Most are answered before their handler returns, and the next message is then read
 * into the same one.
 */
#pragma once

#include "daemon/front/state.h"

#include <linux/fuse.h>
#include <stdalign.h>

enum {
    MESSAGE_BYTES = FS_MAX_IO + 4096
};

struct request;
typedef int request_run(struct request *request, struct txn *txn);
typedef void request_step(struct request *request);
typedef void request_failed(struct request *request, int err);

struct request {
    struct op op;
    request_run *run;
    request_step *next;
    request_failed *failed;

    struct front *front;
    fuse_req_t req;
    vnode_id id; /* that the message is about: for a name, its directory */
    struct fs_ref ref;
    struct fs_caller caller;
    struct handle *handle;
    struct open_file *blocked_file;
    struct waiter waiter;
    struct timer pause;
    struct vigil vigil;

    struct fs_attr attr;
    union {
        struct {
            struct fs_name name, new_name;
            struct fs_new new;
            struct fs_ref source; /* of a link */
            struct fs_change truncation;
            unsigned flags; /* of open(2) or renameat2(2) */
            vnode_id new_dir;
            uint64_t ino, new_ino; /* that the two names had */
            uint64_t orphan;
        } entry;
        struct {
            struct fs_read read;
            struct fs_write write;
            struct fs_sync sync;
            struct fs_ref destination; /* of a copy, as are the next two */
            struct handle *destination_handle;
            uint64_t copied;
        } io;
        struct {
            const char *name;
            char *value;
            size_t size;
            int flags;
        } xattr;
        struct {
            uint64_t progress;
            struct statvfs result;
        } statfs;
        struct {
            int whence;
            uint64_t offset;
        } seek;
        struct fs_change change;
        struct fs_listing listing;
        struct fs_fallocate fallocate;
    };

    struct list link; /* among the active or the spares */
    uint64_t received_at;
    size_t touched; /* so much of the message buffer has ever been used */
    alignas(uint64_t) char message[MESSAGE_BYTES];
};

/* Where the next message is to be read to. */
struct request *request_incoming(struct front *front);
void requests_free(struct front *front);

/* Each handler starts here. `info` may be NULL. */
struct request *request_begin(fuse_req_t req, const struct fuse_file_info *info);

/* libfuse passes only some fields on. */
static inline const struct fuse_in_header *request_header(const struct request *request)
{
    return (const void *)request->message;
}

static inline const void *request_arguments(const struct request *request)
{
    return request_header(request) + 1;
}

/* Room behind the message. Each call returns the same place. */
void *request_scratch(struct request *request, size_t size);

/* Runs an operation, then `next`. A failure goes to `failed`, or else to the kernel. */
void request_submit(struct request *request, request_run *run, request_step *next);
void request_try(struct request *request, request_run *run, request_step *next,
                 request_failed *failed);

/* Returns a waiter that goes on with `next`. */
struct waiter *request_waiter(struct request *request, request_step *next);

/* Once that waiter is on a list. Pages may be waiting for the cluster, and so for good. */
void request_stay_killable(struct request *request);

/* Returns false, having done nothing, unless the file's pages are being dropped. */
bool request_await_pages(struct request *request, struct open_file *file, request_step *next);

/* Lets the loop run before it goes on with `next`. */
void request_pause(struct request *request, request_step *next);

/* Once it has been answered. */
void request_end(struct request *request);

/* These answer and end it. */
void request_fail(struct request *request, int err);
void request_succeed(struct request *request);

/* The handlers, by file. */
void attrs_install(struct fuse_lowlevel_ops *handlers);
void data_install(struct fuse_lowlevel_ops *handlers);
void ioctl_install(struct fuse_lowlevel_ops *handlers);
void listing_install(struct fuse_lowlevel_ops *handlers);
void locks_install(struct fuse_lowlevel_ops *handlers);
void names_install(struct fuse_lowlevel_ops *handlers);
void open_install(struct fuse_lowlevel_ops *handlers);
void xattrs_install(struct fuse_lowlevel_ops *handlers);

/* attrs.c: fills in `attr`. */
int run_getattr(struct request *request, struct txn *txn);

/* caller.c. The second is -EPERM if the directory's sticky bit protects that name. */
bool caller_in_group(const struct fs_caller *caller, gid_t group);
int check_sticky(struct request *request, struct txn *txn, struct kernel_name name);

/* -EPERM unless the caller is root, has that capability or owns the inode. Unless it is root, this
 * fills in `attr`. */
int check_owner(struct request *request, struct txn *txn, unsigned capability);

/* names.c: begins a request for a name to be made. */
struct request *request_begin_new(fuse_req_t req, const char *name, mode_t mode);
int run_lookup(struct request *request, struct txn *txn);
int run_create(struct request *request, struct txn *txn);

/* What to tell the kernel of the name, whose inode `attr` describes. */
struct fuse_entry_param request_entry(struct request *request, bool lasting);
