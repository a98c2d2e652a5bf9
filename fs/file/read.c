/* read(). */
#include "fs/file/read.h"

#include "fs/file/readahead.h"
#include "fs/file/transfer.h"

static const char zeros[BLOCK_BYTES];

/* Adds reads of the pages that are on the disk and not in the cache. */
static int add_missing(struct inode *inode, struct page_io *io, uint64_t first, uint64_t end)
{
    struct fs *fs = inode->fs;
    struct extent extent = {0};

    /* The pages that are cached must outlast the evictions that the missing pages cause. */
    for (uint64_t index = first; index < end; index++) {
        struct page *page = page_find(file_find(fs, inode->ino), index);
        if (page && page->state == PAGE_CLEAN)
            page_set_state(fs, page, PAGE_CLEAN);
    }
    for (uint64_t index = first; index < end; index++) {
        if (page_find(file_find(fs, inode->ino), index))
            continue;
        if (index >= extent_end(extent))
            TRY(extent_find(inode, index, &extent));
        if (extent_has_data(extent, index)) {
            TRY(pages_await(inode->tree.txn, end - first));
            page_io_read(io, inode->ino, index, extent_block(extent, index));
        }
    }
    return 0;
}

int file_load(struct inode *inode, uint64_t first, uint64_t end, bool speculative)
{
    struct page_io *io = page_io_create(inode->fs);

    io->speculative = speculative;
    int err = add_missing(inode, io, first, end);
    page_io_submit_read(io);
    TRY(err);
    for (uint64_t index = first; index < end; index++) {
        struct page *page = page_find(file_find(inode->fs, inode->ino), index);
        if (page)
            TRY(page_use(inode->tree.txn, page));
    }
    return 0;
}

static void add_segment(struct fs *fs, struct fs_read *read, const char *bytes, size_t length)
{
    struct iovec *last =
        read->segment_count ? &fs->page_cache->segments[read->segment_count - 1] : NULL;

    if (last && (const char *)last->iov_base + last->iov_len == bytes)
        last->iov_len += length;
    else if (length)
        fs->page_cache->segments[read->segment_count++] = (struct iovec){(void *)bytes, length};
}

/* Every page of the range is in the cache by now, or has nothing on the disk. */
static int assemble(struct inode *inode, struct fs_read *read, uint64_t end)
{
    struct fs *fs = inode->fs;
    const struct file *file = file_find(fs, inode->ino);

    for (uint64_t at = read->offset, length; at < end; at += length) {
        struct page *page = page_find(file, at / BLOCK_BYTES);
        struct item inlined = {0};
        const char *bytes = zeros;

        length = MIN(end - at, BLOCK_BYTES - at % BLOCK_BYTES);
        if (page) {
            TRY(page_use(inode->tree.txn, page));
            bytes = page_data(fs, page);
        } else if (at < MAX_VALUE_BYTES) {
            TRY(inline_find(inode, &inlined));
        }
        if (at < inlined.length) {
            bytes = inlined.value;
            length = MIN(length, inlined.length - at);
        }
        add_segment(fs, read, bytes + at % BLOCK_BYTES, length);
    }
    return 0;
}

int file_read(struct inode *inode, struct fs_read *read)
{
    uint64_t size = inode_size(inode);

    read->segments = inode->fs->page_cache->segments;
    read->segment_count = 0;
    if (read->length > FS_MAX_IO)
        return -EINVAL;
    if (read->offset >= size || !read->length)
        return 0;

    uint64_t end = read->offset + MIN(read->length, size - read->offset);
    uint64_t first_page = read->offset / BLOCK_BYTES, end_page = div_round_up(end, BLOCK_BYTES);
    TRY(transfers_await_range(inode->tree.txn, inode->ino, read->offset, end));
    struct page_io *io = page_io_create(inode->fs);
    int err = add_missing(inode, io, first_page, end_page);
    if (!err && !(read->flags & FS_IO_DIRECT))
        read_ahead(inode, io, first_page, end_page);
    page_io_submit_read(io);
    TRY(err);
    TRY(assemble(inode, read, end));
    return read->flags & FS_IO_NOATIME ? 0 : inode_note_access(inode);
}

/* Only the exclusive lock stops other nodes' overwrites, and has the next demotion drop pages. */
static int lock_for_caching(struct inode *inode)
{
    const struct record *record = inode->tree.root;

    if (!is_overwritten_elsewhere(inode->fs, inode->ino))
        return 0;
    return lock_only(inode->tree.txn, record_lock(record), record->sublock, LOCK_EXCLUSIVE);
}

int fs_read(struct txn *txn, struct fs_ref ref, struct fs_read *read)
{
    struct inode inode;

    read->segment_count = 0;
    TRY(inode_get_file(txn, ref, LOCK_SHARED, &inode));
    TRY(lock_for_caching(&inode));
    return file_read(&inode, read);
}
