/* Seek plots: where on the disk each command of a phase went, over the modelled time. */
#pragma once

#include <jansson.h>
#include <stdio.h>

struct plot {
    const char *title; /* as text_escape gives it */
    const json_t *phase;
};

/* One picture, complete in itself, of plots that share their axes. Nothing if all are empty. */
void plots_print(FILE *out, const struct plot *plots, size_t count);

/* From Okabe and Ito's, which the colour-blind can tell apart. */
const char *plot_colour(size_t index);
