/* Renaming. A directory that changes parent holds its new ancestors shared in the same
 * transaction, so no two moves can make a loop, and there is no volume-wide rename lock. */
#include <dirent.h>
#include <stdio.h>

#include "alloc/search.h"
#include "fs/dir/directory.h"
#include "fs/dir/project.h"
#include "fs/file/writeback.h"

/* One of the two names. */
struct side {
    const char *name;
    struct inode directory;
    bool exists;
    struct dir_entry entry;
    struct inode child;
};

static int find_side(struct txn *txn, struct fs_name name, struct side *side)
{
    side->name = name.name;
    TRY(directory_get(txn, name.dir, LOCK_EXCLUSIVE, &side->directory));
    int err = directory_find(&side->directory, name.name, &side->entry);
    side->exists = !err;
    return tree_end(err);
}

static bool is_directory(const struct side *side)
{
    return side->exists && side->entry.type == DT_DIR;
}

/* A walk up from `ino`, which ends at the root or at `top`, and fails at `mover`. */
struct ascent {
    uint64_t ino, top, mover;
    uint64_t landmark, steps; /* Brent's way of noticing a circle */
};

static prefetch_resume prefetch_ancestors;

static int ascend(struct txn *txn, struct ascent ascent, enum evidence evidence)
{
    for (;; ascent.steps++) {
        struct inode ancestor;
        TRY(prefetch_note(txn, inode_read(txn, ascent.ino, LOCK_SHARED, evidence, &ancestor),
                          prefetch_ancestors, &ascent, sizeof(ascent)));
        if (ascent.ino == ascent.mover)
            return -EINVAL;
        if (ascent.ino == get64(ancestor.fs->config.super.root) || ascent.ino == ascent.top)
            return 0;
        if (ascent.ino == ascent.landmark || !S_ISDIR(inode_mode(&ancestor)))
            return evidence == MAY_BE_GONE
                       ? -ESTALE
                       : corrupt(ancestor.tree.root, "its parents do not lead to the root");
        if (!(ascent.steps & (ascent.steps + 1)))
            ascent.landmark = ascent.ino;
        ascent.ino = get64(ancestor.disk->directory.parent);
    }
}

static int prefetch_ancestors(struct txn *txn, const void *ascent)
{
    return ascend(txn, *(const struct ascent *)ascent, MAY_BE_GONE);
}

/* -EINVAL if the directory that `mover` names would come to lie within itself. Going up from the
 * destination, it would be met before its own parent. */
static int check_no_loop(const struct side *mover, const struct inode *destination)
{
    struct ascent ascent = {
        .ino = destination->ino, .top = mover->directory.ino, .mover = mover->entry.ino};

    return is_directory(mover) ? ascend(destination->tree.txn, ascent, KNOWN_TO_EXIST) : 0;
}

static int move_child(struct side *from, struct side *to)
{
    TRY(inode_refuse(&from->child, PROTECTING_FLAGS));
    TRY(project_admit(&from->directory, &to->directory, &from->child));
    TRY(inode_touch(&from->child, TOUCH_CHANGE));
    if (is_directory(from))
        from->child.disk->directory.parent = to_le64(to->directory.ino);
    if (to->exists)
        return directory_replace(&to->directory, to->name, &to->entry, &from->child);
    return directory_add(&to->directory, to->name, &from->child);
}

static int exchange(struct side *from, struct side *to)
{
    TRY(check_no_loop(to, &from->directory));
    TRY(move_child(from, to));
    return move_child(to, from);
}

static int check_replaceable(const struct side *from, const struct side *to)
{
    if (is_directory(from) != is_directory(to))
        return is_directory(from) ? -ENOTDIR : -EISDIR;
    return is_directory(to) && get64(to->child.disk->size) ? -ENOTEMPTY : 0;
}

int fs_rename(struct txn *txn, struct fs_name old_name, struct fs_name new_name, unsigned flags,
              uint64_t *orphan)
{
    struct side from, to;

    *orphan = 0;
    if (flags && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
        return -EINVAL;
    TRY(find_side(txn, old_name, &from));
    TRY(find_side(txn, new_name, &to));
    if (!from.exists || (!to.exists && flags == RENAME_EXCHANGE))
        return -ENOENT;
    if (to.exists && flags == RENAME_NOREPLACE)
        return -EEXIST;
    if (to.exists && to.entry.ino == from.entry.ino)
        return 0;
    TRY(check_no_loop(&from, &to.directory));
    TRY(directory_child(&from.directory, &from.entry, LOCK_EXCLUSIVE, &from.child));
    if (to.exists) {
        TRY(directory_child(&to.directory, &to.entry, LOCK_EXCLUSIVE, &to.child));

        /* Programs replace a file this way without fsync, and expect a crash to leave the old
         * content or the new. So the data goes before the commit that has the name. */
        TRY(file_write_back(&from.child));
    }
    if (flags == RENAME_EXCHANGE) {
        TRY(file_write_back(&to.child));
        return exchange(&from, &to);
    }
    if (to.exists)
        TRY(check_replaceable(&from, &to));
    TRY(directory_remove(&from.directory, from.name, &from.entry));
    TRY(move_child(&from, &to));
    return to.exists ? drop_link(&to.child, orphan) : 0;
}

int fs_rename_leaving(struct txn *txn, struct fs_name old_name, struct fs_name new_name,
                      unsigned flags, const struct fs_new *new, uint64_t *orphan)
{
    struct fs_attr attr;

    TRY(fs_rename(txn, old_name, new_name, flags, orphan));
    space_set_freeing(txn, false); /* the spare is not for what stays */
    int err = fs_create(txn, old_name, new, &attr);
    return err == -EEXIST ? 0 : err; /* both names were one inode's, so nothing has moved */
}
