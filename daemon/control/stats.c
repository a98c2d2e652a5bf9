#include "daemon/control/stats.h"

#include <sys/resource.h>

#include "fs/status.h"

/* A missing key counts as 0. */
static void add(json_t *section, const char *key, uint64_t value)
{
    uint64_t sum = number_at(section, key) + value;

    json_object_set_new(section, key, json_integer((json_int_t)sum));
}

static json_t *add_section(json_t *parent, const char *key)
{
    json_t *section = json_object();

    json_object_set_new(parent, key, section);
    return section;
}

static void add_commands(json_t *section, const struct io_counts *counts)
{
    add(section, "commands", counts->reads + counts->writes + counts->flushes);
    add(section, "reads", counts->reads);
    add(section, "writes", counts->writes);
    add(section, "flushes", counts->flushes);
    add(section, "bytes_read", counts->bytes_read);
    add(section, "bytes_written", counts->bytes_written);
    add(section, "seeks", counts->seeks);
    add(section, "seek_bytes", counts->seek_bytes);
}

static void add_disk(json_t *disk, const struct io_counts counts[IO_PURPOSES])
{
    add_commands(disk, &counts[IO_METADATA]);
    add_commands(disk, &counts[IO_JOURNAL]);
    add_commands(disk, &counts[IO_DATA]);
    add_commands(add_section(disk, "heartbeat"), &counts[IO_HEARTBEAT]);
    add_commands(add_section(disk, "atime"), &counts[IO_ATIME]);
}

static void add_locks(json_t *locks, const struct dlm_stats *stats)
{
    add(locks, "requests", stats->requests);
    add(locks, "revocations", stats->revocations);
    add(locks, "waits", stats->waits);
    add(locks, "wait_microseconds", stats->waited / MICROSECOND);
    add(locks, "messages_sent", stats->messages_sent);
    add(locks, "messages_received", stats->messages_received);
    add(locks, "heartbeats_sent", stats->heartbeats_sent);
    add(locks, "cached", stats->cached_locks);
    add(locks, "members", stats->members);
}

static void add_cache(json_t *cache, const struct fs_stats *stats, const struct front_stats *front)
{
    add(cache, "metadata_bytes", stats->metadata_bytes);
    add(cache, "data_bytes", stats->data_bytes);
    add(cache, "dirty_data_bytes", stats->dirty_data_bytes);
    add(cache, "records", stats->records);
    add(cache, "hits", stats->cache_hits);
    add(cache, "misses", stats->cache_misses);
    add(cache, "evictions", stats->evictions);
    add(cache, "commits", stats->commits);
    add(cache, "checkpoints", stats->checkpoints);
    add(cache, "retries", stats->retries);
    add(cache, "kernel_inodes", front->inodes);
    add(cache, "kernel_names", front->leases);
    add(cache, "kernel_timeouts_awaited", front->timeouts_awaited);
}

static void add_operations(json_t *operations, const struct front_stats *stats)
{
    for (unsigned opcode = 0; opcode < FRONT_OPCODES; opcode++) {
        add(operations, "total", stats->requests[opcode]);
        add(operations, front_opcode_name(opcode), stats->requests[opcode]);
    }
}

/* Without a lease, every call waits. */
static void add_health(json_t *health, const struct volume *volume, const struct fs_stats *stats)
{
    struct fs_status status = {0};
    bool mounted = volume->state == VOLUME_MOUNTED && fs_status(volume->fs, &status);

    add(health, "serving", mounted && fs_lease_end(volume->fs) > clock_now(&volume->loop->clock));
    add(health, "read_only", status.read_only);
    add(health, "available_bytes", status.available_bytes);
    add(health, "shortages", stats->shortages);
    add(health, "damage", stats->damage);
}

static void add_process(json_t *process)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    add(process, "cpu_microseconds",
        (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000 + usage.ru_utime.tv_usec +
            usage.ru_stime.tv_usec);
    add(process, "peak_bytes", usage.ru_maxrss * KIB);
}

json_t *stats_collect(const struct volume *volume)
{
    struct volume_counts counts = volume_counts(volume);
    struct front_stats front = front_stats(volume->front);
    json_t *stats = json_object();

    add_disk(add_section(stats, "disk"), counts.disk);
    add_locks(add_section(stats, "locks"), &counts.locks);
    add_cache(add_section(stats, "cache"), &counts.cache, &front);
    add_operations(add_section(stats, "operations"), &front);
    add_health(add_section(stats, "health"), volume, &counts.cache);
    add_process(add_section(stats, "process"));
    return stats;
}
