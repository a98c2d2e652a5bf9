/* Mounting the volume: for the first time, and again after it has gone. */
#pragma once

#include "daemon/life/daemon.h"

/* Tries for as long as the option wait= says. Logs the cause of a failure. */
int daemon_join(struct daemon *daemon);

/* For a volume that is VOLUME_AWAY: begins after `delay`, and tries until the volume is mounted,
 * must stay out, or is no longer wanted. In those two cases the daemon is concluded. */
void daemon_rejoin(struct daemon *daemon, uint64_t delay);
