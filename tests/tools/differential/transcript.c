/* Writing down what a call saw, in a form that is the same on every correct filesystem. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "tests/tools/differential/differential.h"

void note(struct call *call, const char *format, ...)
{
    int saved = errno;
    va_list arguments;

    va_start(arguments, format);
    fputc(' ', call->transcript);
    vfprintf(call->transcript, format, arguments);
    va_end(arguments);
    errno = saved;
}

bool outcome(struct call *call, long result)
{
    if (result < 0)
        note(call, "-> %s", strerrorname_np(errno));
    else
        note(call, "-> %ld", result);
    return result >= 0;
}

void note_bytes(struct call *call, const void *bytes, long length)
{
    if (outcome(call, length))
        note(call, "#%016" PRIx64, XXH3_64bits(bytes, length));
}

/* The times that calls set are far from the present. */
void note_time(struct call *call, struct timespec when)
{
    if (labs(when.tv_sec - time(NULL)) < 24 * 3600)
        note(call, "today");
    else
        note(call, "%ld.%09ld", when.tv_sec, when.tv_nsec);
}

void note_status(struct call *call, const struct stat *status)
{
    note(call, "mode %o links %lu owner %u:%u device %lx size %ld mtime", status->st_mode,
         (unsigned long)status->st_nlink, status->st_uid, status->st_gid, status->st_rdev,
         S_ISDIR(status->st_mode) ? 0 : status->st_size);
    note_time(call, status->st_mtim);
}

/* Blocks of zeros are left out, so it does not matter which of them are holes. */
void note_contents(struct call *call, int fd)
{
    static char buffer[32 * BLOCK_BYTES];
    static const char zeros[BLOCK_BYTES];
    uint64_t digest = 0;
    off_t offset = 0;

    while ((offset = lseek(fd, offset, SEEK_DATA)) >= 0) {
        offset -= offset % BLOCK_BYTES;
        ssize_t length = pread(fd, buffer, sizeof(buffer), offset);
        if (length <= 0)
            break;
        for (ssize_t at = 0; at < length; at += BLOCK_BYTES) {
            size_t size = MIN(BLOCK_BYTES, length - at);
            if (memcmp(buffer + at, zeros, size) != 0)
                digest += XXH3_64bits_withSeed(buffer + at, size, offset + at);
        }
        offset += length;
    }
    note(call, "contents #%016" PRIx64 " until %s", digest, strerrorname_np(errno));
}

/* In any order. */
static void note_xattrs(struct call *call, const char *path, bool with_values)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t length = llistxattr(path, names, sizeof(names));
    uint64_t digest = 0;

    if (!outcome(call, length))
        return;
    for (char *name = names; name < names + length; name += strlen(name) + 1) {
        ssize_t size = with_values ? lgetxattr(path, name, value, sizeof(value)) : 0;
        digest += XXH3_64bits_withSeed(value, MAX(size, 0), XXH3_64bits(name, strlen(name)) + size);
    }
    note(call, "xattrs #%016" PRIx64, digest);
}

void note_xattr_names(struct call *call, const char *path)
{
    note_xattrs(call, path, false);
}

static void note_children(struct call *call, const char *path)
{
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);

    if (!outcome(call, count))
        return;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") != 0 && strcmp(name, "..") != 0) {
            char *child = xformat("%s/%s", path, name);
            note(call, "\n%.12s type %d", name, entries[i]->d_type);
            note_tree(call, child);
            free(child);
        }
        free(entries[i]);
    }
    free(entries);
}

void note_tree(struct call *call, const char *path)
{
    struct stat status;
    char target[PATH_MAX];

    if (!outcome(call, lstat(path, &status)))
        return;
    note_status(call, &status);
    note_xattrs(call, path, true);
    if (S_ISDIR(status.st_mode)) {
        note_children(call, path);
    } else if (S_ISLNK(status.st_mode)) {
        note_bytes(call, target, readlink(path, target, sizeof(target)));
    } else if (S_ISREG(status.st_mode)) {
        int fd = open(path, O_RDONLY);
        if (!outcome(call, MIN(fd, 0)))
            return;
        note_contents(call, fd);
        close(fd);
    }
}
