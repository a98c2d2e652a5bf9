#include "tools/shoalctl/bulk/owners.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

enum {
    REMEMBERED = 1021
};

struct owner {
    bool asked;
    char *name; /* NULL if the id has none */
    int64_t id; /* -1 if the name has none */
};

const char *owner_name(enum owner_kind kind, uint32_t id)
{
    static struct owner by_id[OWNER_KINDS][REMEMBERED];
    struct owner *owner = &by_id[kind][id % REMEMBERED];

    if (!owner->asked || owner->id != id) {
        const struct passwd *user = kind == OWNER_USER ? getpwuid(id) : NULL;
        const struct group *group = kind == OWNER_GROUP ? getgrgid(id) : NULL;
        const char *name = user ? user->pw_name : group ? group->gr_name : NULL;

        free(owner->name);
        owner->name = name ? xstrdup(name) : NULL;
        owner->id = id;
        owner->asked = true;
    }
    return owner->name;
}

int64_t owner_id(enum owner_kind kind, const char *name, int64_t otherwise)
{
    static struct owner by_name[OWNER_KINDS][REMEMBERED];
    unsigned hash = 0;

    if (!name || !*name)
        return otherwise;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + (unsigned char)*letter;

    struct owner *owner = &by_name[kind][hash % REMEMBERED];
    if (!owner->asked || strcmp(owner->name, name) != 0) {
        const struct passwd *user = kind == OWNER_USER ? getpwnam(name) : NULL;
        const struct group *group = kind == OWNER_GROUP ? getgrnam(name) : NULL;

        free(owner->name);
        *owner = (struct owner){true, xstrdup(name), -1};
        if (user || group)
            owner->id = user ? user->pw_uid : group->gr_gid;
    }
    return owner->id < 0 ? otherwise : owner->id;
}
