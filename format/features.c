#include "format/features.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"

#define SEPARATORS ", \t"

static const struct {
    uint64_t feature;
    const char *name;
} names[] = {
    {FEATURE_LOCK_V2, "lock_v2"}, {FEATURE_XATTR, "xattr"}, {FEATURE_INODE_FLAGS, "inode_flags"},
    {FEATURE_REFLINK, "reflink"}, {FEATURE_QUOTA, "quota"},
};

const char *feature_name(unsigned bit)
{
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (names[i].feature == UINT64_C(1) << bit)
            return names[i].name;
    return NULL;
}

struct features_text features_text(uint64_t features)
{
    struct features_text list = {"none"};
    size_t length = 0;

    for (unsigned bit = 0; bit < 64 && length < sizeof(list.text); bit++) {
        const char *name = feature_name(bit), *comma = length ? ", " : "";
        size_t room = sizeof(list.text) - length;
        if (features >> bit & 1)
            length += name ? snprintf(list.text + length, room, "%s%s", comma, name)
                           : snprintf(list.text + length, room, "%sbit %u", comma, bit);
    }
    return list;
}

/* Letter case does not matter, and a hyphen stands for an underscore. */
static bool spells(const char *word, size_t length, const char *name)
{
    for (size_t i = 0; i < length; i++)
        if ((word[i] == '-' ? '_' : tolower((unsigned char)word[i])) != name[i])
            return false;
    return !name[length];
}

static int apply_word(const char *word, size_t length, uint64_t *features)
{
    bool removes = *word == '^';

    if (spells(word, length, "none")) {
        *features = 0;
        return 0;
    }
    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        if (spells(word + removes, length - removes, names[i].name)) {
            *features = removes ? *features & ~names[i].feature : *features | names[i].feature;
            return 0;
        }
    }
    return fail(-EINVAL, "unknown feature '%.*s': this version knows %s", (int)length, word,
                features_text(KNOWN_INCOMPAT).text);
}

int features_parse(const char *list, uint64_t *features)
{
    const char *word = list + strspn(list, SEPARATORS);

    do {
        size_t length = strcspn(word, SEPARATORS);
        TRY(apply_word(word, length, features));
        word += length + strspn(word + length, SEPARATORS);
    } while (*word);
    return 0;
}
