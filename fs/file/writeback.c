#include "fs/file/writeback.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "fs/file/write_failure.h"

/* Shares of the page cache, as divisors. */
enum {
    START_SHARE = 4,  /* write-back starts when this much is dirty */
    STOP_SHARE = 32,  /* and goes on until no more than this is */
    STREAM_SHARE = 8, /* a file with this much dirty does not wait for its turn */
};

struct writeback {
    struct fs *fs;
    struct op op;
    struct timer timer, submit_timer;
    struct page_io *open_io;
    uint64_t due; /* files whose `dirtied` is at most this are to be written back */
    bool over_threshold, in_batch;
};

static void submit_open_io(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct writeback, submit_timer)->fs;
    struct page_io *io = fs->writeback->open_io;

    timer_stop(timer);
    fs->writeback->open_io = NULL;
    if (io && !fs_store(fs)->stopped)
        page_io_submit_write(io);
}

/* The I/O batch that gathers all that is written back in this turn of the loop. */
static struct page_io *open_io(struct fs *fs)
{
    if (!fs->writeback->open_io) {
        fs->writeback->open_io = page_io_create_write(fs);
        timer_start(fs->config.clock, &fs->writeback->submit_timer, 0);
    }
    return fs->writeback->open_io;
}

/* ---- One file */

static int by_index(const void *left, const void *right)
{
    uint64_t a = page_index(*(struct page *const *)left),
             b = page_index(*(struct page *const *)right);
    return a < b ? -1 : a > b;
}

static void sort_dirty_pages(struct file *file)
{
    if (file->dirty_is_sorted)
        return;
    struct page **pages = xresize(NULL, file->dirty_count, sizeof(struct page *));
    for (size_t i = 0; i < file->dirty_count; i++)
        pages[i] = list_pop(&file->dirty, struct page, link);
    qsort(pages, file->dirty_count, sizeof(struct page *), by_index);
    for (size_t i = 0; i < file->dirty_count; i++)
        list_append(&file->dirty, &pages[i]->link);
    free(pages);
    file->dirty_is_sorted = true;
}

static struct page *next_dirty(const struct page *page)
{
    return list_next(&page->file->dirty, page, struct page, link);
}

/* Puts a tiny file's content in its inode; -ENOENT if it is not such a file. */
static int store_inline(struct inode *inode, struct file *file)
{
    struct page *page = list_first(&file->dirty, struct page, link);
    const struct node *root = record_node(inode->disk);
    struct item inlined;

    if (file->size > MAX_VALUE_BYTES || page->mapping != PAGE_HOLE || node_level(root))
        return -ENOENT;
    TRY(inline_find(inode, &inlined));
    unsigned room = node_free_bytes(root, record_node_size(inode->disk, inode->tree.root->size));
    if (item_bytes(file->size) > room + (inlined.length ? item_bytes(inlined.length) : 0))
        return -ENOENT;
    TRY(tree_put(&inode->tree, make_key(KEY_INLINE, 0), page_data(inode->fs, page), file->size));
    inode->disk->size = to_le64(file->size);
    file_drop_pages(inode->fs, file, 0, 1);
    return 0;
}

/* How much of the page the file has on the disk, if that is a part which is about to grow. */
static unsigned bytes_before_growth(const struct inode *inode, const struct page *page)
{
    uint64_t size = get64(inode->disk->size);

    return page->file->size > size && page_index(page) == size / BLOCK_BYTES ? size % BLOCK_BYTES
                                                                             : 0;
}

/* `former` is what the file had in the page's place. */
static void assign_block(const struct inode *inode, struct page *page, struct extent former,
                         struct extent extent)
{
    uint64_t index = page_index(page);
    bool had_data = extent_has_data(former, index);

    page->block = extent_block(extent, index);
    page->fresh = !had_data || extent_block(former, index) != page->block;
    if (page->fresh)
        inode->fs->page_cache->fresh_sequence = fs_store(inode->fs)->journal.sequence;
    page->former_block = had_data && page->fresh ? extent_block(former, index) : 0;
    page->former_shared = former.shared;
    page->unchanged = !page_is_dirty(page);
    page->former_bytes = had_data && !page->unchanged ? bytes_before_growth(inode, page) : 0;
}

/* Finds blocks for some of the consecutive pages from `*page` on, and advances past them. */
static int map_run(struct inode *inode, struct page **page)
{
    uint64_t index = page_index(*page), end = index;
    struct extent extent;
    struct item inlined = {0};

    TRY(extent_find(inode, index, &extent));
    uint64_t limit = extent.index > index ? extent.index : extent_end(extent);
    for (const struct page *next = *page; next && page_index(next) == end && end < limit;
         next = next_dirty(next))
        end++;

    struct extent former = extent;
    if (!index && !extent_has_data(extent, index)) {
        TRY(inline_find(inode, &inlined));
        TRY(inline_shorten(inode, 0));
    }
    if (extent.index > index)
        TRY(extent_allocate(inode, index, end - index, false, &extent));
    else if (extent.unwritten)
        TRY(extent_mark_written(inode, extent, index, end));
    else if (extent.shared)
        TRY(extent_move(inode, former, index, end, 0, &extent));
    for (end = MIN(end, extent_end(extent)); index < end; index++) {
        assign_block(inode, *page, former, extent);
        if (!index && inlined.length)
            (*page)->former_bytes = inlined.length;
        *page = next_dirty(*page);
    }
    return 0;
}

static int write_back_step(struct inode *inode, struct file *file)
{
    struct txn *txn = inode->tree.txn;
    struct fs *fs = inode->fs;

    /* Even for an overwrite: a changed inode is what makes fsync and demotion wait for it. */
    TRY(txn_modify(txn, inode->tree.root));
    sort_dirty_pages(file);
    int err = store_inline(inode, file);
    if (err != -ENOENT)
        return err;

    struct page *unmapped = list_first(&file->dirty, struct page, link), *page;
    do
        TRY(map_run(inode, &unmapped));
    while (unmapped && !txn_is_large(txn));

    uint64_t safe_size = unmapped ? page_index(unmapped) * BLOCK_BYTES : file->size;
    inode->disk->size = to_le64(MAX(get64(inode->disk->size), safe_size));
    while ((page = list_first(&file->dirty, struct page, link)) != unmapped) {
        page_set_state(fs, page, PAGE_WRITING);
        page_io_add(open_io(fs), page, page->block);
    }
    return 0;
}

int file_write_back(struct inode *inode)
{
    struct txn *txn = inode->tree.txn;
    struct fs *fs = inode->fs;
    struct file *file = file_find(fs, inode->ino);

    if (!file || !file->dirty_count)
        return 0;
    if (file->detached_writes)
        return txn_wait(txn, &fs->page_cache->waiters);
    TRY(journal_admit_data(txn));
    txn_set_kind(txn, TXN_WRITEBACK);
    TRY(write_back_step(inode, file));
    store_wake(txn->store, &fs->page_cache->waiters);
    return OP_MORE;
}

void page_write_moved(const struct inode *inode, struct page *page, struct extent former,
                      struct extent moved)
{
    assign_block(inode, page, former, moved);
    page->file->group_generation = inode->tree.root->seed;
    page_set_state(inode->fs, page, PAGE_WRITING);
    page_io_add(open_io(inode->fs), page, page->block);
}

/* ---- In the background */

static struct file *next_due(struct fs *fs)
{
    struct page_cache *cache = fs->page_cache;
    struct file *file = list_first(&cache->dirty_files, struct file, dirty_link);

    fs->writeback->over_threshold &= cache->counts[PAGE_DIRTY] > cache->capacity / STOP_SHARE;
    return file && (fs->writeback->over_threshold || file->dirtied <= fs->writeback->due) ? file
                                                                                          : NULL;
}

static void start_soon(struct fs *fs)
{
    timer_start_within(fs->config.clock, &fs->writeback->timer, 0);
}

static int run_writeback(struct op *op, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct file *file = next_due(fs);
    struct inode inode;

    if (!file)
        return 0;
    TRY(inode_read_held(txn, file->ino, file->group_generation, &inode));
    int err = file_write_back(&inode);
    return err == OP_MORE ? 0 : err;
}

static void writeback_ran(struct op *op, int err)
{
    struct fs *fs = fs_of_store(op->store);

    /* To drop the pages and go on would have readers see writes undone, and no error. */
    if (err && !fs_store(fs)->stopped)
        fs_fail(fs, fail(err, "cannot write back inode %" PRIu64 ": %s", next_due(fs)->ino,
                         strerror(-err)));
    store_wake(fs_store(fs), &fs->page_cache->waiters);
    if (!fs->writeback->in_batch)
        start_soon(fs);
}

static void write_back_what_is_due(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct writeback, timer)->fs;

    fs->writeback->in_batch = true;
    while (!fs_store(fs)->stopped && !op_under_way(&fs->writeback->op) && next_due(fs))
        op_start(fs_store(fs), &fs->writeback->op);
    fs->writeback->in_batch = false;
    submit_open_io(&fs->writeback->submit_timer);
}

/* Makes the file due, and puts it before `position` among the dirty files. */
static void promote(struct file *file, struct list *position)
{
    file->dirtied = 0;
    if (position == &file->dirty_link)
        return;
    list_remove(&file->dirty_link);
    list_insert_before(position, &file->dirty_link);
}

void writeback_consider(struct fs *fs, struct file *file)
{
    struct page_cache *cache = fs->page_cache;

    if (file->dirty_count >= cache->capacity / STREAM_SHARE)
        promote(file, cache->dirty_files.next);
    fs->writeback->over_threshold |= cache->counts[PAGE_DIRTY] >= cache->capacity / START_SHARE;
    if (next_due(fs))
        start_soon(fs);
}

uint64_t writeback_all(struct fs *fs)
{
    fs->writeback->due = fs->page_cache->dirtyings;
    if (next_due(fs))
        start_soon(fs);
    return fs->writeback->due;
}

int writeback_await(struct txn *txn, uint64_t ticket)
{
    struct page_cache *cache = fs_of(txn)->page_cache;
    const struct file *oldest = list_first(&cache->dirty_files, struct file, dirty_link);

    return oldest && oldest->dirtied <= ticket ? txn_wait(txn, &cache->waiters) : 0;
}

int writeback_inodes(struct txn *txn, uint64_t group, const struct lock_set *inodes)
{
    struct fs *fs = fs_of(txn);
    struct page_cache *cache = fs->page_cache;
    struct list *last = &cache->dirty_files; /* of those promoted */

    /* The order of the inodes is mostly that of their data, so overwrites share commands too. */
    lock_set_for_each (index, inodes) {
        struct file *file = file_find(fs, inode_number(group, index));
        if (file && file->dirty_count) {
            promote(file, last->next);
            last = &file->dirty_link;
        }
    }
    if (last == &cache->dirty_files)
        return 0;
    start_soon(fs);
    return txn_wait(txn, &cache->waiters);
}

void writeback_init(struct fs *fs)
{
    fs->writeback = xalloc(sizeof(*fs->writeback));
    *fs->writeback = (struct writeback){
        .fs = fs,
        .op = {.run = run_writeback, .done = writeback_ran, .leaseless = true},
        .timer.fire = write_back_what_is_due,
        .submit_timer.fire = submit_open_io,
    };
}

void writeback_destroy(struct fs *fs)
{
    timer_stop(&fs->writeback->timer);
    timer_stop(&fs->writeback->submit_timer);
    free(fs->writeback);
}
