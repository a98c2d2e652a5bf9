#include "dlm/posix/fileroute.h"

enum {
    SENT_WAITS_EXAMINED = 16
};

static bool is_joined(const struct filelocks *files)
{
    return files->endpoint->phase == PHASE_JOINED;
}

static enum file_wait wait_of(const struct filelocks *files, const struct filelock_request *request)
{
    if (!request->wait)
        return FILE_NO_WAIT;
    return request->ofd && speaks_version_2(files) ? FILE_WAIT_OFD : FILE_WAIT;
}

/* `detail` is an enum file_wait; but for a published lock, how many milliseconds it has been held.
 */
static void send_lock(struct filelocks *files, enum change kind, uint64_t id, uint64_t detail,
                      const struct filelock *lock)
{
    struct writer *change = epoch_change(files->epoch, kind);

    put_number(change, id);
    put_number(change, detail);
    put_filelock(change, lock);
}

static void send_id(struct filelocks *files, enum change change,
                    const struct filelock_request *request)
{
    if (is_joined(files))
        put_number(epoch_change(files->epoch, change), request->id);
}

static void send_reclaim(struct filelocks *files, const struct filelock_request *request)
{
    struct writer *change = epoch_change(files->epoch, CHANGE_FILE_RECLAIM);

    put_number(change, request->id);
    put_number(change, request->reclaims);
    put_filelock(change, &request->lock);
}

/* ---- Returning a delegation */

struct publication {
    struct filelocks *files;
    size_t count;
};

static void publish_range(const struct file_entry *range, void *context)
{
    struct publication *publication = context;
    uint64_t held = endpoint_now(publication->files->endpoint) - range->since;

    send_lock(publication->files, CHANGE_FILE_PUBLISH, 0, held / MILLISECOND, &range->lock);
    publication->count++;
}

/* Our waiters thus come before the requests that have recalled the delegation. If a round loses the
 * return, the table shows the delegation again, and it counts as newly granted: no later answer
 * on the file can have been stable, so `own` is still right. */
static void give_back(struct filelocks *files, struct cached_file *file)
{
    struct publication publication = {.files = files};

    filetable_visit(&files->own, &file->name, publish_range, &publication);
    list_for_each (request, &file->requests, struct filelock_request, file_link) {
        if (request->stage != FILELOCK_QUEUED_HERE)
            continue;
        filetable_forget_waiter(&files->own, OWN, request->id);
        request_move(files, request, FILELOCK_IN_FLIGHT);
        send_lock(files, CHANGE_FILE_PUBLISH, request->id, wait_of(files, request), &request->lock);
        publication.count++;
    }
    put_file_name(epoch_change(files->epoch, CHANGE_FILE_RETURN), &file->name);
    cached_file_set_state(&files->cache, file, DELEGATION_NONE);
    file_cache_charge(&files->cache, publication.count, endpoint_now(files->endpoint));
}

static void give_up(struct filelocks *files, struct cached_file *file)
{
    cached_file_back_off(file, endpoint_now(files->endpoint));
    give_back(files, file);
}

/* Whether a chain of waits could lead from this node into the replicated table. */
static bool holder_waits_in_table(const struct filelocks *files)
{
    unsigned examined = 0;

    list_for_each (request, &files->sent_waits, struct filelock_request, wait_link)
        if (++examined > SENT_WAITS_EXAMINED ||
            filetable_owner_holds(&files->own, OWN, &request->lock))
            return true;
    return false;
}

/* Each table finds only the cycles that it has whole. A wait in `own` is for an owner on this node,
 * so a cycle through both tables needs such an owner to wait in the replicated one. */
static void expose_local_waits(struct filelocks *files)
{
    struct filelock_request *request;

    if (files->local_wait_count && holder_waits_in_table(files))
        while ((request = list_first(&files->local_waits, struct filelock_request, wait_link)))
            give_up(files, request->file);
}

/* ---- Requests */

bool route_is_local(const struct filelocks *files, const struct filelock_request *request)
{
    const struct cached_file *file = cached_file_find(&files->cache, &request->lock);

    return file && file->state == DELEGATION_HELD &&
           terms_cover(&file->terms, &request->lock, request->is_test);
}

/* No lock can conflict under a shared delegation, though `own` may still show an exclusive one
 * whose unlock a round has made us repeat. */
static void run_here(struct filelocks *files, struct filelock_request *request)
{
    uint64_t steps = treap_steps;

    request->file->uses++;
    files->own.now = endpoint_now(files->endpoint);
    if (request->file->terms.mode == LOCK_SHARED) {
        filetable_assign(&files->own, OWN, &request->lock);
        request_decide(files, request, FILELOCK_ANSWERED_HERE, 0);
    } else {
        request_move(files, request, FILELOCK_QUEUED_HERE);
        filetable_set(&files->own, OWN, request->id, &request->lock, wait_of(files, request));
    }
    user_charge(request->usage->user, treap_steps - steps, files->own.now);
    settle_soon(files->endpoint);
}

/* If the table grants it, it ignores the request that follows, which is then run here. */
static void ask_for_delegation(struct filelocks *files, const struct filelock_request *request)
{
    const struct filelock *lock = &request->lock;

    if (!speaks_version_2(files) || files->epoch->membership.interim || lock->mode == LOCK_NONE ||
        !cached_file_may_ask(&files->cache, request->file,
                             filetable_any_between(&files->own, lock, 0, UINT64_MAX),
                             endpoint_now(files->endpoint)))
        return;

    struct delegation_terms terms = cached_file_terms_for(request->file, lock);
    struct writer *change = epoch_change(files->epoch, CHANGE_FILE_DELEGATE);
    put_file_name(change, lock);
    put_terms(change, &terms);
}

/* Returns the file's delegation if the request is beyond it. Only an exclusive request may ask for
 * another at once: a shared one could be granted the other holders' terms again, for ever. */
static void make_way(struct filelocks *files, const struct filelock_request *request)
{
    struct cached_file *file = request->file;

    if (!terms_cover(&file->terms, &request->lock, false)) {
        cached_file_learn(file, &request->lock, false);
        (request->lock.mode == LOCK_EXCLUSIVE ? give_back : give_up)(files, file);
    } else if (waits_for_range(request) && files->local_wait_count >= DELEGATED_WAITERS_MAX &&
               filetable_conflict(&files->own, OWN, &request->lock)) {
        give_up(files, file);
    }
}

void route_request(struct filelocks *files, struct filelock_request *request)
{
    cached_file_attach(&files->cache, request);
    if (is_joined(files) && request->file->state == DELEGATION_HELD)
        make_way(files, request);
    if (is_joined(files) && request->file->state == DELEGATION_HELD) {
        run_here(files, request);
        return;
    }

    request_move(files, request, FILELOCK_IN_FLIGHT);
    if (!is_joined(files) || request->file->state == DELEGATION_GRANTED)
        return;
    if (request->reclaims && speaks_version_2(files)) {
        send_reclaim(files, request);
        return;
    }
    expose_local_waits(files);
    ask_for_delegation(files, request);
    send_lock(files, CHANGE_FILE_SET, request->id, wait_of(files, request), &request->lock);
}

void route_cancel(struct filelocks *files, struct filelock_request *request)
{
    if (request->stage == FILELOCK_QUEUED_HERE)
        filetable_cancel(&files->own, OWN, request->id);
    else if (request->stage == FILELOCK_IN_FLIGHT || request->stage == FILELOCK_ASKED)
        send_id(files, CHANGE_FILE_CANCEL, request);
}

void route_ofd(struct filelocks *files, struct filelock_request *request)
{
    if (request->stage == FILELOCK_QUEUED_HERE)
        filetable_mark_ofd(&files->own, OWN, request->id);
    else if ((request->stage == FILELOCK_IN_FLIGHT || request->stage == FILELOCK_ASKED) &&
             speaks_version_2(files))
        send_id(files, CHANGE_FILE_OFD, request);
}

void route_recheck(struct filelocks *files, struct filelock_request *request)
{
    cached_file_attach(&files->cache, request);
    request_move(files, request, FILELOCK_ASKED);
    if (!is_joined(files))
        return;
    cached_file_learn(request->file, &request->lock, true);
    if (request->file->state == DELEGATION_HELD)
        give_up(files, request->file);

    struct writer *change = epoch_change(files->epoch, CHANGE_FILE_RECHECK);
    put_number(change, request->id);
    if (speaks_version_2(files))
        put_filelock(change, &request->lock);
}

/* A cancelled request is cancelled before the next one runs, which may be its owner's last unlock.
 */
void route_again(struct filelocks *files, struct list *requests)
{
    for (struct filelock_request *request; (request = first_in(requests));) {
        if (request->is_test) {
            request_move(files, request, FILELOCK_TESTING);
            continue;
        }
        route_request(files, request);
        if (request->cancelled)
            route_cancel(files, request);
        else if (request->ofd)
            route_ofd(files, request);
    }
}

/* ---- Taking a delegation into use */

void route_note_grant(struct filelocks *files, const struct delegated_file *granted)
{
    struct cached_file *file = cached_file_get(&files->cache, &granted->name);

    file->terms = granted->terms;
    file->granted_at = files->epoch->position;
    cached_file_set_state(&files->cache, file, DELEGATION_GRANTED);
}

void route_note_recall(struct filelocks *files, const struct member_request *blocked)
{
    struct cached_file *file = cached_file_find(&files->cache, &blocked->lock);

    if (file && file->state != DELEGATION_NONE) {
        cached_file_learn(file, &blocked->lock, blocked->is_test);
        cached_file_recall(&files->cache, file);
    }
}

/* The table has dropped or ignored the file's unanswered requests. Those that the delegation covers
 * run first, so that `own` is up to date if another then has it published. */
static void take_into_use(struct filelocks *files, struct cached_file *file)
{
    struct list covered, others;

    list_init(&covered);
    list_init(&others);
    cached_file_set_state(&files->cache, file, DELEGATION_HELD);
    list_for_each (request, &file->requests, struct filelock_request, file_link) {
        if (request->stage != FILELOCK_IN_FLIGHT && request->stage != FILELOCK_ASKED)
            continue;
        if (terms_cover(&file->terms, &request->lock, request->is_test))
            list_move_to_end(&covered, &request->stage_link);
        else if (request->cancelled)
            request_decide(files, request, FILELOCK_DECIDED, -EINTR);
        else
            list_move_to_end(&others, &request->stage_link);
    }
    route_again(files, &covered);
    route_again(files, &others);
}

static bool is_in_table(const struct filelocks *files, const struct cached_file *file)
{
    const struct delegated_file *found = delegated_file_find(&files->delegations, &file->name);

    return delegated_to(found, files->epoch->self) && found->terms.mode == file->terms.mode;
}

static bool all_in_table(const struct filelocks *files, const struct list *held)
{
    list_for_each (file, held, struct cached_file, state_link)
        if (!is_in_table(files, file))
            return false;
    return true;
}

bool route_resume(struct filelocks *files)
{
    struct file_cache *cache = &files->cache;

    if (!all_in_table(files, &cache->held) || !all_in_table(files, &cache->recalled))
        return false;
    list_for_each (file, &cache->granted, struct cached_file, state_link)
        cached_file_set_state(cache, file, DELEGATION_NONE);
    list_for_each (delegated, &files->delegations.all, struct delegated_file, link) {
        if (!delegated_to(delegated, files->epoch->self))
            continue;

        struct cached_file *file = cached_file_get(cache, &delegated->name);
        if (file->state != DELEGATION_HELD)
            route_note_grant(files, delegated);
        if (files->epoch->membership.interim)
            cached_file_recall(cache, file);
    }
    return true;
}

void route_settle(struct filelocks *files)
{
    struct file_cache *cache = &files->cache;
    struct cached_file *file;

    if (!is_joined(files))
        return;
    while ((file = list_first(&cache->granted, struct cached_file, state_link)) &&
           file->granted_at <= epoch_stable(files->epoch))
        take_into_use(files, file);
    while ((file = list_first(&cache->recalled, struct cached_file, state_link)))
        give_up(files, file);
    expose_local_waits(files);
    while ((file = file_cache_excess(cache))) {
        if (file->state == DELEGATION_HELD)
            give_back(files, file);
        cached_file_free(cache, file);
    }
}
