/* What shoald's trace of disk commands says about layout. A line of it is
 *
 *   NANOSECONDS R|W|F OFFSET LENGTH metadata|journal|data|atime|heartbeat
 *
 * Heartbeats and atime updates are left out here, as they are from the counts. */
#pragma once

#include <jansson.h>

#include "base/util.h"

enum trace_kind {
    TRACE_METADATA,
    TRACE_JOURNAL,
    TRACE_DATA,
    TRACE_KINDS
};

extern const char *const trace_kind_names[TRACE_KINDS];

enum {
    TRACE_POINTS = 2000 /* for a node's phase; more commands are thinned evenly */
};

/* Reads one node's trace, less its first `skip` commands. Adds to `model_seconds` the time that a
 * rotating disk would take over them, and appends [seconds, offset, kind] to `points`. Those are
 * the model's seconds too, which other work on the machine does not stretch. */
int trace_analyse(const char *text, uint64_t skip, double *model_seconds, json_t *points);
