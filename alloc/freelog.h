/* The free log: freed blocks wait here until the checkpoint after their free.
 *
 * Until then a crash could bring their old owner back, the journal could hold an image of them,
 * and a write to them could be in flight. It also means that freeing needs no bitmap lock.
 *
 * A file gives up shared blocks in the same way. The entry keeps the file's reference, and the
 * blocks count as used until the drain finds that reference to be their last (see refcount.h).
 */
#pragma once

#include "alloc/alloc.h"

void freelog_init(struct allocator *alloc);

int space_free(struct txn *txn, struct run run);
int space_free_shared(struct txn *txn, struct run run);

/* Takes back one of those calls, or a part of it, that no commit holds yet. */
int space_unfree(struct txn *txn, struct run run, bool shared);

/* Waits until the log has so many entries to spare. The caller may then reserve them for
 * write-back, but must keep the reservations near to FREELOG_MOST_RESERVED or below. */
int freelog_provide(struct txn *txn, uint64_t entries);

enum {
    FREELOG_MOST_RESERVED = FREE_LOG_ENTRIES / 2
};

/* Adds to the reservations, or takes from them. This takes no part in rollback. */
static inline void freelog_reserve(struct allocator *alloc, int64_t entries)
{
    alloc->reserved_entries += entries;
}

/* Whether space_free would have to wait for a drain. */
int freelog_is_full(struct txn *txn, bool *full);

/* Moves a slot's settled entries to the global bitmap, in steps. */
int freelog_drain(struct txn *txn, unsigned slot);

/* To be called after each checkpoint: drains this slot's log in the background. */
void freelog_checkpointed(struct allocator *alloc);
