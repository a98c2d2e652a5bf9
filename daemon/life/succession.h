/* One daemon in place of another: after `shoalctl restart`, or after a death. */
#pragma once

#include "daemon/life/daemon.h"

/* Carries out the call in `calls.restart`. Returns only if this daemon has to go on, perhaps with
 * its volume VOLUME_AWAY. */
void daemon_restart(struct daemon *daemon);

/* For a successor, before anything else: reads what it needs of the saved state to start. */
int daemon_read_inheritance(struct daemon *daemon);

/* Takes the connection over, once the predecessor says so. The volume is then VOLUME_AWAY, or has
 * been concluded. `delay` is set to what daemon_rejoin has to be given. */
int daemon_take_over(struct daemon *daemon, uint64_t *delay);
