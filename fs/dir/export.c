#include "fs/export.h"

#include "alloc/suballoc.h"
#include "fs/dir/directory.h"
#include "fs/file/attr.h"

/* The header decides even for an inode that is cached, since read-ahead guesses where groups lie
 * and may have cached file data that looks like one. */
static int read_if_allocated(struct txn *txn, uint64_t ino, struct inode *inode)
{
    uint64_t start = inode_group(ino);
    unsigned index = inode_index(ino);
    struct record *header;

    TRY(index ? suballoc_confirm_group(txn, start) : -ESTALE);
    TRY(txn_lock(txn, lock_of(txn, LOCK_GROUP, start), index, LOCK_SHARED, NULL));
    TRY(group_read(txn, start, LOCK_SHARED, KNOWN_TO_EXIST, &header));
    if (!bit_test(group_data(header)->used, index))
        return -ESTALE;
    return inode_read(txn, ino, LOCK_SHARED, KNOWN_TO_EXIST, inode);
}

/* A record leaves the cache when it is freed or its lock goes, so one that is known is current. */
int fs_confirm_inode(struct txn *txn, uint64_t ino)
{
    struct record_id id = inode_id(&txn->store->geometry, ino, 0);
    const struct record *cached = cache_peek(txn->store, &id);
    struct inode inode;

    if ((cached && cached->known) || ino == fs_root(fs_of(txn)).ino)
        return 0;
    return read_if_allocated(txn, ino, &inode);
}

/* Another node leaves an open lock only when it gives the inode up altogether. */
static int check_orphan_is_used(struct txn *txn, const struct inode *orphan)
{
    const struct fs_config *config = &orphan->fs->config;
    const struct record *record = orphan->tree.root;

    if (config->events->in_use(config->context, orphan->ino) ||
        open_lock_held_elsewhere(record_lock(record), record->sublock))
        return 0;
    TRY(lock_only(txn, record_lock(record), record->sublock, LOCK_EXCLUSIVE));
    return -ESTALE;
}

int fs_find_inode(struct txn *txn, struct fs_ref ref, struct fs_attr *attr)
{
    struct inode inode;

    TRY(read_if_allocated(txn, ref.ino, &inode));
    if (ref.generation && ref.generation != get32(inode.disk->generation))
        return -ESTALE;
    if (!get32(inode.disk->nlink))
        TRY(check_orphan_is_used(txn, &inode));
    inode_describe(&inode, attr);
    return 0;
}

int fs_find_parent(struct txn *txn, struct fs_ref dir, struct fs_attr *attr)
{
    struct inode child, parent;

    TRY(directory_get(txn, dir, LOCK_SHARED, &child));
    TRY(inode_read(txn, get64(child.disk->directory.parent), LOCK_SHARED, KNOWN_TO_EXIST, &parent));
    if (!S_ISDIR(inode_mode(&parent)))
        return corrupt(child.tree.root, "its parent is not a directory");
    inode_describe(&parent, attr);
    return 0;
}
