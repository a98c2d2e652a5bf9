#include "alloc/policy.h"

#include <string.h>

#include "base/log.h"

struct word {
    const char *text;
    unsigned mechanisms;
};

static const struct word presets[] = {
    {"default", ALLOC_DEFAULT},
    {"emptiest", ALLOC_DEFAULT & ~(ALLOC_DIRECTORY_GROUP | ALLOC_GLOBAL_GROUPS | ALLOC_LAST_GROUP |
                                   ALLOC_FREE_GROUPS | ALLOC_RESERVE)},
    {"spread", ALLOC_DEFAULT & ~ALLOC_ORLOV},
    {0},
};

static const struct word switches[] = {
    {"dirgroup", ALLOC_DIRECTORY_GROUP},
    {"global", ALLOC_GLOBAL_GROUPS},
    {"lastgroup", ALLOC_LAST_GROUP},
    {"freegroups", ALLOC_FREE_GROUPS},
    {"reserve", ALLOC_RESERVE},
    {"orlov", ALLOC_ORLOV},
    {"streams", ALLOC_STREAMS},
    {"readahead", ALLOC_READ_AHEAD},
    {0},
};

/* Advances over one of the words. */
static const struct word *take_word(const char **text, const struct word *words)
{
    size_t length = strcspn(*text, "+-");

    for (; words->text; words++) {
        if (strlen(words->text) == length && !memcmp(words->text, *text, length)) {
            *text += length;
            return words;
        }
    }
    return NULL;
}

int alloc_policy_parse(const char *text, unsigned *mechanisms)
{
    const char *rest = text;
    const struct word *word = take_word(&rest, presets);

    *mechanisms = word ? word->mechanisms : 0;
    while (word && *rest) {
        bool on = *rest++ == '+';
        word = take_word(&rest, switches);
        if (word)
            *mechanisms = on ? *mechanisms | word->mechanisms : *mechanisms & ~word->mechanisms;
    }
    if (!word)
        return fail(-EINVAL,
                    "bad alloc=%s: give default, emptiest or spread, then + or - with any of "
                    "dirgroup, global, lastgroup, freegroups, reserve, orlov, streams, readahead",
                    text);
    return 0;
}
