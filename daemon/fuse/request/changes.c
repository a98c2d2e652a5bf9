#include "daemon/fuse/request/changes.h"

#include <fcntl.h>
#include <stdlib.h>

#include "daemon/fuse/request/losses.h"

#define KINDS (CHANGE_CONTENT | CHANGE_NAMES | CHANGE_MAPPING)

struct change {
    struct hash_link by_ino;
    struct list link; /* among the undurable or the unmerged, or on no list */
    struct saved_change *saved;
};

static struct fs *fs_of_changes(const struct changes *changes)
{
    return changes->kcache->env.fs;
}

static struct change *find(const struct changes *changes, struct fs_ref ref)
{
    struct change *change = hash_find(&changes->by_ino, ref.ino, struct change, by_ino);

    if (change && ref.generation && change->saved->generation &&
        change->saved->generation != ref.generation)
        return NULL;
    return change;
}

static void forget(struct changes *changes, struct change *change)
{
    hash_remove(&changes->by_ino, &change->by_ino);
    list_remove(&change->link);
    saved_remove(&changes->saved->tables[SAVED_CHANGES], change->saved);
    free(change);
}

static struct change *obtain(struct changes *changes, struct fs_ref ref)
{
    struct change *change = find(changes, ref);
    if (change)
        return change;

    change = find(changes, (struct fs_ref){ref.ino, 0});
    if (change) /* of a file that has been freed */
        forget(changes, change);
    change = xalloc(sizeof(*change));
    change->saved = saved_add(&changes->saved->tables[SAVED_CHANGES]);
    *change->saved = (struct saved_change){.generation = ref.generation, .synced = changes->serial};
    saved_publish(&change->saved->ino, ref.ino);
    hash_insert(&changes->by_ino, &change->by_ino, ref.ino);
    return change;
}

/* ---- Noting changes */

void changes_note(struct changes *changes, struct fs_ref ref, unsigned flags)
{
    struct change *change = obtain(changes, ref);
    struct fs_mark mark = fs_mark_changes(fs_of_changes(changes));

    if (!ref.generation) /* the record may be left from a file that has been freed */
        change->saved->generation = 0;
    if (flags == CHANGE_NAMES)
        mark.data = change->saved->flags & CHANGE_CONTENT ? change->saved->mark.data : 0;
    change->saved->mark = mark;
    change->saved->serial = ++changes->serial;
    change->saved->flags |= flags;
    list_move_to_end(change->saved->flags & CHANGE_UNMERGED ? &changes->unmerged
                                                            : &changes->undurable,
                     &change->link);
}

void changes_note_handle(struct changes *changes, struct handle *handle)
{
    changes_note(changes, vnode_ref(handle->file->vnode), CHANGE_CONTENT);
    handle->saved->mark = fs_mark_changes(fs_of_changes(changes));
    handle->saved->serial = changes->serial;
}

/* ---- Forgetting them */

static void settle(struct changes *changes, struct change *change)
{
    struct saved_change *saved = change->saved;

    list_remove(&change->link);
    if (saved->flags & CHANGE_FAILED)
        return;
    saved->synced = saved->serial;
    saved->flags &= CHANGE_OWED;
    if (!saved->flags)
        forget(changes, change);
}

void changes_synced(struct changes *changes, uint64_t ino, uint64_t serial)
{
    struct change *change = find(changes, (struct fs_ref){ino, 0});

    if (change && !(change->saved->flags & CHANGE_UNMERGED)) {
        change->saved->synced = MAX(change->saved->synced, serial);
        if (change->saved->serial <= serial) {
            change->saved->flags &= ~CHANGE_FAILED;
            settle(changes, change);
        }
    }
    changes_review(changes);
}

void changes_all_synced(struct changes *changes, uint64_t serial)
{
    changes_review(changes);
    list_for_each (change, &changes->undurable, struct change, link) {
        if (change->saved->serial > serial)
            break;
        settle(changes, change);
    }
}

static void note_failure(struct fs_ref ref, void *changes)
{
    changes_note(changes, ref, CHANGE_CONTENT | CHANGE_FAILED);
}

static bool has_saved_pages(const struct changes *changes, uint64_t ino)
{
    open_file_for_each (file, &changes->kcache->files, ino)
        if (file->pages.saved.count)
            return true;
    return false;
}

static void set_hiding_loss(const struct changes *changes, uint64_t ino, bool is_owed)
{
    open_file_for_each (file, &changes->kcache->files, ino)
        file->hides_loss = is_owed && file->updaters;
}

static void advance(struct changes *changes, struct fs_mark durable)
{
    changes->saved->header->front.durable = durable;
    list_for_each (change, &changes->undurable, struct change, link) {
        if (!fs_mark_covers(durable, change->saved->mark))
            break;
        settle(changes, change);
    }
}

/* Failed writes come first, since the durable mark passes them like any other. */
void changes_review(struct changes *changes)
{
    struct fs *fs = fs_of_changes(changes);

    if (!volume_is_usable(&changes->kcache->env))
        return;
    fs_visit_write_errors(fs, changes->error_cursor, note_failure, changes);
    changes->error_cursor = fs_error_cursor(fs);
    list_for_each (change, &changes->unmerged, struct change, link) {
        struct saved_change *saved = change->saved;
        if (has_saved_pages(changes, saved->ino))
            continue;
        changes_note(changes, (struct fs_ref){saved->ino, saved->generation}, CHANGE_MAPPING);
        saved_barrier();
        saved->flags &= ~CHANGE_UNMERGED;
        list_move_to_end(&changes->undurable, &change->link);
    }
    saved_barrier();
    advance(changes, fs_mark_durable(fs));
}

void changes_parked(struct changes *changes)
{
    changes_review(changes);
    advance(changes, (struct fs_mark){UINT64_MAX, UINT64_MAX});
}

void changes_bind(struct changes *changes)
{
    changes->named = 0;
    changes->error_cursor = fs_error_cursor(fs_of_changes(changes));
    hash_for_each (handle, &changes->handles->by_number, struct handle, link)
        handle->sync_cursor = handle->write_cursor = changes->error_cursor;
}

/* ---- Losing them */

static void report(struct changes *changes, uint64_t ino, unsigned flags)
{
    loss_report(changes->saved, &changes->kcache->paths, ino, flags, changes->named++);
}

static bool is_undurable(const struct changes *changes, const struct saved_change *change,
                         struct fs_mark mark, uint64_t serial)
{
    return serial > change->synced &&
           (change->flags & CHANGE_FAILED ||
            !fs_mark_covers(changes->saved->header->front.durable, mark));
}

static bool is_lost(const struct changes *changes, const struct saved_change *change)
{
    return is_undurable(changes, change, change->mark, change->serial) ||
           (change->flags & CHANGE_UNMERGED && !has_saved_pages(changes, change->ino));
}

static bool may_map(const struct handle *handle)
{
    return handle->access == O_RDWR;
}

static bool shares_loss(const struct changes *changes, const struct handle *handle)
{
    const struct change *change = find(changes, vnode_ref(handle->file->vnode));

    return change && is_lost(changes, change->saved) &&
           ((change->saved->flags & CHANGE_MAPPING && may_map(handle)) ||
            is_undurable(changes, change->saved, handle->saved->mark, handle->saved->serial));
}

static void owe_error(struct changes *changes, struct change *change, unsigned flags)
{
    set_hiding_loss(changes, change->saved->ino, true);
    changes->saved->header->front.owes_error = true;
    change->saved->flags |= CHANGE_OWED;
    report(changes, change->saved->ino, flags);
}

static void judge(struct changes *changes, struct change *change)
{
    struct saved_change *saved = change->saved;

    if (is_lost(changes, saved))
        owe_error(changes, change, saved->flags & KINDS);
    saved_barrier();
    saved->synced = saved->serial;
    saved->flags &= ~CHANGE_FAILED;
    if (!has_saved_pages(changes, saved->ino))
        settle(changes, change);
}

/* Only so many losses are named, so open files go first. */
void changes_lose(struct changes *changes)
{
    struct hash *handles = &changes->handles->by_number;

    hash_for_each (handle, handles, struct handle, link)
        if (shares_loss(changes, handle))
            handle_lose(handle);
    hash_for_each (handle, handles, struct handle, link) {
        struct change *change = find(changes, vnode_ref(handle->file->vnode));
        if (change)
            judge(changes, change);
        handle->saved->serial = 0;
    }
    hash_for_each (change, &changes->by_ino, struct change, by_ino)
        judge(changes, change);
    losses_conclude(changes->named);
    saved_barrier();
    changes->saved->header->front.durable = (struct fs_mark){0};
}

void changes_lose_handle(struct changes *changes, struct handle *handle, unsigned flags)
{
    if (!handle->file->lost_handles)
        report(changes, handle->file->vnode->ino, flags);
    handle_lose(handle);
}

void changes_lose_mapping(struct changes *changes, struct handle *handle)
{
    const struct open_file *file = handle->file;

    if (handle_is_lost(handle))
        return;
    hash_for_each (other, &changes->handles->by_number, struct handle, link)
        if (other == handle ||
            (other->file->vnode->ino == file->vnode->ino &&
             other->file->vnode->generation == file->vnode->generation && may_map(other)))
            handle_lose(other);
    owe_error(changes, obtain(changes, vnode_ref(file->vnode)), CHANGE_MAPPING);
}

void changes_lose_unmerged(struct changes *changes)
{
    list_for_each (change, &changes->unmerged, struct change, link)
        if (has_saved_pages(changes, change->saved->ino))
            owe_error(changes, change, CHANGE_MAPPING);
}

/* ---- Owing errors */

bool changes_owe_error(const struct changes *changes, struct fs_ref ref)
{
    const struct change *change = find(changes, ref);

    return change && change->saved->flags & CHANGE_OWED;
}

bool changes_owe_volume_error(const struct changes *changes)
{
    return changes->saved->header->front.owes_error;
}

void changes_clear_error(struct changes *changes, struct fs_ref ref)
{
    if (!changes_owe_error(changes, ref))
        return;

    struct change *change = find(changes, ref);
    set_hiding_loss(changes, ref.ino, false);
    change->saved->flags &= ~CHANGE_OWED;
    if (!change->saved->flags)
        forget(changes, change);
}

void changes_clear_volume_error(struct changes *changes)
{
    changes->saved->header->front.owes_error = false;
}

/* ---- Beginning and ending */

int changes_inherit(struct changes *changes, const struct saved_view *view)
{
    saved_for_each (saved, view, SAVED_CHANGES, struct saved_change) {
        if (saved->serial >= INT64_MAX)
            return saved_damage("a change has a wild number");
        *obtain(changes, (struct fs_ref){saved->ino, saved->generation})->saved = *saved;
        changes->serial = MAX(changes->serial, saved->serial);
        set_hiding_loss(changes, saved->ino, saved->flags & CHANGE_OWED);
    }
    return losses_inherit(changes->saved, view);
}

void changes_init(struct changes *changes, struct kcache *kcache, struct handles *handles)
{
    *changes =
        (struct changes){.kcache = kcache, .handles = handles, .saved = kcache->vnodes.saved};
    list_init(&changes->undurable);
    list_init(&changes->unmerged);
}

void changes_close(struct changes *changes)
{
    hash_for_each (change, &changes->by_ino, struct change, by_ino)
        forget(changes, change);
    hash_destroy(&changes->by_ino);
}
