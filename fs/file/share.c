#include "fs/file/share.h"

#include <string.h>

#include "alloc/refcount.h"
#include "alloc/search.h"
#include "fs/file/resize.h"
#include "fs/file/writeback.h"

enum {
    MOST_WAITS = 16 /* for writes, with no progress in between */
};

/* What a step has left to share. */
struct range {
    uint64_t source, destination; /* the first blocks */
    uint64_t bytes;
};

static int check_feature(const struct fs *fs)
{
    if (!(fs->alloc.store.geometry.features & FEATURE_REFLINK))
        return -EOPNOTSUPP;
    return fs->agreed_features & FEATURE_REFLINK ? 0 : -EAGAIN;
}

uint64_t share_bytes_left(const struct inode *source, const struct fs_share *share)
{
    uint64_t size = inode_size(source), length = size - MIN(share->source_offset, size);

    length = MIN(length, share->length);
    return length - MIN(share->done, length);
}

/* A block's bytes past the end of a file are undefined, so a part of a block can be shared only if
 * it ends both files. */
static int find_range(const struct inode *source, const struct inode *destination,
                      const struct fs_share *share, struct range *range)
{
    uint64_t from = share->source_offset + share->done, to = share->offset + share->done;
    uint64_t bytes = share_bytes_left(source, share);

    if (to > MAX_FILE_BYTES - bytes)
        return -EFBIG;
    if (source->ino == destination->ino && from < to + bytes && to < from + bytes)
        return -EINVAL;
    if (from + bytes < inode_size(source) || to + bytes < inode_size(destination))
        bytes -= bytes % BLOCK_BYTES;
    *range = (struct range){from / BLOCK_BYTES, to / BLOCK_BYTES, bytes};
    return !bytes || from % BLOCK_BYTES || to % BLOCK_BYTES ? -EOPNOTSUPP : 0;
}

/* Writes the file back, and shortens `*bytes` to the blocks from `index` on that are not being
 * written: such a write would change a shared block, or might yet be reverted. */
static int await_writes(struct inode *inode, uint64_t index, uint64_t *bytes, unsigned *waits)
{
    struct page_cache *cache = inode->fs->page_cache;
    const struct file *file = file_find(inode->fs, inode->ino);
    struct list *waiters = file && file->detached_writes ? &cache->waiters : NULL;

    if (!file)
        return 0;
    if (*waits >= MOST_WAITS)
        return -EAGAIN;
    int err = file_write_back(inode);
    *waits += err == OP_MORE;
    TRY(err);
    hash_for_each (page, &file->pages, struct page, by_index) {
        if (page->state == PAGE_WRITING && page_index(page) == index)
            waiters = &page->io->waiters;
        else if (page->state == PAGE_WRITING && page_index(page) > index)
            *bytes = MIN(*bytes, (page_index(page) - index) * BLOCK_BYTES);
    }
    *waits += waiters != NULL;
    return waiters ? txn_wait(inode->tree.txn, waiters) : 0;
}

/* Zeroes the rest of the destination's last block, if the range begins after that. */
static int fill_gap(struct inode *destination, uint64_t index)
{
    uint64_t size = inode_size(destination);

    if (size % BLOCK_BYTES == 0 || size > index * BLOCK_BYTES)
        return 0;
    TRY(txn_modify(destination->tree.txn, destination->tree.root));
    TRY(file_resize(destination, round_up(size, BLOCK_BYTES)));
    return OP_MORE;
}

/* Makes a hole of some of the blocks from `index` on, and says of how many. */
static int vacate(struct inode *destination, uint64_t index, uint64_t *blocks)
{
    uint64_t end = index;

    if (!index)
        TRY(inline_shorten(destination, 0));
    TRY(extent_free_range(destination, &end, index + *blocks));
    *blocks = end - index;
    TRY(extent_anchor_at(destination, end));
    space_set_freeing(destination->tree.txn, false);
    return 0;
}

static int share_blocks(struct inode *source, struct inode *destination, struct range range,
                        uint64_t blocks)
{
    struct txn *txn = source->tree.txn;
    struct extent extent;

    TRY(extent_find(source, range.source, &extent));
    struct run run = {extent_block(extent, range.source), blocks};
    if (!extent.shared) {
        TRY(inode_read(txn, source->ino, LOCK_EXCLUSIVE, KNOWN_TO_EXIST, source));
        TRY(extent_mark_shared(source, extent, range.source, range.source + blocks, true));
    }
    TRY(refcount_raise(txn, run));
    return extent_add_shared(
        destination,
        (struct extent){.index = range.destination, .start = run.start, .blocks = blocks});
}

static int copy_inline(struct inode *source, struct inode *destination)
{
    char bytes[MAX_VALUE_BYTES];
    struct item inlined;

    TRY(inline_find(source, &inlined));
    if (!inlined.length)
        return 0;
    return tree_put(&destination->tree, inlined.key, memcpy(bytes, inlined.value, inlined.length),
                    inlined.length);
}

/* Does the range's first blocks, which are all data of one chunk or all hole, and counts them. */
static int share_piece(struct inode *source, struct inode *destination, struct range range,
                       uint64_t *blocks)
{
    struct extent extent;

    TRY(extent_find(source, range.source, &extent));
    bool has_data = extent_has_data(extent, range.source);
    uint64_t end = extent.index > range.source ? extent.index : extent_end(extent);

    *blocks = MIN(end - range.source, div_round_up(range.bytes, BLOCK_BYTES));
    if (has_data)
        *blocks =
            run_in_first_chunk((struct run){extent_block(extent, range.source), *blocks}).blocks;
    TRY(vacate(destination, range.destination, blocks));
    if (has_data)
        return share_blocks(source, destination, range, *blocks);
    return range.source ? 0 : copy_inline(source, destination);
}

static int share_range(struct inode *source, struct inode *destination, struct range range,
                       struct fs_share *share)
{
    struct txn *txn = destination->tree.txn;
    struct file *file = file_find(destination->fs, destination->ino);
    uint64_t first = range.destination, done = share->done;

    TRY(txn_modify(txn, destination->tree.root));
    do {
        uint64_t blocks;
        TRY(share_piece(source, destination, range, &blocks));
        uint64_t bytes = MIN(blocks * BLOCK_BYTES, range.bytes);
        range =
            (struct range){range.source + blocks, range.destination + blocks, range.bytes - bytes};
        done += bytes;
    } while (range.bytes && !txn_is_large(txn));

    destination->disk->size = to_le64(MAX(inode_size(destination), share->offset + done));
    if (file)
        file_drop_pages(destination->fs, file, first, range.destination);
    txn_assign(txn, &share->done, done);
    share->waits = 0;
    return share_bytes_left(source, share) ? OP_MORE : 0;
}

int file_share(struct inode *source, struct inode *destination, struct fs_share *share)
{
    struct item inlined = {0};
    struct range range;

    TRY(check_feature(source->fs));
    if (!share_bytes_left(source, share))
        return 0;
    TRY(find_range(source, destination, share, &range));
    TRY(file_finish_truncate(destination));
    TRY(await_writes(source, range.source, &range.bytes, &share->waits));
    TRY(await_writes(destination, range.destination, &range.bytes, &share->waits));
    if (!range.source && range.destination)
        TRY(inline_find(source, &inlined));
    if (inlined.length)
        return -EOPNOTSUPP;
    TRY(fill_gap(destination, range.destination));
    return share_range(source, destination, range, share);
}
