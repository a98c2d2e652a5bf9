/* Who has taken fcntl locks through which handle.
 *
 * The kernel sends no unlock at a close. A process's fcntl locks go with a FLUSH, which names the
 * process. Nothing names the owner of an open-file lock again, nor tells that owner from a process.
 * So whichever owner has not been flushed by a handle's RELEASE was the open file itself.
 */
#pragma once

#include "base/treap.h"
#include "daemon/fuse/request/handles.h"

struct lock_owners {
    struct handles *handles;
    struct treap by_owner;  /* by file, owner and handle */
    struct treap by_handle; /* by handle and owner */
};

void lock_owner_note(struct lock_owners *owners, struct handle *handle, uint64_t owner);
bool lock_owner_is_noted(const struct lock_owners *owners, const struct open_file *file,
                         uint64_t owner);

/* Whether the owner holds any lock on the file now, in each handle that it has used. */
void lock_owner_set_holding(struct lock_owners *owners, const struct open_file *file,
                            uint64_t owner, bool holds);

/* Takes over a predecessor's owners, after its handles. Logs what is wrong. */
int lock_owners_inherit(struct lock_owners *owners, const struct saved_view *view);

/* Forgets the owner in all handles of the file. Returns whether any of them had noted it. */
bool lock_owner_flushed(struct lock_owners *owners, const struct open_file *file, uint64_t owner);

/* Forgets the handle's owners until it finds one that has used no other handle of the file, and so
 * is to lose its locks. Returns false if none is left. */
bool lock_owner_take(struct lock_owners *owners, const struct handle *handle, uint64_t *owner);
