#include "daemon/fuse/locks/sqlite.h"

#include <fcntl.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "daemon/fuse/locks/unlocks.h"

#define OPEN_BYTE 128              /* SQLite calls it the dead man's switch */
#define SPARE_BYTE (INT64_MAX - 1) /* an unlock of the whole file covers it */
#define LOG_INTERVAL (10 * SECOND)

/* The node's lock on one index. It outlives the open file until it has been unlocked. */
struct wal_lock {
    struct filelock_request request;
    struct wal_locks *locks;
    struct hash_link by_node_id; /* while `open` */
    struct list link;            /* among the requested */
    bool open, held;
    struct list calls; /* that wait for the request */
};

static struct wal_lock *lock_of(const struct wal_locks *locks, const struct open_file *file)
{
    return hash_find(&locks->by_node_id, file->node_id, struct wal_lock, by_node_id);
}

static bool is_open_byte(const struct filelock *range)
{
    return range->first == OPEN_BYTE && range->last == OPEN_BYTE;
}

/* No other node can be using an index that this node has locked, so no write-back is needed. */
static void pass_on(const struct wal_lock *lock, struct lock_call *call)
{
    if (lock->held && is_open_byte(&call->request.lock))
        call->request.lock.first = call->request.lock.last = SPARE_BYTE;
    lock_call_submit(call);
}

/* ---- The node's lock */

static void log_refusal(struct wal_locks *locks, uint64_t ino)
{
    const struct kcache *kcache = locks->calls->requests->kcache;
    uint64_t now = clock_now(kcache->env.clock);

    if (now < locks->quiet_until)
        return;
    locks->quiet_until = now + LOG_INTERVAL;

    char *path = path_of_inode(&kcache->paths, ino);
    char *escaped = text_escape(path ? path : "-shm");
    log_warning("refusing a lock on %s: another node has this SQLite database open in WAL mode, "
                "which works from one node at a time; close it there, or use a rollback journal",
                escaped);
    free(escaped);
    free(path);
}

static void submit(struct wal_lock *lock, enum lock_mode mode);

/* If a request is under way, its end comes here again. */
static void release(struct wal_lock *lock)
{
    if (lock->open)
        hash_remove(&lock->locks->by_node_id, &lock->by_node_id);
    lock->open = false;
    if (list_linked(&lock->link))
        return;
    if (lock->held && !lock->locks->calls->requests->refusal)
        submit(lock, LOCK_NONE);
    else
        free(lock);
}

/* Told that a lock is busy, SQLite would try for ten seconds and then blame its own protocol. So
 * the answer is ENOLCK. */
static void request_done(struct filelock_request *request, int err)
{
    struct wal_lock *lock = container_of(request, struct wal_lock, request);

    if (err == -EIO && !lock->locks->calls->requests->refusal)
        return; /* until wal_locks_resume */
    list_remove(&lock->link);
    lock->held = !err && request->lock.mode != LOCK_NONE;
    if (err == -EAGAIN && lock->open)
        log_refusal(lock->locks, request->lock.file);
    for (struct lock_call *call; (call = list_pop(&lock->calls, struct lock_call, link));) {
        signal_poll_stop(&call->poll);
        if (err)
            lock_call_answer(call, err == -EAGAIN ? -ENOLCK : err);
        else
            pass_on(lock, call);
    }
    if (!lock->held || !lock->open)
        release(lock);
}

/* An unlock of the whole file does not wait its user's turn, so no later lock overtakes it. */
static void submit(struct wal_lock *lock, enum lock_mode mode)
{
    struct filelock range = lock->request.lock;
    uint32_t user = lock->request.user;

    range.mode = mode;
    range.first = mode == LOCK_NONE ? 0 : OPEN_BYTE;
    range.last = mode == LOCK_NONE ? INT64_MAX : OPEN_BYTE;
    lock->request = (struct filelock_request){.lock = range, .user = user, .done = request_done};
    list_move_to_end(&lock->locks->requested, &lock->link);
    if (lock_calls_have_volume(lock->locks->calls))
        filelock_set(lock_calls_dlm(lock->locks->calls), &lock->request);
}

static struct wal_lock *add_lock(struct wal_locks *locks, const struct open_file *file,
                                 uint64_t owner, uint32_t user)
{
    struct wal_lock *lock = xalloc(sizeof(*lock));

    lock->locks = locks;
    lock->open = true;
    lock->request.lock = whole_file_unlock(file, FILELOCK_RANGE, owner);
    lock->request.user = user;
    list_init(&lock->calls);
    hash_insert(&locks->by_node_id, &lock->by_node_id, file->node_id);
    return lock;
}

/* The kernel's owners are random 64-bit numbers, so a count of our own meets none of them. */
static struct wal_lock *acquire(struct wal_locks *locks, const struct open_file *file, uid_t user)
{
    struct wal_lock *lock = add_lock(locks, file, ++locks->last_owner,
                                     account_of(&locks->calls->requests->accounts, user));

    submit(lock, LOCK_EXCLUSIVE);
    return lock;
}

bool wal_lock_inherit(struct wal_locks *locks, const struct open_file *file,
                      const struct filelock *held, uint32_t user)
{
    if (held->family != FILELOCK_RANGE || !is_open_byte(held) || held->owner > UINT32_MAX ||
        lock_of(locks, file))
        return false;
    locks->last_owner = MAX(locks->last_owner, held->owner);
    add_lock(locks, file, held->owner, user)->held = true;
    return true;
}

void wal_lock_release(struct wal_locks *locks, const struct open_file *file)
{
    struct wal_lock *lock = lock_of(locks, file);

    if (lock)
        release(lock);
}

void wal_locks_resume(struct wal_locks *locks)
{
    struct list requested;

    list_init(&requested);
    list_splice(&requested, &locks->requested);
    list_for_each (lock, &requested, struct wal_lock, link) {
        if (locks->calls->requests->refusal)
            request_done(&lock->request, -EIO);
        else
            submit(lock, lock->request.lock.mode);
    }
}

void wal_locks_lose(struct wal_locks *locks)
{
    hash_for_each (lock, &locks->by_node_id, struct wal_lock, by_node_id) {
        if (lock->held) {
            lock->held = false;
            release(lock);
        }
    }
}

void wal_locks_init(struct wal_locks *locks, struct lock_calls *calls)
{
    *locks = (struct wal_locks){.calls = calls};
    list_init(&locks->requested);
}

void wal_locks_close(struct wal_locks *locks)
{
    hash_destroy(&locks->by_node_id);
}

/* ---- Calls */

/* A connection that cannot write the index only reads an index that it finds in use. */
static bool needs_node_lock(const struct lock_call *call)
{
    const struct requests *requests = call->calls->requests;
    const struct filelock *range = &call->request.lock;

    return is_open_byte(range) && range->mode != LOCK_NONE && call->handle->access == O_RDWR &&
           !requests->refusal && path_is_wal_index(&requests->kcache->paths, range->file);
}

static void caller_is_dying(struct signal_poll *poll)
{
    lock_call_answer(container_of(poll, struct lock_call, poll), -EINTR);
}

void wal_locks_admit(struct wal_locks *locks, struct lock_call *call)
{
    struct wal_lock *lock = lock_of(locks, call->handle->file);

    if (!(lock && lock->held) && !handle_is_lost(call->handle) && needs_node_lock(call)) {
        if (!lock)
            lock = acquire(locks, call->handle->file, call->uid);
        list_append(&lock->calls, &call->link);
        lock_call_poll(call, false, caller_is_dying);
    } else if (lock) {
        pass_on(lock, call);
    } else {
        submit_after_write_back(call);
    }
}
