/* A sample of a mount's counters and latencies, as daemon/control/commands/stats.c gives it. */
#pragma once

#include <jansson.h>

#include "base/histogram.h"
#include "tools/shoalctl/health.h"

/* Logs a failure. */
int sample_take(const char *path, json_t **sample);

/* Empty if there has been no such operation. */
struct histogram sample_latency(const json_t *sample, const char *operation);

/* Prints the health and its sample in Prometheus's text format, labelled with the mount. */
void sample_export(const struct health *health, const char *mount);
