#include "daemon/fuse/locks/owners.h"

#include <stdlib.h>

struct lock_owner {
    struct treap_node by_owner, by_handle;
    struct handle *handle;
    uint64_t owner;
    struct saved_lock_owner *saved;
};

static struct lock_owner *obtain(struct lock_owners *owners, struct handle *handle, uint64_t owner)
{
    struct treap_key key = TREAP_KEY(handle_number(handle), owner);
    struct lock_owner *noted =
        treap_find(&owners->by_handle, TREAP_EQUAL, key, struct lock_owner, by_handle);

    if (noted)
        return noted;
    noted = xalloc(sizeof(*noted));
    *noted = (struct lock_owner){.handle = handle, .owner = owner};
    treap_insert(&owners->by_handle, &noted->by_handle, key);
    treap_insert(&owners->by_owner, &noted->by_owner,
                 TREAP_KEY(handle->file->node_id, owner, handle_number(handle)));
    noted->saved = saved_add(&owners->handles->saved->tables[SAVED_LOCK_OWNERS]);
    *noted->saved = (struct saved_lock_owner){.owner = owner};
    saved_publish(&noted->saved->handle, handle_number(handle));
    return noted;
}

void lock_owner_note(struct lock_owners *owners, struct handle *handle, uint64_t owner)
{
    obtain(owners, handle, owner);
}

static void set_holding(struct lock_owner *noted, bool holds)
{
    noted->handle->lock_holders += holds - noted->saved->holds;
    noted->saved->holds = holds;
}

static void forget(struct lock_owners *owners, struct lock_owner *noted)
{
    set_holding(noted, false);
    saved_remove(&owners->handles->saved->tables[SAVED_LOCK_OWNERS], noted->saved);
    treap_remove(&owners->by_handle, &noted->by_handle);
    treap_remove(&owners->by_owner, &noted->by_owner);
    free(noted);
}

static struct lock_owner *any_of_handle(const struct lock_owners *owners,
                                        const struct handle *handle)
{
    struct lock_owner *noted =
        treap_find(&owners->by_handle, TREAP_AT_LEAST, TREAP_KEY(handle_number(handle)),
                   struct lock_owner, by_handle);

    return noted && noted->handle == handle ? noted : NULL;
}

/* The owner's first handle of the file from that number on. */
static struct lock_owner *next_of_owner(const struct lock_owners *owners,
                                        const struct open_file *file, uint64_t owner, uint64_t from)
{
    struct lock_owner *noted =
        treap_find(&owners->by_owner, TREAP_AT_LEAST, TREAP_KEY(file->node_id, owner, from),
                   struct lock_owner, by_owner);

    return noted && noted->handle->file == file && noted->owner == owner ? noted : NULL;
}

static struct lock_owner *any_of_owner(const struct lock_owners *owners,
                                       const struct open_file *file, uint64_t owner)
{
    return next_of_owner(owners, file, owner, 0);
}

bool lock_owner_is_noted(const struct lock_owners *owners, const struct open_file *file,
                         uint64_t owner)
{
    return any_of_owner(owners, file, owner);
}

void lock_owner_set_holding(struct lock_owners *owners, const struct open_file *file,
                            uint64_t owner, bool holds)
{
    for (struct lock_owner *noted = any_of_owner(owners, file, owner); noted;
         noted = next_of_owner(owners, file, owner, handle_number(noted->handle) + 1))
        set_holding(noted, holds);
}

int lock_owners_inherit(struct lock_owners *owners, const struct saved_view *view)
{
    saved_for_each (saved, view, SAVED_LOCK_OWNERS, struct saved_lock_owner) {
        struct handle *handle =
            hash_find(&owners->handles->by_number, saved->handle, struct handle, link);
        if (!handle)
            return saved_damage("a lock's owner has no file handle");
        set_holding(obtain(owners, handle, saved->owner), saved->holds);
    }
    return 0;
}

bool lock_owner_flushed(struct lock_owners *owners, const struct open_file *file, uint64_t owner)
{
    bool was_noted = any_of_owner(owners, file, owner);

    for (struct lock_owner *noted; (noted = any_of_owner(owners, file, owner));)
        forget(owners, noted);
    return was_noted;
}

bool lock_owner_take(struct lock_owners *owners, const struct handle *handle, uint64_t *owner)
{
    for (struct lock_owner *noted; (noted = any_of_handle(owners, handle));) {
        *owner = noted->owner;
        forget(owners, noted);
        if (!any_of_owner(owners, handle->file, *owner))
            return true;
    }
    return false;
}
