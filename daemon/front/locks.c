/* flock and fcntl locks, which the lock manager keeps for the whole cluster.
 *
 * The kernel sends no unlock at a close. A process's fcntl locks go with a FLUSH, which names it,
 * and a flock goes with a RELEASE that says so. Nothing names the owner of an open-file lock
 * again, nor tells it from a process: so we note who has locked through each handle, and whoever
 * has not been flushed by its RELEASE was the open file itself.
 *
 * The kernel names an open file by its address, which a later one may get while reading ahead
 * still holds up the first one's RELEASE. So the owner of a flock is our handle instead.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>

#include "daemon/front/request.h"
#include "dlm/filelock.h"

struct lock_owner {
    struct list link;
    struct handle *handle;
    uint64_t owner;
};

/* Apart from struct request, which is too large to keep through a long wait. */
struct lock_call {
    struct filelock_request request;
    struct list link;
    struct front *front;
    fuse_req_t req;        /* NULL if nobody waits */
    struct handle *handle; /* of a call that takes a range */
    bool is_test;
    struct vigil vigil;
};

/* ---- Owners */

static void note_owner(struct handle *handle, uint64_t owner)
{
    list_for_each (noted, &handle->file->lock_owners, struct lock_owner, link)
        if (noted->handle == handle && noted->owner == owner)
            return;

    struct lock_owner *noted = xalloc(sizeof(*noted));
    *noted = (struct lock_owner){.handle = handle, .owner = owner};
    list_append(&handle->file->lock_owners, &noted->link);
}

static void forget_owner(struct lock_owner *noted)
{
    list_remove(&noted->link);
    free(noted);
}

static bool has_namesake(const struct lock_owner *noted)
{
    list_for_each (other, &noted->handle->file->lock_owners, struct lock_owner, link)
        if (other != noted && other->owner == noted->owner)
            return true;
    return false;
}

/* ---- Calls */

static void send_conflict(fuse_req_t req, const struct filelock *lock)
{
    static const short types[] = {
        [LOCK_NONE] = F_UNLCK,
        [LOCK_SHARED] = F_RDLCK,
        [LOCK_EXCLUSIVE] = F_WRLCK,
    };

    fuse_reply_lock(req, &(struct flock){
                             .l_type = types[lock->mode],
                             .l_start = (off_t)lock->first,
                             .l_len = lock->last >= INT64_MAX ? 0 : lock->last - lock->first + 1,
                             .l_pid = (pid_t)lock->pid,
                         });
}

static void call_done(struct filelock_request *request, int err)
{
    struct lock_call *call = container_of(request, struct lock_call, request);

    /* The kernel would start an interrupted call again. */
    if (err == -EINTR && call->front->refusal)
        err = call->front->refusal;

    /* Another thread may have closed the descriptor meanwhile, and the kernel will not unlock. */
    if (call->req && call->handle && !err)
        note_owner(call->handle, request->lock.owner);
    if (call->req && call->is_test && !err)
        send_conflict(call->req, &request->lock);
    else if (call->req)
        fuse_reply_err(call->req, -err);
    list_remove(&call->vigil.link);
    list_remove(&call->link);
    free(call);
}

/* The call goes on by itself. Whatever it may yet lock goes when the process closes the file. */
static void caller_is_dying(struct vigil *vigil)
{
    struct lock_call *call = container_of(vigil, struct lock_call, vigil);

    filelock_cancel(fs_dlm(call->front->fs), &call->request);
    fuse_reply_err(call->req, EINTR);
    call->req = NULL;
}

/* Even to cancel needs the cluster. */
static void interrupted(fuse_req_t req, void *context)
{
    struct lock_call *call = context;

    filelock_cancel(fs_dlm(call->front->fs), &call->request);
    if (call->req)
        vigil_keep(call->front, &call->vigil);
}

/* Returns NULL, having answered, if the mount takes no more requests. */
static struct lock_call *begin_call(struct front *front, fuse_req_t req, struct filelock lock,
                                    bool wait)
{
    if (front->refusal) {
        if (req)
            fuse_reply_err(req, -front->refusal);
        return NULL;
    }

    struct lock_call *call = xalloc(sizeof(*call));
    *call = (struct lock_call){
        .request = {.lock = lock, .wait = wait, .done = call_done},
        .front = front,
        .req = req,
        .vigil = {.pid = req ? fuse_req_ctx(req)->pid : 0,
                  .even_at_exit = true,
                  .let_go = caller_is_dying},
    };
    if (req && !wait)
        vigil_keep(front, &call->vigil);
    list_append(&front->lock_calls, &call->link);
    return call;
}

static void set_lock(struct front *front, fuse_req_t req, struct handle *handle,
                     struct filelock lock, bool wait)
{
    struct lock_call *call = begin_call(front, req, lock, wait);
    if (!call)
        return;

    if (lock.family == FILELOCK_RANGE && lock.mode != LOCK_NONE) {
        call->handle = handle;
        note_owner(handle, lock.owner);
    }
    filelock_set(fs_dlm(front->fs), &call->request);
    if (wait)
        fuse_req_interrupt_func(req, interrupted, call);
}

void locks_cancel_waits(struct front *front)
{
    list_for_each (call, &front->lock_calls, struct lock_call, link)
        if (call->request.wait)
            interrupted(call->req, call);
}

void locks_abandon(struct front *front)
{
    list_for_each (call, &front->lock_calls, struct lock_call, link)
        call_done(&call->request, -EIO);
}

/* An unlock of the whole file. */
static struct filelock whole_file(const struct open_file *file, enum filelock_family family,
                                  uint64_t owner)
{
    struct fs_ref ref = vnode_ref(file->front, file->id);

    return (struct filelock){
        .file = ref.ino,
        .generation = ref.generation,
        .family = family,
        .owner = owner,
        .last = INT64_MAX,
    };
}

static void unlock_all(struct open_file *file, fuse_req_t req, enum filelock_family family,
                       uint64_t owner)
{
    struct front *front = file->front;
    struct filelock lock = whole_file(file, family, owner);

    if (front->refusal || filelock_may_hold(fs_dlm(front->fs), &lock))
        set_lock(front, req, NULL, lock, false);
    else if (req)
        fuse_reply_err(req, 0);
}

void locks_release(struct handle *handle, const struct fuse_file_info *info)
{
    list_for_each (noted, &handle->file->lock_owners, struct lock_owner, link)
        if (noted->handle == handle && !has_namesake(noted))
            unlock_all(handle->file, NULL, FILELOCK_RANGE, noted->owner);
    if (info->flock_release)
        unlock_all(handle->file, NULL, FILELOCK_FLOCK, (uintptr_t)handle);
}

void locks_forget(struct handle *handle)
{
    list_for_each (noted, &handle->file->lock_owners, struct lock_owner, link)
        if (noted->handle == handle)
            forget_owner(noted);
}

/* ---- Handlers */

static struct filelock range_lock(const struct fuse_file_info *info, const struct flock *range)
{
    struct filelock lock = whole_file(handle_of(info)->file, FILELOCK_RANGE, info->lock_owner);

    lock.pid = range->l_pid;
    lock.first = range->l_start;
    if (range->l_len)
        lock.last = lock.first + range->l_len - 1;
    if (range->l_type != F_UNLCK)
        lock.mode = range->l_type == F_WRLCK ? LOCK_EXCLUSIVE : LOCK_SHARED;
    return lock;
}

static void on_getlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info,
                     struct flock *range)
{
    struct lock_call *call =
        begin_call(fuse_req_userdata(req), req, range_lock(info, range), false);
    if (!call)
        return;

    call->is_test = true;
    filelock_test(fs_dlm(call->front->fs), &call->request);
}

static void on_setlk(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info,
                     struct flock *range, int wait)
{
    set_lock(fuse_req_userdata(req), req, handle_of(info), range_lock(info, range), wait);
}

static void on_flock(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info, int operation)
{
    struct filelock lock = whole_file(handle_of(info)->file, FILELOCK_FLOCK, info->fh);

    lock.pid = fuse_req_ctx(req)->pid;
    if (!(operation & LOCK_UN))
        lock.mode = operation & LOCK_EX ? LOCK_EXCLUSIVE : LOCK_SHARED;
    set_lock(fuse_req_userdata(req), req, handle_of(info), lock, !(operation & LOCK_NB));
}

static void on_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
    struct open_file *file = handle_of(info)->file;

    list_for_each (noted, &file->lock_owners, struct lock_owner, link)
        if (noted->owner == info->lock_owner)
            forget_owner(noted);
    unlock_all(file, req, FILELOCK_RANGE, info->lock_owner);
}

void locks_install(struct fuse_lowlevel_ops *handlers)
{
    handlers->getlk = on_getlk;
    handlers->setlk = on_setlk;
    handlers->flock = on_flock;
    handlers->flush = on_flush;
}
