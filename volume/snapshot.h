/* A volume that nobody has mounted, shown as it would be after every slot had been recovered, while
 * nothing is written to the disk. It is a device of its own, on which a read-only mount can run as
 * a cluster of one.
 *
 * 1. A read of a record that a journal holds goes to that journal. Only an index is in memory.
 * 2. The slot table and the mount intents are in memory, and start out free. Writes to them stay
 *    there, writes to a journal's header are dropped, and any other write fails.
 * 3. A mount writes its slot entry before it changes anything, and the entry never returns to what
 *    it was. So a read is answered only after a later read has found the disk's slot table
 *    unchanged. Once it has changed, every command fails.
 */
#pragma once

#include "volume/offline.h"

struct snapshot;

/* Refuses with -EBUSY if the volume is in use, which takes HEARTBEAT_TIMEOUT to rule out if a slot
 * is marked mounted. The index may take `budget` bytes. Logs the cause of a failure. */
int snapshot_open(struct offline *offline, const struct disk_super *super, uint64_t budget,
                  struct snapshot **opened);

/* Closing this device frees the snapshot. That comes after closing the fence and the disk. */
struct device *snapshot_device(struct snapshot *snapshot);

/* It does nothing, since no other mount can write to the snapshot's device. */
struct fence *snapshot_fence(struct snapshot *snapshot);
