#include "dlm/posix/delegations.h"

#include <stdlib.h>

struct blocked_request {
    struct member_request request;
    struct list link;
    struct treap_node by_id;
};

bool terms_cover(const struct delegation_terms *terms, const struct filelock *lock, bool is_test)
{
    if (terms->mode == LOCK_EXCLUSIVE || lock->mode == LOCK_NONE)
        return true;
    if (lock->mode == LOCK_EXCLUSIVE)
        return is_test && lock->first >= terms->vacant_start && lock->last < terms->vacant_end;
    return is_test || lock->last < terms->vacant_start || lock->first >= terms->vacant_end;
}

void delegations_init(struct delegations *table, struct filetable *locks)
{
    table->locks = locks;
    list_init(&table->all);
}

struct delegated_file *delegated_file_find(const struct delegations *table,
                                           const struct filelock *name)
{
    return treap_find(&table->files, TREAP_EQUAL, file_key(name), struct delegated_file, node);
}

struct delegated_file *delegation_in_the_way(const struct delegations *table,
                                             const struct filelock *lock, bool is_test)
{
    struct delegated_file *file = delegated_file_find(table, lock);

    if (!file || lock->mode == LOCK_NONE)
        return NULL;
    return file->terms.mode == LOCK_SHARED && terms_cover(&file->terms, lock, is_test) ? NULL
                                                                                       : file;
}

/* ---- Requests */

static struct blocked_request *find_blocked(const struct delegations *table, unsigned member,
                                            uint64_t id)
{
    return treap_find(&table->blocked_by_id, TREAP_EQUAL, TREAP_KEY(member, id),
                      struct blocked_request, by_id);
}

static struct member_request unblock(struct delegations *table, struct blocked_request *blocked)
{
    struct member_request request = blocked->request;

    list_remove(&blocked->link);
    treap_remove(&table->blocked_by_id, &blocked->by_id);
    free(blocked);
    return request;
}

bool delegations_submit(struct delegations *table, const struct member_request *request)
{
    struct delegated_file *file = delegation_in_the_way(table, &request->lock, request->is_test);

    if (find_blocked(table, request->member, request->id))
        return false;
    if (file) {
        struct blocked_request *blocked = xalloc(sizeof(*blocked));
        blocked->request = *request;
        list_append(&file->blocked, &blocked->link);
        treap_insert(&table->blocked_by_id, &blocked->by_id,
                     TREAP_KEY(request->member, request->id));
    } else if (request->is_test) {
        table->locks->answered(table->locks, request->member, request->id, -EAGAIN);
    } else {
        filetable_set(table->locks, request->member, request->id, &request->lock, request->wait);
    }
    return file != NULL;
}

void delegations_cancel(struct delegations *table, unsigned member, uint64_t id)
{
    struct blocked_request *blocked = find_blocked(table, member, id);

    if (blocked) {
        unblock(table, blocked);
        table->locks->answered(table->locks, member, id, -EINTR);
    } else {
        filetable_cancel(table->locks, member, id);
    }
}

void delegations_mark_ofd(struct delegations *table, unsigned member, uint64_t id)
{
    struct blocked_request *blocked = find_blocked(table, member, id);

    if (blocked && blocked->request.wait == FILE_WAIT)
        blocked->request.wait = FILE_WAIT_OFD;
    filetable_mark_ofd(table->locks, member, id);
}

/* ---- Holders */

static unsigned next_holder(const struct delegated_file *file, unsigned from)
{
    return bits_find(file->holders, from, DLM_MEMBERS_MAX, true);
}

static uint64_t hash_delegation(const struct delegated_file *file, unsigned member)
{
    return FINGERPRINT(member, file->name.file, file->name.generation, file->name.family,
                       file->terms.mode, file->terms.vacant_start, file->terms.vacant_end);
}

static struct delegated_file *add_holder(struct delegations *table, unsigned member,
                                         const struct filelock *name, struct delegation_terms terms)
{
    struct delegated_file *file = delegated_file_find(table, name);

    if (!file) {
        file = xalloc(sizeof(*file));
        *file = (struct delegated_file){.name = *name, .terms = terms};
        list_init(&file->blocked);
        list_append(&table->all, &file->link);
        treap_insert(&table->files, &file->node, file_key(name));
    }
    if (!delegated_to(file, member)) {
        bit_assign(file->holders, member, true);
        table->counts[member]++;
        table->locks->fingerprint += hash_delegation(file, member);
    }
    file->since = table->locks->now;
    filetable_withdraw(table->locks, member, name);
    return file;
}

static void remove_holder(struct delegations *table, struct delegated_file *file, unsigned member)
{
    table->locks->fingerprint -= hash_delegation(file, member);
    table->counts[member]--;
    bit_assign(file->holders, member, false);
}

static bool may_grant(const struct delegations *table, unsigned member, const struct filelock *name,
                      enum lock_mode mode)
{
    const struct delegated_file *file = delegated_file_find(table, name);
    struct file_census census = filetable_census(table->locks, member, name);

    if (table->counts[member] >= DELEGATIONS_PER_MEMBER || delegated_to(file, member))
        return false;
    if (mode == LOCK_EXCLUSIVE)
        return !file && !census.has_others &&
               (name->family == FILELOCK_FLOCK || census.waiters <= DELEGATED_WAITERS_MAX);
    return !census.has_exclusive && !census.waiters &&
           (!file || (file->terms.mode == LOCK_SHARED && list_empty(&file->blocked)));
}

const struct delegated_file *delegation_grant(struct delegations *table, unsigned member,
                                              const struct filelock *name,
                                              struct delegation_terms terms)
{
    if (!may_grant(table, member, name, terms.mode))
        return NULL;
    if (terms.vacant_end &&
        filetable_any_between(table->locks, name, terms.vacant_start, terms.vacant_end - 1))
        terms.vacant_start = terms.vacant_end = 0;
    return add_holder(table, member, name, terms);
}

/* Each blocked request of the list is answered, queued, or blocked anew. */
static void submit_again(struct delegations *table, struct list *blocked)
{
    for (struct blocked_request *next; (next = list_pop(blocked, struct blocked_request, link));) {
        struct member_request request = unblock(table, next);
        delegations_submit(table, &request);
    }
}

void delegation_return(struct delegations *table, struct delegated_file *file, unsigned member)
{
    struct list blocked;

    remove_holder(table, file, member);
    if (next_holder(file, 0) < DLM_MEMBERS_MAX)
        return;
    list_init(&blocked);
    list_splice(&blocked, &file->blocked);
    list_remove(&file->link);
    treap_remove(&table->files, &file->node);
    free(file);
    submit_again(table, &blocked);
}

static void drop_blocked(struct delegations *table, unsigned member)
{
    struct blocked_request *blocked;

    while ((blocked = treap_find(&table->blocked_by_id, TREAP_AT_LEAST, TREAP_KEY(member),
                                 struct blocked_request, by_id)) &&
           blocked->request.member == member)
        unblock(table, blocked);
}

static void return_all(struct delegations *table, unsigned member)
{
    if (!table->counts[member])
        return;
    list_for_each (file, &table->all, struct delegated_file, link)
        if (delegated_to(file, member))
            delegation_return(table, file, member);
}

void delegations_remove_member(struct delegations *table, unsigned member)
{
    drop_blocked(table, member);
    filetable_remove_member(table->locks, member);
    return_all(table, member);
}

static void make_shared(struct delegations *table, struct delegated_file *file, unsigned member)
{
    struct list blocked;

    table->locks->fingerprint -= hash_delegation(file, member);
    file->terms.mode = LOCK_SHARED;
    table->locks->fingerprint += hash_delegation(file, member);
    list_init(&blocked);
    list_splice(&blocked, &file->blocked);
    submit_again(table, &blocked);
}

void delegations_park_member(struct delegations *table, unsigned member,
                             enum lock_mode (*held)(const void *context,
                                                    const struct filelock *name),
                             const void *context)
{
    drop_blocked(table, member);
    filetable_forget_waiters(table->locks, member);
    list_for_each (file, &table->all, struct delegated_file, link) {
        if (!delegated_to(file, member))
            continue;

        enum lock_mode mode = held(context, &file->name);
        if (mode == LOCK_NONE)
            delegation_return(table, file, member);
        else if (mode < file->terms.mode)
            make_shared(table, file, member);
    }
}

void delegations_clear(struct delegations *table)
{
    for (unsigned member = 0; member < DLM_MEMBERS_MAX; member++)
        drop_blocked(table, member);
    for (unsigned member = 0; member < DLM_MEMBERS_MAX; member++)
        return_all(table, member);
}

/* ---- On the wire */

void put_terms(struct writer *writer, const struct delegation_terms *terms)
{
    put_number(writer, terms->mode);
    put_number(writer, terms->vacant_start);
    put_number(writer, terms->vacant_end - terms->vacant_start);
}

struct delegation_terms take_terms(struct reader *reader)
{
    struct delegation_terms terms = {.mode = take_number(reader, LOCK_EXCLUSIVE)};

    terms.vacant_start = take_number(reader, UINT64_MAX);
    terms.vacant_end = terms.vacant_start + take_number(reader, UINT64_MAX - terms.vacant_start);
    reader_expect(reader, terms.mode != LOCK_NONE &&
                              (!terms.vacant_end || (terms.mode == LOCK_SHARED &&
                                                     terms.vacant_start < terms.vacant_end)));
    return terms;
}

void delegations_write(const struct delegations *table, struct writer *writer)
{
    list_for_each (file, &table->all, struct delegated_file, link) {
        for (unsigned member = 0; (member = next_holder(file, member)) < DLM_MEMBERS_MAX;
             member++) {
            put_number(writer, true);
            put_number(writer, member);
            put_file_name(writer, &file->name);
            put_terms(writer, &file->terms);
        }
    }
    put_number(writer, false);
}

struct written_delegation {
    unsigned member;
    struct filelock name;
    struct delegation_terms terms;
};

/* Returns false at the end of the table, or if the entry is malformed. */
static bool take_delegation(struct reader *reader, const struct membership *membership,
                            struct written_delegation *written)
{
    if (!take_another(reader))
        return false;
    written->member = take_number(reader, DLM_MEMBERS_MAX - 1);
    written->name = take_file_name(reader);
    written->terms = take_terms(reader);
    return reader_expect(reader, membership_at(membership, written->member));
}

void delegations_check(const struct membership *membership, struct reader *reader)
{
    for (struct written_delegation written; take_delegation(reader, membership, &written);)
        continue;
}

/* This also drops whatever a holder had published when the round cut its return short. */
void delegations_read(struct delegations *table, const struct membership *membership,
                      struct reader *reader)
{
    for (struct written_delegation written; take_delegation(reader, membership, &written);)
        add_holder(table, written.member, &written.name, written.terms);
}
