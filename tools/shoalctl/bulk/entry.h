/* One name in a tree, with its inode's attributes. A walk or an archive yields entries, and a
 * listing, an archive or a maker takes them. */
#pragma once

#include <linux/xattr.h>
#include <sys/stat.h>

#include "base/util.h"

struct xattr {
    char *name;
    void *value; /* an ACL is in the kernel's form */
    size_t size;
};

struct xattrs {
    struct xattr *items;
    size_t count, capacity;
};

struct span {
    uint64_t offset, length;
};

/* A regular file's data, which can be read once. */
struct contents {
    /* Gives the next bytes and their place in the file, or a length of 0 at the end. They lie
     * within the entry's size, and last until the next call. A failure has been reported. */
    int (*next)(struct contents *contents, struct span *span, const void **bytes);

    /* Optional. Has the filesystem put in that file as much as it can, and leaves `next` the rest.
     */
    void (*share)(struct contents *contents, int fd);

    bool has_holes;
    const struct span *map; /* what lies between the holes; an archive does not tell */
    size_t map_count;
};

struct entry {
    const char *path; /* below the top of the tree, which itself has "" */
    size_t depth;     /* 0 for the top; an archive does not tell */
    struct stat status;
    const char *target; /* of a symlink */
    const char *link;   /* if this is another name for an earlier entry, that one's path */
    struct xattrs xattrs;
    struct contents *contents;
    uint64_t shared_bytes; /* with BULK_WITH_SHARING */
    bool is_unreadable;    /* a directory whose entries will not follow */
};

/* A result other than 0 ends the walk, or the reading of the archive. */
typedef int entry_visitor(const struct entry *entry, void *context);

static inline bool same_inode(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* Copies the name and the value, in place of any attribute of that name. */
void xattrs_set(struct xattrs *xattrs, const char *name, const void *value, size_t size);
void xattrs_clear(struct xattrs *xattrs);

bool xattr_is_acl(const char *name);
bool xattrs_have(const struct xattrs *xattrs, const char *name);
