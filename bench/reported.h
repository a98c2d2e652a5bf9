/* Figures that a phase's script finds out for itself, and prints as lines of
 *
 *   figure NAME NUMBER
 *
 * reported.c lists the names, and how the values of several lines and nodes make one. */
#pragma once

#include <jansson.h>

#include "bench/shell.h"

/* Adds to `values` a number for each name that the shells' last output has. */
int reported_parse(const struct shell *shells, size_t count, json_t *values);
