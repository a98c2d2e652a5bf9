#include "tools/shoalctl/bulk/paths.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void path_cut(struct path *path, size_t length)
{
    path->text = xgrow(path->text, length, &path->capacity, 1);
    path->text[length] = '\0';
    path->length = length;
}

void path_push(struct path *path, const char *name, size_t length)
{
    size_t start = path->length + (path->length > 0);

    path_cut(path, start + length);
    if (start)
        path->text[start - 1] = '/';
    memcpy(path->text + start, name, length);
}

const char *path_separator(const char *top, const char *below)
{
    return *top && *below && top[strlen(top) - 1] != '/' ? "/" : "";
}

size_t path_parent_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash - path : 0;
}

const char *path_last_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_is_below(const char *path, const char *directory, size_t length)
{
    return length ? !strncmp(path, directory, length) && path[length] == '/' : *path != '\0';
}

char *operand_name(const char *operand)
{
    char *name = xstrdup(operand);

    for (size_t length = strlen(name); length && name[length - 1] == '/';)
        name[--length] = '\0';

    const char *last = path_last_name(name);
    return memmove(name, last, strlen(last) + 1);
}

static int open_piece(int directory, const char *piece, uint64_t resolve)
{
    struct open_how how = {
        .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | resolve,
    };
    long fd;

    /* A rename anywhere on the host makes the kernel doubt a ".." in a symlink. */
    do
        fd = syscall(SYS_openat2, directory, *piece ? piece : ".", &how, sizeof(how));
    while (fd < 0 && errno == EAGAIN);
    return fd < 0 ? -errno : (int)fd;
}

int open_beneath(int top, const char *path, size_t length, uint64_t resolve)
{
    for (int directory = top;;) {
        char piece[PATH_MAX];
        const char *end = length < PATH_MAX ? path + length : memrchr(path, '/', PATH_MAX);
        int fd = -ENAMETOOLONG;

        if (end) {
            *(char *)mempcpy(piece, path, end - path) = '\0';
            fd = open_piece(directory, piece, resolve);
        }
        if (directory != top)
            close(directory);
        if (fd < 0 || length < PATH_MAX)
            return fd;
        directory = fd;
        length -= end + 1 - path;
        path = end + 1;
    }
}

struct descriptor_path descriptor_path(int fd)
{
    struct descriptor_path path;

    snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
    return path;
}
