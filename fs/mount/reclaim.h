/* The steps of mounting that concern parked mounts (park.h).
 *
 * A successor first publishes its open files. Under the mount lock it then looks for its
 * predecessor's mark, takes the file locks back, and only then takes the slot over. So the locks
 * are in the tables at every moment at which the disk does not vouch for them. */
#pragma once

#include "fs/mount/follow.h"

void reclaim_init(struct fs *fs);
void reclaim_destroy(struct fs *fs);

/* Before the mount lock is asked for. It waits until the predecessor is parked or recovered. */
int reclaim_open_files(struct task *task, task_step *next);

/* Under the mount lock: the predecessor's slot if it is parked, else -1. */
int reclaim_slot(const struct fs *fs, const struct slot_table *table);

/* Refuses the successor of a mount that an administrator has evicted. */
int reclaim_check_ban(const struct fs *fs, const struct slot_table *table);

int reclaim_file_locks(struct task *task, task_step *next); /* if there is such a slot */

/* With a slot, and without the mount lock. It waits until the predecessor is no member, and every
 * parked mount that the tables do not know has had a successor or the end of its grace. */
int reclaim_await_others(struct task *task, task_step *next);
bool reclaim_has_waited(const struct fs *fs); /* for such a mount */
