/* Looking names up, making them and removing them. */
#include <dirent.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "alloc/place.h"
#include "fs/dir/detached.h"
#include "fs/dir/directory.h"
#include "fs/dir/orphan.h"
#include "fs/dir/project.h"
#include "fs/file/attr.h"
#include "fs/file/writeback.h"
#include "fs/inode/acl.h"
#include "fs/inode/blob.h"

int fs_resolve(struct txn *txn, struct fs_name name, uint64_t *ino)
{
    struct inode directory;
    struct dir_entry entry;

    TRY(directory_get(txn, name.dir, LOCK_SHARED, &directory));
    TRY(directory_find(&directory, name.name, &entry));
    *ino = entry.ino;
    return 0;
}

int fs_lookup(struct txn *txn, struct fs_name name, struct fs_attr *attr)
{
    struct inode directory, child;
    struct dir_entry entry;

    TRY(directory_get(txn, name.dir, LOCK_SHARED, &directory));
    TRY(directory_find(&directory, name.name, &entry));
    TRY(directory_child(
        &directory, &entry,
        entry.type == DT_DIR ? LOCK_SHARED : inode_lookup_mode(&directory, entry.ino), &child));
    inode_describe(&child, attr);
    return 0;
}

static int get_vacancy(struct txn *txn, struct fs_name name, struct inode *directory)
{
    struct dir_entry entry;

    TRY(directory_get(txn, name.dir, LOCK_EXCLUSIVE, directory));
    int err = directory_find(directory, name.name, &entry);
    return err ? tree_end(err) : -EEXIST;
}

static int check_new(const struct fs_new *new)
{
    switch (new->mode &S_IFMT) {
    case S_IFLNK:
        return !*new->target ? -ENOENT : strlen(new->target) > MAX_TARGET_BYTES ? -ENAMETOOLONG : 0;
    case S_IFREG:
    case S_IFDIR:
    case S_IFCHR:
    case S_IFBLK:
    case S_IFIFO:
    case S_IFSOCK:
        return 0;
    default:
        return -EINVAL;
    }
}

static void inherit_fileattr(struct inode *child, const struct inode *directory)
{
    unsigned allowed = inode_flags_allowed(&child->tree.txn->store->geometry, inode_mode(child));

    child->disk->flags =
        to_le32(get32(directory->disk->flags) & allowed & USER_FLAGS & ~PROTECTING_FLAGS);
    if (inode_has_flag(directory, INODE_PROJECT_INHERIT))
        child->disk->project = directory->disk->project;
}

static int fill_in(struct inode *child, const struct inode *directory, const struct fs_new *new)
{
    struct disk_inode *disk = child->disk;
    mode_t mode = new->mode &(S_IFMT | ALLPERMS);
    bool inherits_group = inode_mode(directory) & S_ISGID;

    disk->mode = to_le32(mode | (inherits_group && S_ISDIR(mode) ? S_ISGID : 0));
    disk->uid = to_le32(new->uid);
    disk->gid = inherits_group ? directory->disk->gid : to_le32(new->gid);
    disk->nlink = to_le32(S_ISDIR(mode) ? 2 : 1);
    inherit_fileattr(child, directory);
    inode_renew_generation(child);
    TRY(inode_touch(child, TOUCH_ALL));

    if (S_ISDIR(mode)) {
        disk->directory.parent = to_le64(directory->ino);
        disk->directory.next_cookie = to_le64(FIRST_COOKIE);
    } else if (S_ISCHR(mode) || S_ISBLK(mode)) {
        disk->device.major = to_le32(major(new->device));
        disk->device.minor = to_le32(minor(new->device));
    } else if (S_ISLNK(mode)) {
        disk->size = to_le64(strlen(new->target));
        return blob_write(&child->tree, make_key(KEY_INLINE, 0), new->target, strlen(new->target));
    }
    return 0;
}

static int make_child(struct inode *directory, const struct fs_new *new, struct inode *child)
{
    struct txn *txn = directory->tree.txn;
    struct record *record;

    TRY(inode_refuse(directory, INODE_IMMUTABLE));
    TRY(place_inode(txn, directory->tree.root, S_ISDIR(new->mode), &record));
    inode_wrap(txn, record, child);
    TRY(fill_in(child, directory, new));
    TRY(acl_inherit(directory, child, new->umask));
    return quota_charge_new(txn, child->disk);
}

int fs_create(struct txn *txn, struct fs_name name, const struct fs_new *new, struct fs_attr *attr)
{
    struct inode directory, child;

    TRY(check_new(new));
    TRY(get_vacancy(txn, name, &directory));
    TRY(make_child(&directory, new, &child));
    TRY(directory_add(&directory, name.name, &child));
    inode_note_child(&directory, &child);
    inode_describe(&child, attr);
    return 0;
}

int fs_create_unnamed(struct txn *txn, struct fs_ref dir, const struct fs_new *new,
                      struct fs_attr *attr)
{
    struct inode directory, child;
    uint64_t orphan;

    if (!S_ISREG(new->mode) && !S_ISDIR(new->mode))
        return -EINVAL;
    TRY(directory_get(txn, dir, LOCK_EXCLUSIVE, &directory));
    TRY(make_child(&directory, new, &child));
    TRY(S_ISDIR(new->mode) ? directory_detach(&child) : drop_link(&child, &orphan));
    inode_describe(&child, attr);
    return 0;
}

static int add_link(struct inode *directory, const char *name, struct inode *child,
                    struct fs_attr *attr)
{
    TRY(inode_refuse(child, PROTECTING_FLAGS));
    if (get32(child->disk->nlink) == MAX_LINKS)
        return -EMLINK;
    TRY(inode_refuse(directory, INODE_IMMUTABLE));
    TRY(project_admit(NULL, directory, child));
    TRY(quota_require_blocks(directory->tree.txn, directory->disk, 0));
    TRY(inode_touch(child, TOUCH_CHANGE));
    if (!get32(child->disk->nlink))
        TRY(inode_count_orphan(child, -1));
    add32(&child->disk->nlink, 1);
    TRY(directory_add(directory, name, child));
    inode_describe(child, attr);
    return 0;
}

int fs_link(struct txn *txn, struct fs_ref ref, struct fs_name name, struct fs_attr *attr)
{
    struct inode directory, child;

    TRY(get_vacancy(txn, name, &directory));
    TRY(inode_get(txn, ref, LOCK_EXCLUSIVE, &child));
    if (S_ISDIR(inode_mode(&child)))
        return -EPERM;
    return get32(child.disk->nlink) ? add_link(&directory, name.name, &child, attr) : -ENOENT;
}

/* As with a rename, the data goes before the commit that has the name. */
int fs_link_unnamed(struct txn *txn, struct fs_ref ref, struct fs_name name, struct fs_attr *attr)
{
    struct inode directory, child;

    TRY(get_vacancy(txn, name, &directory));
    TRY(inode_get(txn, ref, LOCK_EXCLUSIVE, &child));
    if (directory_is_detached(&child))
        return directory_attach(&directory, name.name, &child);
    if (!S_ISREG(inode_mode(&child)))
        return S_ISDIR(inode_mode(&child)) ? -EISDIR : -EINVAL;
    TRY(file_write_back(&child));
    TRY(orphan_remove(txn, child.ino));
    return add_link(&directory, name.name, &child, attr);
}

static int remove_name(struct txn *txn, struct fs_name name, bool is_directory, uint64_t *orphan)
{
    struct inode directory, child;
    struct dir_entry entry;

    TRY(directory_get(txn, name.dir, LOCK_EXCLUSIVE, &directory));
    TRY(directory_find(&directory, name.name, &entry));
    if ((entry.type == DT_DIR) != is_directory)
        return is_directory ? -ENOTDIR : -EISDIR;
    TRY(directory_child(&directory, &entry, LOCK_EXCLUSIVE, &child));
    if (is_directory && get64(child.disk->size))
        return -ENOTEMPTY;
    TRY(directory_remove(&directory, name.name, &entry));
    return drop_link(&child, orphan);
}

int fs_unlink(struct txn *txn, struct fs_name name, uint64_t *orphan)
{
    return remove_name(txn, name, false, orphan);
}

int fs_rmdir(struct txn *txn, struct fs_name name, uint64_t *orphan)
{
    return remove_name(txn, name, true, orphan);
}
