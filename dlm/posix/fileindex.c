#include "dlm/posix/fileindex.h"

#include <stdlib.h>

static struct held_range *range_at(const struct treap_node *node)
{
    return container_of(node, struct held_range, in_file);
}

static void consider(const struct file_entry **furthest, const struct file_entry *entry)
{
    if (!entry)
        return;
    if (entry->lock.last > furthest[0]->lock.last) {
        if (entry->holder != furthest[0]->holder)
            furthest[1] = furthest[0];
        furthest[0] = entry;
    } else if (entry->holder != furthest[0]->holder &&
               (!furthest[1] || entry->lock.last > furthest[1]->lock.last)) {
        furthest[1] = entry;
    }
}

static void summarise_ranges(struct treap_node *node)
{
    struct held_range *range = range_at(node);

    range->furthest[0] = &range->entry;
    range->furthest[1] = NULL;
    for (unsigned i = 0; i < 2; i++) {
        if (node->left)
            consider(range->furthest, range_at(node->left)->furthest[i]);
        if (node->right)
            consider(range->furthest, range_at(node->right)->furthest[i]);
    }
}

/* ---- Files, owners and holders */

struct locked_file *locked_file_find(const struct filetable *table, const struct filelock *lock)
{
    return treap_find(&table->files, TREAP_EQUAL, file_key(lock), struct locked_file, node);
}

static struct locked_file *make_file(struct filetable *table, const struct filelock *lock)
{
    struct locked_file *file = locked_file_find(table, lock);

    if (!file) {
        file = xalloc(sizeof(*file));
        file->ranges[0].summarise = file->ranges[1].summarise = summarise_ranges;
        treap_insert(&table->files, &file->node, file_key(lock));
    }
    return file;
}

static struct treap_key owner_key(unsigned member, const struct filelock *lock)
{
    return TREAP_KEY(lock->owner, member, lock->family);
}

struct file_owner *owner_find(const struct filetable *table, unsigned member,
                              const struct filelock *lock)
{
    return treap_find(&table->owners, TREAP_EQUAL, owner_key(member, lock), struct file_owner,
                      node);
}

static struct file_owner *make_owner(struct filetable *table, unsigned member,
                                     const struct filelock *lock)
{
    struct file_owner *owner = owner_find(table, member, lock);

    if (!owner) {
        owner = xalloc(sizeof(*owner));
        list_init(&owner->waiters);
        treap_insert(&table->owners, &owner->node, owner_key(member, lock));
    }
    return owner;
}

struct file_holder *holder_find(const struct locked_file *file, unsigned member, uint64_t owner)
{
    if (!file)
        return NULL;
    return treap_find(&file->holders, TREAP_EQUAL, TREAP_KEY(member, owner), struct file_holder,
                      node);
}

struct file_holder *holder_from(const struct locked_file *file, struct treap_key from,
                                unsigned below)
{
    struct file_holder *holder =
        file ? treap_find(&file->holders, TREAP_AT_LEAST, from, struct file_holder, node) : NULL;

    return holder && holder->node.key.words[0] < below ? holder : NULL;
}

struct file_holder *holder_get(struct filetable *table, unsigned member,
                               const struct filelock *lock)
{
    struct locked_file *file = make_file(table, lock);
    struct file_holder *holder = holder_find(file, member, lock->owner);

    if (!holder) {
        holder = xalloc(sizeof(*holder));
        holder->file = file;
        holder->owner = make_owner(table, member, lock);
        holder->owner->holders++;
        treap_insert(&file->holders, &holder->node, TREAP_KEY(member, lock->owner));
    }
    holder->references++;
    return holder;
}

void holder_put(struct filetable *table, struct file_holder *holder)
{
    if (--holder->references)
        return;
    treap_remove(&holder->file->holders, &holder->node);
    if (!holder->file->holders.root) {
        treap_remove(&table->files, &holder->file->node);
        free(holder->file);
    }
    if (!--holder->owner->holders) {
        treap_remove(&table->owners, &holder->owner->node);
        free(holder->owner);
    }
    free(holder);
}

/* ---- Entries */

static uint64_t hash_entry(const struct file_entry *entry)
{
    const struct filelock *lock = &entry->lock;

    return FINGERPRINT(entry->member, entry->id, entry->ofd, lock->file, lock->generation,
                       lock->family, lock->owner, lock->mode, lock->first, lock->last);
}

void entry_enter(struct filetable *table, struct file_entry *entry)
{
    entry->holder->references++;
    table->entries[entry->member]++;
    table->fingerprint += hash_entry(entry);
}

void entry_leave(struct filetable *table, struct file_entry *entry)
{
    table->fingerprint -= hash_entry(entry);
    table->entries[entry->member]--;
    holder_put(table, entry->holder);
}

/* ---- Held ranges */

static struct treap_key range_key(const struct held_range *range)
{
    return TREAP_KEY(range->entry.lock.first, range->entry.serial);
}

void range_show(struct held_range *range)
{
    treap_insert(&range->entry.holder->file->ranges[BY_MODE(range->entry.lock.mode)],
                 &range->in_file, range_key(range));
}

void range_hide(struct held_range *range)
{
    treap_remove(&range->entry.holder->file->ranges[BY_MODE(range->entry.lock.mode)],
                 &range->in_file);
}

void range_add(struct filetable *table, const struct file_entry *entry)
{
    struct held_range *range = xalloc(sizeof(*range));

    range->entry = *entry;
    range->entry.serial = ++table->last_serial;
    list_append(&table->held[entry->member], &range->entry.link);
    treap_insert(&entry->holder->ranges[BY_MODE(entry->lock.mode)], &range->in_holder,
                 range_key(range));
    range_show(range);
    entry->holder->range_count++;
    entry->holder->owner->range_count++;
    entry_enter(table, &range->entry);
}

void range_drop(struct filetable *table, struct held_range *range)
{
    struct file_entry *entry = &range->entry;

    list_remove(&entry->link);
    treap_remove(&entry->holder->ranges[BY_MODE(entry->lock.mode)], &range->in_holder);
    range_hide(range);
    entry->holder->range_count--;
    entry->holder->owner->range_count--;
    entry_leave(table, entry);
    free(range);
}

struct held_range *holder_overlap(const struct file_holder *holder, enum lock_mode mode,
                                  uint64_t first, uint64_t last)
{
    if (!holder)
        return NULL;

    const struct treap *ranges = &holder->ranges[BY_MODE(mode)];
    struct treap_key key = TREAP_KEY(first, UINT64_MAX);
    struct held_range *range = treap_find(ranges, TREAP_AT_MOST, key, struct held_range, in_holder);
    if (!range || range->entry.lock.last < first)
        range = treap_find(ranges, TREAP_AT_LEAST, key, struct held_range, in_holder);
    return range && range->entry.lock.first <= last ? range : NULL;
}

static struct held_range *lower_range(struct held_range *a, struct held_range *b)
{
    return !a || (b && b->entry.lock.first < a->entry.lock.first) ? b : a;
}

struct held_range *holder_lowest(const struct file_holder *holder, enum lock_mode least,
                                 const struct filelock *lock)
{
    struct held_range *exclusive = holder_overlap(holder, LOCK_EXCLUSIVE, lock->first, lock->last);

    if (least == LOCK_EXCLUSIVE)
        return exclusive;
    return lower_range(exclusive, holder_overlap(holder, LOCK_SHARED, lock->first, lock->last));
}

/* ---- Conflicts */

static bool reaches(const struct treap_node *node, const struct file_holder *except,
                    uint64_t offset)
{
    if (!node)
        return false;

    const struct file_entry *const *furthest = range_at(node)->furthest;
    const struct file_entry *entry = furthest[furthest[0]->holder == except];
    return entry && entry->lock.last >= offset;
}

/* If a range on the left ends late enough to overlap the lock and still does not, that range starts
 * beyond the lock, as do all later ones. So one path down is enough. */
static struct held_range *search(const struct treap *ranges, const struct file_holder *except,
                                 const struct filelock *lock, bool lowest)
{
    for (const struct treap_node *node = ranges->root; node;) {
        const struct file_entry *entry = &range_at(node)->entry;
        bool goes_left = reaches(node->left, except, lock->first);
        treap_steps++;
        if (!(lowest && goes_left) && entry->holder != except && entry->lock.first <= lock->last &&
            entry->lock.last >= lock->first)
            return range_at(node);
        node = goes_left ? node->left : node->right;
    }
    return NULL;
}

struct held_range *any_blocker(const struct locked_file *file, const struct file_holder *except,
                               const struct filelock *lock)
{
    struct held_range *range = search(&file->ranges[BY_MODE(LOCK_EXCLUSIVE)], except, lock, false);

    if (range || lock->mode != LOCK_EXCLUSIVE)
        return range;
    return search(&file->ranges[BY_MODE(LOCK_SHARED)], except, lock, false);
}

struct held_range *lowest_blocker(const struct locked_file *file, const struct file_holder *except,
                                  const struct filelock *lock)
{
    struct held_range *exclusive =
        search(&file->ranges[BY_MODE(LOCK_EXCLUSIVE)], except, lock, true);

    if (lock->mode != LOCK_EXCLUSIVE)
        return exclusive;
    return lower_range(exclusive, search(&file->ranges[BY_MODE(LOCK_SHARED)], except, lock, true));
}
