#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "tools/shoalctl/bulk/maker.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"
#include "tools/shoalctl/bulk/walk.h"

struct copying {
    const char *source;
    char *parent, *name; /* of the copy; no name means that it is the parent itself */
    struct stat made;    /* the copy, once that exists */

    struct maker *maker;
    struct path path;
};

/* As with cp, the copy goes into a destination that is a directory, and else takes its name. */
static int choose_place(struct copying *copying, const struct stat *source, const char *destination)
{
    struct stat status;
    int err = stat(destination, &status) ? -errno : 0;

    if (!err && S_ISDIR(status.st_mode)) {
        copying->parent = xstrdup(destination);
        copying->name = operand_name(copying->source);
        if (!strcmp(copying->name, ".") || !strcmp(copying->name, ".."))
            *copying->name = '\0';
        return 0;
    }

    size_t length = strlen(destination);
    if (length && destination[length - 1] == '/' && !S_ISDIR(source->st_mode))
        err = -ENOTDIR;
    if (err && (err != -ENOENT || !length))
        return fail(err, "%s: %s", destination, strerror(-err));
    while (destination[length - 1] == '/')
        length--;
    copying->name = operand_name(destination);
    copying->parent = xformat("%.*s", (int)(length - strlen(copying->name)), destination);
    return 0;
}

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
    char *path = xformat("%s%s%s", copying->parent, path_separator(copying->parent, copying->name),
                         copying->name);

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
    path_cut(&copying->path, strlen(copying->name));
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
    struct stat source;

    if (lstat(copying->source, &source))
        return fail(-errno, "%s: %m", copying->source);
    TRY(choose_place(copying, &source, destination));
    if (S_ISDIR(source.st_mode) && lies_in(copying->parent, &source))
        return fail(-EINVAL, "cannot copy %s into itself", copying->source);
    copying->maker = maker_open(copying->parent, LIKE_CP);
    if (!copying->maker)
        return -EIO;
    path_push(&copying->path, copying->name, strlen(copying->name));
    tally_show("copying");
    walk_tree(&(struct walk_plan){
        .directory = AT_FDCWD,
        .name = copying->source,
        .top = copying->source,
        .flags = BULK_WITH_TARGETS | BULK_WITH_ACLS | BULK_WITH_XATTRS | BULK_WITH_DATA,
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
    free(copying.parent);
    free(copying.name);
    return err ? err : tally_answer(invocation);
}

const struct command copy_command = {
    .name = "copy",
    .operands = "SOURCE DESTINATION",
    .summary = "copy a file or a tree with all its attributes, like cp -a",
    .for_anyone = true,
    .run = run,
};
