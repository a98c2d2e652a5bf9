#include "dlm/posix/fileindex.h"

void filetable_init(struct filetable *table)
{
    for (unsigned member = 0; member < DLM_MEMBERS_MAX; member++)
        list_init(&table->held[member]);
    list_init(&table->waiters);
}

/* ---- Looking */

const struct file_entry *filetable_conflict(const struct filetable *table, unsigned member,
                                            const struct filelock *lock)
{
    const struct locked_file *file = locked_file_find(table, lock);

    if (!file || lock->mode == LOCK_NONE)
        return NULL;

    struct held_range *range = lowest_blocker(file, holder_find(file, member, lock->owner), lock);
    return range ? &range->entry : NULL;
}

const struct file_entry *filetable_own(const struct filetable *table, unsigned member,
                                       const struct filelock *lock, enum lock_mode least)
{
    const struct file_holder *holder =
        holder_find(locked_file_find(table, lock), member, lock->owner);
    struct held_range *range = holder_lowest(holder, least, lock);

    return range ? &range->entry : NULL;
}

uint32_t filetable_ranges(const struct filetable *table, unsigned member,
                          const struct filelock *lock)
{
    const struct file_holder *holder =
        holder_find(locked_file_find(table, lock), member, lock->owner);

    return holder ? holder->range_count : 0;
}

bool filetable_owner_holds(const struct filetable *table, unsigned member,
                           const struct filelock *lock)
{
    const struct file_owner *owner = owner_find(table, member, lock);

    return owner && owner->range_count;
}

bool filetable_any_between(const struct filetable *table, const struct filelock *name,
                           uint64_t first, uint64_t last)
{
    const struct locked_file *file = locked_file_find(table, name);
    struct filelock range = {.first = first, .last = last, .mode = LOCK_EXCLUSIVE};

    return file && any_blocker(file, NULL, &range);
}

struct file_census filetable_census(const struct filetable *table, unsigned member,
                                    const struct filelock *name)
{
    const struct locked_file *file = locked_file_find(table, name);

    if (!file)
        return (struct file_census){0};
    return (struct file_census){
        .has_others = holder_from(file, TREAP_KEY(0), member) ||
                      holder_from(file, TREAP_KEY(member + 1), DLM_MEMBERS_MAX),
        .has_exclusive = file->ranges[BY_MODE(LOCK_EXCLUSIVE)].root,
        .waiters = file->waiters,
    };
}

void filetable_visit(const struct filetable *table, const struct filelock *name,
                     void (*visit)(const struct file_entry *range, void *context), void *context)
{
    const struct locked_file *file = locked_file_find(table, name);

    for (size_t i = 0; file && i < ARRAY_SIZE(file->ranges); i++) {
        struct treap_key next = TREAP_KEY(0);
        for (const struct held_range *range; (range = treap_find(&file->ranges[i], TREAP_AT_LEAST,
                                                                 next, struct held_range, in_file));
             next = TREAP_KEY(range->entry.lock.first, range->entry.serial + 1))
            visit(&range->entry, context);
    }
}

bool filetable_splits(const struct filetable *table, unsigned member, const struct filelock *lock)
{
    const struct file_entry *held = filetable_own(table, member, lock, LOCK_SHARED);

    return held && held->lock.first < lock->first && held->lock.last > lock->last;
}

/* ---- Granting */

static void release(struct filetable *table, struct held_range *range)
{
    waiters_wake(table, range);
    range_drop(table, range);
}

static void cut_out(struct filetable *table, struct held_range *range, const struct filelock *cut)
{
    struct file_entry head = range->entry, tail = range->entry;

    release(table, range);
    if (head.lock.first < cut->first) {
        head.lock.last = cut->first - 1;
        range_add(table, &head);
    }
    if (tail.lock.last > cut->last) {
        tail.lock.first = cut->last + 1;
        range_add(table, &tail);
    }
}

/* Gives the holder's range its new mode, whatever it had. The caller has a reference. */
static void assign(struct filetable *table, struct file_holder *holder, unsigned member,
                   const struct filelock *lock)
{
    struct file_entry merged = {
        .holder = holder, .member = member, .lock = *lock, .since = table->now};
    uint64_t before = lock->first - (lock->first > 0);
    uint64_t after = lock->last + (lock->last < UINT64_MAX);
    struct held_range *range;

    for (enum lock_mode mode = LOCK_SHARED; mode <= LOCK_EXCLUSIVE; mode++)
        while (mode != lock->mode &&
               (range = holder_overlap(holder, mode, lock->first, lock->last)))
            cut_out(table, range, lock);
    if (lock->mode == LOCK_NONE)
        return;
    while ((range = holder_overlap(holder, lock->mode, before, after))) {
        merged.lock.first = MIN(merged.lock.first, range->entry.lock.first);
        merged.lock.last = MAX(merged.lock.last, range->entry.lock.last);
        release(table, range);
    }
    range_add(table, &merged);
}

/* Grants what has come free. A grant may weaken its owner's lock, and so wake earlier waiters. */
static void serve(struct filetable *table)
{
    for (struct file_waiter *waiter; (waiter = waiters_next_grantable(table));) {
        const struct file_entry *entry = &waiter->entry;
        assign(table, entry->holder, entry->member, &entry->lock);
        table->answered(table, entry->member, entry->id, 0);
        waiter_drop(table, waiter);
    }
}

/* Returns -EINPROGRESS if the request now waits. */
static int attempt(struct filetable *table, const struct file_entry *request, enum file_wait wait)
{
    const struct filelock *lock = &request->lock;
    struct file_holder *holder = request->holder;
    unsigned member = request->member;

    if (table->entries[member] >= FILELOCKS_PER_MEMBER &&
        (lock->mode != LOCK_NONE || filetable_splits(table, member, lock)))
        return -ENOLCK;
    if (lock->mode == LOCK_NONE || !any_blocker(holder->file, holder, lock)) {
        assign(table, holder, member, lock);
        return 0;
    }
    if (lock->family == FILELOCK_FLOCK) {
        struct filelock unlock = *lock;
        unlock.mode = LOCK_NONE;
        assign(table, holder, member, &unlock);
    }
    if (wait == FILE_NO_WAIT)
        return -EAGAIN;
    if (wait == FILE_WAIT && lock->family == FILELOCK_RANGE &&
        filetable_would_deadlock(table, member, lock))
        return -EDEADLK;
    waiter_add(table, request);
    return -EINPROGRESS;
}

void filetable_set(struct filetable *table, unsigned member, uint64_t id,
                   const struct filelock *lock, enum file_wait wait)
{
    if (waiter_find(table, member, id))
        return;

    struct file_entry request = {.holder = holder_get(table, member, lock),
                                 .member = member,
                                 .id = id,
                                 .ofd = wait == FILE_WAIT_OFD,
                                 .lock = *lock,
                                 .since = table->now};
    int err = attempt(table, &request, wait);
    if (err != -EINPROGRESS)
        table->answered(table, member, id, err);
    serve(table);
    holder_put(table, request.holder);
}

void filetable_assign(struct filetable *table, unsigned member, const struct filelock *lock)
{
    struct file_holder *holder = holder_get(table, member, lock);

    assign(table, holder, member, lock);
    serve(table);
    holder_put(table, holder);
}

void filetable_cancel(struct filetable *table, unsigned member, uint64_t id)
{
    struct file_waiter *waiter = waiter_find(table, member, id);

    if (waiter) {
        waiter_drop(table, waiter);
        table->answered(table, member, id, -EINTR);
    }
}

void filetable_mark_ofd(struct filetable *table, unsigned member, uint64_t id)
{
    struct file_waiter *waiter = waiter_find(table, member, id);

    if (waiter) {
        struct file_entry former = waiter->entry;
        waiter->entry.ofd = true;
        entry_enter(table, &waiter->entry);
        entry_leave(table, &former);
    }
}

/* ---- Taking entries out */

void filetable_forget_waiter(struct filetable *table, unsigned member, uint64_t id)
{
    struct file_waiter *waiter = waiter_find(table, member, id);

    if (waiter)
        waiter_drop(table, waiter);
}

void filetable_forget_waiters(struct filetable *table, unsigned member)
{
    list_for_each (waiter, &table->waiters, struct file_waiter, entry.link)
        if (waiter->entry.member == member)
            waiter_drop(table, waiter);
}

void filetable_withdraw(struct filetable *table, unsigned member, const struct filelock *name)
{
    struct treap_key next = TREAP_KEY(member);
    struct file_holder *holder;

    while ((holder = holder_from(locked_file_find(table, name), next, member + 1))) {
        next = TREAP_KEY(member, holder->node.key.words[1], 1);
        holder->references++;
        if (holder->waiters)
            list_for_each (waiter, &holder->owner->waiters, struct file_waiter, owner_link)
                if (waiter->entry.holder == holder)
                    waiter_drop(table, waiter);
        assign(table, holder, member, &(struct filelock){.last = UINT64_MAX});
        holder_put(table, holder);
    }
}

static void release_member(struct filetable *table, unsigned member)
{
    list_for_each (range, &table->held[member], struct held_range, entry.link)
        release(table, range);
}

void filetable_remove_member(struct filetable *table, unsigned member)
{
    filetable_forget_waiters(table, member);
    release_member(table, member);
    serve(table);
}

void filetable_clear(struct filetable *table)
{
    list_for_each (waiter, &table->waiters, struct file_waiter, entry.link)
        waiter_drop(table, waiter);
    for (unsigned member = 0; member < DLM_MEMBERS_MAX; member++)
        release_member(table, member);
    table->last_serial = 0;
}

/* ---- On the wire */

void put_file_name(struct writer *writer, const struct filelock *name)
{
    put_number(writer, name->file);
    put_number(writer, name->generation);
    put_number(writer, name->family);
}

struct filelock take_file_name(struct reader *reader)
{
    struct filelock name = {.file = take_number(reader, UINT64_MAX), .last = UINT64_MAX};

    name.generation = take_number(reader, UINT32_MAX);
    name.family = take_number(reader, FILELOCK_FLOCK);
    return name;
}

void put_filelock(struct writer *writer, const struct filelock *lock)
{
    put_file_name(writer, lock);
    put_number(writer, lock->owner);
    put_number(writer, lock->pid);
    put_number(writer, lock->mode);
    if (lock->family == FILELOCK_RANGE) {
        put_number(writer, lock->first);
        put_number(writer, lock->last - lock->first);
    }
}

struct filelock take_filelock(struct reader *reader)
{
    struct filelock lock = take_file_name(reader);

    lock.owner = take_number(reader, UINT64_MAX);
    lock.pid = take_number(reader, UINT32_MAX);
    lock.mode = take_number(reader, LOCK_EXCLUSIVE);
    if (lock.family == FILELOCK_RANGE) {
        lock.first = take_number(reader, UINT64_MAX);
        lock.last = lock.first + take_number(reader, UINT64_MAX - lock.first);
    }
    return lock;
}

static void put_entry(struct writer *writer, const struct file_entry *entry, uint64_t now)
{
    put_number(writer, true);
    put_number(writer, entry->member);
    put_number(writer, entry->id);
    put_filelock(writer, &entry->lock);
    put_number(writer, (now - entry->since) / MILLISECOND);
}

void filetable_write(const struct filetable *table, const struct membership *membership,
                     struct writer *writer)
{
    bool present[DLM_MEMBERS_MAX] = {0};

    membership_for_each (member, membership)
        present[member->index] = member->present;
    for (unsigned member = 0; member < DLM_MEMBERS_MAX; member++)
        list_for_each (held, &table->held[member], struct file_entry, link)
            put_entry(writer, held, table->now);
    list_for_each (waiter, &table->waiters, struct file_entry, link) {
        if (!present[waiter->member])
            continue;
        put_entry(writer, waiter, table->now);
        if (membership->protocol >= DLM_PROTOCOL_2)
            put_number(writer, waiter->ofd);
    }
    put_number(writer, false);
}

/* Returns false at the end of the table, or if the entry is malformed. */
static bool take_entry(struct reader *reader, const struct membership *membership, uint64_t now,
                       struct file_entry *entry)
{
    if (!take_another(reader))
        return false;
    *entry = (struct file_entry){.member = take_number(reader, DLM_MEMBERS_MAX - 1)};
    entry->id = take_number(reader, UINT64_MAX);
    entry->lock = take_filelock(reader);
    entry->since = now - take_number(reader, UINT64_MAX) * MILLISECOND;
    entry->ofd = entry->id && membership->protocol >= DLM_PROTOCOL_2 && take_number(reader, 1);
    return reader_expect(reader,
                         membership_at(membership, entry->member) && entry->lock.mode != LOCK_NONE);
}

void filetable_check(const struct membership *membership, struct reader *reader)
{
    for (struct file_entry entry; take_entry(reader, membership, 0, &entry);)
        continue;
}

void filetable_read(struct filetable *table, const struct membership *membership,
                    struct reader *reader)
{
    table->protocol = membership->protocol;
    for (struct file_entry entry; take_entry(reader, membership, table->now, &entry);) {
        entry.holder = holder_get(table, entry.member, &entry.lock);
        (entry.id ? waiter_add : range_add)(table, &entry);
        holder_put(table, entry.holder);
    }
}
