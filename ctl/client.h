/* Asking a mount's daemon. */
#pragma once

#include <jansson.h>

#include "ctl/protocol.h"

/* Sends a command to the daemon of the mount that `path` is in. A failure to get an answer is
 * logged and returned. Otherwise `result` is the daemon's, and `answer` a new reference. */
int control_call(const char *path, enum control_command command, int *result, json_t **answer);

/* Prints it for a program. Logs a failure. */
int print_json(const json_t *value);
