#include "fs/bulk/entry.h"

#include "base/clock.h"
#include "fs/fs.h"

size_t bulk_put_xattr(void *place, const char *name, const void *value, size_t value_bytes)
{
    struct bulk_xattr xattr = {strlen(name) + 1, value_bytes};

    if (place) {
        memset(place, 0, bulk_xattr_bytes(&xattr));
        *(struct bulk_xattr *)place = xattr;
        memcpy(bulk_xattr_name(place), name, xattr.name_bytes);
        if (value_bytes)
            memcpy(bulk_xattr_value(place), value, value_bytes);
    }
    return bulk_xattr_bytes(&xattr);
}

int bulk_path_depth(const char *path)
{
    for (int depth = 1; depth <= BULK_MAX_DEPTH; depth++) {
        size_t length = strcspn(path, "/");
        if (length > MAX_NAME_BYTES || (length <= 2 && !strncmp(path, "..", length)))
            break;
        if (!path[length])
            return depth;
        path += length + 1;
    }
    return -EINVAL;
}

static bool is_string(const char *text, size_t bytes)
{
    return bytes && bytes <= PATH_MAX && strnlen(text, bytes) == bytes - 1;
}

static bool is_path(const char *text, size_t bytes)
{
    return is_string(text, bytes) && bulk_path_depth(text) > 0;
}

static bool is_time(struct bulk_time time)
{
    return (uint64_t)time.nanoseconds < SECOND || time.nanoseconds == UTIME_NOW;
}

static bool has_good_xattrs(const struct bulk_entry *entry)
{
    unsigned count = 0;

    if (entry->xattr_bytes > BULK_MAX_XATTR_BYTES)
        return false;
    bulk_for_each_xattr (xattr, entry)
        if (++count > BULK_MAX_XATTRS ||
            bulk_xattr_bytes(xattr) > (size_t)(bulk_data(entry) - (const char *)xattr) ||
            !is_string(bulk_xattr_name(xattr), xattr->name_bytes))
            return false;
    return true;
}

static bool has_good_data(const struct bulk_entry *entry)
{
    if (entry->kind == BULK_LINK)
        return is_path(bulk_data(entry), entry->data_bytes);
    if (entry->kind == BULK_MAKE && S_ISLNK(entry->mode))
        return is_string(bulk_data(entry), entry->data_bytes);
    return !entry->data_bytes || (entry->kind == BULK_MAKE && S_ISREG(entry->mode));
}

int bulk_check_entry(const struct bulk_entry *entry, size_t bytes)
{
    enum {
        KNOWN_FLAGS =
            BULK_REPLACE | BULK_SET_OWNER | BULK_SET_MODE | BULK_SET_ATIME | BULK_SET_MTIME
    };

    if (bytes < sizeof(*entry) || bulk_entry_bytes(entry) > bytes || entry->kind < BULK_MAKE ||
        entry->kind > BULK_REMOVE || entry->flags & ~KNOWN_FLAGS ||
        (entry->flags & BULK_SET_ATIME && !is_time(entry->atime)) ||
        (entry->flags & BULK_SET_MTIME && !is_time(entry->mtime)))
        return -EINVAL;
    return is_path(bulk_path(entry), entry->path_bytes) && has_good_xattrs(entry) &&
                   has_good_data(entry)
               ? 0
               : -EINVAL;
}
