#include "base/util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    IO_ALIGNMENT = 4096
};

static void *or_stop(void *memory)
{
    if (!memory) {
        fputs("shoal: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xalloc(size_t size)
{
    return or_stop(calloc(1, MAX(size, 1)));
}

void *xalloc_raw(size_t size)
{
    return or_stop(malloc(MAX(size, 1)));
}

void *xalloc_io(size_t size)
{
    return or_stop(aligned_alloc(IO_ALIGNMENT, round_up(MAX(size, 1), IO_ALIGNMENT)));
}

void *xresize(void *array, size_t count, size_t element_size)
{
    return or_stop(reallocarray(array, MAX(count, 1), element_size));
}

char *xstrdup(const char *text)
{
    return or_stop(strdup(text));
}

char *xformat(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_stop(length < 0 ? NULL : text);
}

void *xgrow(void *array, size_t count, size_t *capacity, size_t element_size)
{
    if (count < *capacity)
        return array;
    *capacity = MAX(2 * count, 8);
    return xresize(array, *capacity, element_size);
}
