#include "tools/shoalctl/bulk/source_file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "control/ioctl.h"
#include "tools/shoalctl/bulk/paths.h"
#include "tools/shoalctl/bulk/tally.h"

enum {
    BUFFER_BYTES = MIB,
    FIRST_GUESS = 256, /* the kernel allocates as much as a call offers */
};

/* Reads an attribute's value, or with no name the list of names. `buffer` is to be freed. */
static ssize_t read_xattr(const char *path, const char *name, char **buffer)
{
    for (size_t size = FIRST_GUESS;; size = XATTR_SIZE_MAX) {
        *buffer = xresize(*buffer, size, 1);

        ssize_t length =
            name ? getxattr(path, name, *buffer, size) : listxattr(path, *buffer, size);
        if (length >= 0 || errno != ERANGE || size == XATTR_SIZE_MAX)
            return length;
    }
}

void source_read_xattrs(const struct walk_plan *plan, int fd, struct entry *entry)
{
    struct descriptor_path path = descriptor_path(fd);
    char *names = NULL, *value = NULL;
    ssize_t bytes = read_xattr(path.text, NULL, &names);

    if (bytes < 0 && errno != EOPNOTSUPP)
        tally_failure(plan->top, entry->path, "cannot list the extended attributes: %m");
    for (const char *name = names; name - names < bytes; name += strlen(name) + 1) {
        if (!(plan->flags & (xattr_is_acl(name) ? BULK_WITH_ACLS : BULK_WITH_XATTRS)))
            continue;

        ssize_t size = read_xattr(path.text, name, &value);
        if (size >= 0)
            xattrs_set(&entry->xattrs, name, value, size);
        else if (errno != ENODATA)
            tally_failure(plan->top, entry->path, "cannot read the attribute %s: %m", name);
    }
    free(value);
    free(names);
}

void source_count_shared(struct source_file *source, int inode, struct entry *entry)
{
    struct layout_sharing sharing = {0};

    if (!entry->status.st_blocks || entry->status.st_dev == source->plain_dev)
        return;

    int fd = open(descriptor_path(inode).text, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return;
    if (!ioctl(fd, LAYOUT_COUNT_SHARED, &sharing))
        entry->shared_bytes = sharing.blocks * BLOCK_BYTES;
    else if (errno == ENOTTY)
        source->plain_dev = entry->status.st_dev;
    close(fd);
}

int source_check_end(const struct walk_plan *plan, const struct entry *entry,
                     const struct stat *now)
{
    const struct stat *before = &entry->status;

    if (!now) {
        tally_failure(plan->top, entry->path, "shrank while it was read");
        return -EIO;
    }
    if (plan->wants_steady &&
        (now->st_size != before->st_size || now->st_mtim.tv_sec != before->st_mtim.tv_sec ||
         now->st_mtim.tv_nsec != before->st_mtim.tv_nsec))
        tally_failure(plan->top, entry->path, "changed while it was read");
    return 0;
}

static int read_next(struct contents *contents, struct span *span, const void **bytes)
{
    struct source_file *source = container_of(contents, struct source_file, contents);
    struct stat now;

    *span = (struct span){0};
    if (source->map_index == contents->map_count)
        return fstat(source->fd, &now) ? 0 : source_check_end(source->plan, source->entry, &now);

    const struct span *extent = &source->map[source->map_index];
    uint64_t offset = MAX(source->offset, extent->offset), end = extent->offset + extent->length;
    ssize_t length = pread(source->fd, source->buffer, MIN(end - offset, BUFFER_BYTES), offset);
    if (!length)
        return source_check_end(source->plan, source->entry, NULL);
    if (length < 0) {
        tally_failure(source->plan->top, source->entry->path, "cannot read: %m");
        return -EIO;
    }
    *span = (struct span){offset, length};
    *bytes = source->buffer;
    source->offset = offset + length;
    source->map_index += source->offset == end;
    return 0;
}

/* Whatever stops this is met again, and reported, when the rest is read and written. */
static void share(struct contents *contents, int fd)
{
    struct source_file *source = container_of(contents, struct source_file, contents);

    while (source->map_index < contents->map_count) {
        const struct span *extent = &source->map[source->map_index];
        uint64_t end = extent->offset + extent->length;
        off_t from = (off_t)MAX(source->offset, extent->offset), to = from;
        ssize_t length = copy_file_range(source->fd, &from, fd, &to, end - from, 0);
        if (length <= 0)
            return;
        tally_add(0, length);
        source->offset = from;
        source->map_index += source->offset == end;
    }
}

static void add_extent(struct source_file *source, off_t start, off_t end)
{
    size_t *count = &source->contents.map_count;

    source->map = xgrow(source->map, *count, &source->map_capacity, sizeof(struct span));
    source->map[(*count)++] = (struct span){start, end - start};
}

/* Whatever the filesystem cannot say is a hole counts as data. */
static void map_data(struct source_file *source, off_t size)
{
    for (off_t end = 0; end < size;) {
        off_t start = lseek(source->fd, end, SEEK_DATA);
        if (start < 0 ? errno == ENXIO : start >= size)
            return;
        start = MAX(start, end);
        end = lseek(source->fd, start, SEEK_HOLE);
        end = end <= start ? size : MIN(end, size);
        add_extent(source, start, end);
    }
}

void source_attach(struct source_file *source, const struct walk_plan *plan, int fd,
                   struct entry *entry)
{
    off_t size = entry->status.st_size;

    *source = (struct source_file){
        .contents.next = read_next,
        .plan = plan,
        .entry = entry,
        .fd = fd,
        .map = source->map,
        .map_capacity = source->map_capacity,
        .buffer = source->buffer ? source->buffer : xalloc_io(BUFFER_BYTES),
    };
    if (plan->flags & BULK_SMALL_DATA && size > BULK_SMALL_BYTES &&
        entry->status.st_dev == plan->sharing_dev)
        source->contents.share = share;
    if (entry->status.st_blocks * S_BLKSIZE < size)
        map_data(source, size);
    else if (size)
        add_extent(source, 0, size);
    source->contents.map = source->map;
    source->contents.has_holes =
        size && (source->contents.map_count != 1 || source->map->length != (uint64_t)size);
    entry->contents = &source->contents;
}

void source_destroy(struct source_file *source)
{
    free(source->map);
    free(source->buffer);
}
