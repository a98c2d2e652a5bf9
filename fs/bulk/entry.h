/* The entries of a batch, which does the work of many system calls in one request.
 *
 * A batch either walks the tree below a directory and yields entries, or is given entries and makes
 * those changes below it. It does only what the same calls would surely be allowed to do. Whatever
 * else it meets it *declines*, and the client then makes ordinary calls, whose result counts.
 *
 * Entries pass between processes of one host, so they are in its byte order.
 */
#pragma once

#include <limits.h>
#include <string.h>

#include "base/util.h"

enum {
    BULK_MAX_BYTES = 1 << 20,      /* of a batch of changes */
    BULK_MAX_WALK_BYTES = 4 << 20, /* of a walk's cursors and entries */
    BULK_MAX_DEPTH = 64,           /* components of a path */
    BULK_MAX_XATTRS = 64,          /* of an entry, and their bytes: */
    BULK_MAX_XATTR_BYTES = 32 << 10,
    BULK_SMALL_BYTES = 1 << 20, /* sharing a file costs some twenty round trips */
};

enum bulk_kind {
    /* What a walk yields, depth first and in the order of readdir. */
    BULK_FOUND = 1, /* an inode, as lstat shows it */
    BULK_DATA,      /* the next bytes of the last file, which had BULK_MORE, and its attributes */
    BULK_END,       /* follows the contents of each directory that was found and not declined */
    BULK_DECLINED,  /* a name, with only `ino` and the type in `mode`; nothing below it follows */

    /* Changes. */
    BULK_MAKE,   /* a directory, file, symlink or FIFO: as with O_EXCL, and then as BULK_SET */
    BULK_SET,    /* a directory's attributes, in this order: xattrs, owner, mode, ACLs, times */
    BULK_LINK,   /* a hard link to the path that is the entry's data */
    BULK_REMOVE, /* as rmdir if `mode` says directory, and else as unlink */
};

enum bulk_flag {
    BULK_MORE = 1 << 0, /* BULK_DATA follows */

    /* Of BULK_MAKE and BULK_LINK: whatever has the name is unlinked first. But if both are
     * directories, the old one stays as it is and the entry counts as done. */
    BULK_REPLACE = 1 << 1,

    /* Of BULK_MAKE and BULK_SET. */
    BULK_SET_OWNER = 1 << 2, /* `uid` and `gid`, of which -1 changes nothing */
    BULK_SET_MODE = 1 << 3,
    BULK_SET_ATIME = 1 << 4,
    BULK_SET_MTIME = 1 << 5,
};

/* What a walk yields beside the attributes. */
enum bulk_walk_flag {
    BULK_WITH_TARGETS = 1 << 0, /* of symlinks, as data */
    BULK_WITH_ACLS = 1 << 1,
    BULK_WITH_XATTRS = 1 << 2,  /* all that listxattr shows but the ACLs */
    BULK_WITH_DATA = 1 << 3,    /* of regular files; a file with holes is declined */
    BULK_SMALL_DATA = 1 << 4,   /* and so is one of more than BULK_SMALL_BYTES */
    BULK_WITH_SHARING = 1 << 5, /* a regular file's `shared_bytes` */
    BULK_WALK_FLAGS_END = 1 << 6,
};

struct bulk_time {
    int64_t seconds, nanoseconds; /* UTIME_NOW is understood */
};

/* Three parts follow, each padded to a multiple of 8 bytes: the path, the xattrs and the data. */
struct bulk_entry {
    uint16_t kind, flags;

    /* With the NUL, and at most PATH_MAX. A path is relative to the batch's directory. It has no
     * empty component, "." or "..", and no symlink in it is followed. */
    uint32_t path_bytes;
    uint32_t xattr_bytes;
    uint32_t data_bytes; /* a file's bytes, or a target with its NUL */

    uint32_t mode;        /* with the type */
    uint32_t create_mode; /* of BULK_MAKE: the argument of open or mkdir, so the umask applies */
    uint32_t uid, gid;
    struct bulk_time atime, mtime;

    /* Changes ignore the rest, so a client may keep there what it likes. */
    struct bulk_time ctime;
    uint64_t ino, size, blocks;
    union {
        uint64_t rdev, shared_bytes;
    };
    uint32_t nlink;
    int32_t error; /* of BULK_DATA and BULK_END: the errno that cut the file or the listing short */
};

/* The name and the value follow, padded together to a multiple of 8 bytes. ACLs are the two
 * system.posix_acl_* attributes in the kernel's form, and an empty value removes one. */
struct bulk_xattr {
    uint32_t name_bytes; /* with the NUL */
    uint32_t value_bytes;
};

static inline size_t bulk_padded(size_t bytes)
{
    return round_up(bytes, sizeof(uint64_t));
}

static inline char *bulk_path(const struct bulk_entry *entry)
{
    return (char *)(entry + 1);
}

static inline char *bulk_xattrs(const struct bulk_entry *entry)
{
    return bulk_path(entry) + bulk_padded(entry->path_bytes);
}

static inline char *bulk_data(const struct bulk_entry *entry)
{
    return bulk_xattrs(entry) + bulk_padded(entry->xattr_bytes);
}

static inline size_t bulk_entry_bytes(const struct bulk_entry *entry)
{
    return sizeof(*entry) + bulk_padded(entry->path_bytes) + bulk_padded(entry->xattr_bytes) +
           bulk_padded(entry->data_bytes);
}

static inline char *bulk_xattr_name(const struct bulk_xattr *xattr)
{
    return (char *)(xattr + 1);
}

static inline char *bulk_xattr_value(const struct bulk_xattr *xattr)
{
    return bulk_xattr_name(xattr) + xattr->name_bytes;
}

static inline size_t bulk_xattr_bytes(const struct bulk_xattr *xattr)
{
    return sizeof(*xattr) + bulk_padded((size_t)xattr->name_bytes + xattr->value_bytes);
}

/* Writes an xattr at `place`, and returns its bytes with the padding. NULL only measures. */
size_t bulk_put_xattr(void *place, const char *name, const void *value, size_t value_bytes);

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared, not evaluated
#define bulk_for_each_xattr(each, entry)                                                           \
    for (const struct bulk_xattr *each = (const void *)bulk_xattrs(entry);                         \
         (const char *)each < bulk_data(entry);                                                    \
         each = (const void *)((const char *)each + bulk_xattr_bytes(each)))
// NOLINTEND(bugprone-macro-parentheses)

/* Returns -EINVAL unless a well-formed change starts the `bytes` at `entry`. */
int bulk_check_entry(const struct bulk_entry *entry, size_t bytes);

/* Counts a path's components, or returns -EINVAL if it breaks the rules above. */
int bulk_path_depth(const char *path);

struct bulk_cursor {
    uint32_t depth; /* components in `path` */
    uint32_t ended;
    uint64_t pages; /* passed since reading ahead last started, at least one for each name */
    struct bulk_position {
        uint64_t ino;
        uint64_t offset, end; /* a directory's cookie and horizon, or bytes of a file */
        uint32_t generation, is_file;
    } positions[BULK_MAX_DEPTH + 1]; /* from the batch's directory down */
    char path[PATH_MAX];
};

/* Where a walk goes on. The client keeps this from batch to batch, and starts it out zero. Forging
 * it gains nothing, since each batch follows the paths afresh. */
struct bulk_cursors {
    struct bulk_cursor yielding, reading_ahead;
};
