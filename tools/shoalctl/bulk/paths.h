/* Paths of any length. The kernel takes only PATH_MAX bytes at once, but a tree can be deeper. */
#pragma once

#include "base/util.h"

/* A path that grows and shrinks by whole names. All zero, it is ready for path_cut or path_push. */
struct path {
    char *text;
    size_t length, capacity;
};

void path_cut(struct path *path, size_t length);
void path_push(struct path *path, const char *name, size_t length);

/* What belongs between a directory and a path below it: a slash, or nothing. */
const char *path_separator(const char *top, const char *below);

/* The length of the part before the last slash, and the name after it. */
size_t path_parent_length(const char *path);
const char *path_last_name(const char *path);

/* Whether the path lies below the directory that the first `length` bytes of `directory` name. */
bool path_is_below(const char *path, const char *directory, size_t length);

/* An operand's last name, whatever slashes follow it. To be freed. */
char *operand_name(const char *operand);

/* Opens, with O_PATH, the directory that the first `length` bytes of a relative path name.
 * `resolve` has further flags for openat2. Returns a descriptor or a negative errno, which is
 * -EXDEV if a symlink leads out of `top`. */
int open_beneath(int top, const char *path, size_t length, uint64_t resolve);

struct descriptor_path {
    char text[32];
};

/* The descriptor's link in /proc. It leads to the very inode, even if that is a symlink, and serves
 * the calls that take no descriptor or none that was opened with O_PATH. */
struct descriptor_path descriptor_path(int fd);
