#include "fs/file/write_failure.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "fs/file/errseq.h"

struct write_failures {
    struct list page_ios; /* to be reverted; each has one run of pages */
    struct op revert;
    struct fs_ref ref; /* that the last step has reverted, or 0 if no file has lost data */
    uint64_t end;      /* the index after those pages */
    struct list stale_inodes;
};

struct stale_inode {
    struct list link;
    struct fs_invalidation invalidation;
};

static struct page *first_page(const struct page_io *io)
{
    return list_first(&io->pages, struct page, link);
}

static bool continues(const struct page *page, const struct page *next)
{
    return next->file == page->file && page_index(next) == page_index(page) + 1 &&
           next->block == page->block + 1;
}

/* ---- Reverting */

static bool reverts_with(const struct page *first, const struct page *page)
{
    uint64_t distance = page_index(page) - page_index(first);

    return page->fresh == first->fresh && (page == first || !page->former_bytes) &&
           page->former_block == (first->former_block ? first->former_block + distance : 0) &&
           page->former_shared == first->former_shared && page->unchanged == first->unchanged;
}

/* The pages from the I/O batch's first on, up to `limit`, that one step can revert. */
static uint64_t step_end(const struct page_io *io, uint64_t limit)
{
    const struct page *first = first_page(io);
    uint64_t end = page_index(first);

    list_for_each (page, &io->pages, struct page, link) {
        if (end == limit || !reverts_with(first, page))
            break;
        end++;
    }
    return end;
}

/* Inline data that the page was to replace may have been synced. */
static int restore_inline(struct inode *inode, const struct page *page)
{
    const struct page *newest = page_find(page->file, 0);
    uint64_t length = MIN(page->former_bytes, get64(inode->disk->size));

    if (!length)
        return 0;
    return tree_put(&inode->tree, make_key(KEY_INLINE, 0),
                    page_data(inode->fs, newest ? newest : page), length);
}

/* Whether the page has no delalloc reservation because the block before it was written. */
static bool relies_on_neighbour(const struct page *page)
{
    return page_is_dirty(page) && page->mapping == PAGE_UNWRITTEN && !page->reserved;
}

/* Dirty pages that count on these blocks being written go too: the copies that supersede the
 * failed pages, and those that follow them in preallocated space. */
static void drop_dependents(struct inode *inode, const struct page *page, uint64_t end)
{
    struct file *file = page->file;
    uint64_t size = inode_size(inode);

    while (relies_on_neighbour(page_find(file, end)))
        end++;
    file_drop_pages(inode->fs, file, page_index(page), end);
    if (!file->dirty_count)
        inode->disk->size = to_le64(size);
}

static int revert_fresh(struct inode *inode, const struct page *page, struct extent extent,
                        uint64_t end)
{
    TRY(extent_mark_unwritten(inode, extent, page_index(page), end));
    TRY(restore_inline(inode, page));
    drop_dependents(inode, page, end);
    return 0;
}

/* The block may hold bytes past the file's former end that were truncated away, so the file must
 * end there again. Its next write frees the blocks beyond. */
static void revert_growth(struct inode *inode, struct file *file, uint64_t size)
{
    file->size = MIN(size, get64(inode->disk->size));
    inode->disk->size = to_le64(file->size);
    inode_set_flag(inode, INODE_TRUNCATING, true);
    file_drop_pages(inode->fs, file, size / BLOCK_BYTES, NO_INDEX);
}

static uint64_t former_size(const struct page *page)
{
    return page_index(page) * BLOCK_BYTES + page->former_bytes;
}

static int revert_move(struct inode *inode, const struct page *page, struct extent extent,
                       uint64_t end)
{
    struct extent former = {page_index(page), page->former_block, end - page_index(page), false,
                            page->former_shared};
    uint64_t dirty_count = page->file->dirty_count, size = get64(inode->disk->size);

    TRY(extent_move_back(inode, extent, former));

    /* Nothing is lost, and the copies that supersede these pages can go to the old blocks. */
    if (page->unchanged && !former.shared && !relies_on_neighbour(page_find(page->file, end))) {
        inode->fs->failures->ref = (struct fs_ref){0};
        return 0;
    }

    /* The file may have grown within the block by this write, or by a page that supersedes it. */
    if (page->former_bytes)
        revert_growth(inode, page->file, former_size(page));
    else if (size < MIN(inode_size(inode), end * BLOCK_BYTES))
        revert_growth(inode, page->file, size);
    drop_dependents(inode, page, end);
    if (page->unchanged && page->file->dirty_count == dirty_count)
        inode->fs->failures->ref = (struct fs_ref){0};
    return 0;
}

static int run_revert(struct op *op, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct write_failures *failures = fs->failures;
    const struct page_io *io = list_first(&failures->page_ios, struct page_io, link);
    const struct page *page = first_page(io);
    uint64_t index = page_index(page);
    struct record_id id =
        inode_id(&txn->store->geometry, page->file->ino, page->file->group_generation);
    struct record *record = txn_cached(txn, &id); /* it is dirty, unless it has been freed */
    struct extent extent;
    struct inode inode;

    txn_set_kind(txn, TXN_REVERT);
    failures->ref = (struct fs_ref){0};
    failures->end = index + 1;

    /* The file may have been freed since, or the page truncated or punched away. */
    if (!record)
        return 0;
    inode_wrap(txn, record, &inode);
    if (!S_ISREG(inode_mode(&inode)))
        return 0;
    TRY(extent_find(&inode, index, &extent));
    if (!extent_has_data(extent, index) || extent_block(extent, index) != page->block)
        return 0;

    failures->ref = (struct fs_ref){inode.ino, get32(inode.disk->generation)};
    failures->end = step_end(io, extent_end(extent));
    TRY(txn_modify(txn, record));
    if (page->former_block)
        return revert_move(&inode, page, extent, failures->end);
    if (page->fresh)
        return revert_fresh(&inode, page, extent, failures->end);
    if (page->former_bytes)
        revert_growth(&inode, page->file, former_size(page));
    return 0;
}

static void was_invalidated(struct fs *fs, struct fs_invalidation *invalidation)
{
    struct stale_inode *stale = container_of(invalidation, struct stale_inode, invalidation);

    list_remove(&stale->link);
    free(stale);
}

/* The front end may have copies of the lost bytes, which no other node would see. */
static void invalidate(struct fs *fs, uint64_t ino)
{
    struct stale_inode *stale = xalloc(sizeof(*stale));

    stale->invalidation = (struct fs_invalidation){
        inode_group(ino), lock_set_range(inode_index(ino), inode_index(ino) + 1), was_invalidated};
    list_append(&fs->failures->stale_inodes, &stale->link);
    fs->config.events->invalidate(fs->config.context, &stale->invalidation);
}

static void reverted(struct op *op, int err)
{
    struct fs *fs = fs_of_store(op->store);
    struct write_failures *failures = fs->failures;
    struct page_io *io = list_first(&failures->page_ios, struct page_io, link);
    struct page *page = first_page(io);
    struct fs_ref ref = failures->ref;

    if (fs->phase == FS_ENDED)
        return;
    if (err) {
        fs_fail(fs, fail(err, "cannot go on after a failed write to inode %" PRIu64 ": %s",
                         page->file->ino, strerror(-err)));
        return;
    }
    if (ref.ino && errseq_record(fs->errors, ref, io->err))
        log_error("%s: data written to inode %" PRIu64 " from byte %" PRIu64 " on is lost: %s",
                  fs->config.device->name, ref.ino, page_index(page) * BLOCK_BYTES,
                  strerror(-io->err));
    while ((page = first_page(io)) && page_index(page) < failures->end)
        page_complete(fs, page, PAGE_FREE);
    if (ref.ino)
        invalidate(fs, ref.ino);

    /* An fsync need not wait for its commit to fail, which on a full disk could be for long. */
    journal_progressed(fs_store(fs));
    if (!page)
        page_io_finish_write(io);
    if (!list_empty(&failures->page_ios))
        op_schedule(fs_store(fs), op);
}

/* ---- Finding the runs at fault */

static bool is_one_run(const struct page_io *io)
{
    list_for_each (page, &io->pages, struct page, link)
        if (page_next && !continues(page, page_next))
            return false;
    return true;
}

static void write_each_run(struct page_io *io)
{
    struct page_io *run = NULL;

    list_for_each (page, &io->pages, struct page, link) {
        if (!run)
            run = page_io_create_write(io->fs);
        list_remove(&page->link);
        page_io_add(run, page, page->block);
        if (!page_next || !continues(page, page_next)) {
            page_io_submit_write(run);
            run = NULL;
        }
    }
    page_io_finish_write(io);
}

static void has_drained(struct timer *timer)
{
    struct page_io *io = container_of(timer, struct page_io, drain);
    struct fs *fs = io->fs;

    if (fs->phase == FS_ENDED)
        return;
    if (is_one_run(io)) {
        list_move_to_end(&fs->failures->page_ios, &io->link);
        op_schedule(fs_store(fs), &fs->failures->revert);
    } else {
        write_each_run(io);
    }
}

static void was_written(struct batch *batch, int err)
{
    struct page_io *io = container_of(batch, struct page_io, batch);
    struct fs *fs = io->fs;
    const struct device *device = fs->config.device;

    if (!err)
        page_io_finish_write(io);
    if (!err || fs->phase == FS_ENDED)
        return;
    if (err != -EIO && err != -ENOSPC) {
        fs_fail(fs, fail(err, "%s: cannot write file data: %s", device->name, strerror(-err)));
        return;
    }
    io->err = err;
    io->drain.fire = has_drained;
    timer_start(fs->config.clock, &io->drain, err == -ENOSPC ? 0 : device->write_drain);
}

void page_io_submit_write(struct page_io *io)
{
    batch_run(&io->batch, was_written);
}

void write_failures_init(struct fs *fs)
{
    struct write_failures *failures = fs->failures = xalloc(sizeof(*failures));

    failures->revert = (struct op){.run = run_revert, .done = reverted, .leaseless = true};
    list_init(&failures->page_ios);
    list_init(&failures->stale_inodes);
}

void write_failures_destroy(struct fs *fs)
{
    list_splice(&fs->page_cache->page_ios, &fs->failures->page_ios);
    list_for_each (stale, &fs->failures->stale_inodes, struct stale_inode, link)
        free(stale);
    free(fs->failures);
}
