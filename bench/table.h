/* The results as a table, and the wording that the report shares with it. */
#pragma once

#include <stdio.h>

#include "bench/results.h"

struct column {
    const char *heading, *figure;
    double unit;
    int decimals;
    bool is_range;
};

extern const struct column columns[]; /* ends with a null heading */

struct cell {
    char text[48];
};

struct cell phase_label(const json_t *phase);
struct cell column_cell(const struct column *column, const json_t *phase);

/* Whether any phase of the series has the column's figure. */
bool column_applies(const struct column *column, const json_t *series);

/* Each to be freed. */
char *describe_results(const json_t *results);
char *describe_series(const json_t *series);

void table_print(FILE *out, const json_t *results);
