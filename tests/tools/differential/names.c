/* Calls that make, move, remove and list names. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#include <xxhash.h>

#include "tests/tools/differential/differential.h"

static void call_mkdir(struct call *call)
{
    mode_t mode = draw_mode(call);

    note(call, "%o", mode);
    outcome(call, mkdir(call->path, mode));
}

static void call_mknod(struct call *call)
{
    static const mode_t types[] = {S_IFREG, S_IFREG, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK};
    const unsigned major_without_driver = 60;
    mode_t mode = DRAW_FROM(call, types);

    mode |= draw_mode(call);
    note(call, "%o", mode);
    outcome(call, mknod(call->path, mode, makedev(major_without_driver, draw(call, 1 << 20))));
}

static void call_symlink(struct call *call)
{
    char target[PATH_MAX], *end = target;

    for (unsigned padding = one_in(call, 4) ? draw(call, 1900) : 0; padding; padding--)
        end = stpcpy(end, "./");
    stpcpy(end, draw_name(&call->random));
    outcome(call, symlink(target, call->path));
}

static void call_readlink(struct call *call)
{
    char target[PATH_MAX];

    note_bytes(call, target, readlink(call->path, target, sizeof(target)));
}

static void call_link(struct call *call)
{
    learn_owner(call->path);
    outcome(call, link(call->path, call->new_path));
}

/* The file may have no name yet, or none any more. */
static void call_flink(struct call *call)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/self/fd/%d", call->slot->fd);
    learn_owner(path);
    outcome(call, linkat(AT_FDCWD, path, AT_FDCWD, call->new_path, AT_SYMLINK_FOLLOW));
}

static void call_unlink(struct call *call)
{
    outcome(call, unlink(call->path));
}

static void call_rmdir(struct call *call)
{
    outcome(call, rmdir(call->path));
}

static void call_rename(struct call *call)
{
    static const unsigned choices[] = {
        0, 0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_EXCHANGE, RENAME_WHITEOUT};
    unsigned flags = DRAW_FROM(call, choices);

    note(call, "flags %u", flags);
    int result = renameat2(AT_FDCWD, call->path, AT_FDCWD, call->new_path, flags);
    bool undone = result && errno == ENOTEMPTY && flags == RENAME_WHITEOUT;
    outcome(call, result);

    /* ext4 touches the directory when it takes back the whiteout of a rename that has failed. */
    if (undone)
        outcome(call, utimensat(AT_FDCWD, dirname(call->path), NULL, 0));
}

/* Makes or removes a run of names, so that directories outgrow their inodes and shrink again. */
static void call_crowd(struct call *call)
{
    unsigned first = draw(call, 200), count = draw(call, 100), done = 0;
    bool make = one_in(call, 2);
    char path[PATH_MAX + NAME_MAX];

    for (unsigned i = first; i < first + count; i++) {
        snprintf(path, sizeof(path), "%s/%0*u", call->path, (int)(i % 7 * 30), i);
        done += !(make ? mknod(path, S_IFREG | 0644, 0) : unlink(path));
    }
    note(call, "%s %u from %u -> %u", make ? "make" : "remove", count, first, done);
}

/* A name comes and goes through another node. */
static void disturb(struct call *call)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s/passing", call->side->other_root, call->relative);
    if (outcome(call, mkdir(path, 0700)))
        outcome(call, rmdir(path));
}

/* In any order. At some point it leaves off, and comes back by its cookie. */
static void note_listing(struct call *call, DIR *stream)
{
    unsigned count = 0, interruption = draw(call, 12);
    uint64_t digest = 0;
    struct dirent *entry;
    struct stat status;

    for (errno = 0; (entry = readdir(stream)); errno = 0) {
        digest += XXH3_64bits_withSeed(entry->d_name, strlen(entry->d_name), entry->d_type);
        if (strcmp(entry->d_name, "..") != 0 && count % 4 == 0 &&
            !fstatat(dirfd(stream), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) &&
            status.st_ino != entry->d_ino)
            note(call, "%s is listed with another inode", entry->d_name);
        if (count++ == interruption) {
            long cookie = telldir(stream);
            rewinddir(stream);
            disturb(call);
            seekdir(stream, cookie);
        }
    }
    note(call, "%u entries #%016" PRIx64 " errno %d", count, digest, errno);
}

static void call_list(struct call *call)
{
    DIR *stream = opendir(call->path);

    if (!outcome(call, stream ? 0 : -1) || !stream)
        return;
    note_listing(call, stream);
    closedir(stream);
}

static void call_opendir(struct call *call)
{
    int fd = open(call->path, O_RDONLY | O_DIRECTORY);

    if (!outcome(call, MIN(fd, 0)))
        return;
    descriptor_close(call->slot);
    *call->slot = (struct descriptor){.open = true, .fd = fd, .flags = O_DIRECTORY};
    snprintf(call->slot->path, PATH_BYTES, "%s", call->relative);
}

/* The directory may have been moved or removed since it was opened. */
static void call_at(struct call *call)
{
    const char *name = draw_name(&call->random);
    int fd = call->slot->fd;
    struct stat status;

    if (one_in(call, 3))
        outcome(call, mkdirat(fd, name, 0777));
    else if (one_in(call, 3))
        outcome(call, unlinkat(fd, name, 0));
    if (outcome(call, fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW)))
        note_status(call, &status);
}

void call_audit(struct call *call)
{
    note_tree(call, call->path);
}

const struct call_type name_calls[] = {
    {"mkdir", call_mkdir, 20, ON_FREE_NAME, ON_ANY_NAME},
    {"mknod", call_mknod, 8, ON_FREE_NAME, ON_ANY_NAME},
    {"symlink", call_symlink, 6, ON_FREE_NAME, ON_ANY_NAME},
    {"readlink", call_readlink, 6, ON_INODE, ON_ANY_NAME},
    {"link", call_link, 12, ON_INODE, ON_FREE_NAME},
    {"flink", call_flink, 6, ON_OPEN_FILE, ON_FREE_NAME},
    {"unlink", call_unlink, 30, ON_INODE, ON_ANY_NAME},
    {"rmdir", call_rmdir, 12, ON_DIRECTORY, ON_ANY_NAME},
    {"rename", call_rename, 40, ON_INODE, ON_ANY_NAME},
    {"crowd", call_crowd, 1, ON_DIRECTORY, ON_ANY_NAME},
    {"list", call_list, 15, ON_DIRECTORY, ON_ANY_NAME},
    {"opendir", call_opendir, 4, ON_DIRECTORY, ON_ANY_NAME},
    {"at", call_at, 15, ON_DESCRIPTOR, ON_ANY_NAME},
    {"audit", call_audit, 8, ON_INODE, ON_ANY_NAME},
    {0},
};
