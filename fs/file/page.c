#include "fs/file/page.h"

#include <stdlib.h>
#include <string.h>

#include "alloc/freelog.h"
#include "alloc/window.h"
#include "base/log.h"

/* Gaps of up to this many blocks are read through, to save a command. */
#define LONGEST_GAP 8

#define CAUTION SECOND

/* ---- Files */

struct file *file_find(const struct fs *fs, uint64_t ino)
{
    return hash_find(&fs->page_cache->files, ino, struct file, by_ino);
}

uint64_t inode_size(const struct inode *inode)
{
    const struct file *file = file_find(inode->fs, inode->ino);
    return file && file->dirty_count ? file->size : get64(inode->disk->size);
}

static struct file *file_get(struct fs *fs, uint64_t ino)
{
    struct file *file = file_find(fs, ino);

    if (!file) {
        file = xalloc(sizeof(*file));
        file->ino = ino;
        list_init(&file->dirty);
        hash_insert(&fs->page_cache->files, &file->by_ino, ino);
    }
    return file;
}

static void file_free(struct fs *fs, struct file *file)
{
    hash_remove(&fs->page_cache->files, &file->by_ino);
    hash_destroy(&file->pages);
    free(file);
}

static void file_free_if_unused(struct fs *fs, struct file *file)
{
    if (!file->pages.count && !file->detached_reads && !file->detached_writes)
        file_free(fs, file);
}

void file_drop_pages(struct fs *fs, struct file *file, uint64_t from, uint64_t to)
{
    hash_for_each (page, &file->pages, struct page, by_index)
        if (page_index(page) >= from && page_index(page) < to)
            page_drop(fs, page);
    file_free_if_unused(fs, file);
    store_wake(fs_store(fs), &fs->page_cache->waiters);
}

void file_discard(struct fs *fs, struct file *file)
{
    file_drop_pages(fs, file, 0, NO_INDEX);
}

/* ---- Pages */

char *page_data(const struct fs *fs, const struct page *page)
{
    return fs->page_cache->memory + (page - fs->page_cache->pages) * BLOCK_BYTES;
}

size_t pages_available(const struct fs *fs)
{
    const size_t *counts = fs->page_cache->counts;
    return counts[PAGE_FREE] + counts[PAGE_CLEAN] + counts[PAGE_FAILED];
}

int pages_await(struct txn *txn, size_t count)
{
    struct fs *fs = fs_of(txn);

    /* Write-back keeps most of the pool from being dirty, so this waits for the disk alone. */
    return pages_available(fs) >= count ? 0 : txn_wait(txn, &fs->page_cache->waiters);
}

static void count_dirty(struct fs *fs, const struct page *page, int change)
{
    struct file *file = page->file;

    file->dirty_count += change;
    file->hole_pages += page->mapping == PAGE_HOLE ? change : 0;
    file->reserved_blocks += (int64_t)page->reserved * change;
    fs->page_cache->unmapped_pages += page->mapping != PAGE_MAPPED ? change : 0;
    window_reserve(&fs->alloc, (int64_t)page->reserved * change);
    freelog_reserve(&fs->alloc, page->mapping == PAGE_SHARED ? change : 0);
    if (!file->dirty_count)
        list_remove(&file->dirty_link);
}

void page_set_state(struct fs *fs, struct page *page, enum page_state state)
{
    struct page_cache *cache = fs->page_cache;

    if (page->state == PAGE_DIRTY)
        count_dirty(fs, page, -1);
    list_remove(&page->link);
    cache->counts[page->state]--;
    cache->counts[state]++;
    page->state = state;
    cache->fresh_writes += state == PAGE_WRITING && page->fresh;
    if (state == PAGE_CLEAN || state == PAGE_FAILED)
        list_append(&cache->idle, &page->link);
    else if (state == PAGE_FREE)
        list_append(&cache->free, &page->link);
}

void page_set_dirty(struct fs *fs, struct page *page, enum page_mapping mapping, unsigned reserved)
{
    struct file *file = page->file;
    const struct page *last = list_last(&file->dirty, struct page, link);

    page_set_state(fs, page, PAGE_DIRTY);
    page->mapping = mapping;
    page->reserved = reserved;
    count_dirty(fs, page, 1);
    file->portion_pages++;
    file->dirty_is_sorted = !last || (file->dirty_is_sorted && page_index(last) < page_index(page));
    list_append(&file->dirty, &page->link);
    if (!last) {
        file->dirtied = ++fs->page_cache->dirtyings;
        list_append(&fs->page_cache->dirty_files, &file->dirty_link);
    }
}

void page_drop(struct fs *fs, struct page *page)
{
    struct file *file = page->file;

    hash_remove(&file->pages, &page->by_index);
    page->detached = page->state == PAGE_READING || page->state == PAGE_WRITING;
    file->detached_reads += page->state == PAGE_READING;
    file->detached_writes += page->state == PAGE_WRITING;
    if (!page->detached)
        page_set_state(fs, page, PAGE_FREE);
}

void page_evict(struct fs *fs, struct page *page)
{
    struct file *file = page->file;

    page_drop(fs, page);
    file_free_if_unused(fs, file);
}

static struct page *take_free_page(struct fs *fs, const struct file *keep)
{
    struct page_cache *cache = fs->page_cache;

    if (list_empty(&cache->free) && cache->untouched)
        return &cache->pages[cache->capacity - cache->untouched--];
    if (list_empty(&cache->free)) {
        struct page *victim = list_first(&cache->idle, struct page, link);
        struct file *file = victim->file;
        page_drop(fs, victim);
        if (file != keep)
            file_free_if_unused(fs, file);
    }
    return list_first(&cache->free, struct page, link);
}

struct page *page_add(struct fs *fs, uint64_t ino, uint64_t index, enum page_state state)
{
    assert(pages_available(fs));
    struct file *file = file_get(fs, ino);
    struct page *page = take_free_page(fs, file);

    page->file = file;
    page->detached = false;
    page_set_state(fs, page, state);
    hash_insert(&file->pages, &page->by_index, index);
    return page;
}

int page_use(struct txn *txn, struct page *page)
{
    struct fs *fs = fs_of(txn);

    if (page->state == PAGE_READING)
        return txn_wait(txn, &page->io->waiters);
    if (page->state == PAGE_FAILED) {
        page_evict(fs, page);
        return -EIO;
    }
    if (page->state == PAGE_CLEAN)
        list_move_to_end(&fs->page_cache->idle, &page->link);
    return 0;
}

/* ---- I/O batches */

struct page_io *page_io_create(struct fs *fs)
{
    struct page_io *io = xalloc(sizeof(*io));

    io->fs = fs;
    batch_init(&io->batch, fs->config.device, IO_DATA);
    list_init(&io->pages);
    list_init(&io->waiters);
    list_append(&fs->page_cache->page_ios, &io->link);
    return io;
}

static void page_io_free(struct page_io *io)
{
    timer_stop(&io->drain);
    batch_abandon(&io->batch);
    list_remove(&io->link);
    free(io);
}

void page_io_add(struct page_io *io, struct page *page, uint64_t block)
{
    char *data = page_data(io->fs, page);

    page->io = io;
    list_append(&io->pages, &page->link);
    if (page->state == PAGE_READING)
        batch_read(&io->batch, block * BLOCK_BYTES, data, BLOCK_BYTES);
    else
        batch_write(&io->batch, block * BLOCK_BYTES, data, BLOCK_BYTES);
    io->next_block = block + 1;
}

void page_io_read(struct page_io *io, uint64_t ino, uint64_t index, uint64_t block)
{
    struct fs *fs = io->fs;
    uint64_t next = io->next_block;

    if (io->speculative && next && block > next && block - next <= LONGEST_GAP)
        batch_read(&io->batch, next * BLOCK_BYTES, fs->page_cache->sink,
                   (block - next) * BLOCK_BYTES);
    page_io_add(io, page_add(fs, ino, index, PAGE_READING), block);
}

void page_complete(struct fs *fs, struct page *page, enum page_state state)
{
    struct file *file = page->file;

    fs->page_cache->fresh_writes -= page->state == PAGE_WRITING && page->fresh;
    if (state == PAGE_FREE && !page->detached)
        page_drop(fs, page);
    if (page->detached)
        --*(page->state == PAGE_READING ? &file->detached_reads : &file->detached_writes);
    page_set_state(fs, page, page->detached ? PAGE_FREE : state);
    file_free_if_unused(fs, file);
}

/* Puts the I/O batch's pages in that state, or frees them. */
static void complete(struct page_io *io, enum page_state state)
{
    struct fs *fs = io->fs;

    list_for_each (page, &io->pages, struct page, link)
        page_complete(fs, page, state);
    store_wake(fs_store(fs), &io->waiters);
    store_wake(fs_store(fs), &fs->page_cache->waiters);
    page_io_free(io);
}

static void was_read(struct batch *batch, int err)
{
    struct page_io *io = container_of(batch, struct page_io, batch);
    struct fs *fs = io->fs;

    /* The bad sector may be one that nobody asked for, so the readers try again alone. */
    if (err)
        fs->page_cache->cautious_until = clock_now(fs->config.clock) + CAUTION;
    if (err && !io->speculative)
        log_error("%s: cannot read file data: %s", batch->device->name, strerror(-err));
    complete(io, !err ? PAGE_CLEAN : io->speculative ? PAGE_FREE : PAGE_FAILED);
}

void page_io_submit_read(struct page_io *io)
{
    if (list_empty(&io->pages))
        page_io_free(io);
    else
        batch_run(&io->batch, was_read);
}

struct page_io *page_io_create_write(struct fs *fs)
{
    journal_begin_data(fs_store(fs));
    return page_io_create(fs);
}

void page_io_finish_write(struct page_io *io)
{
    struct store *store = fs_store(io->fs);

    complete(io, PAGE_CLEAN);
    journal_end_data(store);
}

void page_cache_init(struct fs *fs, uint64_t bytes)
{
    struct page_cache *cache = fs->page_cache = xalloc(sizeof(*cache));

    cache->capacity = cache->untouched = cache->counts[PAGE_FREE] = bytes / BLOCK_BYTES;
    cache->pages = xalloc(cache->capacity * sizeof(*cache->pages));
    cache->memory = xalloc_io(cache->capacity * BLOCK_BYTES);
    cache->sink = xalloc_io(LONGEST_GAP * BLOCK_BYTES);
    list_init(&cache->free);
    list_init(&cache->idle);
    list_init(&cache->page_ios);
    list_init(&cache->waiters);
    list_init(&cache->dirty_files);
}

void page_cache_destroy(struct fs *fs)
{
    struct page_cache *cache = fs->page_cache;

    list_for_each (io, &cache->page_ios, struct page_io, link)
        page_io_free(io);
    hash_for_each (file, &cache->files, struct file, by_ino)
        file_free(fs, file);
    hash_destroy(&cache->files);
    free(cache->pages);
    free(cache->memory);
    free(cache->sink);
    free(cache);
}
