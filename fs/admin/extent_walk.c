#include "fs/admin/extent_walk.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/refcount.h"
#include "fs/dir/directory.h"
#include "fs/export.h"

struct walk_level {
    struct fs_ref ref;
    uint64_t next;    /* a directory's cookie, or a file's block */
    uint64_t horizon; /* as in struct fs_listing; 0 until it is known */
};

static void descend(struct extent_walk *walk, struct fs_ref ref)
{
    walk->levels = xgrow(walk->levels, walk->depth, &walk->capacity, sizeof(*walk->levels));
    walk->levels[walk->depth++] = (struct walk_level){.ref = ref};
}

void extent_walk_start(struct extent_walk *walk, struct fs_ref top)
{
    descend(walk, top);
}

void extent_walk_fork(struct extent_walk *walk, const struct extent_walk *from)
{
    for (size_t i = 0; i < from->depth; i++) {
        descend(walk, from->levels[i].ref);
        walk->levels[i] = from->levels[i];
    }
    walk->seen = &from->linked;
}

void extent_walk_destroy(struct extent_walk *walk)
{
    for (struct hash_link *link = hash_next_at(&walk->linked, NULL, 0), *next; link; link = next) {
        next = hash_next_at(&walk->linked, link, 0);
        free(link);
    }
    hash_destroy(&walk->linked);
    free(walk->levels);
    *walk = (struct extent_walk){0};
}

int extent_find_own(struct inode *inode, uint64_t index, struct extent *extent)
{
    uint64_t references;

    TRY(extent_find(inode, index, extent));
    if (extent->index < index)
        *extent = extent_part(*extent, index, extent_end(*extent));
    if (!extent->shared)
        return 0;

    struct run run = {extent->start, extent->blocks};
    TRY(refcount_get(inode->tree.txn, &run, &references));
    extent->blocks = run.blocks;
    extent->shared = references > 1;
    return 0;
}

static bool is_first_visit(struct extent_walk *walk, const struct inode *inode)
{
    if (S_ISDIR(inode_mode(inode))) /* only damage could lead back to the top */
        return inode->ino != walk->levels[0].ref.ino;
    if (get32(inode->disk->nlink) < 2)
        return true;
    if (hash_find_at(&walk->linked, inode->ino, 0) ||
        (walk->seen && hash_find_at(walk->seen, inode->ino, 0)))
        return false;
    hash_insert(&walk->linked, xalloc(sizeof(struct hash_link)), inode->ino);
    return true;
}

/* Each of these returns -ENOENT at the end of its inode. */
static int visit_entry(struct extent_walk *walk, struct walk_level *level, struct inode *directory)
{
    struct inode child;
    struct item item;

    if (!level->horizon)
        level->horizon = get64(directory->disk->directory.next_cookie);
    if (level->next >= level->horizon)
        return -ENOENT;
    TRY(tree_first(&directory->tree, make_key(KEY_ENTRY, level->next),
                   make_key(KEY_ENTRY, level->horizon - 1), &item));

    const struct disk_entry *stored = item.value;
    struct dir_entry entry = {key_number(item.key), get64(stored->ino), stored->type};
    bool wanted = entry.type == DT_REG || entry.type == DT_DIR;
    int err = wanted ? directory_child(directory, &entry, LOCK_SHARED, &child) : 0;
    if (err != -EUCLEAN)
        TRY(err);
    level->next = entry.cookie + 1;
    walk->damaged += err != 0;
    if (wanted && !err && is_first_visit(walk, &child))
        descend(walk, (struct fs_ref){child.ino, get32(child.disk->generation)});
    return 0;
}

static int visit_extent(struct extent_walk *walk, struct walk_level *level, struct inode *file,
                        struct file_extent *found)
{
    struct extent extent;

    TRY(extent_find_own(file, level->next, &extent));
    if (!extent.blocks) {
        walk->files++;
        return -ENOENT;
    }
    *found = (struct file_extent){level->ref, extent};
    level->next = extent_end(extent);
    return 0;
}

int extent_walk_next(struct txn *txn, struct extent_walk *walk, struct file_extent *found)
{
    struct walk_level *level = &walk->levels[walk->depth - 1];
    struct inode inode;
    int err = fs_confirm_inode(txn, level->ref.ino);

    *found = (struct file_extent){0};
    if (!err)
        err = inode_get(txn, level->ref, LOCK_SHARED, &inode);
    if (!err)
        err = S_ISDIR(inode_mode(&inode))   ? visit_entry(walk, level, &inode)
              : S_ISREG(inode_mode(&inode)) ? visit_extent(walk, level, &inode, found)
                                            : -ENOENT;
    if (err != -ENOENT && err != -ESTALE && err != -EUCLEAN)
        return err;
    walk->damaged += err == -EUCLEAN;
    walk->depth--;
    return 0;
}
