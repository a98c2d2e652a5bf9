#include "daemon/fuse/locks/kept.h"

static void save(const struct filelock *lock, uint32_t user, void *table)
{
    struct saved_lock *saved = saved_add(table);

    *saved = (struct saved_lock){
        .file = lock->file,
        .owner = lock->owner,
        .first = lock->first,
        .last = lock->last,
        .generation = lock->generation,
        .pid = lock->pid,
        .user = user,
        .is_flock = lock->family == FILELOCK_FLOCK,
        .is_exclusive = lock->mode == LOCK_EXCLUSIVE,
    };
}

static struct fs_held_lock restore(const struct saved_lock *saved)
{
    struct filelock lock = {
        .file = saved->file,
        .generation = saved->generation,
        .family = saved->is_flock ? FILELOCK_FLOCK : FILELOCK_RANGE,
        .owner = saved->owner,
        .pid = saved->pid,
        .first = saved->first,
        .last = saved->last,
        .mode = saved->is_exclusive ? LOCK_EXCLUSIVE : LOCK_SHARED,
    };

    return (struct fs_held_lock){lock, saved->user};
}

void kept_locks_save(struct saved_state *saved, struct dlm *dlm)
{
    filelock_list(dlm, save, &saved->tables[SAVED_LOCKS]);
}

struct fs_held_lock *kept_locks_list(const struct saved_state *saved, size_t *count)
{
    const struct saved_table *table = &saved->tables[SAVED_LOCKS];
    struct fs_held_lock *locks = xalloc((table->extent->count + 1) * sizeof(*locks));

    for (*count = 0; *count < table->extent->count; ++*count)
        locks[*count] = restore(saved_at(table, *count));
    return locks;
}

/* A flock's owner is its handle. */
static bool has_owner(const struct lock_owners *owners, const struct open_file *file,
                      const struct filelock *lock)
{
    if (lock->family == FILELOCK_FLOCK)
        return hash_find(&owners->handles->by_number, lock->owner, struct handle, link);
    return lock_owner_is_noted(owners, file, lock->owner);
}

/* A close while the volume was away has left an unlock that died with the daemon. */
int kept_locks_inherit(struct wal_locks *wal_locks, const struct saved_view *view)
{
    struct kcache *kcache = wal_locks->calls->requests->kcache;

    saved_for_each (saved, view, SAVED_LOCKS, struct saved_lock) {
        struct fs_held_lock held = restore(saved);
        if (saved->first > saved->last)
            return saved_damage("a lock ends before it begins");
        open_file_for_each (file, &kcache->files, saved->file) {
            if (wal_lock_inherit(wal_locks, file, &held.lock, held.user) ||
                has_owner(&wal_locks->calls->owners, file, &held.lock)) {
                save(&held.lock, held.user, &kcache->vnodes.saved->tables[SAVED_LOCKS]);
                break;
            }
        }
    }
    return 0;
}
