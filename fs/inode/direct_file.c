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

int direct_file_exclude(struct txn *txn, uint64_t ino)
{
    struct direct_file *file = direct_file_find(fs_of(txn), ino);

    if (file)
        file->changed = true;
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
