/* A tree is removed in two passes. Batches take away all that the daemon is sure of. Ordinary calls
 * then remove what is left, or find out why it has to stay. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/bulk.h"
#include "tools/shoalctl/bulk/descent.h"
#include "tools/shoalctl/bulk/entry.h"
#include "tools/shoalctl/bulk/tally.h"

struct removal {
    const char *top;
    struct path path;
    struct descent descent;
};

/* ---- By batches */

static void leave_for_later(const struct bulk_entry *entry, bool begun, void *context)
{
    tally_add(-1, 0);
}

static void remove_by_batches(int directory)
{
    struct bulk_walk *walk = bulk_walk_open(directory, 0);
    if (!walk)
        return;

    struct bulk_queue *queue = bulk_queue_open(directory, leave_for_later, NULL);
    for (const struct bulk_entry *found; !bulk_walk_next(walk, &found) && found;) {
        bool is_end = found->kind == BULK_END;
        struct bulk_entry head = {.kind = BULK_REMOVE, .mode = is_end ? S_IFDIR : found->mode};

        if ((is_end || !S_ISDIR(found->mode)) && *bulk_path(found) &&
            bulk_queue_reserve(queue, &head, bulk_path(found))) {
            bulk_queue_commit(queue);
            tally_add(1, 0);
        }
    }
    bulk_queue_flush(queue);
    bulk_queue_close(queue);
    bulk_walk_close(walk);
}

/* ---- By ordinary calls */

static void note_failure(struct removal *removal)
{
    if (removal->descent.depth)
        descent_level(&removal->descent)->failed = true;
}

/* What is not there needs no removing. */
static void note_result(struct removal *removal, int err)
{
    if (!err) {
        tally_add(1, 0);
    } else if (err != -ENOENT && err != -ENOTDIR) {
        tally_failure(removal->top, removal->path.text, "cannot remove: %s", strerror(-err));
        note_failure(removal);
    }
}

static int remove_name(int parent, const char *name, int flags)
{
    return unlinkat(parent, name, flags) ? -errno : 0;
}

static void enter(struct removal *removal, int parent, const char *name)
{
    struct stat status;
    int fd = open_directory(parent, name);

    if (fd >= 0 && !fstat(fd, &status)) {
        if (descent_is_new_mount(&removal->descent, &status))
            remove_by_batches(fd);
        descent_enter(&removal->descent, fd, &status);
        return;
    }

    /* A directory that cannot be read may be empty. */
    int cause = fd < 0 ? fd : -errno, err = remove_name(parent, name, AT_REMOVEDIR);
    note_result(removal, err == -ENOTEMPTY ? cause : err);
    if (fd >= 0)
        close(fd);
}

static void remove_entry(struct removal *removal, int parent, const char *name, unsigned char type)
{
    struct stat status;

    if (type == DT_UNKNOWN && fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW))
        note_result(removal, -errno);
    else if (type == DT_UNKNOWN ? S_ISDIR(status.st_mode) : type == DT_DIR)
        enter(removal, parent, name);
    else
        note_result(removal, remove_name(parent, name, 0));
}

/* A directory that has to stay because of something in it is not reported again. */
static void leave(struct removal *removal)
{
    struct descent *descent = &removal->descent;
    bool failed = descent_level(descent)->failed;
    int err = descent_leave(descent);

    if (err)
        tally_failure(removal->top, removal->path.text, "cannot return from here: %s",
                      strerror(-err));
    else if (failed)
        note_failure(removal);
    else if (descent->depth)
        note_result(removal, remove_name(descent_level(descent)->fd,
                                         path_last_name(removal->path.text), AT_REMOVEDIR));
    else
        note_result(removal, remove_name(AT_FDCWD, removal->top, AT_REMOVEDIR));
}

static void remove_tree(const char *top)
{
    struct removal removal = {.top = top, .descent.path = &removal.path};

    path_cut(&removal.path, 0);
    remove_entry(&removal, AT_FDCWD, top, DT_UNKNOWN);
    while (removal.descent.depth) {
        const struct dirent64 *next;
        int err = descent_next(&removal.descent, &next);

        if (err)
            note_result(&removal, err);
        if (next)
            remove_entry(&removal, descent_level(&removal.descent)->fd, next->d_name, next->d_type);
        else
            leave(&removal);
    }
    descent_end(&removal.descent);
    free(removal.path.text);
}

/* ---- The command */

/* Why rm would refuse the operand, or NULL. */
static const char *objection_to(const char *path)
{
    struct stat status, root;
    char *name = operand_name(path);
    bool is_dots = !strcmp(name, ".") || !strcmp(name, "..");

    free(name);
    if (lstat(path, &status))
        return NULL;
    if (is_dots)
        return "refusing to remove '.' or '..'";
    if (!stat("/", &root) && same_inode(&status, &root))
        return "refusing to remove the root directory";
    return NULL;
}

static int run(const struct invocation *invocation)
{
    tally_show("removing");
    for (char **path = invocation->operands; *path; path++) {
        const char *objection = objection_to(*path);
        if (objection)
            tally_failure(*path, "", "%s", objection);
        else
            remove_tree(*path);
    }
    return tally_answer(invocation);
}

const struct command remove_command = {
    .name = "remove",
    .operands = "PATH...",
    .summary = "remove files and whole trees, like rm -rf",
    .for_anyone = true,
    .run = run,
};
