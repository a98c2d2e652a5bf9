#include "fs/file/delayed.h"

#include "fs/file/writeback.h"
#include "fs/quota/items.h"

/* Going through more dirty files than this starts their write-back, so that few calls have to. */
enum {
    MANY_FILES = 64
};

int delayed_blocks(struct txn *txn, uint64_t id, uint64_t enough, uint64_t *blocks)
{
    struct fs *fs = fs_of(txn);
    uint64_t files = 0;

    *blocks = fs->alloc.delalloc_blocks;
    if (*blocks <= enough)
        return 0;
    *blocks = 0;
    list_for_each (file, &fs->page_cache->dirty_files, struct file, dirty_link) {
        struct record_id where = inode_id(&txn->store->geometry, file->ino, file->group_generation);
        const struct record *inode = cache_peek(txn->store, &where);
        bool covers = true; /* an inode that has left the cache may have any owner */
        if (inode && file->reserved_blocks)
            TRY(quota_covers(txn, id, record_data(inode), &covers));
        *blocks += covers ? file->reserved_blocks : 0;
        files++;
    }
    if (files > MANY_FILES)
        writeback_all(fs);
    return 0;
}

int delayed_blocks_await(struct txn *txn)
{
    return writeback_await(txn, writeback_all(fs_of(txn)));
}
