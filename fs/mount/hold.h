/* Holding a mount's changes, which is each mount's part in a freeze (fs/admin/freeze.c).
 *
 * 1. A mount changes the volume only while it has the freeze lock. It takes the lock shared when it
 *    has mounted, and asks for it again as soon as it has lost it.
 * 2. Before a mount gives the lock up, it has the front end's mapped pages written back, holds all
 *    further changes, empties its journal, and flushes the disk. It is then *quiet*: it writes
 *    nothing but the slot table and the headers of empty journals.
 * 3. So whoever has the lock exclusively knows that every other mount is quiet, has parked, or has
 *    been recovered. That lasts until the holder gives the lock up, parks or is recovered itself.
 *
 * An operation that is held has let go of its other locks, so reading goes on. A mount that speaks
 * only lock protocol 1 knows none of this.
 */
#pragma once

#include "fs/state.h"

void hold_init(struct fs *fs);
void hold_destroy(struct fs *fs);

/* Has the freeze lock taken, and changes go on from then. Safe anywhere. */
void hold_end(struct fs *fs);

/* The first step of the freeze lock's demotion. */
int hold_await_demotion(struct txn *txn, enum lock_mode keep);

/* Takes the freeze lock exclusively, and keeps it until hold_unlock. */
int hold_lock(struct txn *txn);
void hold_unlock(struct fs *fs);

/* After hold_lock: makes this mount quiet too. */
int hold_await_quiet(struct txn *txn);

/* For an unmount. If the mount is quiet, returns true and keeps it so for good. */
bool hold_for_good(struct fs *fs);

/* Whether a mount has the freeze lock exclusively. If that is another mount, the volume is frozen,
 * or is about to be, or has just been. */
bool hold_find_locker(const struct fs *fs, uint32_t *node_id);
