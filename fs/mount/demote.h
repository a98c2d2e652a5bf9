/* Demoting sub-locks that another node wants: have the front end drop its copies, let direct I/O
 * end, write back their data, wait for a checkpoint, drop our own copies, and tell the lock
 * manager.
 *
 * None of this asks for a lock or for space, so it cannot take part in a deadlock. If a step
 * fails, the mount stops and keeps the lock until it has been fenced and replayed.
 */
#pragma once

#include "fs/state.h"

void demotions_init(struct fs *fs);
void demotions_destroy(struct fs *fs);

/* The lock manager's event. */
void demote_begin(void *context, struct lock *lock, const struct lock_set *sublocks,
                  enum lock_mode keep);
int demotions_await_idle(struct txn *txn);

/* Takes LOCK_MOUNT for a task, and puts off its demotion until the release. Nothing that can fail
 * may follow in the same step. */
int mount_lock_take(struct txn *txn);
void mount_lock_release(struct fs *fs);
