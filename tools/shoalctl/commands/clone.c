#include "control/clone.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/log.h"
#include "fs/clone/clone.h"
#include "tools/shoalctl/bulk/destination.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/source_file.h"
#include "tools/shoalctl/bulk/tally.h"

enum {
    ROOTS_PAUSE = 300 /* seconds */
};

struct cloning {
    const char *source;
    struct destination place;
    char *destination; /* as messages name it */
    int from, parent;
    unsigned pause;
    struct clone_call call;
};

/* ---- Asking the daemon */

static int explain_refusal(const struct cloning *cloning, int err)
{
    const char *source = cloning->source;

    switch (-err) {
    case ENOTTY:
        return fail(err, "%s is not on a shoal volume whose daemon can clone", source);
    case EXDEV:
        return fail(err, "%s and %s are not on the same volume", source, cloning->destination);
    case EPERM:
        return fail(err, "only root may keep writers waiting for more than %u s",
                    CLONE_USERS_PAUSE);
    case EOPNOTSUPP:
        return fail(err,
                    "cannot clone %s: the daemon cannot tell what this process may do, as in a "
                    "sandbox or a chroot; 'shoalctl copy' works there",
                    source);
    default:
        return fail(err, "cannot make %s: %s", cloning->destination, strerror(-err));
    }
}

static const char *describe_error(const struct cloning *cloning, int err, char *text, size_t size)
{
    switch (-err) {
    case EOPNOTSUPP:
        return "the volume lacks the feature reflink, which root can enable with "
               "'shoalctl tune --enable reflink DIR'";
    case EAGAIN:
        return "a node has yet to hear that reflink is enabled: see 'shoalctl status'";
    case EXDEV:
        return cloning->call.at_source
                   ? "this is a mount point, which a clone cannot include"
                   : "a mount or a tree's quota has changed meanwhile: try again";
    case E2BIG:
        snprintf(text, size, "a tree may have %u levels, and %u files with several names",
                 CLONE_MAX_DEPTH, CLONE_MAX_LINKED);
        return text;
    case ETIMEDOUT:
        if (!cloning->pause)
            return "it changes too fast for a short pause; --consistent allows a longer one";
        snprintf(text, size, "its writers could not wait for more than %u s: see --max-pause",
                 cloning->pause);
        return text;
    default:
        return strerror(-err);
    }
}

static int ask(struct cloning *cloning, int destination)
{
    struct clone_call *call = &cloning->call;
    char text[128];

    *call = (struct clone_call){
        .source = cloning->from, .destination = destination, .consistent = cloning->pause};
    memcpy(call->name, cloning->place.name, strlen(cloning->place.name));
    if (ioctl(cloning->from, CLONE_IOCTL, call))
        return explain_refusal(cloning, -errno);
    if (!call->error)
        return 0;

    const char *cause = describe_error(cloning, -call->error, text, sizeof(text));
    if (call->at_source)
        tally_failure(cloning->source, call->path, "cannot clone: %s", cause);
    else
        log_error("cannot clone %s to %s: %s", cloning->source, cloning->destination, cause);
    return -call->error;
}

/* ---- A regular file */

/* What cp puts up with: the caller may not, or its user namespace lacks the id. */
static bool is_refused(void)
{
    return errno == EPERM || errno == EINVAL || errno == EOPNOTSUPP;
}

/* Set-ID bits stay only with both owners. */
static int set_owner(int fd, const struct stat *source, mode_t *mode)
{
    if (!fchown(fd, source->st_uid, source->st_gid))
        return 0;
    *mode &= ACCESSPERMS;
    if (is_refused() && (!fchown(fd, -1, source->st_gid) || is_refused()))
        return 0;
    return -errno;
}

/* The file may have inherited an ACL, and a mode that does not let its owner set attributes. */
static int set_xattrs(int fd, const struct xattrs *xattrs, bool acls)
{
    if (!acls && ((fremovexattr(fd, XATTR_NAME_POSIX_ACL_ACCESS) && errno != ENODATA &&
                   errno != EOPNOTSUPP) ||
                  fchmod(fd, S_IRUSR | S_IWUSR)))
        return -errno;
    for (const struct xattr *xattr = xattrs->items; xattr < xattrs->items + xattrs->count; xattr++)
        if (xattr_is_acl(xattr->name) == acls &&
            fsetxattr(fd, xattr->name, xattr->value, xattr->size, 0) && (acls || !is_refused()))
            return -errno;
    return 0;
}

static int set_attributes(int fd, const struct entry *source)
{
    mode_t mode = source->status.st_mode & ALLPERMS;

    TRY(set_owner(fd, &source->status, &mode));
    TRY(set_xattrs(fd, &source->xattrs, false));
    TRY(set_xattrs(fd, &source->xattrs, true));
    return fchmod(fd, mode) ? -errno : 0;
}

static int give_name(const struct cloning *cloning, int fd)
{
    if (linkat(AT_FDCWD, descriptor_path(fd).text, cloning->parent, cloning->place.name,
               AT_SYMLINK_FOLLOW))
        return -errno;
    if (!fsync(fd))
        return 0;

    int err = -errno;
    unlinkat(cloning->parent, cloning->place.name, 0);
    return err;
}

/* The attributes are read after the data, since a write takes privileges from a file. */
static int complete_file(struct cloning *cloning, int fd)
{
    struct walk_plan plan = {.top = cloning->source, .flags = BULK_WITH_ACLS | BULK_WITH_XATTRS};
    struct entry source = {.path = ""};

    TRY(ask(cloning, fd));
    if (fstat(cloning->from, &source.status))
        return fail(-errno, "%s: %m", cloning->source);
    source_read_xattrs(&plan, cloning->from, &source);
    int unread = tally_end(), err = unread ? 0 : set_attributes(fd, &source);
    xattrs_clear(&source.xattrs);
    TRY(unread);
    if (err == -EINVAL)
        return fail(err, "the ACL of %s names an id that this user namespace lacks",
                    cloning->source);
    if (!err)
        err = give_name(cloning, fd);
    return err ? fail(err, "cannot make %s: %s", cloning->destination, strerror(-err)) : 0;
}

static int clone_file(struct cloning *cloning)
{
    int fd = openat(cloning->parent, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);

    if (fd < 0)
        return fail(-errno, "cannot make %s: %m", cloning->destination);

    int err = complete_file(cloning, fd);
    close(fd);
    return err;
}

/* ---- The command */

static int check_vacant(const struct cloning *cloning)
{
    struct stat status;

    if (!*cloning->place.name ||
        !fstatat(cloning->parent, cloning->place.name, &status, AT_SYMLINK_NOFOLLOW))
        return fail(-EEXIST, "%s exists already", cloning->destination);
    if (strlen(cloning->place.name) > NAME_MAX)
        errno = ENAMETOOLONG;
    return errno == ENOENT ? 0 : fail(-errno, "%s: %m", cloning->destination);
}

static int clone(struct cloning *cloning, const char *destination)
{
    struct destination *place = &cloning->place;
    struct stat source;

    if (lstat(cloning->source, &source))
        return fail(-errno, "%s: %m", cloning->source);
    if (!S_ISREG(source.st_mode) && !S_ISDIR(source.st_mode))
        return fail(-EINVAL, "%s is %s: name a file or a directory", cloning->source,
                    S_ISLNK(source.st_mode) ? "a symlink" : "a special file");
    TRY(destination_choose(place, cloning->source, S_ISDIR(source.st_mode), destination));
    cloning->destination = destination_path(place);
    cloning->parent = open(*place->parent ? place->parent : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (cloning->parent < 0)
        return fail(-errno, "%s: %m", place->parent);
    TRY(check_vacant(cloning));
    cloning->from =
        open(cloning->source, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (cloning->from < 0)
        return fail(-errno, "%s: %m", cloning->source);
    return S_ISDIR(source.st_mode) ? ask(cloning, cloning->parent) : clone_file(cloning);
}

static int choose_pause(const struct invocation *invocation, unsigned *pause)
{
    const char *text = option_value(invocation, "max-pause");
    uint64_t seconds = geteuid() ? CLONE_USERS_PAUSE : ROOTS_PAUSE;

    if (!option_value(invocation, "consistent"))
        return text ? fail(MISUSE, "--max-pause needs --consistent") : 0;
    if (text && !parse_number(text, 1, CLONE_LONGEST_PAUSE, &seconds))
        return fail(MISUSE, "--max-pause takes 1 to %u seconds, not '%s'", CLONE_LONGEST_PAUSE,
                    text);
    *pause = seconds;
    return 0;
}

static int run(const struct invocation *invocation)
{
    struct cloning cloning = {.source = invocation->operands[0], .from = -1, .parent = -1};
    const struct clone_call *call = &cloning.call;

    TRY(choose_pause(invocation, &cloning.pause));
    int err = clone(&cloning, invocation->operands[1]);
    if (!err && invocation->json)
        err = print_answer(invocation,
                           json_pack("{so sI sI sf}", "path", json_text(cloning.destination),
                                     "entries", (json_int_t)call->entries, "bytes",
                                     (json_int_t)call->bytes, "pause_seconds",
                                     (double)call->longest_pause / SECOND),
                           NULL);
    if (cloning.from >= 0)
        close(cloning.from);
    if (cloning.parent >= 0)
        close(cloning.parent);
    free(cloning.destination);
    destination_free(&cloning.place);
    return err;
}

const struct command clone_command = {
    .name = "clone",
    .operands = "SOURCE DESTINATION",
    .summary = "make a file or a tree that shares its data with another",
    .options = {{"consistent", NULL, "take a whole tree at one instant, while its writers wait"},
                {"max-pause", "SECONDS", "let them wait no longer (default: 10, for root 300)"}},
    .for_anyone = true,
    .run = run,
};
