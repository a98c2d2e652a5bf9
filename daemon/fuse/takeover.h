/* Passing the FUSE connection from one process to the next.
 *
 * A successor needs only the connection's descriptor and the saved state (daemon/saved/state.h), so
 * a daemon that has crashed can have one too. A daemon that is restarted first makes sure that the
 * successor will find nothing to report or to wait for:
 *
 * 1. It goes on serving, but lets the kernel cache nothing, until all that was cached has expired.
 * 2. It drains: it holds new requests, finishes the others, and has the kernel's pages dropped.
 * 3. It stops reading from the kernel, and parks the volume.
 */
#pragma once

#include "daemon/fuse/front.h"
#include "daemon/saved/state.h"

/* ---- For a daemon that is restarted */

/* Returns for how long the kernel may go on caching. */
uint64_t front_stop_caching(struct front *front);

/* Call after each step from then on. Does a slice of the work, and returns whether it is over. */
bool front_flush_caches(struct front *front);

/* Likewise. Once this has returned true, the front reads no more requests. */
bool front_drain(struct front *front);

/* Serves as usual again after front_drain. With `caching`, it undoes front_stop_caching too. */
void front_go_on(struct front *front, bool caching);

/* ---- For a successor */

/* In place of front_connect, and with no volume bound. Takes `fd` over. Logs the cause of a
 * failure. `caching_for` is set to how long the kernel may still cache names that we do not know.
 */
int front_take_over(struct front *front, int fd, const struct saved_view *view,
                    uint64_t *caching_for);
