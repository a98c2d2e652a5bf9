#include "tools/shoalctl/bulk/destination.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "tools/shoalctl/bulk/paths.h"

int destination_choose(struct destination *place, const char *source, bool is_directory,
                       const char *destination)
{
    struct stat status;
    int err = stat(destination, &status) ? -errno : 0;

    if (!err && S_ISDIR(status.st_mode)) {
        place->parent = xstrdup(destination);
        place->name = operand_name(source);
        if (!strcmp(place->name, ".") || !strcmp(place->name, ".."))
            *place->name = '\0';
        return 0;
    }

    size_t length = strlen(destination);
    if (length && destination[length - 1] == '/' && !is_directory)
        err = -ENOTDIR;
    if (err && (err != -ENOENT || !length))
        return fail(err, "%s: %s", destination, strerror(-err));
    while (destination[length - 1] == '/')
        length--;
    place->name = operand_name(destination);
    place->parent = xformat("%.*s", (int)(length - strlen(place->name)), destination);
    return 0;
}

char *destination_path(const struct destination *place)
{
    return xformat("%s%s%s", place->parent, path_separator(place->parent, place->name),
                   place->name);
}

void destination_free(struct destination *place)
{
    free(place->parent);
    free(place->name);
}
