/* Text that users type, and users' text that we print. */
#pragma once

#include "base/util.h"

bool has_prefix(const char *text, const char *prefix);

/* Cuts off a pair of single or double quotes around the whole text, if it has one. */
char *text_unquote(char *text);

/* True if the text is a decimal number within the limits, and nothing else. */
bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *number);

/* Bytes, or a number with a binary unit in any letter case: 512M, 8gb, 8Gi, 1.5TiB. */
bool parse_size(const char *text, uint64_t *bytes);

struct size_text {
    char text[16];
};

/* As in printf("%s", size_text(bytes).text): "1.5 GiB". */
struct size_text size_text(uint64_t bytes);

struct time_text {
    char text[16];
};

/* Likewise: "80 us", "1.5 ms", "12.0 s", "3.2 h". */
struct time_text time_text(double seconds);

/* A copy, to be freed, that is valid UTF-8 without control characters: other bytes, and the
 * backslash itself, become \xNN. */
char *text_escape(const char *text);

/* Decodes in place each `prefix` that two hexadecimal digits follow: "\\x" undoes text_escape, and
 * "%" a URL's escapes. A zero byte stays encoded. */
char *text_unescape(char *text, const char *prefix);

/* A copy of escaped text, to be freed, that stays text anywhere in XML or HTML. */
char *text_for_markup(const char *text);
