#include "bench/results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

static json_t *number_value(double number)
{
    return number == floor(number) ? json_integer((json_int_t)number) : json_real(number);
}

json_t *results_new(const struct options *options, const struct bench_tree *tree)
{
    struct utsname system;
    uname(&system);
    json_t *host = json_pack("{s:o, s:i}", "kernel", json_text(system.release), "processors",
                             (int)sysconf(_SC_NPROCESSORS_ONLN));
    json_t *shape =
        !tree->name
            ? json_null()
            : json_pack("{s:o, s:I, s:I, s:I, s:I}", "name", json_text(tree->name), "files",
                        (json_int_t)tree->files, "directories", (json_int_t)tree->directories,
                        "others", (json_int_t)tree->others, "bytes", (json_int_t)tree->bytes);
    return json_pack("{s:s, s:o, s:o, s:o, s:i, s:b, s:b, s:[]}", "version", SHOAL_VERSION, "host",
                     host, "tree", shape, "options", json_text(options->mount_options), "repeats",
                     options->repeats, "formatted", options->format, "traced", options->trace,
                     "series");
}

json_t *results_add_series(json_t *results, const struct workload *workload, unsigned nodes,
                           const char *variant)
{
    json_t *series = json_pack("{s:s, s:s, s:i, s:o, s:[]}", "workload", workload->name, "tools",
                               workload->is_bulk ? "bulk" : "stock", "nodes", nodes, "variant",
                               json_text(*variant ? variant : "default"), "phases");
    json_array_append_new(json_object_get(results, "series"), series);
    return series;
}

static json_t *find_phase(const json_t *series, const char *name, unsigned round)
{
    json_t *phase;
    size_t i;
    json_array_foreach (json_object_get(series, "phases"), i, phase) {
        if (strcmp(text_at(phase, "name"), name) == 0 && number_at(phase, "round") == round)
            return phase;
    }
    return NULL;
}

json_t *series_phase(json_t *series, const char *name, unsigned round)
{
    json_t *phase = find_phase(series, name, round);
    if (!phase) {
        phase = json_pack("{s:s, s:i, s:{}}", "name", name, "round", round, "mount");
        json_array_append_new(json_object_get(series, "phases"), phase);
    }
    return phase;
}

void figure_record(json_t *owner, const char *key, double value)
{
    if (!json_object_get(owner, key))
        json_object_set_new(owner, key, json_pack("{s:[]}", "runs"));
    json_t *figure = json_object_get(owner, key), *runs = json_object_get(figure, "runs");
    json_array_append_new(runs, number_value(value));

    size_t count = json_array_size(runs);
    double *sorted = xalloc(count * sizeof(*sorted));
    for (size_t i = 0; i < count; i++) {
        double run = json_number_value(json_array_get(runs, i));
        size_t place = i;
        for (; place && sorted[place - 1] > run; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = run;
    }
    double median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
    json_object_set_new(figure, "median", number_value(median));
    json_object_set_new(figure, "min", number_value(sorted[0]));
    json_object_set_new(figure, "max", number_value(sorted[count - 1]));
    free(sorted);
}

double figure_get(const json_t *owner, const char *key, const char *which)
{
    json_t *value = json_object_get(json_object_get(owner, key), which);
    return value ? json_number_value(value) : NAN;
}

double series_latest(const json_t *series, const char *name, const char *key)
{
    json_t *runs = json_object_get(json_object_get(find_phase(series, name, 0), key), "runs");
    return runs ? json_number_value(json_array_get(runs, json_array_size(runs) - 1)) : NAN;
}

void results_drop_plots(json_t *results)
{
    json_t *series, *phase;
    size_t i, j;
    json_array_foreach (json_object_get(results, "series"), i, series) {
        json_array_foreach (json_object_get(series, "phases"), j, phase)
            json_object_del(phase, "plot");
    }
}
