/* The daemon's log, through libqb. */
#pragma once

#include "base/util.h"

/* Sends log lines to the file, or to syslog if that is NULL, and for now to stderr too,
 * except for those of level LOG_INFO. */
int logging_start(const char *file);

/* Stops copying log lines to stderr. */
void logging_detach(void);

/* While this is on, a line is left out if it is among the last few. For work that is retried. */
void logging_skip_repeats(bool skip);

void logging_stop(void);
