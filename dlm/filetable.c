#include "dlm/filetable.h"

#include <stdlib.h>

/* The held locks of one file number. One owner's ranges never overlap, and those of one mode
 * never touch. */
struct locked_file {
    struct hash_link link;
    struct list entries;
};

void filetable_init(struct filetable *table)
{
    list_init(&table->waiters);
}

bool filelock_same_space(const struct filelock *a, const struct filelock *b)
{
    return a->file == b->file && a->generation == b->generation && a->family == b->family;
}

static bool has_owner(const struct file_entry *entry, unsigned seat, const struct filelock *lock)
{
    return entry->seat == seat && entry->lock.owner == lock->owner &&
           entry->lock.family == lock->family;
}

static bool is_own(const struct file_entry *entry, unsigned seat, const struct filelock *lock)
{
    return has_owner(entry, seat, lock) && filelock_same_space(&entry->lock, lock);
}

static bool overlap(const struct filelock *a, const struct filelock *b)
{
    return a->first <= b->last && b->first <= a->last;
}

static bool adjoin(const struct filelock *a, const struct filelock *b)
{
    return (a->last < b->first && a->last + 1 == b->first) ||
           (b->last < a->first && b->last + 1 == a->first);
}

static bool blocks(const struct file_entry *held, unsigned seat, const struct filelock *lock)
{
    return lock->mode != LOCK_NONE && filelock_same_space(&held->lock, lock) &&
           !has_owner(held, seat, lock) && overlap(&held->lock, lock) &&
           (held->lock.mode == LOCK_EXCLUSIVE || lock->mode == LOCK_EXCLUSIVE);
}

static struct locked_file *find_file(const struct filetable *table, uint64_t number)
{
    return hash_find(&table->files, number, struct locked_file, link);
}

static struct locked_file *make_file(struct filetable *table, uint64_t number)
{
    struct locked_file *file = find_file(table, number);

    if (!file) {
        file = xalloc(sizeof(*file));
        list_init(&file->entries);
        hash_insert(&table->files, &file->link, number);
    }
    return file;
}

static struct file_entry *add_entry(struct filetable *table, struct list *list, unsigned seat,
                                    uint64_t id, const struct filelock *lock)
{
    struct file_entry *entry = xalloc(sizeof(*entry));

    *entry = (struct file_entry){.seat = seat, .id = id, .lock = *lock, .since = table->now};
    list_append(list, &entry->link);
    table->entries[seat]++;
    return entry;
}

static void drop_entry(struct filetable *table, struct file_entry *entry)
{
    table->entries[entry->seat]--;
    list_remove(&entry->link);
    free(entry);
}

const struct file_entry *filetable_conflict(const struct filetable *table, unsigned seat,
                                            const struct filelock *lock)
{
    const struct locked_file *file = find_file(table, lock->file);
    const struct file_entry *lowest = NULL;

    if (!file)
        return NULL;
    list_for_each (held, &file->entries, struct file_entry, link)
        if (blocks(held, seat, lock) && (!lowest || held->lock.first < lowest->lock.first))
            lowest = held;
    return lowest;
}

bool filetable_holds(const struct filetable *table, unsigned seat, const struct filelock *lock)
{
    const struct locked_file *file = find_file(table, lock->file);

    if (!file)
        return false;
    list_for_each (held, &file->entries, struct file_entry, link)
        if (is_own(held, seat, lock))
            return true;
    return false;
}

static bool splits(const struct filelock *cut, const struct filelock *held)
{
    return held->first < cut->first && held->last > cut->last;
}

static void cut_out(struct filetable *table, struct locked_file *file, struct file_entry *held,
                    const struct filelock *cut)
{
    if (splits(cut, &held->lock)) {
        struct filelock tail = held->lock;
        tail.first = cut->last + 1;
        add_entry(table, &file->entries, held->seat, 0, &tail);
    }
    if (held->lock.first < cut->first)
        held->lock.last = cut->first - 1;
    else if (held->lock.last > cut->last)
        held->lock.first = cut->last + 1;
    else
        drop_entry(table, held);
}

/* Gives the owner's range its new mode, whatever it had. */
static void assign(struct filetable *table, struct locked_file *file, unsigned seat,
                   const struct filelock *lock)
{
    struct filelock merged = *lock;

    list_for_each (held, &file->entries, struct file_entry, link) {
        if (!is_own(held, seat, lock))
            continue;
        if (held->lock.mode == lock->mode &&
            (overlap(&held->lock, lock) || adjoin(&held->lock, lock))) {
            merged.first = MIN(merged.first, held->lock.first);
            merged.last = MAX(merged.last, held->lock.last);
            drop_entry(table, held);
        } else if (overlap(&held->lock, lock)) {
            cut_out(table, file, held, lock);
        }
    }
    if (lock->mode != LOCK_NONE)
        add_entry(table, &file->entries, seat, 0, &merged);
}

static bool is_blocked(const struct locked_file *file, unsigned seat, const struct filelock *lock)
{
    list_for_each (held, &file->entries, struct file_entry, link)
        if (blocks(held, seat, lock))
            return true;
    return false;
}

static struct file_entry *first_grantable(const struct filetable *table,
                                          const struct locked_file *file,
                                          const struct filelock *eased)
{
    list_for_each (waiter, &table->waiters, struct file_entry, link)
        if (waiter->lock.file == file->link.key && overlap(&waiter->lock, eased) &&
            !is_blocked(file, waiter->seat, &waiter->lock))
            return waiter;
    return NULL;
}

/* Grants what has come free within the range of `eased`. Starts over after each grant, which may
 * have weakened its owner's lock. May free the file. */
static void serve(struct filetable *table, struct locked_file *file, struct filelock eased)
{
    for (struct file_entry *waiter; (waiter = first_grantable(table, file, &eased));) {
        eased.first = MIN(eased.first, waiter->lock.first);
        eased.last = MAX(eased.last, waiter->lock.last);
        assign(table, file, waiter->seat, &waiter->lock);
        table->answered(table, waiter->seat, waiter->id, 0);
        drop_entry(table, waiter);
    }
    if (list_empty(&file->entries)) {
        hash_remove(&table->files, &file->link);
        free(file);
    }
}

/* Marks the waiters whose owners stand in the way of `waiter`, and appends them to `queue`.
 * Returns true if the owner of `origin` stands in its way. */
static bool follow_blockers(struct filetable *table, const struct file_entry *waiter,
                            const struct file_entry *origin, const struct file_entry **queue,
                            size_t *count)
{
    const struct locked_file *file = find_file(table, waiter->lock.file);

    if (!file)
        return false;
    list_for_each (held, &file->entries, struct file_entry, link) {
        if (!blocks(held, waiter->seat, &waiter->lock))
            continue;
        if (has_owner(held, origin->seat, &origin->lock))
            return true;
        list_for_each (next, &table->waiters, struct file_entry, link) {
            if (next->visit != table->searches && has_owner(next, held->seat, &held->lock)) {
                next->visit = table->searches;
                queue[(*count)++] = next;
            }
        }
    }
    return false;
}

static bool would_deadlock(struct filetable *table, unsigned seat, const struct filelock *lock)
{
    const struct file_entry origin = {.seat = seat, .lock = *lock};
    size_t capacity = 1, count = 0;
    bool found = false;

    list_for_each (waiter, &table->waiters, struct file_entry, link)
        capacity++;
    const struct file_entry **queue = xresize(NULL, capacity, sizeof(struct file_entry *));

    table->searches++;
    queue[count++] = &origin;
    for (size_t i = 0; i < count && !found; i++)
        found = follow_blockers(table, queue[i], &origin, queue, &count);
    free(queue);
    return found;
}

static struct file_entry *find_waiter(const struct filetable *table, unsigned seat, uint64_t id)
{
    list_for_each (waiter, &table->waiters, struct file_entry, link)
        if (waiter->seat == seat && waiter->id == id)
            return waiter;
    return NULL;
}

static bool exceeds_limit(const struct filetable *table, const struct locked_file *file,
                          unsigned seat, const struct filelock *lock)
{
    if (table->entries[seat] < FILELOCKS_PER_SEAT)
        return false;
    list_for_each (held, &file->entries, struct file_entry, link)
        if (is_own(held, seat, lock) && splits(lock, &held->lock))
            return true;
    return lock->mode != LOCK_NONE;
}

/* Returns -EINPROGRESS if the request now waits. */
static int attempt(struct filetable *table, struct locked_file *file, unsigned seat, uint64_t id,
                   const struct filelock *lock, bool wait)
{
    if (exceeds_limit(table, file, seat, lock))
        return -ENOLCK;
    if (!is_blocked(file, seat, lock)) {
        assign(table, file, seat, lock);
        return 0;
    }
    if (lock->family == FILELOCK_FLOCK) {
        struct filelock unlock = *lock;
        unlock.mode = LOCK_NONE;
        assign(table, file, seat, &unlock);
    }
    if (!wait)
        return -EAGAIN;
    if (lock->family == FILELOCK_RANGE && would_deadlock(table, seat, lock))
        return -EDEADLK;
    add_entry(table, &table->waiters, seat, id, lock);
    return -EINPROGRESS;
}

void filetable_set(struct filetable *table, unsigned seat, uint64_t id, const struct filelock *lock,
                   bool wait)
{
    if (find_waiter(table, seat, id))
        return;

    struct locked_file *file = make_file(table, lock->file);
    int err = attempt(table, file, seat, id, lock, wait);
    if (err != -EINPROGRESS)
        table->answered(table, seat, id, err);
    serve(table, file, *lock);
}

void filetable_cancel(struct filetable *table, unsigned seat, uint64_t id)
{
    struct file_entry *waiter = find_waiter(table, seat, id);

    if (waiter) {
        drop_entry(table, waiter);
        table->answered(table, seat, id, -EINTR);
    }
}

static void drop_seat(struct filetable *table, struct list *entries, unsigned seat)
{
    list_for_each (entry, entries, struct file_entry, link)
        if (entry->seat == seat)
            drop_entry(table, entry);
}

void filetable_vacate(struct filetable *table, unsigned seat)
{
    drop_seat(table, &table->waiters, seat);
    hash_for_each (file, &table->files, struct locked_file, link) {
        drop_seat(table, &file->entries, seat);
        serve(table, file, (struct filelock){.last = UINT64_MAX});
    }
}

void filetable_clear(struct filetable *table)
{
    list_for_each (waiter, &table->waiters, struct file_entry, link)
        drop_entry(table, waiter);
    hash_for_each (file, &table->files, struct locked_file, link) {
        list_for_each (held, &file->entries, struct file_entry, link)
            drop_entry(table, held);
        free(file);
    }
    hash_destroy(&table->files);
}

/* ---- On the wire */

void put_filelock(struct writer *writer, const struct filelock *lock)
{
    put_number(writer, lock->file);
    put_number(writer, lock->generation);
    put_number(writer, lock->family);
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
    struct filelock lock = {.file = take_number(reader, UINT64_MAX), .last = UINT64_MAX};

    lock.generation = take_number(reader, UINT32_MAX);
    lock.family = take_number(reader, FILELOCK_FLOCK);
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
    put_number(writer, entry->seat);
    put_number(writer, entry->id);
    put_filelock(writer, &entry->lock);
    put_number(writer, (now - entry->since) / MILLISECOND);
}

void filetable_write(const struct filetable *table, const struct roster *roster,
                     struct writer *writer)
{
    bool present[SEATS] = {0};

    for (size_t i = 0; i < roster->count; i++)
        present[roster->members[i].seat] = roster->members[i].present;
    hash_for_each (file, &table->files, struct locked_file, link)
        list_for_each (held, &file->entries, struct file_entry, link)
            put_entry(writer, held, table->now);
    list_for_each (waiter, &table->waiters, struct file_entry, link)
        if (present[waiter->seat])
            put_entry(writer, waiter, table->now);
    put_number(writer, false);
}

void filetable_read(struct filetable *table, const struct roster *roster, struct reader *reader)
{
    while (take_another(reader)) {
        unsigned seat = take_number(reader, SEATS - 1);
        uint64_t id = take_number(reader, UINT64_MAX);
        struct filelock lock = take_filelock(reader);
        uint64_t age = take_number(reader, UINT64_MAX) * MILLISECOND;
        if (!reader_expect(reader, roster_has_seat(roster, seat) && lock.mode != LOCK_NONE))
            return;

        struct list *list = id ? &table->waiters : &make_file(table, lock.file)->entries;
        add_entry(table, list, seat, id, &lock)->since -= age;
    }
}
