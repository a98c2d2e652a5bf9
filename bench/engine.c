#include "bench/engine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "bench/counts.h"
#include "bench/interrupt.h"
#include "bench/trace.h"
#include "bench/workloads.h"

/* One pass of a workload's rounds, from formatting to checking. */
struct run {
    struct testbed *testbed;
    const struct tree *tree;
    const struct workload *workload;
    json_t *series;
    unsigned repeat, round;
    bool mounted;                    /* perhaps only on some nodes, after a failure */
    struct counts counts[MAX_NODES]; /* the latest reading */
};

static int parse_counts(struct run *run)
{
    for (unsigned i = 0; i < run->testbed->active; i++) {
        const struct shell *node = &run->testbed->nodes[i];
        TRY(counts_parse(&run->counts[i], node->name, node->output));
    }
    return 0;
}

static int read_counts(struct run *run)
{
    TRY(testbed_on_all(run->testbed, run->testbed->commands.stats, "reading statistics"));
    return parse_counts(run);
}

static int mount_cold(struct run *run, json_t *figures)
{
    struct testbed *testbed = run->testbed;
    TRY(testbed_on_host(testbed, testbed->commands.drop_cache, "emptying the target's cache"));
    TRY(testbed_on_all(testbed, "rm -f \"$TRACE\"", "removing the trace"));

    struct counts before[MAX_NODES] = {0};
    if (!testbed->is_shoal) {
        TRY(read_counts(run));
        memcpy(before, run->counts, sizeof(before));
    }
    double start = seconds_now();
    run->mounted = true;
    TRY(testbed_on_all(testbed, testbed->commands.mount, "mounting"));
    figure_record(figures, "seconds", seconds_now() - start);

    TRY(testbed_on_all(testbed, "mountpoint \"$DIR\"", "looking for the mount"));
    TRY(read_counts(run));
    counts_record(figures, before, run->counts, testbed->active);
    return 0;
}

static int work(struct run *run, const struct phase *phase)
{
    struct testbed *testbed = run->testbed;
    if (!phase->only_node)
        return testbed_on_all(testbed, phase->script, phase->name);
    return testbed_on_node(testbed, (phase->only_node - 1) % testbed->active, phase->script,
                           phase->name);
}

/* Takes the last reading, straight after the nodes have unmounted. */
static int note_unmounted(struct run *run)
{
    TRY(run->testbed->is_shoal ? parse_counts(run) : read_counts(run));
    TRY(testbed_on_all(run->testbed, "! mountpoint \"$DIR\"", "seeing the mount gone"));
    run->mounted = false;
    return 0;
}

/* The plot is the first run's. */
static int record_trace(struct run *run, const struct counts *before, json_t *figures)
{
    struct testbed *testbed = run->testbed;
    TRY(testbed_on_all(testbed, "cat \"$TRACE\"", "reading the trace"));
    json_t *points = json_array();
    double seconds = 0;
    int error = 0;
    for (unsigned i = 0; i < testbed->active && !error; i++) {
        uint64_t skip = (uint64_t)fmax(before[i].of[COUNT_COMMANDS], 0);
        error = trace_analyse(testbed->nodes[i].output, skip, &seconds, points);
    }
    figure_record(figures, "model_seconds", seconds);
    if (run->repeat == 1)
        json_object_set(figures, "plot", points);
    json_decref(points);
    return error;
}

static int measure(struct run *run, const struct phase *phase, json_t *figures)
{
    struct testbed *testbed = run->testbed;
    if (!run->mounted)
        TRY(mount_cold(run, json_object_get(figures, "mount")));
    struct counts before[MAX_NODES];
    memcpy(before, run->counts, sizeof(before));

    double start = seconds_now();
    TRY(work(run, phase));
    double worked = seconds_now();
    if (!phase->stays_mounted)
        TRY(testbed_on_all(testbed, testbed->commands.unmount, "unmounting"));
    double end = seconds_now();
    TRY(phase->stays_mounted ? read_counts(run) : note_unmounted(run));

    uint64_t files = run->tree->files * (phase->only_node ? 1 : testbed->active);
    json_object_set_new(figures, "files", json_integer((json_int_t)files));
    figure_record(figures, "seconds", end - start);
    figure_record(figures, "files_per_second", files / (end - start));
    if (!phase->stays_mounted)
        figure_record(figures, "unmount_seconds", end - worked);
    counts_record(figures, before, run->counts, testbed->active);
    if (testbed->options->trace && !phase->stays_mounted && !phase->untimed)
        TRY(record_trace(run, before, figures));
    return 0;
}

static void show_progress(const struct run *run, const char *step, double start)
{
    const struct testbed *testbed = run->testbed;
    if (testbed->options->quiet)
        return;
    log_notice("%s, %u node%s, %s, run %u of %u: %s (%.1f s)", run->workload->name, testbed->active,
               testbed->active == 1 ? "" : "s", text_at(run->series, "variant"), run->repeat,
               testbed->options->repeats, step, seconds_now() - start);
}

static int run_phase(struct run *run, const struct phase *phase)
{
    TRY(interrupt_check());
    double start = seconds_now();
    json_t *figures = phase->untimed
                          ? json_pack("{s:{}}", "mount")
                          : json_incref(series_phase(run->series, phase->name, run->round));
    int error = measure(run, phase, figures);
    json_decref(figures);
    if (!error) {
        char step[64];
        snprintf(step, sizeof(step), "%s %u", phase->name, run->round);
        show_progress(run, step, start);
    }
    return error;
}

static int run_rounds(struct run *run)
{
    unsigned rounds = run->testbed->options->rounds;
    for (run->round = 1; run->round <= (rounds ? rounds : run->workload->rounds); run->round++) {
        for (const struct phase *phase = run->workload->phases; phase->name; phase++)
            TRY(run_phase(run, phase));
    }
    return 0;
}

/* After an interruption our files are removed; after a failure they are evidence. */
static void tidy_up(struct run *run, int cause)
{
    struct testbed *testbed = run->testbed;
    if (cause == -EINTR &&
        (run->mounted || !testbed_on_all(testbed, testbed->commands.mount, "mounting")))
        testbed_on_node(testbed, 0, "rm -rf \"$WORK\"-*", "removing the trees");
    else
        log_notice("any trees named %s-* are left on the volume", testbed->id);

    char *script = xformat("mountpoint -q \"$DIR\" || exit 0\n%s", testbed->commands.unmount);
    testbed_on_all(testbed, script, "unmounting");
    free(script);
}

static int run_once(struct run *run, const char *variant, unsigned nodes)
{
    struct testbed *testbed = run->testbed;
    char *mount_options = join_options(testbed->options->mount_options, variant);
    testbed_configure(testbed, nodes, mount_options);
    free(mount_options);

    TRY(interrupt_check());
    TRY(testbed_on_node(testbed, 0, testbed->commands.format, "formatting"));
    int error = run_rounds(run);
    if (error) {
        tidy_up(run, error);
        return error;
    }
    double start = seconds_now();
    TRY(testbed_on_node(testbed, 0, testbed->commands.check, "checking the volume"));
    if (testbed->commands.check)
        show_progress(run, "the volume is clean", start);
    return 0;
}

static int compare_variants(struct run *run, unsigned nodes, json_t *results)
{
    const struct options *options = run->testbed->options;
    json_t *series[MAX_CHOICES] = {0};
    for (unsigned i = 0; i < options->variant_count; i++)
        series[i] = results_add_series(results, run->workload->name, nodes, options->variants[i]);

    for (run->repeat = 1; run->repeat <= options->repeats; run->repeat++) {
        for (unsigned i = 0; i < options->variant_count; i++) {
            run->series = series[i];
            TRY(run_once(run, options->variants[i], nodes));
        }
    }
    return 0;
}

int engine_run(struct testbed *testbed, const struct tree *tree, json_t *results)
{
    const struct options *options = testbed->options;
    struct run run = {.testbed = testbed, .tree = tree};
    if (options->variant_count > 1 && !options->format)
        log_warning("without --format, each variant inherits the layout that the last one left");
    for (unsigned i = 0; i < options->workload_count; i++) {
        run.workload = options->workloads[i];
        if (!options->node_count_count)
            TRY(compare_variants(&run, testbed->node_count, results));
        for (unsigned j = 0; j < options->node_count_count; j++)
            TRY(compare_variants(&run, options->node_counts[j], results));
    }
    return 0;
}
