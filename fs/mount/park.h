/* Parking: ending a mount without the cluster's help, so that it needs no fence and loses nothing.
 * fs/park.h has the front end's side.
 *
 * A mount parks when it loses corosync, when it learns that it has been evicted, when another
 * mount's slot entry asks it to, or for fs_park. It stops serving, writes everything back, empties
 * its journal, and marks its slot entry parked. A coordinator that is about to fence a member first
 * asks it to park, and waits a little if the member's heartbeat goes on (recovery.h). A later mount
 * on the node takes the slot over (reclaim.h), or else the grace time ends it (grace.h).
 *
 * 1. A slot is marked parked only when its journal is empty, no write of its mount is under way or
 *    will follow, and nothing answers from that mount's caches. So the mark is as good as a fence,
 *    a replay and an expired lease.
 * 2. While the mark is on the disk, no node is granted a file lock that conflicts with the parked
 *    mount's, and none frees a file that it had open. If the lock tables know the mount, they keep
 *    those locks (dlm/parking.h). If they do not, as after a restart of corosync on all nodes, no
 *    mount gets as far as serving.
 * 3. So whoever finds the mark under the mount lock knows that nothing has been lost. A mount that
 *    disregards a parked one frees its slot first, as those of release 0.1.0 do too.
 *
 * An unmount that the cluster does not answer takes the same steps, and frees its slot instead.
 */
#pragma once

#include "fs/mount/follow.h"

void parking_init(struct fs *fs);
void parking_destroy(struct fs *fs);

/* Whether the mount parks when it loses the cluster. */
bool park_is_enabled(const struct fs *fs);

/* For a mount that owns its journal. Not within a run. */
void park_unasked(struct fs *fs);
void park_to_unmount(struct fs *fs);

bool park_has_begun(const struct fs *fs);
bool park_keeps_slot(const struct fs *fs);

/* Whether the lease is running out, so that another node may be about to evict this one. */
bool park_may_be_asked(struct fs *fs);

/* Parks soon if another mount asks for that. `asking` has the slots that this mount is asking. */
void park_look_at_slots(struct fs *fs, const struct slot_table *table, const uint8_t *asking);
