#include "fs/bulk/access.h"

#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <linux/xattr.h>
#include <stdlib.h>

#include "base/text.h"
#include "fs/inode/acl.h"

enum {
    OWNER_SHIFT = 6,
    GROUP_SHIFT = 3,
    MOST_ACL_ENTRIES = 510,
};

bool access_is_capable(const struct bulk_caller *caller, unsigned capability)
{
    return caller->capabilities >> capability & 1;
}

bool access_has_owners_rights(const struct bulk_caller *caller, uid_t owner)
{
    return caller->uid == owner || access_is_capable(caller, CAP_FOWNER);
}

static int compare_groups(const void *a, const void *b)
{
    return (*(const gid_t *)a > *(const gid_t *)b) - (*(const gid_t *)a < *(const gid_t *)b);
}

bool access_is_in_group(const struct bulk_caller *caller, gid_t group)
{
    return caller->gid == group ||
           (caller->group_count &&
            bsearch(&group, caller->groups, caller->group_count, sizeof(group), compare_groups));
}

/* ---- ACLs */

struct acl_list {
    le32 version;
    struct acl_entry entries[MOST_ACL_ENTRIES];
};

static bool is_named(const struct acl_entry *entry)
{
    return get16(entry->tag) == ACL_USER || get16(entry->tag) == ACL_GROUP;
}

/* Returns the number of entries of an ACL that the kernel would accept and pass on unchanged, or 0.
 * Its tags are single bits, in ascending order. */
static size_t count_acl(const struct acl_list *acl, size_t bytes)
{
    enum {
        NEEDED = ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER
    };
    size_t count = bytes / sizeof(struct acl_entry);
    unsigned seen = 0;

    if (bytes % sizeof(struct acl_entry) != sizeof(acl->version) ||
        get32(acl->version) != ACL_VERSION)
        return 0;
    for (const struct acl_entry *entry = acl->entries; entry < acl->entries + count; entry++) {
        unsigned tag = get16(entry->tag);
        if (!tag || tag > ACL_OTHER || tag & (tag - 1) ||
            seen >= (is_named(entry) ? 2 * tag : tag) || get16(entry->permissions) > S_IRWXO ||
            is_named(entry) == (get32(entry->id) == (uint32_t)ACL_UNDEFINED_ID))
            return 0;
        seen |= tag;
    }
    return (seen & NEEDED) == NEEDED && (seen & ACL_MASK || seen == NEEDED) ? count : 0;
}

static bool is_acl(const struct bulk_xattr *xattr)
{
    struct acl_list acl;

    if (xattr->value_bytes > sizeof(acl))
        return false;
    memcpy(&acl, bulk_xattr_value(xattr), xattr->value_bytes);
    return count_acl(&acl, xattr->value_bytes);
}

/* For a caller who is not the owner. The group bits of the mode are the ACL's mask. */
static bool acl_grants(const struct acl_list *acl, size_t count, const struct bulk_caller *caller,
                       const struct stat *st, unsigned wanted)
{
    bool mask_grants = !(wanted & ~(st->st_mode >> GROUP_SHIFT)), in_some_group = false;

    for (const struct acl_entry *entry = acl->entries; entry < acl->entries + count; entry++) {
        unsigned tag = get16(entry->tag);
        bool grants = !(wanted & ~get16(entry->permissions));
        if (tag == ACL_USER && get32(entry->id) == caller->uid)
            return grants && mask_grants;
        if ((tag == ACL_GROUP_OBJ || tag == ACL_GROUP) &&
            access_is_in_group(caller, tag == ACL_GROUP ? get32(entry->id) : st->st_gid)) {
            if (grants)
                return mask_grants;
            in_some_group = true;
        }
        if (tag == ACL_OTHER)
            return grants && !in_some_group;
    }
    return false;
}

/* Returns -ENODATA if the mode alone decides, as it does to the kernel if the mask is empty. */
static int check_acl(struct txn *txn, const struct bulk_caller *caller, const struct fs_attr *attr,
                     unsigned wanted)
{
    struct acl_list acl;
    size_t bytes = sizeof(acl);

    if (!(attr->st.st_mode & S_IRWXG))
        return -ENODATA;
    int result = fs_getxattr(txn, attr_ref(attr), XATTR_NAME_POSIX_ACL_ACCESS, &acl, &bytes);
    if (result)
        return result == -EOPNOTSUPP ? -ENODATA : result;
    return acl_grants(&acl, count_acl(&acl, bytes), caller, &attr->st, wanted) ? 0 : -EACCES;
}

/* ---- Using an inode */

int access_check(struct txn *txn, const struct bulk_caller *caller, const struct fs_attr *attr,
                 unsigned wanted)
{
    const struct stat *st = &attr->st;
    unsigned granted = st->st_mode >> OWNER_SHIFT;

    if (access_is_capable(caller, CAP_DAC_OVERRIDE) ||
        (!(wanted & W_OK) && access_is_capable(caller, CAP_DAC_READ_SEARCH)))
        return 0;
    if (st->st_uid != caller->uid) {
        int result = check_acl(txn, caller, attr, wanted);
        if (result != -ENODATA)
            return result;
        granted = access_is_in_group(caller, st->st_gid) ? st->st_mode >> GROUP_SHIFT : st->st_mode;
    }
    return wanted & ~granted ? -EACCES : 0;
}

int access_check_directory(struct txn *txn, const struct bulk_caller *caller, struct fs_ref ref,
                           unsigned wanted, struct fs_attr *attr)
{
    TRY(fs_getattr(txn, ref, attr));
    return S_ISDIR(attr->st.st_mode) ? access_check(txn, caller, attr, wanted | X_OK) : -ENOTDIR;
}

static int compare_name(const void *name, const void *element)
{
    return strcmp(name, *(char *const *)element);
}

int access_check_name(const struct bulk_caller *caller, const char *name)
{
    return caller->mount_count && bsearch(name, caller->mount_names, caller->mount_count,
                                          sizeof(*caller->mount_names), compare_name)
               ? -EXDEV
               : 0;
}

int access_lookup(struct txn *txn, const struct bulk_caller *caller, struct fs_name name,
                  struct fs_attr *attr)
{
    TRY(access_check_directory(txn, caller, name.dir, 0, attr));
    TRY(access_check_name(caller, name.name));
    return fs_lookup(txn, name, attr);
}

/* ---- Changing its attributes */

/* The kernel and its security modules have more to say about security.* names. */
static int check_xattr(struct txn *txn, const struct bulk_caller *caller,
                       const struct fs_attr *attr, const struct bulk_xattr *xattr)
{
    const char *name = bulk_xattr_name(xattr);
    mode_t mode = attr->st.st_mode;

    if (!strcmp(name, XATTR_NAME_POSIX_ACL_DEFAULT) && !S_ISDIR(mode) && xattr->value_bytes)
        return -EACCES;
    if (acl_is_named(name))
        return !S_ISLNK(mode) && (!xattr->value_bytes || is_acl(xattr)) ? 0 : -EINVAL;
    if (has_prefix(name, XATTR_TRUSTED_PREFIX))
        return access_is_capable(caller, CAP_SYS_ADMIN) ? 0 : -EPERM;
    if (has_prefix(name, XATTR_USER_PREFIX) && (S_ISREG(mode) || S_ISDIR(mode)))
        return access_check(txn, caller, attr, W_OK);
    return -EPERM;
}

int access_check_attributes(struct txn *txn, const struct bulk_caller *caller,
                            const struct fs_attr *attr, const struct bulk_entry *entry)
{
    const struct stat *st = &attr->st;
    bool chowns = entry->flags & BULK_SET_OWNER, chmods = entry->flags & BULK_SET_MODE;
    bool sets_more = entry->flags & (BULK_SET_MODE | BULK_SET_ATIME | BULK_SET_MTIME);
    uid_t owner = chowns && entry->uid != (uid_t)-1 ? entry->uid : st->st_uid;
    gid_t group = chowns && entry->gid != (gid_t)-1 ? entry->gid : st->st_gid;

    if (!chowns && !sets_more && !entry->xattr_bytes)
        return 0;
    if (!access_has_owners_rights(caller, st->st_uid) || !access_has_owners_rights(caller, owner))
        return -EPERM;
    if (chowns && !access_is_capable(caller, CAP_CHOWN) &&
        (st->st_uid != caller->uid || owner != caller->uid ||
         (group != st->st_gid && !access_is_in_group(caller, group))))
        return -EPERM;

    /* The kernel would drop set-group-ID, with the mode or with an ACL. */
    if ((chmods               ? entry->mode
         : entry->xattr_bytes ? st->st_mode
                              : 0) &
            S_ISGID &&
        !access_is_in_group(caller, group) && !access_is_capable(caller, CAP_FSETID))
        return -EPERM;
    bulk_for_each_xattr (xattr, entry)
        TRY(check_xattr(txn, caller, attr, xattr));
    return 0;
}
