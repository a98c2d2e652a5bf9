#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static log_sink *current_sink;
static _Thread_local char last_error[LOG_LONGEST_LINE];

const char *log_last_error(void)
{
    return last_error;
}

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

void log_line(int level, const char *format, ...)
{
    int saved_errno = errno; /* so that fail(-errno, ...) works */
    char raw[LOG_LONGEST_LINE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);

    if (level == LOG_ERR)
        memcpy(last_error, raw, strlen(raw) + 1);

    char *line = text_escape(raw);
    if (current_sink)
        current_sink(level, line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
    free(line);
    errno = saved_errno;
}
