/* A mounted volume. Names come from ordinary listings, so the caller learns none that it could
 * not have listed itself. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "control/mounts.h"
#include "format/superblock.h"
#include "tools/shoalctl/layout/source.h"

struct mount_source {
    struct source source;
    int top; /* the directory that the user named */
    dev_t dev;
};

static struct mount_source *mount_of(struct source *source)
{
    return container_of(source, struct mount_source, source);
}

static int get_extents(struct source *source, struct source_object *object)
{
    struct layout_extents answer = {0};

    do {
        if (ioctl(object->fd, LAYOUT_GET_EXTENTS, &answer))
            return -errno;
        for (unsigned i = 0; i < answer.count; i++) {
            object_add_extent(object, answer.extents[i]);
            answer.from = answer.extents[i].index + answer.extents[i].blocks;
        }
    } while (answer.count == LAYOUT_EXTENTS_AT_ONCE);
    object->slot = answer.slot;
    source->geometry.blocks = answer.volume_blocks;

    /* An older daemon does not know the request, and shares nothing. */
    struct layout_sharing sharing = {0};
    if (object->extents.count && ioctl(object->fd, LAYOUT_COUNT_SHARED, &sharing) &&
        errno != ENOTTY)
        return -errno;
    object->shared_bytes = sharing.blocks * BLOCK_BYTES;
    return 0;
}

static int list(struct source_object *directory)
{
    uint64_t buffer[4096];
    ssize_t length;

    while ((length = getdents64(directory->fd, buffer, sizeof(buffer))) > 0) {
        for (const char *at = (char *)buffer; at < (char *)buffer + length;) {
            const struct dirent64 *dirent = (const void *)at;
            if (strcmp(dirent->d_name, ".") != 0 && strcmp(dirent->d_name, "..") != 0)
                object_add_entry(directory, (struct source_entry){xstrdup(dirent->d_name),
                                                                  dirent->d_ino, dirent->d_type});
            at += dirent->d_reclen;
        }
    }
    return length ? -errno : 0;
}

/* Opening a device or a FIFO has effects, so a name's type is looked at first. */
static int load_at(struct source *source, int directory, const char *path,
                   struct source_object *object)
{
    struct stat named, opened;

    if (fstatat(directory, path, &named, AT_SYMLINK_NOFOLLOW))
        return -errno;
    if (named.st_dev != mount_of(source)->dev)
        return -EXDEV;
    object->ino = named.st_ino;
    object->type = IFTODT(named.st_mode);
    if (object->type != DT_REG && object->type != DT_DIR)
        return 0;

    object->fd = openat(directory, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (object->fd < 0 || fstat(object->fd, &opened))
        return -errno;
    if (opened.st_dev != named.st_dev || opened.st_ino != named.st_ino)
        return -ENOENT;
    object->bytes = object->type == DT_REG ? opened.st_size : 0;
    TRY(get_extents(source, object));
    return object->type == DT_DIR ? list(object) : 0;
}

static int find(struct source *source, const char *path, struct source_object *object)
{
    const char *relative = path + strspn(path, "/");
    int err = load_at(source, mount_of(source)->top, *relative ? relative : ".", object);

    if (err == -EXDEV)
        return fail(err, "%s is on another filesystem", path);
    return err ? fail(err, "%s: %s", path, strerror(-err)) : 0;
}

static int load(struct source *source, const struct source_object *parent,
                const struct source_entry *entry, struct source_object *object)
{
    int err = load_at(source, parent->fd, entry->name, object);

    if (err == -ESTALE)
        return -ENOENT;
    if (err && err != -EACCES && err != -ENOENT && err != -EXDEV)
        log_error("%s: %s", entry->name, strerror(-err));
    return err;
}

static int peek(struct source *source, uint64_t address, void *bytes, size_t length)
{
    struct layout_block block = {.number = address / BLOCK_BYTES};

    if (ioctl(mount_of(source)->top, LAYOUT_PEEK, &block))
        return fail(-EIO, "cannot read the volume: %m");
    memcpy(bytes, block.bytes + address % BLOCK_BYTES, length);
    return 0;
}

/* The daemon refuses root too, if it lacks its capabilities. */
static bool may_peek(int top)
{
    return !geteuid() && (!ioctl(top, LAYOUT_PEEK, &(struct layout_block){0}) || errno != EPERM);
}

static void close_mount(struct source *source)
{
    close(mount_of(source)->top);
    free(mount_of(source));
}

static int read_super(struct source *source)
{
    uint64_t block[BLOCK_BYTES / sizeof(uint64_t)];
    const char *fault;

    TRY(peek(source, 0, block, BLOCK_BYTES));
    if (super_check(block, 0, &fault))
        return fail(-EUCLEAN, "the superblock is damaged, or has just changed");
    memcpy(&source->super, block, sizeof(source->super));
    source->geometry = super_geometry(&source->super);
    source->read = peek;
    return 0;
}

int source_open_mount(const char *directory, struct source **source)
{
    struct place place;

    TRY(place_identify(directory, &place));
    if (!place.on_shoal)
        return fail(-EINVAL, "%s is not on a shoal mount", directory);
    /* Others may be allowed to pass through the directory, though not to list it. */
    int top = open(directory, (geteuid() ? O_PATH : O_RDONLY) | O_DIRECTORY | O_CLOEXEC);
    if (top < 0)
        return fail(-EIO, "%s: %m", directory);

    struct mount_source *mount = xalloc(sizeof(*mount));
    *mount =
        (struct mount_source){{.find = find, .load = load, .close = close_mount}, top, place.dev};
    *source = &mount->source;
    int err = may_peek(top) ? read_super(*source) : 0;
    if (err)
        close_mount(*source);
    return err;
}
