/* Random names, paths and modes. There are few names, so that calls meet each other's work. */
#include <string.h>

#include "tests/tools/differential/differential.h"

enum {
    DEEPEST = 4,
    ATTEMPTS = 12
};

/* Every byte that a name may hold, and from the first on one more byte than it may have. */
static const char *overlong_name(void)
{
    static char name[NAME_MAX + 2];

    for (unsigned i = 0; i <= NAME_MAX; i++)
        name[i] = (char)(i == 0 || i == '/' ? '_' : i);
    return name;
}

const char *draw_name(struct random *random)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "A", "...", "with space"};

    if (random_one_in(random, 16))
        return overlong_name() + !random_one_in(random, 16);
    return names[random_below(random, ARRAY_SIZE(names))];
}

/* Returns the type of what the path names, or 0. */
static mode_t wander(struct random *random, const char *root, char path[PATH_BYTES])
{
    char *end = path, full[PATH_MAX];
    struct stat status;

    for (unsigned depth = 1;; depth++) {
        end = stpcpy(end, draw_name(random));
        snprintf(full, sizeof(full), "%s/%s", root, path);
        mode_t type = lstat(full, &status) ? 0 : status.st_mode & S_IFMT;
        if (depth == DEEPEST || random_one_in(random, 3) ||
            !(S_ISDIR(type) || random_one_in(random, S_ISLNK(type) ? 3 : 40)))
            return type;
        *end++ = '/';
    }
}

static bool suits(mode_t type, enum target target)
{
    switch (target) {
    case ON_FREE_NAME:
        return !type;
    case ON_INODE:
        return type;
    case ON_FILE:
        return S_ISREG(type);
    case ON_DIRECTORY:
        return S_ISDIR(type);
    default:
        return true;
    }
}

void draw_path(struct random *random, const char *root, enum target target, char path[PATH_BYTES])
{
    unsigned attempts = random_one_in(random, 8) ? 1 : ATTEMPTS;

    while (!suits(wander(random, root, path), target) && --attempts)
        continue;
}

unsigned draw_id(struct random *random)
{
    unsigned id = random_below(random, IDS + 1);
    return id == IDS ? 0 : FIRST_ID + id;
}

mode_t draw_mode(struct call *call)
{
    static const mode_t usual[] = {0777, 0777, 0777, 0775, 0755, 0666, 02777, 01777, 06777};

    return one_in(call, 4) ? draw(call, ALLPERMS + 1) : DRAW_FROM(call, usual);
}
