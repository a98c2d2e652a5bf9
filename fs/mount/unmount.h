/* Unmounting: put everything on disk, free the slot, leave the cluster, unregister from the fence.
 * A crash at any point is recovered like any other. */
#pragma once

#include "fs/state.h"

void unmount_init(struct fs *fs);
void unmount_destroy(struct fs *fs);

/* Has an unmount that is under way skip the cleaning up, which needs locks. */
void unmount_without_cluster(struct fs *fs);

/* For a mount that fails before it has a slot. Both clean up and then report `refusal`.
 * depart leaves the cluster in good order; depart_at_once is for a mount that is not a member. */
void depart(struct fs *fs, int refusal);
void depart_at_once(struct fs *fs, int refusal);

/* Likewise for a mount that owns its journal, and has changed nothing yet. */
void depart_from_slot(struct fs *fs, int refusal);

/* The lock manager's `left`. */
void depart_left(void *context);

/* The mount has become quiet (hold.h), so an unmount must stop waiting for changes to be made. */
void unmount_review(struct fs *fs);
