#include "tests/sim/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool tracing;
static const struct sim_time *timeline;

void report_on(const struct sim_time *time)
{
    timeline = time;
}

__attribute__((format(printf, 1, 0))) static void print(const char *format, va_list arguments)
{
    if (timeline)
        printf("%" PRIu64 ".%06" PRIu64 " ", timeline->now / SECOND,
               timeline->now % SECOND / MICROSECOND);
    vprintf(format, arguments);
    putchar('\n');
}

void report(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
}

void violation(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    print(format, arguments);
    va_end(arguments);
    abort();
}
