/* The grace time of a parked mount (park.h), and its end.
 *
 * Each node counts the time from when it first read the mark. Any node may then free the slot, and
 * only after that remove the member with its file locks. Both need the mount lock, which keeps a
 * successor from taking the slot over meanwhile. */
#pragma once

#include "fs/mount/follow.h"

/* `reader` is free for whoever holds the mount lock. */
void grace_init(struct fs *fs, struct slot_reader *reader);
void grace_destroy(struct fs *fs);

/* Notes whose grace is over. A mount that has a slot then sees to them by itself. */
void grace_look_at_slots(struct fs *fs, const struct slot_table *table);

/* Asks for the mount lock at once, to end the grace of those that are noted or banned. */
void grace_end_now(struct fs *fs);

/* For a step to return that holds the mount lock and has since read the table with `reader`. Ends
 * the grace of those noted, and reads the table again if that changes it. The task's writes must be
 * durable, and its buffer must hold a block. */
int grace_end(struct task *task, task_step *next);

/* For parking: the error of a write that may yet land on a successor's entry, or 0. */
int grace_write_error(const struct fs *fs);

/* For unmounting. grace_close is not for within a run. */
void grace_close(struct fs *fs);
int grace_await_idle(struct txn *txn);
