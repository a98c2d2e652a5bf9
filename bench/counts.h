/* What a filesystem has cost so far, read from statistics in the form of `shoalctl stats --json`.
 */
#pragma once

#include <jansson.h>

#include "base/util.h"

enum counter {
    COUNT_COMMANDS,
    COUNT_READS,
    COUNT_WRITES,
    COUNT_FLUSHES,
    COUNT_BYTES_READ,
    COUNT_BYTES_WRITTEN,
    COUNT_SEEKS,
    COUNT_SEEK_BYTES,
    COUNT_HEARTBEAT_COMMANDS,
    COUNT_ATIME_COMMANDS,
    COUNT_LOCK_REQUESTS,
    COUNT_LOCK_REVOCATIONS,
    COUNT_LOCK_MESSAGES,
    COUNT_LOCK_HEARTBEATS,
    COUNT_FUSE_REQUESTS,
    COUNT_CACHE_HITS,
    COUNT_DAEMON_MICROSECONDS,
    COUNT_DAEMON_PEAK_BYTES,
    COUNTERS
};

struct counts {
    double of[COUNTERS]; /* NAN where the filesystem does not tell */
};

int counts_parse(struct counts *counts, const char *node_name, const char *text);

/* Records what all the nodes together spent between two readings, as figures of `owner`. For a
 * peak, it records the highest that any node has reached. */
void counts_record(json_t *owner, const struct counts *before, const struct counts *after,
                   unsigned nodes);
