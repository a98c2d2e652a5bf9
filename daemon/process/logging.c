#include "daemon/process/logging.h"

#include <qb/qbdefs.h>
#include <qb/qblog.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/log.h"

enum {
    LONGEST_LINE = 4096
};

/* Other threads may log too, and at worst make a line come twice. */
static struct {
    atomic_bool skipped;
    atomic_uint next;
    atomic_uint_least64_t hashes[8];
} repeats;

void logging_skip_repeats(bool skip)
{
    repeats.skipped = skip;
    for (size_t i = 0; i < ARRAY_SIZE(repeats.hashes); i++)
        repeats.hashes[i] = 0;
}

static bool is_repeat(const char *line)
{
    if (!repeats.skipped)
        return false;

    uint64_t hash = XXH3_64bits(line, strlen(line));
    for (size_t i = 0; i < ARRAY_SIZE(repeats.hashes); i++)
        if (repeats.hashes[i] == hash)
            return true;
    repeats.hashes[repeats.next++ % ARRAY_SIZE(repeats.hashes)] = hash;
    return false;
}

static bool detached;

static void to_log(int level, const char *line)
{
    if (is_repeat(line))
        return;

    /* libqb tells call sites apart by line number, and each has one priority. */
    qb_log_from_external_source(__func__, __FILE__, "%s", level, level + 1, 0, line);
    if (!detached && level < LOG_INFO)
        fprintf(stderr, "shoald: %s\n", line);
}

int logging_start(const char *file)
{
    int target = QB_LOG_SYSLOG;

    qb_log_init("shoald", LOG_DAEMON, LOG_EMERG);
    if (file) {
        qb_log_ctl(QB_LOG_SYSLOG, QB_LOG_CONF_ENABLED, QB_FALSE);
        target = qb_log_file_open(file);
        if (target < 0)
            return fail(target, "cannot open the log %s: %s", file, strerror(-target));
    }
    qb_log_format_set(target, file ? "%T %N[%P] %p: %b" : "%b");
    qb_log_ctl(target, QB_LOG_CONF_MAX_LINE_LEN, LONGEST_LINE);
    qb_log_filter_ctl(target, QB_LOG_FILTER_ADD, QB_LOG_FILTER_FILE, __FILE__, LOG_INFO);
    qb_log_ctl(target, QB_LOG_CONF_ENABLED, QB_TRUE);
    log_set_sink(to_log);
    return 0;
}

void logging_detach(void)
{
    detached = true;
}

void logging_stop(void)
{
    log_set_sink(NULL);
    qb_log_fini();
}
