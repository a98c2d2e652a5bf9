#include "fs/inode/direct_file.h"

#include <stdlib.h>

#include "alloc/locks.h"

struct direct_file *direct_file_find(const struct fs *fs, uint64_t ino)
{
    return hash_find(&fs->direct_files, ino, struct direct_file, by_ino);
}

struct direct_file *direct_file_obtain(struct fs *fs, struct fs_ref ref)
{
    struct direct_file *file = direct_file_find(fs, ref.ino);

    if (!file) {
        file = xalloc(sizeof(*file));
        *file = (struct direct_file){.fs = fs, .changed = true};
        list_init(&file->transfers);
        list_init(&file->drainers);
        list_init(&file->held);
        list_init(&file->queued);
        hash_insert(&fs->direct_files, &file->by_ino, ref.ino);
    }
    file->ref = ref;
    file->used = true;
    return file;
}

void direct_file_free(struct direct_file *file)
{
    hash_remove(&file->fs->direct_files, &file->by_ino);
    list_remove(&file->turn);
    free(file);
}

int direct_file_drain(struct txn *txn, struct direct_file *file)
{
    return file && !list_empty(&file->transfers) ? txn_wait(txn, &file->drainers) : 0;
}

static bool is_draining(const struct direct_file *file)
{
    return file && !list_empty(&file->drainers) && !list_empty(&file->transfers);
}

struct direct_file *direct_file_obstacle(struct direct_file *file)
{
    struct direct_file *other =
        file->waits_with ? direct_file_find(file->fs, file->waits_with) : NULL;

    if (is_draining(other))
        return other;
    file->waits_with = 0;
    return is_draining(file) ? file : NULL;
}

/* The files that the run has passed stay idle, or two busy files would never be idle together. */
int direct_file_exclude(struct txn *txn, uint64_t ino)
{
    static const char has_passed_key;
    struct direct_file *file = direct_file_find(fs_of(txn), ino);

    if (!file)
        return 0;
    file->changed = true;

    uint64_t *passed_in = op_local(txn->op, &has_passed_key, sizeof(*passed_in));
    if (list_empty(&file->transfers)) {
        *passed_in = file->excluded_in = txn->number;
        return 0;
    }
    if (*passed_in == txn->number)
        hash_for_each (other, &file->fs->direct_files, struct direct_file, by_ino)
            if (other->excluded_in == txn->number)
                other->waits_with = ino;
    return direct_file_drain(txn, file);
}

struct lock_set overwritten_elsewhere(const struct fs *fs, uint64_t group)
{
    return dlm_open_elsewhere(dlm_of(fs), lock_name_of(LOCK_OVERWRITERS, group));
}

static bool is_open_elsewhere(const struct fs *fs, enum lock_kind kind, uint64_t ino)
{
    struct lock_set inodes = dlm_open_elsewhere(dlm_of(fs), lock_name_of(kind, inode_group(ino)));

    return lock_set_has(&inodes, inode_index(ino));
}

bool is_overwritten_elsewhere(const struct fs *fs, uint64_t ino)
{
    return is_open_elsewhere(fs, LOCK_OVERWRITERS, ino);
}

bool has_direct_writer_elsewhere(const struct fs *fs, uint64_t ino)
{
    return is_open_elsewhere(fs, LOCK_DIRECT_WRITERS, ino);
}
