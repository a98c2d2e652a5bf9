#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/shoalctl/bulk/destination.h"
#include "tools/shoalctl/bulk/maker.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"
#include "tools/shoalctl/bulk/walk.h"

struct copying {
    const char *source;
    struct destination place;
    struct stat made; /* the copy, once that exists */

    struct maker *maker;
    struct path path;
};

static bool lies_in(const char *path, const struct stat *directory)
{
    struct stat status = {0}, below;
    bool found = false;
    int fd = open(*path ? path : ".", O_PATH | O_CLOEXEC);

    while (fd >= 0) {
        below = status;
        bool goes_on = !fstat(fd, &status) && !same_inode(&status, &below);
        found = goes_on && same_inode(&status, directory);

        int parent = goes_on && !found ? openat(fd, "..", O_PATH | O_CLOEXEC) : -1;
        close(fd);
        fd = parent;
    }
    return found;
}

static void identify_copy(struct copying *copying)
{
    char *path = destination_path(&copying->place);

    maker_flush(copying->maker);
    if (stat(path, &copying->made))
        copying->made = (struct stat){0};
    free(path);
}

static int copy_entry(const struct entry *found, void *context)
{
    struct copying *copying = context;
    struct entry entry = *found;

    /* A mount within the source can lead to the copy too. */
    if (found->depth && same_inode(&found->status, &copying->made)) {
        tally_failure(copying->source, found->path, "stopping, since this is the copy itself");
        return -ELOOP;
    }
    path_cut(&copying->path, strlen(copying->place.name));
    if (*found->path)
        path_push(&copying->path, found->path, strlen(found->path));
    entry.path = copying->path.text;
    maker_add(copying->maker, &entry);
    if (!found->depth)
        identify_copy(copying);
    return found->depth == 0 && same_inode(&found->status, &copying->made) ? -ELOOP : 0;
}

static int copy(struct copying *copying, const char *destination)
{
    struct stat source, parent;

    if (lstat(copying->source, &source))
        return fail(-errno, "%s: %m", copying->source);
    TRY(destination_choose(&copying->place, copying->source, S_ISDIR(source.st_mode), destination));
    if (S_ISDIR(source.st_mode) && lies_in(copying->place.parent, &source))
        return fail(-EINVAL, "cannot copy %s into itself", copying->source);
    copying->maker = maker_open(copying->place.parent, LIKE_CP);
    if (!copying->maker)
        return -EIO;
    path_push(&copying->path, copying->place.name, strlen(copying->place.name));

    bool can_share = !stat(*copying->place.parent ? copying->place.parent : ".", &parent) &&
                     parent.st_dev == source.st_dev;
    tally_show("copying");
    walk_tree(&(struct walk_plan){
        .directory = AT_FDCWD,
        .name = copying->source,
        .top = copying->source,
        .flags = BULK_WITH_TARGETS | BULK_WITH_ACLS | BULK_WITH_XATTRS | BULK_WITH_DATA |
                 (can_share ? BULK_SMALL_DATA : 0),
        .sharing_dev = source.st_dev,
        .visit = copy_entry,
        .context = copying,
    });
    maker_close(copying->maker);
    return 0;
}

static int run(const struct invocation *invocation)
{
    struct copying copying = {.source = invocation->operands[0]};
    int err = copy(&copying, invocation->operands[1]);

    free(copying.path.text);
    destination_free(&copying.place);
    return err ? err : tally_answer(invocation);
}

const struct command copy_command = {
    .name = "copy",
    .operands = "SOURCE DESTINATION",
    .summary = "copy a file or a tree with all its attributes, like cp -a",
    .for_anyone = true,
    .run = run,
};
