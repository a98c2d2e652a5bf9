/* The results as one self-contained HTML page, without scripts: for each workload and number of
 * nodes, bar charts of the phases, the tables, and each phase's seek plot, variant beside variant.
 */
#pragma once

#include <jansson.h>
#include <stdio.h>

void report_print(FILE *out, const json_t *results);
