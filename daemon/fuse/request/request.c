#include "daemon/fuse/request/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"

/* A spare request costs only the memory that it has touched. A queue of large direct reads would
 * otherwise fault each answer's pages in afresh. */
#define MOST_SPARE_BYTES (16 * MIB)

enum {
    LEAST_TOUCHED = 16384,

    /* A reply that waits for a worker takes up one of the background requests, which the write-back
     * that the workers are blocked on needs too. So there are workers to spare. */
    MOST_REPLY_WORKERS = 2 * MOST_BACKGROUND_REQUESTS,
};

static_assert(offsetof(struct request, flags) <= SAVED_REQUEST_ROOM &&
                  offsetof(struct request, message) - offsetof(struct request, flags) ==
                      offsetof(struct saved_message, bytes),
              "a request lies around its saved record");

static struct saved_table *table_of(const struct requests *requests)
{
    return &requests->handles.saved->tables[SAVED_REQUESTS];
}

static void free_request(struct requests *requests, struct request *request)
{
    saved_discard(table_of(requests), &request->flags);
}

static struct request *take_spare(struct requests *requests, struct request *request)
{
    list_remove(&request->link);
    requests->spare_bytes -= request->touched;
    return request;
}

struct fuse_in_header *requests_buffer(struct requests *requests)
{
    if (requests->incoming)
        return &requests->incoming->header;

    struct request *request = list_last(&requests->spares, struct request, link);
    if (request) {
        take_spare(requests, request);
    } else {
        request = container_of(saved_add(table_of(requests)), struct request, flags);
        request->touched = LEAST_TOUCHED;
    }
    while (requests->spare_bytes > MOST_SPARE_BYTES)
        free_request(requests,
                     take_spare(requests, list_first(&requests->spares, struct request, link)));
    requests->incoming = request;
    return &request->header;
}

void requests_drop_message(struct requests *requests)
{
    requests->incoming->header.unique = 0;
}

struct vnode *requests_vnode(const struct requests *requests, uint64_t node_id)
{
    struct vnode *vnode = vnode_by_node_id(&requests->kcache->vnodes, node_id);

    assert(vnode);
    return vnode;
}

struct request *request_begin(struct requests *requests, uint64_t now)
{
    struct request *request = requests->incoming;

    requests->incoming = NULL;
    list_append(&requests->active, &request->link);
    request->received_at = now;
    request->touched = MAX(request->touched, request->header.len);
    memset(request, 0, offsetof(struct request, link));
    request->requests = requests;
    request->kcache = requests->kcache;

    /* The kernel holds no reference to the node id in a file handle. */
    bool by_handle = wire_is_lookup_of(&request->header, ".");
    request->vnode = requests_vnode(requests, by_handle ? ROOT_NODE_ID : request->header.nodeid);
    request->ref = vnode_ref(request->vnode);
    directory_reached(&request->kcache->aliases, request->header.pid, request->vnode);
    return request;
}

struct handle *request_use_handle(struct request *request, uint64_t number)
{
    return request->handle = handle_find(&request->requests->handles, number);
}

void *request_scratch(struct request *request, size_t size)
{
    size_t start = round_up(request->header.len, sizeof(uint64_t));

    assert(start + size <= sizeof(request->message));
    request->touched = MAX(request->touched, start + size);
    return request->message + start;
}

int run_getattr(struct request *request, struct txn *txn)
{
    return fs_getattr(txn, request->ref, &request->attr);
}

uint64_t request_age(const struct request *request)
{
    return clock_now(request->kcache->env.clock) - request->received_at;
}

void request_end(struct request *request)
{
    struct requests *requests = request->requests;

    saved_publish(&request->header.unique, 0);
    request->flags = 0;
    timer_stop(&request->timer);
    transfer_end(&request->transfer);
    histogram_add(&requests->latencies[request->header.opcode], request_age(request));
    free(request->sync.files);
    free(request->reply.copy);
    backlog_charge(&requests->backlogs, &request->charge, request->header.uid, 0);
    requests->spare_bytes += request->touched;
    list_move_to_end(&requests->spares, &request->link);
}

/* ---- All requests */

static bool is_truncation(const struct request *request)
{
    const struct fuse_setattr_in *arguments = request_arguments(request);

    return request->header.opcode == FUSE_SETATTR && arguments->valid & FATTR_SIZE;
}

/* A revocation goes round the pages that requests have locked. But the kernel holds a file's
 * write-back up during a truncation, and all write-back and read-ahead while its queue is full. */
enum deadlock_risk requests_deadlock_risk(const struct requests *requests,
                                          const struct open_file *file)
{
    enum deadlock_risk risk = DEADLOCK_IMPOSSIBLE;
    unsigned transfers = 0;

    list_for_each (request, &requests->active, struct request, link) {
        uint32_t opcode = request->header.opcode;
        bool same_file = request->vnode == file->vnode;

        transfers += opcode == FUSE_READ || opcode == FUSE_WRITE;
        if (transfers == MOST_BACKGROUND_REQUESTS ||
            (same_file && file->updaters && is_truncation(request)))
            return DEADLOCK_LIKELY;
        if (same_file && opcode != FUSE_READ && opcode != FUSE_GETATTR && opcode != FUSE_STATX)
            risk = DEADLOCK_CONCEIVABLE;
    }
    return risk;
}

void requests_refuse(struct requests *requests, int err)
{
    requests->refusal = err;
    requests_resume(requests);
}

void requests_resume(struct requests *requests)
{
    waiters_resume(&requests->held);
}

int requests_init(struct requests *requests, struct loop *loop, struct kcache *kcache)
{
    requests->kcache = kcache;
    requests->handles = (struct handles){.files = &kcache->files, .saved = kcache->vnodes.saved};
    changes_init(&requests->changes, kcache, &requests->handles);
    list_init(&requests->held);
    requests->accounts = (struct user_accounts){.clock = &loop->clock, .path = "/etc/subuid"};
    requests->backlogs = (struct backlogs){.accounts = &requests->accounts};
    signal_poller_init(&requests->poller, &loop->clock);
    list_init(&requests->active);
    list_init(&requests->spares);
    requests->reply_workers = workers_create(loop, MOST_REPLY_WORKERS);
    return requests->reply_workers ? 0 : fail(-errno, "cannot prepare worker threads: %m");
}

void requests_close(struct requests *requests)
{
    list_for_each (request, &requests->spares, struct request, link)
        free_request(requests, take_spare(requests, request));
    if (requests->incoming)
        free_request(requests, requests->incoming);
    requests->incoming = NULL;
    changes_close(&requests->changes);
    signal_poller_close(&requests->poller);
}

void requests_destroy(struct requests *requests)
{
    if (requests->reply_workers)
        workers_destroy(requests->reply_workers);
    hash_destroy(&requests->handles.by_number);
    hash_destroy(&requests->backlogs.by_account);
    turns_destroy(&requests->clone_turns);
    subuid_map_clear(&requests->accounts.map);
}
