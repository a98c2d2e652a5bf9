#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

enum {
    LONGEST_LINE = 1024
};

static log_sink *current_sink;

void log_set_sink(log_sink *sink)
{
    current_sink = sink;
}

void log_line(int level, const char *format, ...)
{
    int saved_errno = errno; /* so that fail(-errno, ...) works */
    char raw[LONGEST_LINE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(raw, sizeof(raw), format, arguments);
    va_end(arguments);

    char *line = text_escape(raw);
    if (current_sink)
        current_sink(level, line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
    free(line);
    errno = saved_errno;
}
