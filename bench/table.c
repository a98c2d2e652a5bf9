#include "bench/table.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

const struct column columns[] = {
    {"seconds", "seconds", 1, 2, false},
    {"range", "seconds", 1, 2, true},
    {"files/s", "files_per_second", 1, 0, false},
    {"commands", "commands", 1, 0, false},
    {"MiB read", "bytes_read", MIB, 1, false},
    {"MiB written", "bytes_written", MIB, 1, false},
    {"seeks", "seeks", 1, 0, false},
    {"lock requests", "lock_requests", 1, 0, false},
    {"messages", "lock_messages", 1, 0, false},
    {"FUSE requests", "fuse_requests", 1, 0, false},
    {"GiB sought", "seek_bytes", GIB, 1, false},
    {"modelled disk s", "model_seconds", 1, 2, false},
    {"daemon CPU s", "daemon_microseconds", 1e6, 2, false},
    {"daemon MiB", "daemon_peak_bytes", MIB, 0, false},
    {"groups", "groups", 1, 0, false},
    {"groups/dir", "directory_groups", 1, 2, false},
    {"MiB/s", "bytes_per_second", MIB, 0, false},
    {"requests/s", "requests_per_second", 1, 0, false},
    {"of the LUN", "share_of_lun", 1, 2, false},
    {"% full", "percent_full", 1, 2, false},
    {"file MiB", "file_bytes", MIB, 1, false},
    {"MiB an extent", "extent_bytes", MIB, 1, false},
    {"slowest write s", "slowest_write_seconds", 1, 3, false},
    {0},
};

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

struct cell phase_label(const json_t *phase)
{
    struct cell cell;
    uint64_t round = number_at(phase, "round");
    snprintf(cell.text, sizeof(cell.text), "%s%s%.0" PRIu64, text_at(phase, "name"),
             round ? " " : "", round);
    return cell;
}

struct cell column_cell(const struct column *column, const json_t *phase)
{
    struct cell cell = {"-"};
    double median = figure_get(phase, column->figure, "median") / column->unit;
    if (isnan(median))
        return cell;
    if (column->is_range)
        snprintf(cell.text, sizeof(cell.text), "%.*f-%.*f", column->decimals,
                 figure_get(phase, column->figure, "min") / column->unit, column->decimals,
                 figure_get(phase, column->figure, "max") / column->unit);
    else
        snprintf(cell.text, sizeof(cell.text), "%.*f", column->decimals, median);
    return cell;
}

bool column_applies(const struct column *column, const json_t *series)
{
    json_t *phase;
    size_t i;
    json_array_foreach (json_object_get(series, "phases"), i, phase) {
        json_t *runs = json_object_get(json_object_get(phase, column->figure), "runs");
        if (json_array_size(runs) > (column->is_range ? 1 : 0))
            return true;
    }
    return false;
}

static char *describe_tree(const json_t *tree)
{
    if (json_is_null(tree))
        return xstrdup("No tree.");
    return xformat("Tree: %s; %" PRIu64 " files, %" PRIu64 " directories, %s.",
                   text_at(tree, "name"), number_at(tree, "files"), number_at(tree, "directories"),
                   size_text(number_at(tree, "bytes")).text);
}

char *describe_results(const json_t *results)
{
    char *tree = describe_tree(json_object_get(results, "tree"));
    const char *options = text_at(results, "options");
    uint64_t repeats = number_at(results, "repeats");
    char *text =
        xformat("%s%s%s%s\n"
                "Medians of %" PRIu64 " run%s, %s. Counts are sums over the nodes.\n"
                "A phase includes its unmount but not its mount.",
                tree, *options ? " Mount options: " : "", options, *options ? "." : "", repeats,
                plural(repeats),
                json_is_true(json_object_get(results, "formatted")) ? "each on a new volume"
                                                                    : "on the volume as it was");
    free(tree);
    return text;
}

char *describe_series(const json_t *series)
{
    uint64_t nodes = number_at(series, "nodes");
    bool is_bulk = !strcmp(text_at(series, "tools"), "bulk");
    return xformat("%s on %" PRIu64 " node%s, with %s", text_at(series, "workload"), nodes,
                   plural(nodes), is_bulk ? "shoalctl's bulk commands" : "stock tools");
}

static int column_width(const struct column *column, const json_t *phases)
{
    size_t width = strlen(column->heading), i;
    json_t *phase;
    json_array_foreach (phases, i, phase) {
        size_t length = strlen(column_cell(column, phase).text);
        width = MAX(width, length);
    }
    return (int)width;
}

static int label_width(const json_t *phases)
{
    size_t width = strlen("(mount)"), i;
    json_t *phase;
    json_array_foreach (phases, i, phase) {
        size_t length = strlen(phase_label(phase).text);
        width = MAX(width, length);
    }
    return (int)width;
}

/* Prints the headings if `figures` is NULL. */
static void print_row(FILE *out, const json_t *series, const char *label, const json_t *figures)
{
    fprintf(out, "%-*s", label_width(json_object_get(series, "phases")), label);
    for (const struct column *column = columns; column->heading; column++) {
        if (column_applies(column, series))
            fprintf(out, "  %*s", column_width(column, json_object_get(series, "phases")),
                    figures ? column_cell(column, figures).text : column->heading);
    }
    fputc('\n', out);
}

static void print_series(FILE *out, const json_t *series)
{
    char *title = describe_series(series);
    fprintf(out, "\n%s, %s\n", title, text_at(series, "variant"));
    free(title);

    json_t *phases = json_object_get(series, "phases"), *phase;
    size_t i;
    print_row(out, series, "phase", NULL);
    json_array_foreach (phases, i, phase)
        print_row(out, series, phase_label(phase).text, phase);
    json_array_foreach (phases, i, phase) {
        const json_t *mount = json_object_get(phase, "mount");
        if (json_object_size(mount)) {
            print_row(out, series, "(mount)", mount);
            break;
        }
    }
}

void table_print(FILE *out, const json_t *results)
{
    char *description = describe_results(results);
    fprintf(out, "%s\n", description);
    free(description);

    json_t *series;
    size_t i;
    json_array_foreach (json_object_get(results, "series"), i, series)
        print_series(out, series);
}
