#include "bench/engine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "bench/counts.h"
#include "bench/interrupt.h"
#include "bench/reported.h"
#include "bench/trace.h"
#include "bench/workloads.h"

#define REMOVE_ALL "rm -rf \"$WORK\"-*"

/* One pass of a workload's rounds, from formatting to checking. */
struct bench_run {
    struct testbed *testbed;
    const struct bench_tree *tree;
    const struct workload *workload;
    json_t *series;
    const char *variant;
    unsigned repeat, round;          /* round 0 is what comes before and after the rounds */
    bool mounted;                    /* perhaps only on some nodes, after a failure */
    bool bare;                       /* the phases work on the device, with nothing mounted */
    struct counts counts[MAX_NODES]; /* the latest reading */
};

static int parse_counts(struct bench_run *run)
{
    for (unsigned i = 0; i < run->testbed->active; i++) {
        const struct shell *node = &run->testbed->nodes[i];
        TRY(counts_parse(&run->counts[i], node->name, node->output));
    }
    return 0;
}

static int read_counts(struct bench_run *run)
{
    TRY(testbed_on_all(run->testbed, run->testbed->commands.stats, "reading statistics"));
    return parse_counts(run);
}

static void set_options(struct bench_run *run, const char *phase_options)
{
    struct testbed *testbed = run->testbed;
    char *given = join_options(testbed->options->mount_options, run->variant);
    char *all = join_options(phase_options && testbed->is_shoal ? phase_options : "", given);
    testbed_set_options(testbed, all);
    free(all);
    free(given);
}

static int mount_cold(struct bench_run *run, const struct phase *phase, json_t *figures)
{
    struct testbed *testbed = run->testbed;
    set_options(run, phase->options);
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

static int work(struct bench_run *run, const struct phase *phase, json_t *reported)
{
    struct testbed *testbed = run->testbed;
    if (!phase->only_node) {
        TRY(testbed_on_all(testbed, phase->script, phase->name));
        return reported_parse(testbed->nodes, testbed->active, reported);
    }
    unsigned index = (phase->only_node - 1) % testbed->active;
    TRY(testbed_on_node(testbed, index, phase->script, phase->name));
    return reported_parse(&testbed->nodes[index], 1, reported);
}

/* Takes the last reading, straight after the nodes have unmounted. */
static int note_unmounted(struct bench_run *run)
{
    TRY(run->testbed->is_shoal ? parse_counts(run) : read_counts(run));
    TRY(testbed_on_all(run->testbed, "! mountpoint \"$DIR\"", "seeing the mount gone"));
    run->mounted = false;
    return 0;
}

/* Only the first run's trace is plotted. */
static int record_trace(struct bench_run *run, const struct counts *before, json_t *figures)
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

/* Unless its script says otherwise, a phase handles a tree on each node that runs it. */
static void record_reported(const struct bench_run *run, const struct phase *phase,
                            json_t *reported, double seconds, json_t *figures)
{
    double files = run->workload->tree ? run->tree->files : 0;
    const char *key;
    json_t *value;

    files *= phase->only_node ? 1 : run->testbed->active;
    json_object_foreach (reported, key, value) {
        if (strcmp(key, "files") == 0)
            files = json_real_value(value);
        else
            figure_record(figures, key, json_real_value(value));
    }
    json_object_set_new(figures, "files", json_integer((json_int_t)files));
    if (files > 0)
        figure_record(figures, "files_per_second", files / seconds);

    double bare_rate =
        phase->against ? series_latest(run->series, phase->against, "bytes_per_second") : NAN;
    if (bare_rate > 0)
        figure_record(figures, "share_of_lun",
                      json_real_value(json_object_get(reported, "bytes_per_second")) / bare_rate);
}

static int measure(struct bench_run *run, const struct phase *phase, json_t *reported,
                   json_t *figures)
{
    struct testbed *testbed = run->testbed;
    if (!run->mounted)
        TRY(mount_cold(run, phase, json_object_get(figures, "mount")));
    struct counts before[MAX_NODES];
    memcpy(before, run->counts, sizeof(before));

    double start = seconds_now();
    TRY(work(run, phase, reported));
    double worked = seconds_now();
    if (!phase->stays_mounted)
        TRY(testbed_on_all(testbed, testbed->commands.unmount, "unmounting"));
    double end = seconds_now();
    TRY(phase->stays_mounted ? read_counts(run) : note_unmounted(run));

    figure_record(figures, "seconds", end - start);
    record_reported(run, phase, reported, end - start, figures);
    if (!phase->stays_mounted)
        figure_record(figures, "unmount_seconds", end - worked);
    counts_record(figures, before, run->counts, testbed->active);
    if (testbed->options->trace && !phase->untimed)
        TRY(record_trace(run, before, figures));
    return 0;
}

static int measure_bare(struct bench_run *run, const struct phase *phase, json_t *reported,
                        json_t *figures)
{
    struct testbed *testbed = run->testbed;
    TRY(testbed_on_host(testbed, testbed->commands.drop_cache, "emptying the target's cache"));
    double start = seconds_now();
    TRY(work(run, phase, reported));
    double seconds = seconds_now() - start;
    figure_record(figures, "seconds", seconds);
    record_reported(run, phase, reported, seconds, figures);
    return 0;
}

static void show_progress(const struct bench_run *run, const char *step, double start)
{
    const struct testbed *testbed = run->testbed;
    if (testbed->options->quiet)
        return;
    log_notice("%s, %u node%s, %s, run %u of %u: %s (%.1f s)", run->workload->name, testbed->active,
               testbed->active == 1 ? "" : "s", text_at(run->series, "variant"), run->repeat,
               testbed->options->repeats, step, seconds_now() - start);
}

static int run_phase(struct bench_run *run, const struct phase *phase)
{
    if (run->testbed->options->no_verify && strcmp(phase->name, "verify") == 0)
        return 0;
    TRY(interrupt_check());
    double start = seconds_now();
    json_t *figures = phase->untimed
                          ? json_pack("{s:{}}", "mount")
                          : json_incref(series_phase(run->series, phase->name, run->round));
    json_t *reported = json_object();
    int error = (run->bare ? measure_bare : measure)(run, phase, reported, figures);
    json_decref(reported);
    json_decref(figures);
    if (!error) {
        char step[64];
        snprintf(step, sizeof(step), "%s%s%.0u", phase->name, run->round ? " " : "", run->round);
        show_progress(run, step, start);
    }
    return error;
}

static int run_phases(struct bench_run *run, const struct phase *phases, unsigned round)
{
    run->round = round;
    testbed_set_number(run->testbed, "ROUND", round);
    for (const struct phase *phase = phases; phase && phase->name; phase++)
        TRY(run_phase(run, phase));
    return 0;
}

static int run_workload(struct bench_run *run)
{
    static const struct phase removal[] = {
        {"tidy", REMOVE_ALL, .only_node = 1, .untimed = true},
        {0},
    };
    const struct options *options = run->testbed->options;
    const struct workload *workload = run->workload;
    unsigned rounds = options->rounds ? options->rounds : workload->rounds;

    testbed_set_number(run->testbed, "ROUNDS", rounds);
    testbed_set_number(run->testbed, "TREE_FILES", run->tree->files);
    testbed_set_number(run->testbed, "TREE_BYTES", run->tree->bytes);
    TRY(run_phases(run, workload->before, 0));
    for (unsigned round = 1; round <= rounds; round++)
        TRY(run_phases(run, workload->each_round, round));
    TRY(run_phases(run, workload->after, 0));

    /* A workload that has only rounds removes its own files. */
    bool leaves_files = workload->before || workload->after;
    return leaves_files && !options->format ? run_phases(run, removal, 0) : 0;
}

/* After an interruption our files are removed; after a failure they are evidence. */
static void clean_up(struct bench_run *run, int cause)
{
    struct testbed *testbed = run->testbed;
    if (cause == -EINTR &&
        (run->mounted || !testbed_on_all(testbed, testbed->commands.mount, "mounting")))
        testbed_on_node(testbed, 0, REMOVE_ALL, "removing the trees");
    else
        log_notice("any trees named %s-* are left on the volume", testbed->id);

    char *script = xformat("mountpoint -q \"$DIR\" || exit 0\n%s", testbed->commands.unmount);
    testbed_on_all(testbed, script, "unmounting");
    free(script);
}

/* Only the benchmark's own command is known to format $DEVICE. The user's --mkfs may format a part
 * of it, or another device. */
static bool may_overwrite_device(const struct options *options)
{
    return options->format && !options->commands.format;
}

/* The device has just been formatted, and mkfs.shoal refuses one that any host is using. */
static int run_bare(struct bench_run *run)
{
    struct testbed *testbed = run->testbed;
    run->bare = true;
    int error = run_phases(run, run->workload->bare, 0);
    run->bare = false;
    TRY(testbed_on_node(testbed, 0, testbed->commands.format, "formatting"));
    return error;
}

static int run_once(struct bench_run *run, unsigned nodes)
{
    struct testbed *testbed = run->testbed;
    const struct options *options = testbed->options;
    uint64_t size = options->volume_bytes;
    testbed_configure(testbed, nodes);
    testbed_set_number(testbed, "SIZE", size ? size : run->workload->volume_bytes);
    testbed_set_number(testbed, "SCALE", options->scale ? options->scale : run->workload->scale);
    set_options(run, NULL);

    TRY(interrupt_check());
    TRY(testbed_on_node(testbed, 0, testbed->commands.format, "formatting"));
    if (run->workload->bare && may_overwrite_device(options))
        TRY(run_bare(run));
    int error = run_workload(run);
    if (error) {
        clean_up(run, error);
        return error;
    }
    double start = seconds_now();
    TRY(testbed_on_node(testbed, 0, testbed->commands.check, "checking the volume"));
    if (testbed->commands.check)
        show_progress(run, "the volume is clean", start);
    return 0;
}

static int compare_variants(struct bench_run *run, unsigned nodes, json_t *results)
{
    const struct options *options = run->testbed->options;
    json_t *series[MAX_CHOICES] = {0};
    for (unsigned i = 0; i < options->variant_count; i++)
        series[i] = results_add_series(results, run->workload, nodes, options->variants[i]);

    for (run->repeat = 1; run->repeat <= options->repeats; run->repeat++) {
        for (unsigned i = 0; i < options->variant_count; i++) {
            run->series = series[i];
            run->variant = options->variants[i];
            TRY(run_once(run, nodes));
        }
    }
    return 0;
}

int engine_run(struct testbed *testbed, const struct bench_tree *tree, json_t *results)
{
    const struct options *options = testbed->options;
    struct bench_run run = {.testbed = testbed, .tree = tree};
    if (options->variant_count > 1 && !options->format)
        log_warning("without --format, each variant inherits the layout that the last one left");
    for (unsigned i = 0; i < options->workload_count; i++) {
        run.workload = options->workloads[i];
        if (run.workload->bare && !may_overwrite_device(options))
            log_notice("%s leaves out the bare LUN, which needs --format without --mkfs",
                       run.workload->name);
        if (!options->node_count_count)
            TRY(compare_variants(&run, testbed->node_count, results));
        for (unsigned j = 0; j < options->node_count_count; j++)
            TRY(compare_variants(&run, options->node_counts[j], results));
    }
    return 0;
}
