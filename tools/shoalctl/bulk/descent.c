#include "tools/shoalctl/bulk/descent.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_OPEN = 32,
    LISTING_BYTES = 32 * KIB,
};

int open_directory(int parent, const char *name)
{
    int fd = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

struct level *descent_level(const struct descent *descent)
{
    return &descent->levels[descent->depth - 1];
}

bool descent_is_new_mount(const struct descent *descent, const struct stat *status)
{
    return !descent->depth || descent_level(descent)->dev != status->st_dev;
}

static void close_level(struct level *level)
{
    if (level->fd >= 0)
        close(level->fd);
    level->fd = -1;
}

void descent_enter(struct descent *descent, int fd, const struct stat *status)
{
    struct level level = {
        .fd = fd,
        .dev = status->st_dev,
        .ino = status->st_ino,
        .path_length = descent->path->length,
    };

    if (descent->depth >= MOST_OPEN) {
        struct level *far = &descent->levels[descent->depth - MOST_OPEN];
        close_level(far);
        far->listed = xresize(far->listed, far->listed_bytes, 1);
    }
    descent->levels = xgrow(descent->levels, descent->depth, &descent->capacity, sizeof(level));
    descent->levels[descent->depth++] = level;
}

int descent_next(struct descent *descent, const struct dirent64 **entry)
{
    struct level *level = descent_level(descent);

    path_cut(descent->path, level->path_length);
    do {
        *entry = NULL;
        if (level->taken_bytes == level->listed_bytes) {
            level->listed = xresize(level->listed, LISTING_BYTES, 1);
            ssize_t bytes = getdents64(level->fd, level->listed, LISTING_BYTES);
            if (bytes <= 0)
                return bytes && errno != ENOENT ? -errno : 0;
            level->listed_bytes = bytes;
            level->taken_bytes = level->peeked_bytes = 0;
        }
        *entry = (const struct dirent64 *)(level->listed + level->taken_bytes);
        level->taken_bytes += (*entry)->d_reclen;
    } while (!strcmp((*entry)->d_name, ".") || !strcmp((*entry)->d_name, ".."));
    path_push(descent->path, (*entry)->d_name, strlen((*entry)->d_name));
    return 0;
}

const struct dirent64 *descent_peek(struct descent *descent, size_t bytes)
{
    struct level *level = descent_level(descent);
    size_t at = MAX(level->peeked_bytes, level->taken_bytes);

    if (at >= MIN(level->listed_bytes, level->taken_bytes + bytes))
        return NULL;

    const struct dirent64 *entry = (const struct dirent64 *)(level->listed + at);
    level->peeked_bytes = at + entry->d_reclen;
    return entry;
}

static int reopen(struct level *level, int child)
{
    const struct dirent64 *last = NULL;
    struct stat status;
    int fd = open_directory(child, "..");

    if (fd < 0)
        return fd;
    level->fd = fd;
    if (fstat(fd, &status))
        return -errno;
    if (status.st_dev != level->dev || status.st_ino != level->ino)
        return -ESTALE;
    for (size_t at = 0; at < level->listed_bytes; at += last->d_reclen)
        last = (const struct dirent64 *)(level->listed + at);
    return last && lseek(fd, last->d_off, SEEK_SET) < 0 ? -errno : 0;
}

static void pop(struct descent *descent)
{
    close_level(descent_level(descent));
    free(descent_level(descent)->listed);
    descent->depth--;
}

int descent_leave(struct descent *descent)
{
    struct level *level = descent_level(descent);
    int err = descent->depth > 1 && level[-1].fd < 0 ? reopen(level - 1, level->fd) : 0;

    path_cut(descent->path, level->path_length);
    pop(descent);
    if (err)
        descent_end(descent);
    return err;
}

void descent_end(struct descent *descent)
{
    while (descent->depth)
        pop(descent);
    free(descent->levels);
    *descent = (struct descent){.path = descent->path};
}
