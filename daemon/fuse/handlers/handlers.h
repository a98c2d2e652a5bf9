/* The handlers of FUSE's requests. dispatch.c says which opcode goes to which. */
#pragma once

#include "daemon/fuse/handlers/calls.h"
#include "daemon/fuse/handlers/races.h"
#include "daemon/fuse/locks/sqlite.h"
#include "daemon/fuse/request/steps.h"

/* Each part uses only parts that come before it. */
struct handlers {
    struct requests requests;
    struct create_races races;
    struct lock_calls lock_calls;
    struct wal_locks wal_locks;

    front_asked *asked;
    void *asked_context;
    struct kept_answers answers;
};

static inline struct handlers *handlers_of(const struct request *request)
{
    return container_of(request->requests, struct handlers, requests);
}

/* dispatch.c: serves the message that has been read to requests_buffer. */
void dispatch_message(struct handlers *handlers, const struct fuse_in_header *header, uint64_t now);

/* A handler that needs no struct request, and copies whatever it keeps of the message. */
typedef void message_handler(struct handlers *handlers, const struct fuse_in_header *header);

/* attrs.c */
request_step on_getattr, on_setattr, on_readlink, on_statfs;
message_handler on_forget, on_batch_forget;

/* copy.c, data.c and space.c */
request_step on_copy_file_range, on_read, on_write, on_fallocate, on_lseek;

/* ioctl.c, listing.c and xattrs.c */
request_step on_ioctl, on_readdir, on_getxattr, on_listxattr, on_setxattr, on_removexattr;
void request_reply_xattr(struct request *request, char *value, size_t size);

/* calls.c */
request_step on_control_call;
void request_start_call(struct request *request, const char *command); /* front_answer follows */

/* export.c */
request_step on_lookup_self, on_lookup_parent;

/* locks.c */
message_handler on_lock, on_interrupt, on_flush, on_release;
void close_all_handles(struct handlers *handlers); /* an unmount may overtake a RELEASE */

/* ---- names.c, removal.c and open.c */

request_step on_lookup, on_mknod, on_mkdir, on_symlink, on_link;
request_step on_remove, on_rename;
request_step on_open, on_create;

/* Sets `entry.name`, in the request's directory, and `entry.new`, for an inode to be made. */
void request_name_new(struct request *request, const char *name, mode_t mode, mode_t umask);

static inline struct kernel_name request_kernel_name(const struct request *request)
{
    return (struct kernel_name){request->vnode, request->entry.name.name};
}

request_run run_lookup, run_create; /* each fills in `attr` */

/* What to tell the kernel of `entry.name`, whose inode `attr` describes. */
struct kernel_entry request_entry(struct request *request, bool lasting);
void request_reply_entry(struct request *request, struct kernel_entry entry);

/* ---- sync.c. A request may be synced only once. */

request_step on_fsync, on_syncfs;

/* Without a handle, this syncs the inode that the request is about. */
void request_sync(struct request *request, struct handle *handle, request_step *next);
void request_sync_all(struct request *request, request_step *next);

/* Syncs for O_SYNC, O_DSYNC, the mount option sync, or nfsd. `handle` may be NULL. */
void request_sync_if_asked(struct request *request, struct handle *handle, request_step *next);
