#include "fs/file/delayed.h"

#include "format/quota.h"
#include "fs/file/writeback.h"

/* Going through more dirty files than this starts their write-back, so that few calls have to. */
enum {
    MANY_FILES = 64
};

/* An inode that has left the cache may have any owner. */
static bool may_count_towards(struct fs *fs, const struct file *file, uint64_t id)
{
    struct record_id where = inode_id(&fs_store(fs)->geometry, file->ino, file->group_generation);
    const struct record *record = cache_peek(fs_store(fs), &where);
    uint64_t ids[QUOTA_KINDS];

    return !record ||
           (quota_kind(id) < quota_ids(record_data(record), ids) && ids[quota_kind(id)] == id);
}

uint64_t delayed_blocks(struct fs *fs, uint64_t id, uint64_t enough)
{
    uint64_t blocks = 0, files = 0;

    if (fs->page_cache->unmapped_pages <= enough)
        return fs->page_cache->unmapped_pages;
    list_for_each (file, &fs->page_cache->dirty_files, struct file, dirty_link) {
        blocks += may_count_towards(fs, file, id) ? file->hole_pages : 0;
        files++;
    }
    if (files > MANY_FILES)
        writeback_all(fs);
    return blocks;
}

int delayed_blocks_await(struct txn *txn)
{
    return writeback_await(txn, writeback_all(fs_of(txn)));
}
