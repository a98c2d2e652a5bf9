#include "tools/shoalctl/bulk/changes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"

#define WRITE_FLAGS (O_WRONLY | O_NOCTTY | O_CLOEXEC)

enum {
    REPORTED = 1 /* a failure that needs no further message */
};

/* One change that is being made. */
struct step {
    struct changes *changes;
    const struct bulk_entry *change;
    int parent;
    const char *name;
    int fd; /* of the inode, once there is one; with O_PATH unless it is a regular file */
};

void change_set_source(struct bulk_entry *change, const struct stat *source)
{
    change->ino = source->st_ino;
    change->blocks = source->st_dev;
}

struct stat change_source(const struct bulk_entry *change)
{
    return (struct stat){.st_dev = change->blocks, .st_ino = change->ino};
}

static bool is_source(const struct bulk_entry *change, const struct stat *status)
{
    struct stat source = change_source(change);
    return same_inode(&source, status);
}

static int refuse(const struct step *step, const char *reason)
{
    tally_failure(step->changes->top, bulk_path(step->change), "%s", reason);
    return REPORTED;
}

static int report(const struct step *step, const char *action, int err)
{
    tally_failure(step->changes->top, bulk_path(step->change), "cannot %s: %s", action,
                  strerror(-err));
    return REPORTED;
}

static int result_of(long status)
{
    return status < 0 ? -errno : 0;
}

/* ---- Finding the place */

/* An archive need not list the directories that its files are in. */
static int open_or_make(int top, const char *path, size_t length)
{
    size_t present = length;
    int fd;

    while ((fd = open_beneath(top, path, present, 0)) == -ENOENT && present) {
        const char *slash = memrchr(path, '/', present);
        present = slash ? slash - path : 0;
    }
    while (fd >= 0 && present < length) {
        const char *start = path + present + (present > 0), *end = strchr(start, '/');
        char *name = xformat("%.*s", (int)(end - start), start);
        int parent = fd, err = result_of(mkdirat(parent, name, ACCESSPERMS));

        fd = err && err != -EEXIST ? err : open_beneath(parent, name, end - start, 0);
        present = end - path;
        close(parent);
        free(name);
    }
    return fd;
}

static int open_parent(struct step *step)
{
    const struct changes *changes = step->changes;
    const char *path = bulk_path(step->change);
    size_t length = path_parent_length(path);

    step->name = *path ? path_last_name(path) : ".";
    step->parent = changes->manner == LIKE_TAR && step->change->kind != BULK_SET
                       ? open_or_make(changes->directory, path, length)
                       : open_beneath(changes->directory, path, length, 0);
    if (step->parent == -EXDEV)
        return refuse(step, "refused, since a symlink on its way leads outside");
    return step->parent < 0 ? report(step, "reach its directory", step->parent) : 0;
}

static int open_inode(struct step *step)
{
    struct stat status;

    step->fd = openat(step->parent, step->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (step->fd < 0 || fstat(step->fd, &status))
        return report(step, "open", -errno);
    return (status.st_mode ^ step->change->mode) & S_IFMT ? refuse(step, "has been replaced") : 0;
}

/* ---- Attributes */

/* Like the stock tools, this does not fail for an attribute that has no place here. The loss of an
 * ACL changes who may do what, so that is a failure. */
static void set_xattrs(const struct step *step, const char *path, bool acls)
{
    struct changes *changes = step->changes;

    bulk_for_each_xattr (xattr, step->change) {
        const char *name = bulk_xattr_name(xattr);

        if (xattr_is_acl(name) != acls ||
            !setxattr(path, name, bulk_xattr_value(xattr), xattr->value_bytes, 0))
            continue;
        if (acls || (errno != EOPNOTSUPP && errno != EPERM)) {
            tally_failure(changes->top, bulk_path(step->change), "cannot set %s: %m", name);
        } else if (!changes->warned_of_xattrs) {
            tally_warning(changes->top, bulk_path(step->change),
                          "leaving out %s, and any later attribute that is refused: %m", name);
            changes->warned_of_xattrs = true;
        }
    }
}

static void change_mode(const struct step *step, mode_t kept, mode_t added)
{
    struct stat status;
    int err = result_of(fstat(step->fd, &status));

    if (!err && ((status.st_mode & kept) | added) != (status.st_mode & ALLPERMS))
        err = result_of(chmod(descriptor_path(step->fd).text, (status.st_mode & kept) | added));
    if (err)
        report(step, "change the mode", err);
}

static struct timespec time_to_set(const struct bulk_entry *change, unsigned flag,
                                   struct bulk_time time)
{
    return (struct timespec){time.seconds, change->flags & flag ? time.nanoseconds : UTIME_OMIT};
}

/* The owner comes first, because changing it clears set-ID bits and capabilities. */
static void set_attributes(const struct step *step)
{
    const struct bulk_entry *change = step->change;
    struct descriptor_path path = descriptor_path(step->fd);
    mode_t mode = change->mode & ALLPERMS;
    struct timespec times[] = {time_to_set(change, BULK_SET_ATIME, change->atime),
                               time_to_set(change, BULK_SET_MTIME, change->mtime)};

    if (change->flags & BULK_SET_OWNER &&
        fchownat(step->fd, "", change->uid, change->gid, AT_EMPTY_PATH)) {
        report(step, "change the owner", -errno);
        mode &= ~(S_ISUID | S_ISGID);
    }
    set_xattrs(step, path.text, false);
    if (change->flags & BULK_SET_MODE) {
        if (chmod(path.text, mode))
            report(step, "change the mode", -errno);
    } else if (change->kind == BULK_SET) {
        change_mode(step, ALLPERMS & (mode | ~S_IRWXU), 0);
    }
    set_xattrs(step, path.text, true);
    if (change->flags & (BULK_SET_ATIME | BULK_SET_MTIME) &&
        utimensat(AT_FDCWD, path.text, times, 0))
        report(step, "set the times", -errno);
}

/* A copy has its source's ACLs and no others. Since each directory loses its default ACL until it
 * is complete, nothing that the daemon makes in it inherits one. A refusal shows later. */
static void remove_acls(const struct step *step)
{
    struct descriptor_path path = descriptor_path(step->fd);

    if (S_ISDIR(step->change->mode))
        removexattr(path.text, XATTR_NAME_POSIX_ACL_DEFAULT);
    if (!S_ISLNK(step->change->mode))
        removexattr(path.text, XATTR_NAME_POSIX_ACL_ACCESS);
}

/* ---- Data */

static int write_at(int fd, const char *bytes, struct span span)
{
    while (span.length) {
        ssize_t written = pwrite(fd, bytes, span.length, (off_t)span.offset);
        if (written < 0)
            return -errno;
        bytes += written;
        span = (struct span){span.offset + written, span.length - written};
    }
    return 0;
}

static int write_contents(const struct step *step, struct contents *contents)
{
    if (contents->share)
        contents->share(contents, step->fd);
    for (uint64_t size = step->change->size, end = 0;;) {
        struct span span;
        const void *bytes;

        if (contents->next(contents, &span, &bytes))
            return REPORTED;
        if (!span.length)
            return end < size ? result_of(ftruncate(step->fd, (off_t)size)) : 0;
        TRY(write_at(step->fd, bytes, span));
        tally_add(0, span.length);
        end = span.offset + span.length;
    }
}

static int write_data(const struct step *step, struct contents *contents)
{
    const struct bulk_entry *change = step->change;
    int err = contents
                  ? write_contents(step, contents)
                  : write_at(step->fd, bulk_data(change), (struct span){0, change->data_bytes});

    return err < 0 ? report(step, "write", err) : err;
}

/* ---- Names */

static int create(struct step *step)
{
    const struct bulk_entry *change = step->change;
    mode_t mode = change->create_mode;

    switch (change->mode & S_IFMT) {
    case S_IFREG:
        step->fd = openat(step->parent, step->name, WRITE_FLAGS | O_CREAT | O_EXCL, mode);
        return result_of(step->fd);
    case S_IFDIR:
        return result_of(mkdirat(step->parent, step->name, mode));
    case S_IFLNK:
        return result_of(symlinkat(bulk_data(change), step->parent, step->name));
    default:
        return result_of(
            mknodat(step->parent, step->name, (change->mode & S_IFMT) | mode, change->rdev));
    }
}

/* tar removes an empty directory that is in the way, and cp does not. */
static int remove_existing(const struct step *step, const struct stat *existing)
{
    bool was_directory = S_ISDIR(existing->st_mode);

    if (step->changes->manner == LIKE_CP && was_directory != S_ISDIR(step->change->mode))
        return refuse(step, was_directory ? "cannot overwrite a directory with a non-directory"
                                          : "cannot overwrite a non-directory with a directory");
    if (unlinkat(step->parent, step->name, was_directory ? AT_REMOVEDIR : 0))
        return report(step, "replace", -errno);
    return 0;
}

/* cp writes into an existing file, also through a symlink, unless the file has other names. */
static int overwrite(struct step *step)
{
    struct stat existing;

    step->fd = openat(step->parent, step->name, WRITE_FLAGS);
    if (step->fd < 0 && errno == ENOENT)
        return refuse(step, "not writing through a dangling symlink");
    if (step->fd < 0 || fstat(step->fd, &existing))
        return report(step, "open", -errno);
    if (is_source(step->change, &existing))
        return refuse(step, "is the same file as its source");
    return S_ISREG(existing.st_mode) && ftruncate(step->fd, 0) ? report(step, "truncate", -errno)
                                                               : 0;
}

/* An ordinary user's directories get their modes when they are made, so one that exists gets it
 * now. It keeps its special bits, and for now what the owner needs in order to fill it. */
static int keep_directory(struct step *step)
{
    const struct bulk_entry *change = step->change;

    TRY(open_inode(step));
    if (step->changes->manner == LIKE_TAR && geteuid())
        change_mode(step, S_ISUID | S_ISGID | S_ISVTX | S_IRWXU, change->mode & ACCESSPERMS);
    return 0;
}

static int create_or_replace(struct step *step)
{
    const struct bulk_entry *change = step->change;
    bool copying = step->changes->manner == LIKE_CP;
    struct stat existing;
    int err = create(step);

    if (err == -EEXIST && !fstatat(step->parent, step->name, &existing, AT_SYMLINK_NOFOLLOW)) {
        if (copying && is_source(change, &existing))
            return refuse(step, "is the same file as its source");
        if (S_ISDIR(change->mode) && S_ISDIR(existing.st_mode))
            return keep_directory(step);
        if (copying && S_ISREG(change->mode) && !S_ISDIR(existing.st_mode) &&
            existing.st_nlink == 1)
            return overwrite(step);
        TRY(remove_existing(step, &existing));
        err = create(step);
    }
    if (err)
        return report(step, "create", err);
    return step->fd < 0 ? open_inode(step) : 0;
}

static int make(struct step *step, struct contents *contents)
{
    TRY(create_or_replace(step));
    if (step->changes->manner == LIKE_CP)
        remove_acls(step);
    if (S_ISREG(step->change->mode))
        TRY(write_data(step, contents));
    set_attributes(step);
    return 0;
}

static int link_from(struct step *step, int directory, const char *name)
{
    struct stat old, existing;
    int err = result_of(linkat(directory, name, step->parent, step->name, 0));

    if (err != -EEXIST || fstatat(directory, name, &old, AT_SYMLINK_NOFOLLOW) ||
        fstatat(step->parent, step->name, &existing, AT_SYMLINK_NOFOLLOW))
        return err;
    if (same_inode(&old, &existing))
        return 0;
    TRY(remove_existing(step, &existing));
    return result_of(linkat(directory, name, step->parent, step->name, 0));
}

static int make_link(struct step *step)
{
    const char *old = bulk_data(step->change);
    int directory = open_beneath(step->changes->directory, old, path_parent_length(old), 0);

    if (directory == -EXDEV)
        return refuse(step, "refused, since it is a hard link to a file outside");

    int err = directory < 0 ? directory : link_from(step, directory, path_last_name(old));
    if (directory >= 0)
        close(directory);
    if (err < 0)
        tally_failure(step->changes->top, bulk_path(step->change), "cannot link to %.300s: %s", old,
                      strerror(-err));
    return err;
}

static int take_step(struct step *step, struct contents *contents, bool begun)
{
    TRY(open_parent(step));
    if (begun && unlinkat(step->parent, step->name, S_ISDIR(step->change->mode) ? AT_REMOVEDIR : 0))
        return report(step, "complete", -errno);
    if (step->change->kind == BULK_LINK)
        return make_link(step);
    if (step->change->kind == BULK_MAKE)
        return make(step, contents);
    TRY(open_inode(step));
    set_attributes(step);
    return 0;
}

/* One failure is enough for a directory that could not be made. cp also passes over all that is
 * below it, whereas an archive's later members may well have a place. */
static bool is_abandoned(const struct changes *changes, const struct bulk_entry *change)
{
    const char *path = bulk_path(change), *directory = changes->abandoned;

    if (!directory)
        return false;
    if (!strcmp(path, directory))
        return change->kind == BULK_SET;
    return changes->manner == LIKE_CP && path_is_below(path, directory, strlen(directory));
}

bool changes_make(struct changes *changes, const struct bulk_entry *change,
                  struct contents *contents, bool begun)
{
    struct step step = {.changes = changes, .change = change, .fd = -1};

    if (is_abandoned(changes, change))
        return false;

    int err = take_step(&step, contents, begun);
    if (err && S_ISDIR(change->mode)) {
        free(changes->abandoned);
        changes->abandoned = xstrdup(bulk_path(change));
    }
    if (step.fd >= 0 && close(step.fd))
        report(&step, "write", -errno);
    if (step.parent >= 0)
        close(step.parent);
    return !err;
}
