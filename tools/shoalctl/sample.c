#include "tools/shoalctl/sample.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/shoalctl/command.h"

int sample_take(const char *path, json_t **sample)
{
    return control_ask(&(struct question){.path = path, .command = "top"}, sample);
}

struct histogram sample_latency(const json_t *sample, const char *operation)
{
    const json_t *latency = json_object_get(json_object_get(sample, "latencies"), operation);
    struct histogram histogram = {.total = number_at(latency, "total")};

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++)
        histogram.counts[i] =
            json_integer_value(json_array_get(json_object_get(latency, "counts"), i));
    return histogram;
}

/* ---- Prometheus */

enum {
    EXPORTED_STRIDE = 2 * HISTOGRAM_STEPS /* limits of 4, 16, 64 microseconds and so on */
};

/* Dashboards depend on these names, so each is written out and none is derived from a key. */
static const struct metric {
    const char *section, *key;
    const char *name; /* a counter's ends in _total */
    const char *help;
    double unit; /* 0 is 1 */
} metrics[] = {
    {"disk", "reads", "disk_reads_total", "Read commands", 0},
    {"disk", "writes", "disk_writes_total", "Write commands", 0},
    {"disk", "flushes", "disk_flushes_total", "Flush commands", 0},
    {"disk", "bytes_read", "disk_read_bytes_total", "Bytes read from the disk", 0},
    {"disk", "bytes_written", "disk_written_bytes_total", "Bytes written to the disk", 0},
    {"disk", "seeks", "disk_seeks_total", "Commands that did not follow on from the last", 0},
    {"locks", "requests", "lock_requests_total", "Cluster locks asked for", 0},
    {"locks", "revocations", "lock_revocations_total", "Locks given up to another node", 0},
    {"locks", "waits", "lock_waits_total", "Requests that waited for another node", 0},
    {"locks", "wait_microseconds", "lock_wait_seconds_total", "Time spent in those", 1e-6},
    {"locks", "messages_sent", "lock_messages_sent_total", "Messages to the cluster", 0},
    {"locks", "messages_received", "lock_messages_received_total", "Messages from it", 0},
    {"locks", "cached", "locks_held", "Cluster locks held", 0},
    {"locks", "members", "members", "Nodes that have the volume mounted", 0},
    {"cache", "metadata_bytes", "cache_metadata_bytes", "Metadata in the daemon's cache", 0},
    {"cache", "data_bytes", "cache_data_bytes", "File data in the daemon's cache", 0},
    {"cache", "dirty_data_bytes", "cache_dirty_data_bytes", "File data not yet written", 0},
    {"cache", "hits", "cache_hits_total", "Metadata found in the cache", 0},
    {"cache", "misses", "cache_misses_total", "Metadata that had to be read", 0},
    {"cache", "evictions", "cache_evictions_total", "Evictions of metadata", 0},
    {"cache", "commits", "journal_commits_total", "Commits of the journal", 0},
    {"cache", "checkpoints", "journal_checkpoints_total", "Checkpoints of the journal", 0},
    {"cache", "kernel_inodes", "kernel_inodes", "Inodes that the kernel knows", 0},
    {"health", "damage", "damage_total", "Times that a damaged record was found", 0},
    {"health", "shortages", "space_shortages_total", "Calls that failed for lack of space", 0},
};

/* `text` is as text_escape gives it. */
static char *make_label(const char *name, const char *text)
{
    char *label = xalloc(strlen(name) + 2 * strlen(text) + sizeof("=\"\""));
    char *end = stpcpy(stpcpy(label, name), "=\"");

    for (const char *next = text; *next; *end++ = *next++)
        if (*next == '\\' || *next == '"')
            *end++ = '\\';
    *end = '"';
    return label;
}

static void print_header(const char *name, const char *type, const char *help)
{
    printf("# HELP shoal_%s %s.\n# TYPE shoal_%s %s\n", name, help, name, type);
}

static void export_latency(const struct histogram *histogram, const char *labels)
{
    const char *name = "shoal_operation_duration_seconds";
    uint64_t count = 0;

    for (unsigned i = 0; i < HISTOGRAM_BUCKETS; i++) {
        count += histogram->counts[i];
        if (i == HISTOGRAM_BUCKETS - 1)
            printf("%s_bucket{%s,le=\"+Inf\"} %" PRIu64 "\n", name, labels, count);
        else if (i % EXPORTED_STRIDE == HISTOGRAM_STEPS - 1)
            printf("%s_bucket{%s,le=\"%.9g\"} %" PRIu64 "\n", name, labels,
                   (double)histogram_limit(i) / SECOND, count);
    }
    printf("%s_sum{%s} %.9f\n", name, labels, (double)histogram->total / SECOND);
    printf("%s_count{%s} %" PRIu64 "\n", name, labels, count);
}

static void export_figure(const char *name, const char *help, const char *label, double value)
{
    print_header(name, strstr(name, "_total") ? "counter" : "gauge", help);
    printf("shoal_%s{%s} %.16g\n", name, label, value);
}

static void export_counts(const json_t *sample, const char *label)
{
    const json_t *stats = json_object_get(sample, "stats");
    const json_t *oldest = json_array_get(json_object_get(sample, "running"), 0);
    const char *operation;
    json_t *unused;

    for (const struct metric *metric = metrics; metric < metrics + ARRAY_SIZE(metrics); metric++) {
        double value = (double)number_at(json_object_get(stats, metric->section), metric->key);
        export_figure(metric->name, metric->help, label,
                      metric->unit ? value * metric->unit : value);
    }
    print_header("oldest_operation_seconds", "gauge", "Age of the oldest request under way");
    printf("shoal_oldest_operation_seconds{%s} %.6f\n", label, seconds_at(oldest));

    print_header("operation_duration_seconds", "histogram", "Time that the daemon took to answer");
    json_object_foreach (json_object_get(sample, "latencies"), operation, unused) {
        struct histogram histogram = sample_latency(sample, operation);
        char *labels = xformat("%s,operation=\"%s\"", label, operation);
        export_latency(&histogram, labels);
        free(labels);
    }
}

/* `states` ends with NULL. */
static void export_states(const struct health *health, const char *name, const char *help,
                          const char *list, const char *const *states, const char *label)
{
    print_header(name, "gauge", help);
    for (; *states; states++)
        printf("shoal_%s{%s,state=\"%s\"} %u\n", name, label, *states,
               health_count(health, list, *states));
}

static void export_status(const struct health *health, const char *label)
{
    static const char *const node_states[] = {"mounting",    "mounted",    "unmounting",
                                              "parked",      "stalled",    "silent",
                                              "unreachable", "recovering", NULL};
    static const char *const path_states[] = {"registered", "unregistered", "down", NULL};
    const json_t *status = health->status, *recovery = json_object_get(status, "recovery");

    export_states(health, "nodes", "The nodes' mounts, by their state", "members", node_states,
                  label);
    export_states(health, "paths", "Paths to the disk, by their state", "paths", path_states,
                  label);
    export_figure("recovering", "Whether a failed node is being recovered", label,
                  json_is_object(recovery));
    export_figure("recovery_error", "Whether this node's last try to fence or recover it failed",
                  label, *text_at(recovery, "error") != 0);
    export_figure("frozen", "Whether changes are held by 'shoalctl freeze'", label,
                  json_is_object(json_object_get(status, "freeze")));
    export_figure("fencing_error", "Whether fencing cannot be relied on", label,
                  *text_at(status, "fencing_error") != 0);
    export_figure("lost_files_total", "Files whose writes, names or locks a failure has lost",
                  label, (double)number_at(json_object_get(status, "losses"), "count"));
    if (health->waiting) /* it may not know the volume's usage */
        return;
    export_figure("read_only", "Whether the mount refuses changes", label,
                  (double)health_figure(health, "read_only"));
    export_figure("size_bytes", "Space for files", label,
                  (double)number_at(json_object_get(status, "space"), "bytes"));
    export_figure("available_bytes", "Space that files can still take", label,
                  (double)health_figure(health, "available_bytes"));
}

static void export_quotas(const json_t *report, const char *label)
{
    static const struct metric figures[] = {
        {.key = "bytes_used", .name = "quota_used_bytes", .help = "Space that counts for a quota"},
        {.key = "bytes_limit", .name = "quota_limit_bytes", .help = "Space that it allows"},
        {.key = "inodes_used", .name = "quota_used_inodes", .help = "Inodes that count for it"},
        {.key = "inodes_limit", .name = "quota_limit_inodes", .help = "Inodes that it allows"},
    };
    const json_t *quotas = json_object_get(report, "quotas");

    export_figure("quota_refusals_total", "Calls that failed because of a quota", label,
                  (double)number_at(report, "refusals"));
    for (const struct metric *figure = figures; figure < figures + ARRAY_SIZE(figures); figure++) {
        print_header(figure->name, "gauge", figure->help);
        for (size_t i = 0; i < json_array_size(quotas); i++) {
            const json_t *quota = json_array_get(quotas, i);
            char *path = make_label("path", text_at(quota, "volume_path"));
            if (json_is_integer(json_object_get(quota, figure->key)))
                printf("shoal_%s{%s,kind=\"%s\",id=\"%" PRIu64 "\",%s} %" PRIu64 "\n", figure->name,
                       label, text_at(quota, "kind"), number_at(quota, "id"), path,
                       number_at(quota, figure->key));
            free(path);
        }
    }
}

/* The counts of a mount that has ended are left out, since they would make it look alive. */
void sample_export(const struct health *health, const char *mount)
{
    char *escaped = text_escape(mount), *label = make_label("mount", escaped);

    export_figure("up", "Whether the mount exists and has not ended", label, health->up);
    export_figure("waiting", "Whether its calls pause until the cluster or the disk is back", label,
                  health->waiting);
    if (health->up) {
        export_figure("quorate", "Whether this node is in a cluster that has quorum", label,
                      json_is_true(json_object_get(health->status, "quorum")));
        if (health->status)
            export_status(health, label);
        export_counts(health->sample, label);
        if (health->quotas)
            export_quotas(health->quotas, label);
    }
    free(escaped);
    free(label);
}
