#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char units[] = "KMGTPE";

/* Advances over at least one digit. */
static bool take_digits(const char **text, uint64_t *number)
{
    const char *start = *text;
    for (*number = 0; isdigit((unsigned char)**text); ++*text)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, **text - '0', number))
            return false;
    return *text > start;
}

bool has_prefix(const char *text, const char *prefix)
{
    return !strncmp(text, prefix, strlen(prefix));
}

char *text_unquote(char *text)
{
    size_t length = strlen(text);

    if (length < 2 || (*text != '"' && *text != '\'') || text[length - 1] != *text)
        return text;
    text[length - 1] = '\0';
    return text + 1;
}

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *number)
{
    return take_digits(&text, number) && !*text && *number >= least && *number <= most;
}

/* Returns 0 for what is not a unit. */
static uint64_t parse_unit(const char *text)
{
    if (!*text || !strcasecmp(text, "B"))
        return 1;
    const char *unit = strchr(units, toupper((unsigned char)*text++));
    text += tolower((unsigned char)*text) == 'i';
    if (!unit || (*text && strcasecmp(text, "B") != 0))
        return 0;
    return KIB << 10 * (unit - units);
}

bool parse_size(const char *text, uint64_t *bytes)
{
    uint64_t whole, fraction = 0;
    long double scale = 1;

    if (!take_digits(&text, &whole))
        return false;
    if (*text == '.') {
        const char *digits = ++text;
        if (!take_digits(&text, &fraction))
            return false;
        for (; digits < text; digits++)
            scale *= 10;
    }
    uint64_t unit = parse_unit(text + (text[0] == ' ' && text[1]));
    if (!unit || (unit == 1 && fraction))
        return false;
    return !__builtin_mul_overflow(whole, unit, bytes) &&
           !__builtin_add_overflow(*bytes, (uint64_t)(fraction / scale * unit), bytes);
}

struct size_text size_text(uint64_t bytes)
{
    struct size_text out;
    double value = (double)bytes / KIB;
    const char *unit = units;

    for (; value >= KIB; unit++)
        value /= KIB;
    if (bytes < KIB)
        snprintf(out.text, sizeof(out.text), "%u B", (unsigned)bytes);
    else
        snprintf(out.text, sizeof(out.text), "%.*f %ciB", value != (unsigned)value, value, *unit);
    return out;
}

struct time_text time_text(double seconds)
{
    static const struct {
        const char *name;
        double length;
    } scales[] = {{"h", 3600}, {"min", 60}, {"s", 1}, {"ms", 1e-3}, {"us", 1e-6}};
    struct time_text out;
    size_t i = 0, last = ARRAY_SIZE(scales) - 1;

    while (i < last && seconds < scales[i].length)
        i++;
    snprintf(out.text, sizeof(out.text), "%.*f %s", i < last, seconds / scales[i].length,
             scales[i].name);
    return out;
}

/* The length of the printable UTF-8 character at `text`, or 0. */
static size_t printable_length(const unsigned char *text)
{
    static const uint32_t least[] = {0, 0, 0xa0, 0x800, 0x10000};

    if (*text < 0x80)
        return *text >= ' ' && *text != 0x7f && *text != '\\';
    size_t length = *text >= 0xf8   ? 0
                    : *text >= 0xf0 ? 4
                    : *text >= 0xe0 ? 3
                    : *text >= 0xc0 ? 2
                                    : 0;
    uint32_t code = *text & 0x7f >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool character = code <= 0x10ffff && (code & ~0x7ffU) != 0xd800 && (code | 1) != 0xffff;
    return character && code >= least[length] ? length : 0;
}

char *text_escape(const char *text)
{
    char *escaped = xalloc(4 * strlen(text) + 1), *out = escaped;

    for (const unsigned char *in = (const unsigned char *)text; *in;) {
        size_t length = printable_length(in);
        if (length)
            out = mempcpy(out, in, length);
        else
            out += sprintf(out, "\\x%02x", *in);
        in += MAX(length, 1);
    }
    return escaped;
}

/* Returns 0 unless the text starts with two hexadecimal digits. */
static char hexadecimal_byte(const char *text)
{
    if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
        return 0;
    return (char)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
}

char *text_unescape(char *text, const char *prefix)
{
    char *out = text;

    for (const char *in = text; *in; out++) {
        if (has_prefix(in, prefix) && hexadecimal_byte(in + strlen(prefix))) {
            *out = hexadecimal_byte(in + strlen(prefix));
            in += strlen(prefix) + 2;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return text;
}

char *text_for_markup(const char *text)
{
    char *escaped = xalloc(5 * strlen(text) + 1), *out = escaped;

    for (; *text; text++) {
        if (strchr("<>&'\"", *text))
            out += sprintf(out, "&#%d;", *text);
        else
            *out++ = *text;
    }
    return escaped;
}
