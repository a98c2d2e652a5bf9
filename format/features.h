/* The features of format/format.h as users know them. A set of features has the bits of the
 * superblock's `incompat`, except that users see the feature "xattr" where the disk has its lack.
 */
#pragma once

#include "format/format.h"

#define FEATURE_XATTR FEATURE_NO_XATTR

static inline uint64_t features_of_incompat(uint64_t incompat)
{
    return incompat ^ FEATURE_NO_XATTR;
}

/* Adds the features that these depend on. */
static inline uint64_t incompat_of_features(uint64_t features)
{
    return (features ^ FEATURE_NO_XATTR) | (features & FEATURE_QUOTA ? FEATURE_INODE_FLAGS : 0);
}

/* NULL if this version does not know that bit. */
const char *feature_name(unsigned bit);

struct features_text {
    char text[160];
};

/* As in printf("%s", features_text(set).text): "lock_v2, bit 9", or "none". */
struct features_text features_text(uint64_t features);

/* Applies a list that a user has typed, as in "one,^other": a name adds that feature to the set, a
 * caret before it takes it out, and "none" empties the set. Logs why it returns -EINVAL. */
int features_parse(const char *list, uint64_t *features);
