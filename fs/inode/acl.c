#include "fs/inode/acl.h"

#include <linux/posix_acl.h>
#include <linux/xattr.h>
#include <stdlib.h>
#include <string.h>

#include "fs/inode/xattr.h"

enum {
    CLASS_BITS = 3,
    CLASS_MASK = 7,
};

/* The kernel's form, as an attribute's value. */
struct stored_acl {
    le32 version;
    struct acl_entry entries[];
};

struct acl {
    struct stored_acl *stored; /* NULL if there is none */
    size_t size;

    /* The entries that the mode mirrors, lowest bits first: other, the mask or else the owning
     * group, and owner. */
    struct acl_entry *classes[3];
    bool extended; /* says more than a mode can */
};

bool acl_is_named(const char *xattr_name)
{
    return !strcmp(xattr_name, XATTR_NAME_POSIX_ACL_ACCESS) ||
           !strcmp(xattr_name, XATTR_NAME_POSIX_ACL_DEFAULT);
}

static bool parse(struct acl *acl)
{
    struct stored_acl *stored = acl->stored;

    if (acl->size % sizeof(struct acl_entry) != sizeof(*stored) ||
        get32(stored->version) != ACL_VERSION)
        return false;
    for (size_t i = 0; i < acl->size / sizeof(struct acl_entry); i++) {
        struct acl_entry *entry = &stored->entries[i];
        unsigned tag = get16(entry->tag);
        if (get16(entry->permissions) > CLASS_MASK)
            return false;
        if (tag == ACL_OTHER)
            acl->classes[0] = entry;
        else if (tag == ACL_MASK || (tag == ACL_GROUP_OBJ && !acl->classes[1]))
            acl->classes[1] = entry;
        else if (tag == ACL_USER_OBJ)
            acl->classes[2] = entry;
        acl->extended |= tag == ACL_MASK || tag == ACL_USER || tag == ACL_GROUP;
    }
    return acl->classes[0] && acl->classes[1] && acl->classes[2];
}

/* The caller frees `stored`, whatever the result. */
static int load(struct inode *inode, const char *name, struct acl *acl)
{
    struct xattr xattr;
    int err = xattr_find(inode, name, &xattr);

    *acl = (struct acl){0};
    if (err)
        return err == -ENODATA ? 0 : err;
    acl->size = xattr.value_length;
    acl->stored = xalloc(acl->size);
    TRY(xattr_read(inode, &xattr, acl->stored));
    return parse(acl) ? 0 : corrupt(inode->tree.root, "its ACL makes no sense");
}

static mode_t permissions_of(const struct acl *acl)
{
    mode_t permissions = 0;

    for (unsigned i = 0; i < ARRAY_SIZE(acl->classes); i++)
        permissions |= get16(acl->classes[i]->permissions) << i * CLASS_BITS;
    return permissions;
}

/* Makes those the permissions of both the inode and the ACL, which becomes its access ACL. */
static int store_access(struct inode *inode, struct acl *acl, mode_t permissions)
{
    for (unsigned i = 0; i < ARRAY_SIZE(acl->classes); i++)
        acl->classes[i]->permissions = to_le16(permissions >> i * CLASS_BITS & CLASS_MASK);
    inode->disk->mode = to_le32((inode_mode(inode) & ~ACCESSPERMS) | (permissions & ACCESSPERMS));
    if (!acl->extended)
        return xattr_delete(inode, XATTR_NAME_POSIX_ACL_ACCESS);
    return xattr_write(inode, XATTR_NAME_POSIX_ACL_ACCESS, acl->stored, acl->size);
}

int acl_set(struct inode *inode, const char *name, const void *value, size_t size, bool kill_setgid)
{
    bool is_default = !strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT);

    if (S_ISLNK(inode_mode(inode)))
        return -EOPNOTSUPP;
    if (size <= sizeof(struct stored_acl))
        return xattr_delete(inode, name);
    if (is_default && !S_ISDIR(inode_mode(inode)))
        return -EACCES;
    if (kill_setgid && !is_default)
        inode->disk->mode = to_le32(inode_mode(inode) & ~S_ISGID);

    struct acl acl = {.stored = memcpy(xalloc_raw(size), value, size), .size = size};
    int err = !parse(&acl) ? -EINVAL
              : is_default ? xattr_write(inode, name, value, size)
                           : store_access(inode, &acl, permissions_of(&acl));
    free(acl.stored);
    return err;
}

int acl_follow_mode(struct inode *inode)
{
    struct acl acl;
    int err = load(inode, XATTR_NAME_POSIX_ACL_ACCESS, &acl);

    if (!err && acl.stored)
        err = store_access(inode, &acl, inode_mode(inode));
    free(acl.stored);
    return err;
}

static int inherit(struct inode *child, struct acl *acl)
{
    if (S_ISDIR(inode_mode(child)))
        TRY(xattr_write(child, XATTR_NAME_POSIX_ACL_DEFAULT, acl->stored, acl->size));
    return store_access(child, acl, inode_mode(child) & permissions_of(acl));
}

int acl_inherit(struct inode *parent, struct inode *child, mode_t umask)
{
    struct acl acl;

    if (S_ISLNK(inode_mode(child)))
        return 0;
    int err = load(parent, XATTR_NAME_POSIX_ACL_DEFAULT, &acl);
    if (!err && acl.stored)
        err = inherit(child, &acl);
    else if (!err)
        child->disk->mode = to_le32(inode_mode(child) & ~(umask & ACCESSPERMS));
    free(acl.stored);
    return err;
}
