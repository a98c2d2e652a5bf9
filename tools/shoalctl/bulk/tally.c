#include "tools/shoalctl/bulk/tally.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "tools/shoalctl/bulk/paths.h"

#define REDRAW_INTERVAL (200 * MILLISECOND)

enum {
    PATH_END_BYTES = 300 /* of each end of a path that would crowd the cause out of a log line */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct {
    uint64_t entries, bytes, failures;
    double fraction;
    const char *activity; /* NULL unless progress is shown */
    uint64_t next_redraw; /* 0 while the line is empty */
} tally;

static void erase(void)
{
    if (tally.next_redraw)
        fputs(ERASE_LINE, stderr);
    tally.next_redraw = 0;
}

static void redraw_if_due(void)
{
    struct timespec time;
    char bytes[32] = "", percent[16] = "";

    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    uint64_t now = time.tv_sec * SECOND + time.tv_nsec;
    if (now < tally.next_redraw)
        return;
    tally.next_redraw = now + REDRAW_INTERVAL;
    if (tally.bytes)
        snprintf(bytes, sizeof(bytes), ", %s", size_text(tally.bytes).text);
    if (tally.fraction > 0)
        snprintf(percent, sizeof(percent), ", %.0f%%", 100 * MIN(tally.fraction, 1));
    fprintf(stderr, ERASE_LINE "%s: %" PRIu64 " entries%s%s", tally.activity, tally.entries, bytes,
            percent);
}

void tally_show(const char *activity)
{
    tally.activity = isatty(STDERR_FILENO) ? activity : NULL;
}

void tally_add(int entries, uint64_t bytes)
{
    pthread_mutex_lock(&mutex);
    tally.entries += entries;
    tally.bytes += bytes;
    if (tally.activity)
        redraw_if_due();
    pthread_mutex_unlock(&mutex);
}

void tally_set_fraction(double fraction)
{
    pthread_mutex_lock(&mutex);
    tally.fraction = fraction;
    pthread_mutex_unlock(&mutex);
}

__attribute__((format(printf, 4, 0))) static void
report(int level, const char *top, const char *path, const char *format, va_list arguments)
{
    char message[LOG_LONGEST_LINE];

    vsnprintf(message, sizeof(message), format, arguments);

    char *whole = xformat("%s%s%s", top, path_separator(top, path), path);
    size_t length = strlen(whole);
    pthread_mutex_lock(&mutex);
    erase();
    if (length > 2 * (size_t)PATH_END_BYTES)
        log_line(level, "%.*s[...]%s: %s", PATH_END_BYTES, whole, whole + length - PATH_END_BYTES,
                 message);
    else
        log_line(level, "%s: %s", whole, message);
    tally.failures += level == LOG_ERR;
    pthread_mutex_unlock(&mutex);
    free(whole);
}

void tally_failure(const char *top, const char *path, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report(LOG_ERR, top, path, format, arguments);
    va_end(arguments);
}

void tally_warning(const char *top, const char *path, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    report(LOG_WARNING, top, path, format, arguments);
    va_end(arguments);
}

int tally_end(void)
{
    erase();
    return tally.failures ? -EIO : 0;
}

int tally_answer(const struct invocation *invocation)
{
    int err = tally_end();

    if (invocation->json)
        print_answer(invocation,
                     json_pack("{sI sI sI}", "entries", (json_int_t)tally.entries, "bytes",
                               (json_int_t)tally.bytes, "failures", (json_int_t)tally.failures),
                     NULL);
    return err;
}
