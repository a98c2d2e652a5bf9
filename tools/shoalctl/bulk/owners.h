/* The names of users and groups. A tree has few owners and each look-up may cross the network, so
 * recent answers are kept. For one thread only. */
#pragma once

#include "base/util.h"

enum owner_kind {
    OWNER_USER,
    OWNER_GROUP,
    OWNER_KINDS,
};

/* NULL if the id has no name. Valid until the next call for that kind. */
const char *owner_name(enum owner_kind kind, uint32_t id);

/* The id of that name on this host. `otherwise` stands in for a name that is NULL or unknown. */
int64_t owner_id(enum owner_kind kind, const char *name, int64_t otherwise);
