/* The FUSE connection outlives the volume under it.
 *
 * A mount of the volume may end at any time, by parking or by failing (fs/park.h), and a new one
 * then takes its place under the same front. A successor process (takeover.h) starts out as a front
 * whose volume has just gone, so a fence, a crash and a restart all come back by this one way.
 *
 * 1. While the volume is away, the kernel caches nothing and no request is answered from memory.
 *    Requests are held, in order, and their callers can be killed.
 * 2. An operation that the volume's end cuts short is held too. After parking it goes on where it
 *    was. After a failure it runs again only if it had changed nothing, and otherwise gives EIO.
 * 3. Parking loses nothing. What a failure has lost is reported as request/changes.h says. File
 *    locks are lost unless the volume parked and the next mount has resumed.
 * 4. Other nodes may have changed anything meanwhile, so every name and page is revalidated, and a
 *    mapped page that the kernel writes back too late is refused.
 */
#pragma once

#include "daemon/fuse/front.h"
#include "daemon/saved/state.h"

/* As in struct fs_events. */
bool front_may_park(struct front *front);

/* Call from the `parked` event of the volume that is bound. */
void front_park(struct front *front);

/* Fills in all but the incarnation. Both arrays are to be freed. */
void front_describe_predecessor(struct front *front, struct fs_predecessor *predecessor);

/* The file locks of a volume that had parked are not coming back. */
void front_lose_locks(struct front *front);

/* Ends every wait for the volume with an error, as an unmount must when the cluster is gone. */
void front_abandon_waits(struct front *front);

/* Ends with EIO the requests that are being held. */
void front_fail_held(struct front *front);

struct saved_state *front_saved_state(struct front *front);

/* Visits the latest losses, oldest first. `path` may be NULL. Returns how many there have been. */
uint64_t front_losses(struct front *front,
                      void (*visit)(uint64_t ino, const char *path, const char *what, int64_t time,
                                    void *context),
                      void *context);
