#include "dlm/posix/filelocks.h"

#include "dlm/posix/fileroute.h"

#define DEFERRED_INTERVAL (10 * MILLISECOND)

static const struct file_entry *conflict_of(const struct filelocks *files,
                                            const struct filelock_request *request)
{
    return filetable_conflict(&files->table, files->epoch->self, &request->lock);
}

static void on_own_answer(struct filetable *own, unsigned member, uint64_t id, int err)
{
    struct filelocks *files = container_of(own, struct filelocks, own);

    request_decide(files, request_find(files, id), FILELOCK_ANSWERED_HERE, err);
}

void filelocks_init(struct filelocks *files, const struct net_heartbeat *heartbeat)
{
    files->endpoint = heartbeat->endpoint;
    files->epoch = heartbeat->epoch;
    files->heartbeat = heartbeat;
    filetable_init(&files->table);
    files->table.answered = filelocks_on_answer;
    delegations_init(&files->delegations, &files->table);
    filetable_init(&files->own);
    files->own.protocol = DLM_PROTOCOL_2;
    files->own.answered = on_own_answer;
    file_cache_init(&files->cache);
    list_init(&files->requests);
    for (size_t i = 0; i < ARRAY_SIZE(files->stages); i++)
        list_init(&files->stages[i]);
    list_init(&files->users.backlogged);
    list_init(&files->sent_waits);
    list_init(&files->local_waits);
}

void filelocks_destroy(struct filelocks *files)
{
    list_for_each (request, &files->requests, struct filelock_request, link)
        list_remove(&request->link);
    file_users_clear(&files->users);
    file_cache_clear(&files->cache);
    filetable_clear(&files->own);
    delegations_clear(&files->delegations);
    filetable_clear(&files->table);
}

void filelock_on_refusal(struct dlm *dlm, void (*catch_up)(void *context), void *context)
{
    dlm->filelocks->catch_up = catch_up;
    dlm->filelocks->catch_up_context = context;
}

void filelocks_catch_up(struct filelocks *files)
{
    if (files->must_catch_up && files->catch_up)
        files->catch_up(files->catch_up_context);
    files->must_catch_up = false;
}

static bool rests_on_table(const struct filelock_request *request)
{
    return request->stage != FILELOCK_BACKLOGGED && request->stage != FILELOCK_DECIDED &&
           request->stage != FILELOCK_QUEUED_HERE && request->stage != FILELOCK_ANSWERED_HERE;
}

void filelocks_resume(struct filelocks *files)
{
    struct list repeated;

    if (!route_resume(files)) {
        endpoint_drop_out(files->endpoint,
                          fail(-EPROTO, "the other nodes' lock tables lack file locks of this "
                                        "node: unmount the volume and mount it again"));
        return;
    }
    list_init(&repeated);
    list_for_each (request, &files->requests, struct filelock_request, link) {
        if (!rests_on_table(request))
            continue;
        request->answered_at = 0;
        request->retried = false;
        list_move_to_end(&repeated, &request->stage_link);
    }
    route_again(files, &repeated);
}

bool filelocks_find_blocker(const struct filelocks *files, const struct filelock *lock,
                            struct file_entry *blocker)
{
    unsigned self = files->epoch->self;
    const struct file_entry *shared = filetable_conflict(&files->table, self, lock);
    const struct file_entry *own = filetable_conflict(&files->own, OWN, lock);
    const struct delegated_file *file = delegation_in_the_way(&files->delegations, lock, false);

    if (shared || own) {
        *blocker = shared ? *shared : *own;
        blocker->member = shared ? shared->member : self;
        return true;
    }
    if (!file || delegated_to(file, self))
        return false;
    *blocker = (struct file_entry){.member = bits_find(file->holders, 0, DLM_MEMBERS_MAX, true),
                                   .lock.mode = file->terms.mode,
                                   .since = file->since};
    return true;
}

/* ---- The user's calls */

static void submit(struct filelocks *files, struct filelock_request *request, bool is_test)
{
    if (request->lock.family == FILELOCK_FLOCK) {
        request->lock.first = 0;
        request->lock.last = UINT64_MAX;
    }
    assert(request->lock.first <= request->lock.last);
    request->id = ++files->last_id;
    request->made_at = endpoint_now(files->endpoint);
    request->is_test = is_test;
    request->cancelled = request->retried = false;
    request->answered_at = 0;
    request->usage = NULL;
    request->file = NULL;
    request->stage = FILELOCK_ASKED;
    request->stage_link = request->wait_link = (struct list){0};
    list_append(&files->requests, &request->link);
    treap_insert(&files->by_id, &request->by_id, TREAP_KEY(request->id));
    settle_soon(files->endpoint);
}

/* The unlock of a close never waits for its user's turn: its program may have seen it done. Nor
 * does a request under a delegation wait behind others' messages, which a failed node holds up. */
static bool may_skip_backlog(const struct filelocks *files, const struct filelock_request *request)
{
    const struct filelock *lock = &request->lock;

    if (request->reclaims)
        return true;
    if (request->usage->requests > 1)
        return false;
    return (lock->mode == LOCK_NONE && filelock_is_whole(lock)) ||
           (route_is_local(files, request) &&
            user_next_local_turn(request->usage->user) <= request->made_at);
}

void filelock_set(struct dlm *dlm, struct filelock_request *request)
{
    struct filelocks *files = dlm->filelocks;
    const struct filelock *lock = &request->lock;

    submit(files, request, false);
    if (!usage_begin(&files->users, request,
                     lock->mode == LOCK_NONE && filetable_splits(&files->own, OWN, lock))) {
        request_decide(files, request, FILELOCK_DECIDED, -ENOLCK);
        return;
    }

    struct file_user *user = request->usage->user;
    if ((list_empty(&user->backlog) && user_next_turn(user) <= request->made_at) ||
        may_skip_backlog(files, request)) {
        route_request(files, request);
        return;
    }
    request_move(files, request, FILELOCK_BACKLOGGED);
    list_move_to_end(&files->users.backlogged, &user->link);
}

void filelock_test(struct dlm *dlm, struct filelock_request *request)
{
    submit(dlm->filelocks, request, true);
    request_move(dlm->filelocks, request, FILELOCK_TESTING);
}

static bool is_open_set(const struct filelock_request *request)
{
    return list_linked(&request->link) && !request->is_test && !request->cancelled &&
           request->stage != FILELOCK_DECIDED;
}

/* An unlock cannot be cancelled, because no later unlock follows that of a close. */
void filelock_cancel(struct dlm *dlm, struct filelock_request *request)
{
    if (!is_open_set(request) || request->lock.mode == LOCK_NONE)
        return;
    request->cancelled = true;
    if (request->stage == FILELOCK_BACKLOGGED || request->stage == FILELOCK_DEFERRED)
        request_decide(dlm->filelocks, request, FILELOCK_DECIDED, -EINTR);
    else
        route_cancel(dlm->filelocks, request);
}

void filelock_mark_ofd(struct dlm *dlm, struct filelock_request *request)
{
    request->ofd = true;
    if (is_open_set(request))
        route_ofd(dlm->filelocks, request);
}

bool filelock_may_hold(const struct dlm *dlm, const struct filelock *lock)
{
    return usage_find(&dlm->filelocks->users, lock) != NULL;
}

bool filelock_holds_exclusive(const struct dlm *dlm, const struct filelock *lock)
{
    return filetable_own(&dlm->filelocks->own, OWN, lock, LOCK_EXCLUSIVE) != NULL;
}

bool filelock_holds(const struct dlm *dlm, const struct filelock *lock)
{
    return filetable_ranges(&dlm->filelocks->own, OWN, lock) > 0;
}

/* ---- Ending requests */

/* The replicated table can have more of an owner's ranges than `own`, if a request succeeded
 * before a round and was refused after it. The owner's close must still free those. */
static void forget(struct filelocks *files, struct filelock_request *request)
{
    request_move(files, request, FILELOCK_DECIDED);
    list_remove(&request->stage_link);
    list_remove(&request->link);
    treap_remove(&files->by_id, &request->by_id);
    cached_file_detach(&files->cache, request);
    if (request->usage)
        usage_end(&files->users, request,
                  MAX(filetable_ranges(&files->own, OWN, &request->lock),
                      filetable_ranges(&files->table, files->epoch->self, &request->lock)));
}

static void finish(struct filelocks *files, struct filelock_request *request, int answer)
{
    forget(files, request);
    request->done(request, answer);
}

/* Ends a request that will get no answer from this lock manager. */
static void abandon(struct filelocks *files, struct filelock_request *request)
{
    filetable_forget_waiters(&files->own, OWN);
    filelocks_presume_granted(&files->own, request);
    forget(files, request);
}

void filelock_detach(struct dlm *dlm)
{
    list_for_each (request, &dlm->filelocks->requests, struct filelock_request, link)
        abandon(dlm->filelocks, request);
}

/* ---- Tests */

/* Whether every member has acknowledged the table as it now is. Protocol version 1 cannot tell,
 * and assumes so. */
static bool table_is_confirmed(const struct filelocks *files)
{
    return !speaks_version_2(files) || (files->fingerprint == files->table.fingerprint &&
                                        files->changed_at <= epoch_stable(files->epoch));
}

static void finish_test(struct filelocks *files, struct filelock_request *request,
                        const struct file_entry *found, unsigned self)
{
    if (found)
        request->lock = found->lock;
    else
        request->lock.mode = LOCK_NONE;
    if (found && found->member != self)
        request->lock.pid = 0;
    finish(files, request, 0);
}

/* A conflict is reported only after a recheck, for which all nodes have caught up. If it has left
 * the table by then, a delegation may hide it. One that a second recheck meets was taken during the
 * call, or has outlasted the catching up, so it stands. */
static void run_test(struct filelocks *files, struct filelock_request *request)
{
    const struct filelock *lock = &request->lock;
    const struct file_entry *found = conflict_of(files, request);
    bool rechecked = request->answered_at;

    if (lock->mode == LOCK_NONE) {
        finish_test(files, request, filetable_own(&files->own, OWN, lock, LOCK_SHARED), OWN);
    } else if (route_is_local(files, request)) {
        finish_test(files, request, filetable_conflict(&files->own, OWN, lock), OWN);
    } else if (found ? rechecked
                     : table_is_confirmed(files) &&
                           !delegation_in_the_way(&files->delegations, lock, true)) {
        finish_test(files, request, found, files->epoch->self);
    } else if (rechecked && (request->conflict.mode == LOCK_NONE || request->retried)) {
        request->lock = request->conflict;
        finish(files, request, 0);
    } else {
        request->retried = rechecked;
        route_recheck(files, request);
    }
}

/* ---- Settling */

/* A refused conversion of a flock has dropped the old lock. */
static void enter_answer(struct filelocks *files, const struct filelock_request *request)
{
    struct filelock lock = request->lock;

    if (request->answer)
        lock.mode = LOCK_NONE;
    files->own.now = endpoint_now(files->endpoint);
    if (!request->answer || (lock.family == FILELOCK_FLOCK && request->held_nothing))
        filetable_assign(&files->own, OWN, &lock);
}

/* A lock that refuses a request's second try was taken during the call, so that refusal stands. A
 * cancelled request gets no second try, which could overtake its owner's last unlock. */
static void act_on_answer(struct filelocks *files, struct filelock_request *request)
{
    bool may_retry =
        request->stage == FILELOCK_ANSWERED && !request->retried && !request->cancelled;

    if (request->is_test) {
        request_move(files, request, FILELOCK_TESTING);
        return;
    }
    if (request->stage == FILELOCK_ANSWERED)
        enter_answer(files, request);
    if (request->answer == -EDEADLK && request->ofd) {
        if (request->cancelled)
            finish(files, request, -EINTR);
        else if (speaks_version_2(files))
            route_request(files, request);
        else
            request_move(files, request, FILELOCK_DEFERRED);
    } else if (request->answer == -EAGAIN && may_retry && !conflict_of(files, request)) {
        request->retried = true;
        route_request(files, request);
    } else {
        finish(files, request, request->answer);
    }
}

/* Version 1 refuses any wait that closes a cycle. So such a wait for an open file stays on this
 * node until the cycle has gone. Deferred waits are looked at in turn, one at a time. */
static void retry_deferred(struct filelocks *files)
{
    struct filelock_request *request = first_in(&files->stages[FILELOCK_DEFERRED]);
    uint64_t steps = treap_steps;

    if (!request)
        return;
    if (endpoint_now(files->endpoint) >= files->retry_at) {
        if (filetable_would_deadlock(&files->table, files->epoch->self, &request->lock))
            request_move(files, request, FILELOCK_DEFERRED);
        else
            route_request(files, request);
        files->retry_at = endpoint_now(files->endpoint) +
                          MAX(DEFERRED_INTERVAL, pause_for_steps(treap_steps - steps));
    }
    settle_at(files->endpoint, files->retry_at);
}

static void send_backlogs(struct filelocks *files)
{
    list_for_each (user, &files->users.backlogged, struct file_user, link) {
        while (!list_empty(&user->backlog) && user_next_turn(user) <= endpoint_now(files->endpoint))
            route_request(files, first_in(&user->backlog));
        if (list_empty(&user->backlog))
            list_remove(&user->link);
        else if (user_next_turn(user) != NEVER)
            settle_at(files->endpoint, user_next_turn(user));
    }
}

static bool has_ended(const struct filelocks *files)
{
    return files->endpoint->phase >= PHASE_LEAVING;
}

static bool has_lease(const struct filelocks *files)
{
    return !has_ended(files) && endpoint_now(files->endpoint) < files->heartbeat->lease_end;
}

/* Requests made from `done` wait for the next settling, or a chain of them might never end. */
void filelocks_settle(struct filelocks *files)
{
    uint64_t last = files->last_id;
    struct filelock_request *request;

    while (!has_ended(files) && (request = first_in(&files->stages[FILELOCK_ANSWERED])) &&
           request->answered_at <= epoch_stable(files->epoch))
        act_on_answer(files, request);
    route_settle(files);
    while ((request = first_in(&files->stages[FILELOCK_ANSWERED_HERE])) && request->id <= last &&
           has_lease(files))
        act_on_answer(files, request);
    while ((request = first_in(&files->stages[FILELOCK_DECIDED])) && request->id <= last)
        finish(files, request, request->answer);
    while ((request = first_in(&files->stages[FILELOCK_TESTING])) && request->id <= last &&
           has_lease(files))
        run_test(files, request);
    while (has_ended(files) &&
           (request = list_first(&files->requests, struct filelock_request, link)) &&
           request->id <= last) {
        abandon(files, request);
        request->done(request, -EIO);
    }
    retry_deferred(files);
    send_backlogs(files);
}
