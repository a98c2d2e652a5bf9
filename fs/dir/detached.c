#include "fs/dir/detached.h"

#include <dirent.h>

#include "fs/dir/directory.h"
#include "fs/dir/orphan.h"
#include "fs/dir/project.h"

int directory_detach(struct inode *directory)
{
    TRY(txn_modify(directory->tree.txn, directory->tree.root));
    directory->disk->directory.parent = to_le64(directory->ino);
    return orphan_add(directory->tree.txn, directory->ino);
}

int directory_attach(struct inode *parent, const char *name, struct inode *directory)
{
    assert(directory_is_detached(directory));
    TRY(project_admit(NULL, parent, directory));
    TRY(orphan_remove(directory->tree.txn, directory->ino));
    TRY(inode_touch(directory, TOUCH_CHANGE));
    directory->disk->directory.parent = to_le64(parent->ino);
    return directory_add(parent, name, directory);
}

int detached_dismantle(struct inode *directory)
{
    char name[MAX_NAME_BYTES + 1];
    struct dir_entry entry = {0};
    struct inode child;
    uint64_t orphan;

    int err = directory_next(directory, &entry, name);
    if (err == -ENOENT) {
        TRY(txn_modify(directory->tree.txn, directory->tree.root));
        directory->disk->nlink = to_le32(0);
        TRY(inode_count_orphan(directory, 1));
        return OP_MORE;
    }
    TRY(err);
    TRY(directory_child(directory, &entry, LOCK_EXCLUSIVE, &child));
    TRY(directory_remove(directory, name, &entry));
    TRY(entry.type == DT_DIR ? directory_detach(&child) : drop_link(&child, &orphan));
    return OP_MORE;
}
