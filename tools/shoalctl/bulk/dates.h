/* Times as people type them. */
#pragma once

#include <time.h>

/* Takes an age ("90m", "3 days ago"), seconds since 1970, a file's path that starts with "/" or
 * ".", or anything that date(1) understands. Logs why it cannot, and refuses the future. */
int parse_past_time(const char *text, struct timespec *time);
