/* The free log: freed blocks wait here until the checkpoint after their free.
 *
 * Until then a crash could bring their old owner back, the journal could hold an image of them,
 * and a write to them could be in flight. It also means that freeing needs no bitmap lock.
 */
#pragma once

#include "alloc/alloc.h"

void freelog_init(struct allocator *alloc);

int space_free(struct txn *txn, struct run run);

/* Moves a slot's settled entries to the global bitmap, in steps. */
int freelog_drain(struct txn *txn, unsigned slot);

/* To be called after each checkpoint: drains this slot's log in the background. */
void freelog_checkpointed(struct allocator *alloc);
