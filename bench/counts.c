#include "bench/counts.h"

#include <math.h>

#include "base/log.h"
#include "bench/results.h"

static const struct {
    const char *figure;
    const char *path[4]; /* in the statistics */
} counters[COUNTERS] = {
    [COUNT_COMMANDS] = {"commands", {"disk", "commands"}},
    [COUNT_READS] = {"reads", {"disk", "reads"}},
    [COUNT_WRITES] = {"writes", {"disk", "writes"}},
    [COUNT_FLUSHES] = {"flushes", {"disk", "flushes"}},
    [COUNT_BYTES_READ] = {"bytes_read", {"disk", "bytes_read"}},
    [COUNT_BYTES_WRITTEN] = {"bytes_written", {"disk", "bytes_written"}},
    [COUNT_SEEKS] = {"seeks", {"disk", "seeks"}},
    [COUNT_SEEK_BYTES] = {"seek_bytes", {"disk", "seek_bytes"}},
    [COUNT_HEARTBEAT_COMMANDS] = {"heartbeat_commands", {"disk", "heartbeat", "commands"}},
    [COUNT_ATIME_COMMANDS] = {"atime_commands", {"disk", "atime", "commands"}},
    [COUNT_LOCK_REQUESTS] = {"lock_requests", {"locks", "requests"}},
    [COUNT_LOCK_REVOCATIONS] = {"lock_revocations", {"locks", "revocations"}},
    [COUNT_LOCK_MESSAGES] = {"lock_messages", {"locks", "messages_sent"}},
    [COUNT_LOCK_HEARTBEATS] = {"lock_heartbeats", {"locks", "heartbeats_sent"}},
    [COUNT_FUSE_REQUESTS] = {"fuse_requests", {"operations", "total"}},
    [COUNT_CACHE_HITS] = {"cache_hits", {"cache", "hits"}},
    [COUNT_DAEMON_MICROSECONDS] = {"daemon_microseconds", {"process", "cpu_microseconds"}},
    [COUNT_DAEMON_PEAK_BYTES] = {"daemon_peak_bytes", {"process", "peak_bytes"}},
};

int counts_parse(struct counts *counts, const char *node_name, const char *text)
{
    json_error_t error;
    json_t *stats = json_loads(text, 0, &error);
    if (!stats)
        return fail(-EINVAL, "%s: its statistics are not JSON: %s", node_name, error.text);
    for (int i = 0; i < COUNTERS; i++) {
        json_t *value = stats;
        for (const char *const *key = counters[i].path; *key; key++)
            value = json_object_get(value, *key);
        counts->of[i] = json_is_integer(value) ? json_number_value(value) : NAN;
    }
    json_decref(stats);
    return 0;
}

void counts_record(json_t *owner, const struct counts *before, const struct counts *after,
                   unsigned nodes)
{
    for (int i = 0; i < COUNTERS; i++) {
        double spent = 0, peak = 0;
        for (unsigned node = 0; node < nodes; node++) {
            spent += after[node].of[i] - before[node].of[i];
            peak = fmax(peak, after[node].of[i]);
        }
        if (!isnan(spent))
            figure_record(owner, counters[i].figure, i == COUNT_DAEMON_PEAK_BYTES ? peak : spent);
    }
}
