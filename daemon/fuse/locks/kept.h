/* The file locks that the cluster keeps for a volume that has parked, in the saved state. */
#pragma once

#include "daemon/fuse/locks/sqlite.h"
#include "fs/park.h"

void kept_locks_save(struct saved_state *saved, struct dlm *dlm);

/* To be freed. */
struct fs_held_lock *kept_locks_list(const struct saved_state *saved, size_t *count);

/* After the handles and the lock owners. Logs what is wrong. */
int kept_locks_inherit(struct wal_locks *wal_locks, const struct saved_view *view);
