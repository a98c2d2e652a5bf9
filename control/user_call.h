/* The client's end of the channel that any user may use (protocol.h). */
#pragma once

#include <jansson.h>

#include "control/mounts.h"

/* Sets `last` to the call's last line. Logs nothing. */
int user_call(const struct place *place, const char *command, int timeout_ms, json_t **last);
