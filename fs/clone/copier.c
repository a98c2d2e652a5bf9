#include "fs/clone/copier.h"

#include <linux/capability.h>
#include <linux/xattr.h>

#include "base/text.h"
#include "fs/bulk/access.h"
#include "fs/export.h"
#include "fs/inode/blob.h"

#define KEYS_PER_XATTR (UINT64_C(1) << BLOB_PIECE_BITS)

static bool knows(const struct clone_caller *caller, const struct id_ranges *known, uint32_t id)
{
    for (size_t i = 0; i < known->count; i++)
        if (id - known->ranges[i].first < known->ranges[i].count)
            return true;
    return !caller->in_namespace;
}

static bool knows_owners(const struct clone_caller *caller, const struct stat *st)
{
    return knows(caller, &caller->users, st->st_uid) && knows(caller, &caller->groups, st->st_gid);
}

/* The caller, with the capabilities that count for this inode. */
static struct bulk_caller towards(const struct clone_caller *caller, const struct stat *st)
{
    struct bulk_caller process = caller->process;

    if (!knows_owners(caller, st))
        process.capabilities = 0;
    return process;
}

static bool is_capable_everywhere(const struct clone_caller *caller, unsigned capability)
{
    return !caller->in_namespace && access_is_capable(&caller->process, capability);
}

/* ---- Permissions */

int copier_check_source(struct txn *txn, const struct clone_caller *caller,
                        const struct fs_attr *source)
{
    const struct stat *st = &source->st;
    struct bulk_caller process = towards(caller, st);
    bool is_whiteout = S_ISCHR(st->st_mode) && !st->st_rdev;

    if ((S_ISCHR(st->st_mode) || S_ISBLK(st->st_mode)) && !is_whiteout)
        return is_capable_everywhere(caller, CAP_MKNOD) ? 0 : -EPERM;
    if (S_ISREG(st->st_mode) && (uint64_t)st->st_size > process.largest_file)
        return -EFBIG;
    return S_ISREG(st->st_mode) || S_ISDIR(st->st_mode) ? access_check(txn, &process, source, R_OK)
                                                        : 0;
}

int copier_check_search(struct txn *txn, const struct clone_caller *caller,
                        const struct fs_attr *directory, unsigned wanted)
{
    struct bulk_caller process = towards(caller, &directory->st);

    return access_check(txn, &process, directory, wanted | X_OK);
}

int copier_check_name(struct txn *txn, const struct clone_caller *caller, struct fs_name name,
                      gid_t *group)
{
    struct fs_attr parent;
    uint64_t ino;

    TRY(fs_find_inode(txn, name.dir, &parent));
    if (!S_ISDIR(parent.st.st_mode))
        return -ENOTDIR;
    TRY(copier_check_search(txn, caller, &parent, W_OK));
    *group = parent.st.st_mode & S_ISGID ? parent.st.st_gid : caller->process.gid;

    int err = fs_resolve(txn, name, &ino);
    return err ? tree_end(err) : -EEXIST;
}

/* ---- Attributes */

struct fs_change copier_attributes(const struct clone_caller *caller, const struct stat *source,
                                   gid_t group)
{
    struct bulk_caller process = towards(caller, source);
    bool gives_away =
        access_is_capable(&process, CAP_CHOWN) && access_is_capable(&process, CAP_FOWNER);
    bool keeps_owner = gives_away || source->st_uid == process.uid;
    bool keeps_group =
        source->st_gid == group || (knows(caller, &caller->groups, source->st_gid) &&
                                    (access_is_in_group(&process, source->st_gid) ||
                                     access_is_capable(&caller->process, CAP_CHOWN)));
    struct fs_change change = {
        .fields = FS_SET_UID | FS_SET_GID | FS_SET_ATIME | FS_SET_MTIME,
        .mode = source->st_mode & ALLPERMS,
        .uid = keeps_owner ? source->st_uid : process.uid,
        .gid = keeps_group && (keeps_owner || !S_ISLNK(source->st_mode)) ? source->st_gid : group,
        .atime = source->st_atim,
        .mtime = source->st_mtim,
    };

    if (!keeps_owner || !keeps_group)
        change.mode &= ACCESSPERMS | (S_ISDIR(source->st_mode) ? S_ISVTX : 0);
    if (!access_is_in_group(&process, change.gid) && !access_is_capable(&process, CAP_FSETID))
        change.mode &= ~S_ISGID;
    if (!S_ISLNK(source->st_mode))
        change.fields |= FS_SET_MODE;
    return change;
}

/* ---- Extended attributes. A step ends between two of them, so a crash leaves none in part. */

static bool may_set(const struct clone_caller *caller, const struct disk_xattr *head)
{
    char name[MAX_NAME_BYTES + 1];

    *(char *)mempcpy(name, head + 1, head->name_length) = '\0';
    if (!strcmp(name, XATTR_NAME_CAPS))
        return is_capable_everywhere(caller, CAP_SETFCAP);
    if (has_prefix(name, XATTR_TRUSTED_PREFIX) || has_prefix(name, XATTR_SECURITY_PREFIX))
        return is_capable_everywhere(caller, CAP_SYS_ADMIN);
    return true;
}

int copier_clear_xattrs(struct inode *copy)
{
    struct item item;
    int err = tree_first(&copy->tree, KEYS_OF(KEY_XATTR), &item);

    if (err)
        return tree_end(err);
    TRY(blob_delete(&copy->tree, item.key));
    return OP_MORE;
}

static int copy_blob(struct inode *source, struct inode *copy, struct item item)
{
    for (uint64_t last = item.key + KEYS_PER_XATTR - 1;;) {
        TRY(tree_put(&copy->tree, item.key, item.value, item.length));
        int err = item.key < last ? tree_first(&source->tree, item.key + 1, last, &item) : -ENOENT;
        if (err)
            return tree_end(err);
    }
}

int copier_copy_xattrs(const struct clone_caller *caller, struct inode *source, struct inode *copy,
                       uint64_t *next)
{
    struct item item;
    int err = tree_first(&source->tree, make_key(KEY_XATTR, *next),
                         make_key(KEY_XATTR, KEY_NUMBER_MAX), &item);

    if (err)
        return tree_end(err);
    if (item.key % KEYS_PER_XATTR)
        return corrupt(source->tree.root, "an attribute has lost its name");
    if (may_set(caller, item.value))
        TRY(copy_blob(source, copy, item));
    *next = key_number(item.key) + KEYS_PER_XATTR;
    return *next <= KEY_NUMBER_MAX ? OP_MORE : 0;
}
