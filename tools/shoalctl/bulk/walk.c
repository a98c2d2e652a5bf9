#include "tools/shoalctl/bulk/walk.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <unistd.h>

#include "control/bulk.h"
#include "tools/shoalctl/bulk/descent.h"
#include "tools/shoalctl/bulk/source_file.h"
#include "tools/shoalctl/bulk/tally.h"

enum {
    /* A directory that the daemon declines may start a walk of its own, with its own buffers. */
    MOST_NESTED = 4,

    AHEAD_LISTING_BYTES = 2 * KIB, /* about 50 names */
    AHEAD_FILE_BYTES = 256 * KIB,
};

struct walk {
    const struct walk_plan *plan;
    struct path path;
    struct source_file source;
    unsigned nested;
};

static int walk_by_calls(struct walk *walk, int parent, const char *name, size_t depth);

static void report(const struct walk *walk, const char *action, int err)
{
    tally_failure(walk->plan->top, walk->path.text, "cannot %s: %s", action, strerror(-err));
}

static int yield(const struct walk *walk, struct entry *entry)
{
    int result = walk->plan->visit(entry, walk->plan->context);

    tally_add(1, 0);
    xattrs_clear(&entry->xattrs);
    return result;
}

/* ---- By batches */

struct batch_walk {
    struct contents contents;
    struct walk *walk;
    struct bulk_walk *batches;
    int directory;
    dev_t dev;
    size_t depth;

    const struct entry *file;       /* that is being read */
    const struct bulk_entry *piece; /* of its data, if one has not been given yet */
    bool more;
    uint64_t offset;
};

static struct timespec timespec_of(struct bulk_time time)
{
    return (struct timespec){time.seconds, time.nanoseconds};
}

static struct stat status_of(const struct batch_walk *batch, const struct bulk_entry *found)
{
    return (struct stat){
        .st_dev = batch->dev,
        .st_ino = found->ino,
        .st_mode = found->mode,
        .st_nlink = found->nlink,
        .st_uid = found->uid,
        .st_gid = found->gid,
        .st_rdev = S_ISREG(found->mode) ? 0 : found->rdev,
        .st_size = (off_t)found->size,
        .st_blocks = (blkcnt_t)found->blocks,
        .st_atim = timespec_of(found->atime),
        .st_mtim = timespec_of(found->mtime),
        .st_ctim = timespec_of(found->ctime),
    };
}

static int next_piece(struct contents *contents, struct span *span, const void **bytes)
{
    struct batch_walk *batch = container_of(contents, struct batch_walk, contents);
    const struct bulk_entry *piece = batch->piece;

    *span = (struct span){0};
    if (!piece && !batch->more)
        return 0;

    int err = piece ? 0 : bulk_walk_next(batch->batches, &piece);
    if (!err && (!piece || piece->error))
        err = piece ? -piece->error : -EIO;
    if (err) {
        report(batch->walk, "read", err);
        return err;
    }
    *span = (struct span){batch->offset, piece->data_bytes};
    *bytes = bulk_data(piece);
    batch->piece = NULL;
    batch->more = piece->flags & BULK_MORE;
    batch->offset += piece->data_bytes;
    if (batch->more)
        return span->length ? 0 : next_piece(contents, span, bytes);

    struct stat now = status_of(batch, piece);
    return source_check_end(batch->walk->plan, batch->file,
                            batch->offset < (uint64_t)batch->file->status.st_size ? NULL : &now);
}

static int yield_found(struct batch_walk *batch, const struct bulk_entry *found)
{
    struct entry entry = {
        .path = batch->walk->path.text,
        .depth = batch->depth,
        .status = status_of(batch, found),
        .target = S_ISLNK(found->mode) && found->data_bytes ? bulk_data(found) : NULL,
        .contents = S_ISREG(found->mode) ? &batch->contents : NULL,
        .shared_bytes = S_ISREG(found->mode) ? found->shared_bytes : 0,
    };

    bulk_for_each_xattr (xattr, found)
        xattrs_set(&entry.xattrs, bulk_xattr_name(xattr), bulk_xattr_value(xattr),
                   xattr->value_bytes);
    batch->depth += S_ISDIR(found->mode);
    batch->piece = found;
    batch->offset = 0;
    batch->file = &entry;

    int result = yield(batch->walk, &entry);
    batch->file = NULL;
    return result;
}

static int walk_declined(struct batch_walk *batch, const char *path)
{
    int parent =
        open_beneath(batch->directory, path, path_parent_length(path), RESOLVE_NO_SYMLINKS);
    if (parent < 0) {
        report(batch->walk, "examine", parent);
        return 0;
    }

    int result = walk_by_calls(batch->walk, parent, path_last_name(path), batch->depth);
    close(parent);
    return result;
}

static int take_entry(struct batch_walk *batch, const struct bulk_entry *entry)
{
    switch (entry->kind) {
    case BULK_FOUND:
        return yield_found(batch, entry);
    case BULK_DECLINED:
        return walk_declined(batch, bulk_path(entry));
    case BULK_END:
        batch->depth--;
        if (entry->error)
            report(batch->walk, "list", -entry->error);
        return 0;
    default: /* data that the visitor did not want */
        return 0;
    }
}

static int walk_by_batches(struct batch_walk *batch)
{
    struct path *path = &batch->walk->path;

    for (size_t top_length = path->length;;) {
        const struct bulk_entry *entry;
        int err = bulk_walk_next(batch->batches, &entry);

        path_cut(path, top_length);
        if (err)
            report(batch->walk, "list", err);
        if (!entry)
            return 0;
        if (*bulk_path(entry))
            path_push(path, bulk_path(entry), entry->path_bytes - 1);
        TRY(take_entry(batch, entry));
    }
}

/* ---- By ordinary calls */

/* Takes over the descriptor. */
static int enter(struct walk *walk, struct descent *descent, int fd, const struct entry *entry)
{
    struct batch_walk batch = {
        .contents.next = next_piece,
        .walk = walk,
        .directory = fd,
        .dev = entry->status.st_dev,
        .depth = entry->depth + 1,
    };

    if (walk->nested < MOST_NESTED && descent_is_new_mount(descent, &entry->status))
        batch.batches = bulk_walk_open(fd, walk->plan->flags);
    if (!batch.batches) {
        descent_enter(descent, fd, &entry->status);
        return 0;
    }
    walk->nested++;
    int result = walk_by_batches(&batch);
    walk->nested--;
    bulk_walk_close(batch.batches);
    close(fd);
    return result;
}

/* Everything is learned through one descriptor, so that it is all of one inode. */
static int examine(struct walk *walk, int inode, struct entry *entry, char target[PATH_MAX])
{
    if (fstat(inode, &entry->status))
        return -errno;
    if (S_ISLNK(entry->status.st_mode) && walk->plan->flags & BULK_WITH_TARGETS) {
        ssize_t length = readlinkat(inode, "", target, PATH_MAX - 1);
        if (length < 0)
            return -errno;
        target[length] = '\0';
        entry->target = target;
    }
    return 0;
}

static int visit_inode(struct walk *walk, struct descent *descent, int inode, struct entry *entry)
{
    const struct walk_plan *plan = walk->plan;
    bool is_directory = S_ISDIR(entry->status.st_mode);
    bool has_data = S_ISREG(entry->status.st_mode) && plan->flags & BULK_WITH_DATA;
    int fd = -1;

    if (is_directory || has_data) {
        fd = open(descriptor_path(inode).text, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            report(walk, "open", -errno);
        if (fd < 0 && has_data)
            return 0;
        entry->is_unreadable = fd < 0;
    }
    if (plan->flags & (BULK_WITH_ACLS | BULK_WITH_XATTRS))
        source_read_xattrs(plan, inode, entry);
    if (S_ISREG(entry->status.st_mode) && plan->flags & BULK_WITH_SHARING)
        source_count_shared(&walk->source, inode, entry);
    if (has_data)
        source_attach(&walk->source, plan, fd, entry);

    int result = yield(walk, entry);
    if (fd >= 0 && is_directory && !result)
        return enter(walk, descent, fd, entry);
    if (fd >= 0)
        close(fd);
    return result;
}

static int visit(struct walk *walk, struct descent *descent, int parent, const char *name,
                 size_t depth)
{
    struct entry entry = {.path = walk->path.text, .depth = depth};
    char target[PATH_MAX];
    int inode = openat(parent, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), result = 0;
    int err = inode < 0 ? -errno : examine(walk, inode, &entry, target);

    if (err)
        report(walk, "examine", err);
    else
        result = visit_inode(walk, descent, inode, &entry);
    if (inode >= 0)
        close(inode);
    return result;
}

/* Has the kernel fetch the next files, so that a cold disk gets many reads at once. */
static void read_ahead(struct descent *descent)
{
    for (const struct dirent64 *next; (next = descent_peek(descent, AHEAD_LISTING_BYTES));) {
        int fd = next->d_type != DT_REG
                     ? -1
                     : openat(descent_level(descent)->fd, next->d_name,
                              O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd >= 0) {
            posix_fadvise(fd, 0, AHEAD_FILE_BYTES, POSIX_FADV_WILLNEED);
            close(fd);
        }
    }
}

/* Visits the name, which the walk's path ends in, and all below it. */
static int walk_by_calls(struct walk *walk, int parent, const char *name, size_t depth)
{
    struct descent descent = {.path = &walk->path};
    int result = visit(walk, &descent, parent, name, depth);

    while (!result && descent.depth) {
        const struct dirent64 *next;
        int err = descent_next(&descent, &next);

        if (err)
            report(walk, "list", err);
        if (next && walk->plan->flags & BULK_WITH_DATA)
            read_ahead(&descent);
        if (next)
            result = visit(walk, &descent, descent_level(&descent)->fd, next->d_name,
                           depth + descent.depth);
        else if ((err = descent_leave(&descent)))
            report(walk, "return from here", err);
    }
    descent_end(&descent);
    return result;
}

int walk_tree(const struct walk_plan *plan)
{
    struct walk walk = {.plan = plan};

    path_cut(&walk.path, 0);

    int result = walk_by_calls(&walk, plan->directory, plan->name, 0);
    source_destroy(&walk.source);
    free(walk.path.text);
    return result;
}
