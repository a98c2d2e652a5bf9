#include "tools/shoalctl/bulk/dates.h"

#include <ctype.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

#define DIGITS "0123456789"

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    CLOCK_SKEW = 5 * MINUTE, /* by which another node's idea of now may be ahead */
};

/* Returns 0 for what is no unit. */
static long unit_seconds(const char *word, size_t length)
{
    static const struct {
        const char *name;
        long seconds;
    } units[] = {
        {"seconds", 1},       {"secs", 1},          {"minutes", MINUTE}, {"mins", MINUTE},
        {"hours", HOUR},      {"hrs", HOUR},        {"days", DAY},       {"weeks", 7 * DAY},
        {"months", 31 * DAY}, {"years", 366 * DAY},
    };

    for (size_t i = 0; length && i < ARRAY_SIZE(units); i++)
        if (!strncasecmp(word, units[i].name, length))
            return units[i].seconds;
    return 0;
}

/* date(1) would take "2 hours" for the future, and "2h" for two o'clock in a military zone. */
static bool parse_age(const char *text, double *seconds)
{
    *seconds = 0;
    text += *text == '-';
    do {
        char *end;
        double count = strtod(text, &end);
        if (!isdigit((unsigned char)*text) || end != text + strspn(text, DIGITS "."))
            return false;

        const char *word = end + strspn(end, " ");
        for (text = word; isalpha((unsigned char)*text);)
            text++;
        long unit = unit_seconds(word, text - word);
        if (!unit)
            return false;
        *seconds += count * (double)unit;
        text += strspn(text, " ,");
    } while (*text && strcasecmp(text, "ago") != 0);
    return *seconds < 1e12;
}

/* Has date(1) read the text, so that it means here what it means to tar, find and touch. */
static bool ask_date(const char *prefix, const char *text, struct timespec *time)
{
    char *option = xformat("--date=%s%s", prefix, text), answer[64] = "", *end;
    posix_spawn_file_actions_t actions;
    int ends[2];
    pid_t child;

    if (!pipe2(ends, O_CLOEXEC)) {
        posix_spawn_file_actions_init(&actions);
        posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
        if (!posix_spawn(&child, "/bin/date", &actions, NULL,
                         (char *[]){"date", option, "+%s %N", NULL}, environ))
            waitpid(child, NULL, 0);
        posix_spawn_file_actions_destroy(&actions);
        close(ends[1]);
        if (read(ends[0], answer, sizeof(answer) - 1) < 0)
            *answer = '\0';
        close(ends[0]);
    }
    free(option);
    time->tv_sec = strtoll(answer, &end, 10);
    time->tv_nsec = strtol(end, &end, 10);
    return *end == '\n';
}

static int parse_time(const char *text, struct timespec now, struct timespec *time)
{
    size_t digits = strspn(text, DIGITS);
    struct stat status;
    double age;

    if (*text == '/' || *text == '.') {
        if (stat(text, &status))
            return fail(-errno, "cannot take the time of %s: %m", text);
        *time = status.st_mtim;
        return 0;
    }
    if (parse_age(text, &age)) {
        *time = (struct timespec){.tv_sec = now.tv_sec - (time_t)age - 1};
        return 0;
    }

    /* Eight digits are a date, as in 20250131, and fewer would be read as a time of day. */
    bool is_number = digits && !text[strspn(text, DIGITS ".")];
    bool is_seconds = is_number && (digits > 8 || !strcmp(text, "0"));
    if (*text && (!is_number || is_seconds || digits == 8) &&
        ask_date(is_seconds ? "@" : "", text, time))
        return 0;
    return fail(-EINVAL,
                "'%s' is no time: give one such as '2025-01-31 18:00', '90 minutes ago' or "
                "@1738346400, or a file as ./NAME",
                text);
}

int parse_past_time(const char *text, struct timespec *time)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    TRY(parse_time(text + strspn(text, " \t"), now, time));
    return time->tv_sec > now.tv_sec + CLOCK_SKEW ? fail(-EINVAL, "'%s' lies in the future", text)
                                                  : 0;
}
