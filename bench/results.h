/* The results are one JSON document, which docs/measuring.md describes. The table and the report
 * are drawn from it, so users' text is made valid once, on its way in. */
#pragma once

#include "bench/tree.h"
#include "bench/workloads.h"
#include "control/values.h"

json_t *results_new(const struct options *options, const struct bench_tree *tree);

/* A series is a workload on some number of nodes with one set of mount options. */
json_t *results_add_series(json_t *results, const struct workload *workload, unsigned nodes,
                           const char *variant);

/* Finds the phase, or adds it. One that is not part of a round has round 0. */
json_t *series_phase(json_t *series, const char *name, unsigned round);

/* Adds a run's value to a figure of `owner`, and updates its median, min and max. */
void figure_record(json_t *owner, const char *key, double value);

/* `which` is "median", "min" or "max". NAN if there is no such figure. */
double figure_get(const json_t *owner, const char *key, const char *which);

/* The latest run's value of a figure of the phase of that name and round 0, or NAN. */
double series_latest(const json_t *series, const char *name, const char *key);

/* The plots' points are for the report only. */
void results_drop_plots(json_t *results);
