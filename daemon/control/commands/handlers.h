/* The daemon's side of shoalctl's commands. The table in handlers.c says who may call each, and
 * when. */
#pragma once

#include "daemon/control/call.h"

typedef void call_handler(struct call *call);

call_handler handle_defrag, handle_evict, handle_fence, handle_freeze, handle_locks, handle_quota,
    handle_quotas, handle_remount, handle_restart, handle_scrub, handle_stats, handle_status,
    handle_thaw, handle_top, handle_trim, handle_tune;

/* Starts a call for the client, which fails at once if the command may not run now. */
void handlers_dispatch(struct calls *calls, struct call_client *client, const char *command,
                       json_t *arguments);

/* Once the volume is mounted: replies to the other nodes' `shoalctl locks`. */
void locks_serve_peers(struct volume *volume);
