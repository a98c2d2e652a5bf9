#include "tests/support/bulk_entries.h"

#include <linux/posix_acl.h>

#include "fs/inode/acl.h"

struct bulk_entry *entry_begin(void *place, struct bulk_entry head, const char *path)
{
    struct bulk_entry *entry = place;

    *entry = head;
    entry->path_bytes = strlen(path) + 1;
    strncpy(bulk_path(entry), path, bulk_padded(entry->path_bytes));
    return entry;
}

void entry_add_xattr(struct bulk_entry *entry, const char *name, const void *value, size_t bytes)
{
    entry->xattr_bytes += bulk_put_xattr(bulk_data(entry), name, value, bytes);
}

void entry_add_data(struct bulk_entry *entry, const void *data, size_t bytes)
{
    memcpy(bulk_data(entry), data, bytes);
    entry->data_bytes = bytes;
}

static struct bulk_entry *passing_entry(struct bulk_entry head, const char *path)
{
    static uint64_t place[2 * PATH_MAX];

    return entry_begin(place, head, path);
}

const struct bulk_entry *entry_to_make(const char *path, mode_t mode, const char *text)
{
    struct bulk_entry *entry = passing_entry(
        (struct bulk_entry){.kind = BULK_MAKE, .mode = mode, .create_mode = mode & ALLPERMS}, path);

    entry_add_data(entry, text, strlen(text) + S_ISLNK(mode));
    return entry;
}

const struct bulk_entry *entry_to_link(const char *path, const char *source)
{
    struct bulk_entry *entry = passing_entry((struct bulk_entry){.kind = BULK_LINK}, path);

    entry_add_data(entry, source, strlen(source) + 1);
    return entry;
}

const struct bulk_entry *entry_to_remove(const char *path, mode_t type)
{
    return passing_entry((struct bulk_entry){.kind = BULK_REMOVE, .mode = type}, path);
}

const struct bulk_entry *entry_to_chmod(const char *path, mode_t mode)
{
    return passing_entry(
        (struct bulk_entry){.kind = BULK_SET, .flags = BULK_SET_MODE, .mode = mode}, path);
}

size_t random_acl(struct random *random, uint32_t first_id, char value[RANDOM_ACL_BYTES])
{
    static const uint16_t tags[] = {ACL_USER_OBJ, ACL_USER, ACL_GROUP_OBJ, ACL_GROUP,
                                    ACL_GROUP,    ACL_MASK, ACL_OTHER};
    le32 version = to_le32(ACL_VERSION);
    char *end = mempcpy(value, &version, sizeof(version));

    for (size_t i = 0; i < ARRAY_SIZE(tags); i++) {
        bool named = tags[i] == ACL_USER || tags[i] == ACL_GROUP;
        struct acl_entry entry = {
            to_le16(tags[i]),
            to_le16(random_one_in(random, 3) ? S_IRWXO : random_below(random, S_IRWXO + 1)),
            to_le32(named ? first_id + random_below(random, 3) : UINT32_MAX),
        };
        if (!named || !random_one_in(random, 3))
            end = mempcpy(end, &entry, sizeof(entry));
    }
    return end - value;
}
