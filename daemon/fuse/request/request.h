/* Requests: one message from the kernel, and the operations that answer it.
 *
 * The message is read straight into the request, so names and data stay valid for as long as the
 * request has to wait. Most requests are answered before their handler returns, and the next
 * message is then read into the same memory. That memory is in the saved state, so a successor can
 * answer what a dead daemon had read.
 */
#pragma once

#include "daemon/fuse/callers/backlog.h"
#include "daemon/fuse/callers/nfsd.h"
#include "daemon/fuse/callers/signal_poll.h"
#include "daemon/fuse/callers/subuid.h"
#include "daemon/fuse/callers/turns.h"
#include "daemon/fuse/front.h"
#include "daemon/fuse/request/changes.h"
#include "daemon/fuse/wire/wire.h"
#include "fs/direct.h"
#include "fs/fileattr.h"
#include "fs/share.h"

/* What all requests share. */
struct requests {
    struct kcache *kcache;
    struct handles handles;
    struct changes changes;
    struct user_accounts accounts;
    struct backlogs backlogs;
    struct turns clone_turns;
    struct signal_poller poller;
    struct nfsd_threads nfsd_threads;
    struct workers *reply_workers;
    struct reply_batch *reply_batch; /* of this turn of the loop */
    int refusal;                     /* if not 0, the negative errno that every request gets */
    bool sync, dirsync;              /* the mount options; `sync` implies `dirsync` */

    bool draining;            /* new requests are held, as they are while the volume is away */
    struct list held;         /* their waiters, oldest first */
    struct request *incoming; /* the next message goes here */
    struct list active;       /* oldest first */
    struct list spares;
    size_t spare_bytes;
    struct histogram latencies[FRONT_OPCODES];
};

typedef int request_run(struct request *request, struct txn *txn);
typedef void request_step(struct request *request);
typedef void request_failed(struct request *request, int err);

struct request {
    struct op op;
    request_run *run;
    request_step *next;
    request_failed *failed;
    bool leaseless; /* its operations run even without a lease */
    bool started;   /* it has submitted an operation */
    bool held;
    bool changing; /* its operation has changed something, which has yet to be noted */

    struct requests *requests;
    struct kcache *kcache;
    struct vnode *vnode; /* of the message: for a name, its directory; for ".", the root */
    struct fs_ref ref;
    struct fs_caller caller;
    struct handle *handle;
    struct transfer transfer;
    struct waiter waiter;
    struct timer timer;
    struct signal_poll poll;
    struct backlog_charge charge;

    struct {
        struct fs_ref ref;
        struct fs_sync progress;
        bool data_only;
        uint64_t serial; /* of the latest change when it began */
        request_step *then;
        struct vnode **files; /* from files_list */
        size_t awaited_files;
    } sync;
    struct {
        int err;
        const void *data;
        size_t size;
        void *copy;        /* of the data, while the reply waits for a commit */
        uint64_t sequence; /* of that commit */
    } reply;

    struct fs_attr attr;
    union {
        struct {
            struct fs_name name, new_name;
            struct fs_new new;
            struct vnode *source; /* of a link */
            struct fs_change truncation;
            unsigned flags; /* of open(2) or renameat2(2) */
            struct vnode *new_dir;
            uint64_t ino, new_ino; /* that the two names had */
            uint64_t orphan;
        } entry;
        struct {
            struct fs_read read;
            struct fs_write write;
            struct fs_direct direct;
            struct handle *destination; /* of a copy */
            struct fs_share share;
            uint64_t copied, shared; /* the first includes the second */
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
        struct {
            struct batch_request *running;
            uint32_t account;
            bool queued;
        } batch;
        struct fs_change change;
        struct fs_listing listing;
        struct fs_fallocate fallocate;
        struct fs_fileattr fileattr;
        struct fitrim *fitrim;
        struct clone_job *clone;
    };

    struct list link; /* among the active or the spares */
    uint64_t received_at;
    size_t touched; /* so much of the message buffer has ever been used */

    /* The rest is a struct saved_message. */
    uint64_t flags;
    union {
        struct fuse_in_header header;
        char message[MESSAGE_BYTES];
    };
};

/* Logs the cause of a failure. requests_close and requests_destroy follow in either case. */
int requests_init(struct requests *requests, struct loop *loop, struct kcache *kcache);
void requests_close(struct requests *requests);
void requests_destroy(struct requests *requests);

/* Every later request is to fail with `err`, as are those that are held. */
void requests_refuse(struct requests *requests, int err);

/* Has each request that is held go on, fail, or be held again. */
void requests_resume(struct requests *requests);

static inline bool requests_busy(const struct requests *requests)
{
    return !list_empty(&requests->active);
}

/* Answers `deadlock_risk` of struct kcache_events. */
enum deadlock_risk requests_deadlock_risk(const struct requests *requests,
                                          const struct open_file *file);

/* The MESSAGE_BYTES that the next message is to be read to. */
struct fuse_in_header *requests_buffer(struct requests *requests);

/* The message in that buffer has been dealt with, and has not become a request. */
void requests_drop_message(struct requests *requests);

/* Makes a request of the message in that buffer. Its reply (replies.h) calls request_end. */
struct request *request_begin(struct requests *requests, uint64_t now);
void request_end(struct request *request);

uint64_t request_age(const struct request *request);

/* Room behind the message. Each call returns the same place. */
void *request_scratch(struct request *request, size_t size);

/* The id must be one that the kernel knows, as any from the kernel is. */
struct vnode *requests_vnode(const struct requests *requests, uint64_t node_id);

/* Sets `handle` and returns it. */
struct handle *request_use_handle(struct request *request, uint64_t number);

/* The operation that fills in `attr`. */
request_run run_getattr;

static inline const void *request_arguments(const struct request *request)
{
    return wire_arguments(&request->header);
}

static inline unsigned counted_opcode(const struct fuse_in_header *header)
{
    return header->opcode < FRONT_OPCODES ? header->opcode : 0;
}
