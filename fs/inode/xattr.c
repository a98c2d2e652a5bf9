#include "fs/inode/xattr.h"

#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include <linux/xattr.h>

#include "fs/inode/acl.h"
#include "fs/inode/blob.h"
#include "fs/quota/charge.h"

#define KEYS_PER_XATTR (UINT64_C(1) << BLOB_PIECE_BITS)
#define LAST_XATTR_KEY make_key(KEY_XATTR, KEY_NUMBER_MAX)

struct xattr_place {
    uint64_t ino, key;
};

static prefetch_resume prefetch_names;

/* Moves on to the next attribute, from an `xattr` that starts out zero. */
static int next_xattr(struct inode *inode, struct xattr *xattr, const char **name)
{
    uint64_t from = xattr->key ? xattr->key + KEYS_PER_XATTR : make_key(KEY_XATTR, 0);
    struct xattr_place place = {inode->ino, xattr->key};
    struct item item;

    TRY(prefetch_note(inode->tree.txn, tree_first(&inode->tree, from, LAST_XATTR_KEY, &item),
                      prefetch_names, &place, sizeof(place)));
    if (item.key % KEYS_PER_XATTR)
        return corrupt(inode->tree.root, "an attribute has lost its name");
    const struct disk_xattr *head = item.value;
    *xattr = (struct xattr){item.key, head->name_length, get32(head->value_length)};
    *name = (const char *)(head + 1);
    return 0;
}

static int prefetch_names(struct txn *txn, const void *context)
{
    const struct xattr_place *place = context;
    struct xattr xattr = {.key = place->key};
    struct inode inode;
    const char *name;

    TRY(inode_read(txn, place->ino, LOCK_SHARED, MAY_BE_GONE, &inode));
    for (;;)
        TRY(next_xattr(&inode, &xattr, &name));
}

/* If there is none of that name, leaves `xattr` at the last and counts what listing all takes. */
static int search(struct inode *inode, const char *wanted, struct xattr *xattr, size_t *list_bytes)
{
    size_t length = strlen(wanted);
    const char *name;
    int err;

    *xattr = (struct xattr){0};
    for (*list_bytes = 0; !(err = next_xattr(inode, xattr, &name));
         *list_bytes += xattr->name_length + 1)
        if (xattr->name_length == length && !memcmp(name, wanted, length))
            return 0;
    return err == -ENOENT ? -ENODATA : err;
}

int xattr_find(struct inode *inode, const char *name, struct xattr *xattr)
{
    size_t list_bytes;
    return search(inode, name, xattr, &list_bytes);
}

int xattr_read(struct inode *inode, const struct xattr *xattr, void *value)
{
    return blob_read(&inode->tree, xattr->key, sizeof(struct disk_xattr) + xattr->name_length,
                     value, xattr->value_length);
}

/* Finds the key for an attribute, and empties it. */
static int make_way(struct inode *inode, const char *name, uint64_t *key)
{
    struct xattr xattr;
    size_t list_bytes;
    int err = search(inode, name, &xattr, &list_bytes);

    if (err != -ENODATA) {
        *key = xattr.key;
        return err ? err : blob_delete(&inode->tree, xattr.key);
    }
    *key = xattr.key ? xattr.key + KEYS_PER_XATTR : make_key(KEY_XATTR, 0);

    /* The kernel could not list any more. */
    return list_bytes + strlen(name) + 1 > XATTR_LIST_MAX || *key > LAST_XATTR_KEY ? -ENOSPC : 0;
}

int xattr_write(struct inode *inode, const char *name, const void *value, size_t length)
{
    size_t name_length = strlen(name), total = sizeof(struct disk_xattr) + name_length + length;
    uint64_t key;

    TRY(make_way(inode, name, &key));
    struct disk_xattr *blob = xalloc_raw(total);
    *blob = (struct disk_xattr){to_le32(length), name_length};
    char *rest = mempcpy(blob + 1, name, name_length);
    if (length)
        memcpy(rest, value, length);
    int err = blob_write(&inode->tree, key, blob, total);
    free(blob);
    return err;
}

int xattr_delete(struct inode *inode, const char *name)
{
    struct xattr xattr;
    int err = xattr_find(inode, name, &xattr);

    if (err)
        return err == -ENODATA ? 0 : err;
    return blob_delete(&inode->tree, xattr.key);
}

int xattr_drop_capability(struct inode *inode)
{
    return S_ISDIR(inode_mode(inode)) ? 0 : xattr_delete(inode, XATTR_NAME_CAPS);
}

static bool has_prefix(const char *name, size_t length, const char *prefix)
{
    return length >= strlen(prefix) && !memcmp(name, prefix, strlen(prefix));
}

static int check_name(const char *name)
{
    static const char *const namespaces[] = {XATTR_USER_PREFIX, XATTR_TRUSTED_PREFIX,
                                             XATTR_SECURITY_PREFIX};
    size_t length = strlen(name);

    if (!length || length > MAX_NAME_BYTES)
        return -ERANGE;
    for (size_t i = 0; i < ARRAY_SIZE(namespaces); i++)
        if (has_prefix(name, length, namespaces[i]))
            return length > strlen(namespaces[i]) ? 0 : -EINVAL;
    return acl_is_named(name) ? 0 : -EOPNOTSUPP;
}

int fs_getxattr(struct txn *txn, struct fs_ref ref, const char *name, void *value, size_t *size)
{
    struct inode inode;
    struct xattr xattr;

    TRY(check_name(name));
    TRY(inode_get(txn, ref, LOCK_SHARED, &inode));
    TRY(xattr_find(&inode, name, &xattr));
    if (*size)
        TRY(*size < xattr.value_length ? -ERANGE : xattr_read(&inode, &xattr, value));
    *size = xattr.value_length;
    return 0;
}

int fs_listxattr(struct txn *txn, struct fs_ref ref, bool with_trusted, char *names, size_t *size)
{
    struct inode inode;
    struct xattr xattr = {0};
    const char *name;
    size_t total = 0;
    int err;

    TRY(inode_get(txn, ref, LOCK_SHARED, &inode));
    while (!(err = next_xattr(&inode, &xattr, &name))) {
        if (!with_trusted && has_prefix(name, xattr.name_length, XATTR_TRUSTED_PREFIX))
            continue;
        if (*size && total + xattr.name_length >= *size)
            return -ERANGE;
        if (*size)
            *(char *)mempcpy(names + total, name, xattr.name_length) = '\0';
        total += xattr.name_length + 1;
    }
    TRY(tree_end(err));
    *size = total;
    return 0;
}

int fs_setxattr(struct txn *txn, struct fs_ref ref, const char *name, const void *value,
                size_t size, int flags)
{
    struct inode inode;
    struct xattr xattr;

    TRY(check_name(name));
    if (txn->store->geometry.features & FEATURE_NO_XATTR)
        return -EOPNOTSUPP;
    if (size > MAX_XATTR_BYTES)
        return -E2BIG;
    TRY(inode_get(txn, ref, LOCK_EXCLUSIVE, &inode));
    TRY(inode_refuse(&inode, PROTECTING_FLAGS));
    int err = xattr_find(&inode, name, &xattr);
    if (!err && flags & XATTR_CREATE)
        return -EEXIST;
    if (err != -ENODATA || flags & XATTR_REPLACE)
        TRY(err);
    TRY(quota_require_blocks(txn, inode.disk, size / BLOCK_BYTES));
    TRY(inode_touch(&inode, TOUCH_CHANGE));
    if (acl_is_named(name))
        return acl_set(&inode, name, value, size, flags & FS_XATTR_KILL_SETGID);
    return xattr_write(&inode, name, value, size);
}

int fs_removexattr(struct txn *txn, struct fs_ref ref, const char *name)
{
    struct inode inode;
    struct xattr xattr;

    TRY(check_name(name));
    TRY(inode_get(txn, ref, LOCK_EXCLUSIVE, &inode));
    TRY(inode_refuse(&inode, PROTECTING_FLAGS));
    if (!acl_is_named(name)) /* removing an ACL that is not there succeeds, as on ext4 */
        TRY(xattr_find(&inode, name, &xattr));
    TRY(inode_touch(&inode, TOUCH_CHANGE));
    return xattr_delete(&inode, name);
}
