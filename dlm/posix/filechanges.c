/* Applying batches and snapshots to the replicated tables of file locks and delegations. */
#include "dlm/posix/filelocks.h"
#include "dlm/posix/fileroute.h"

static void note_conflict(const struct filelocks *files, struct filelock_request *test)
{
    const struct file_entry *found =
        filetable_conflict(&files->table, files->epoch->self, &test->lock);

    test->conflict = found ? found->lock : test->lock;
    if (!found)
        test->conflict.mode = LOCK_NONE;
    else if (found->member != files->epoch->self)
        test->conflict.pid = 0;
}

static struct filelock_request *sent_request(const struct filelocks *files, unsigned member,
                                             uint64_t id)
{
    struct filelock_request *request =
        member == files->epoch->self ? request_find(files, id) : NULL;

    return request && (request->stage == FILELOCK_IN_FLIGHT || request->stage == FILELOCK_ASKED)
               ? request
               : NULL;
}

void filelocks_on_answer(struct filetable *table, unsigned member, uint64_t id, int err)
{
    struct filelocks *files = container_of(table, struct filelocks, table);
    struct filelock_request *request = sent_request(files, member, id);

    /* A sum, because nodes answer the waiters of different files in no common order. */
    files->answers += FINGERPRINT(member, id, -err, 0);
    if (member != files->epoch->self) {
        epoch_owe_batch(files->epoch);
        files->must_catch_up |= err != 0;
    }
    if (!request)
        return;
    request->answer = err;
    request->answered_at = files->epoch->position;
    if (request->is_test)
        note_conflict(files, request);
    else
        request->held_nothing = err && !filetable_ranges(table, member, &request->lock);
    request_move(files, request, FILELOCK_ANSWERED);
}

/* ---- Batches */

static struct delegated_file *delegation_of(const struct filelocks *files, unsigned member,
                                            const struct filelock *name)
{
    struct delegated_file *file = delegated_file_find(&files->delegations, name);

    return delegated_to(file, member) ? file : NULL;
}

static struct member_request take_request(const struct filelocks *files, unsigned member,
                                          enum change change, struct reader *reader,
                                          uint64_t *reclaims, uint64_t *held)
{
    struct member_request request = {.member = member,
                                     .id = take_number(reader, UINT64_MAX),
                                     .is_test = change == CHANGE_FILE_RECHECK};

    if (change == CHANGE_FILE_RECLAIM)
        *reclaims = take_number(reader, UINT64_MAX);
    else if (change == CHANGE_FILE_PUBLISH && !request.id)
        *held = take_number(reader, UINT64_MAX) * MILLISECOND;
    else if (!request.is_test)
        request.wait = take_number(reader, speaks_version_2(files) ? FILE_WAIT_OFD : FILE_WAIT);
    if (!request.is_test || speaks_version_2(files))
        request.lock = take_filelock(reader);
    reader_expect(reader, request.id || change == CHANGE_FILE_PUBLISH);
    return request;
}

/* The sender vouches for the lock: nobody else can have been granted a conflicting one. */
static void assign(struct filelocks *files, const struct member_request *request, uint64_t held,
                   struct reader *reader)
{
    if (!reader_expect(reader, files->table.entries[request->member] < 2 * FILELOCKS_PER_MEMBER))
        return;
    files->table.now -= held; /* which dates the lock */
    filetable_assign(&files->table, request->member, &request->lock);
    files->table.now += held;
    if (request->id)
        filelocks_on_answer(&files->table, request->member, request->id, 0);
}

static void apply_request(struct filelocks *files, unsigned member, enum change change,
                          struct reader *reader)
{
    uint64_t reclaims = 0, held = 0, steps = treap_steps;
    struct member_request request = take_request(files, member, change, reader, &reclaims, &held);
    struct filelock_request *ours = sent_request(files, member, request.id);
    bool publishes = change == CHANGE_FILE_PUBLISH;
    bool delegated = delegation_of(files, member, &request.lock);

    if (reader->bad || delegated != publishes)
        return;
    if (ours)
        request_move(files, ours, FILELOCK_ASKED);
    if (!request.id || (reclaims && membership_find(&files->epoch->membership, reclaims)))
        assign(files, &request, held, reader);
    else if (publishes)
        filetable_set(&files->table, member, request.id, &request.lock, request.wait);
    else if (delegations_submit(&files->delegations, &request))
        route_note_recall(files, &request);
    if (ours && ours->usage)
        user_charge(ours->usage->user, treap_steps - steps, files->table.now);
}

static void apply_delegate(struct filelocks *files, unsigned member, struct reader *reader)
{
    struct filelock name = take_file_name(reader);
    struct delegation_terms terms = take_terms(reader);
    const struct delegated_file *granted =
        reader->bad ? NULL : delegation_grant(&files->delegations, member, &name, terms);

    if (granted && member == files->epoch->self)
        route_note_grant(files, granted);
    else if (granted)
        epoch_owe_batch(files->epoch);
}

static void apply_return(struct filelocks *files, unsigned member, struct reader *reader)
{
    struct filelock name = take_file_name(reader);
    struct delegated_file *file = delegation_of(files, member, &name);

    if (file && !reader->bad)
        delegation_return(&files->delegations, file, member);
}

void filelocks_apply(struct filelocks *files, unsigned member, enum change change,
                     struct reader *reader)
{
    files->table.now = endpoint_now(files->endpoint);
    if (change == CHANGE_FILE_DELEGATE) {
        apply_delegate(files, member, reader);
    } else if (change == CHANGE_FILE_RETURN) {
        apply_return(files, member, reader);
    } else if (change == CHANGE_FILE_CANCEL || change == CHANGE_FILE_OFD) {
        uint64_t id = take_number(reader, UINT64_MAX);
        if (reader_expect(reader, id))
            (change == CHANGE_FILE_OFD ? delegations_mark_ofd
                                       : delegations_cancel)(&files->delegations, member, id);
    } else {
        apply_request(files, member, change, reader);
    }
}

void filelocks_remove_member(struct filelocks *files, unsigned member)
{
    files->table.now = endpoint_now(files->endpoint);
    delegations_remove_member(&files->delegations, member);
}

void filelocks_end_batch(struct filelocks *files)
{
    if (files->fingerprint != files->table.fingerprint)
        files->changed_at = files->epoch->position;
    files->fingerprint = files->table.fingerprint;
}

/* ---- Snapshots */

bool filelocks_have_delegations(const struct filelocks *files)
{
    return !list_empty(&files->delegations.all);
}

static void clear_tables(struct filelocks *files)
{
    delegations_clear(&files->delegations);
    filetable_clear(&files->table);
}

void filelocks_write_table(struct filelocks *files, const struct membership *next,
                           struct writer *snapshot)
{
    if (!files->endpoint->established)
        clear_tables(files);
    files->table.now = endpoint_now(files->endpoint);
    filetable_write(&files->table, next, snapshot);
    if (next->protocol >= DLM_PROTOCOL_2)
        delegations_write(&files->delegations, snapshot);
}

void filelocks_check_table(const struct membership *next, struct reader *snapshot)
{
    filetable_check(next, snapshot);
    if (next->protocol >= DLM_PROTOCOL_2)
        delegations_check(next, snapshot);
}

void filelocks_adopt_table(struct filelocks *files, const struct membership *next,
                           struct reader *snapshot)
{
    clear_tables(files);
    files->table.now = endpoint_now(files->endpoint);
    filetable_read(&files->table, next, snapshot);
    if (next->protocol >= DLM_PROTOCOL_2)
        delegations_read(&files->delegations, next, snapshot);
    files->answers = files->changed_at = 0;
    files->fingerprint = files->table.fingerprint;
}
