/* The data cache: a fixed pool of pages, each one block of a file.
 *
 * 1. A file has pages only while its inode is held, and dirty ones only while exclusively.
 * 2. A file with dirty pages has its true size here. The inode's follows as they are written
 *    back in ascending order, so a crash never leaves a size that covers bytes not yet written.
 * 3. What a page or a block holds past the end of the file is undefined, and is zeroed when the
 *    file grows over it.
 * 4. A page is not changed while it is being written. It is superseded by a copy instead, and
 *    the file is not written back again until the disk is done with the original.
 *
 * Pages take no part in rollback: a transaction changes them after its last step that can fail.
 */
#pragma once

#include "base/hash.h"
#include "device/batch.h"
#include "fs/inode/extent.h"
#include "fs/inode/inline.h"

enum page_state {
    PAGE_FREE,
    PAGE_CLEAN,
    PAGE_DIRTY,
    PAGE_READING,
    PAGE_WRITING,
    PAGE_FAILED, /* could not be read; the first to want it gets the error */
    PAGE_STATES,
};

/* What a dirty page's block was when it was dirtied. */
enum page_mapping {
    PAGE_MAPPED,
    PAGE_UNWRITTEN,
    PAGE_HOLE,
    PAGE_SHARED, /* write-back moves it to a new block (see unshare.h) */
};

struct page {
    struct hash_link by_index;
    struct list link; /* free or idle in the cache, dirty in its file, or in its I/O batch */
    struct file *file;
    struct page_io *io;
    uint64_t block; /* where write-back has decided that it goes */
    uint8_t state, mapping;
    uint8_t reserved; /* delalloc blocks */
    bool detached;    /* in flight, but no longer the file's */

    /* For reverting a write. `fresh`: the block held no data of the file's. `former_bytes`: for a
     * fresh page, the length of the inline data that it replaces; otherwise how many bytes the file
     * had in the block, if the write adds to them. */
    bool fresh;
    uint16_t former_bytes;

    /* A fresh page that has moved has the block that it came from, and `former_bytes` as if it had
     * stayed. `unchanged`: that block has the same content. */
    bool former_shared, unchanged;
    uint64_t former_block;
};

struct file {
    struct hash_link by_ino;
    uint64_t ino;
    struct hash pages;
    unsigned detached_reads, detached_writes;

    struct list dirty, dirty_link;
    bool dirty_is_sorted;
    uint64_t dirty_count, hole_pages, reserved_blocks;
    uint64_t portion_pages; /* dirtied since throttle_write last began a commit for the file */
    uint64_t dirtied;       /* its turn among the dirty files */
    uint64_t size;
    uint32_t group_generation; /* by the write-back, another node may have the group's header */

    uint64_t next_read, read_ahead_to, read_ahead_pages; /* of a sequential reader */
};

/* An I/O batch: pages that are read or written together. */
struct page_io {
    struct fs *fs;
    struct batch batch;
    struct list link, pages, waiters;
    uint64_t next_block; /* after the last page's */
    bool speculative;    /* of a read: has pages that nobody has asked for */

    int err; /* of a write that has failed */
    struct timer drain;
};

struct page_cache {
    struct page *pages;
    char *memory;
    size_t capacity, untouched; /* the last `untouched` pages are free and on no list */
    size_t counts[PAGE_STATES];
    struct list free, idle; /* idle pages are clean or failed, least recently used first */
    struct hash files;
    struct list waiters; /* for pages to be written back or freed */

    struct list dirty_files; /* in the order in which write-back takes them */
    uint64_t dirtyings;      /* times that a clean file has become dirty */
    uint64_t unmapped_pages; /* dirty pages that have no written block of their own yet */

    struct list page_ios;
    uint64_t fresh_writes;   /* pages being written that are `fresh` */
    uint64_t fresh_sequence; /* of the commit that maps the last such page */
    uint64_t cautious_until; /* after a read error, nothing is read ahead */
    char *sink;              /* for the gaps between pages that are read with one command */
    struct iovec segments[FS_MAX_IO / BLOCK_BYTES + 2]; /* the result of the last fs_read */
};

void page_cache_init(struct fs *fs, uint64_t bytes);
void page_cache_destroy(struct fs *fs);

/* ---- Files. A struct file lasts while it has pages. */

struct file *file_find(const struct fs *fs, uint64_t ino);

/* This includes what has not been written back. */
uint64_t inode_size(const struct inode *inode);

/* Forgets a file's pages from index `from` up to `to`, dirty ones too. May free the file. */
void file_drop_pages(struct fs *fs, struct file *file, uint64_t from, uint64_t to);
void file_discard(struct fs *fs, struct file *file);

/* ---- Pages */

static inline struct page *page_find(const struct file *file, uint64_t index)
{
    return file ? hash_find(&file->pages, index, struct page, by_index) : NULL;
}

static inline uint64_t page_index(const struct page *page)
{
    return page->by_index.key;
}

static inline bool page_is_dirty(const struct page *page)
{
    return page && page->state == PAGE_DIRTY;
}

char *page_data(const struct fs *fs, const struct page *page);

/* How many pages could be added now, counting the idle pages that would be evicted. */
size_t pages_available(const struct fs *fs);

/* Waits until that many pages are available. */
int pages_await(struct txn *txn, size_t count);

/* A page with undefined content, not on any list. One must be available. */
struct page *page_add(struct fs *fs, uint64_t ino, uint64_t index, enum page_state state);

/* Leaves a page that is in flight to its I/O batch, and frees any other. Never frees the file. */
void page_drop(struct fs *fs, struct page *page);

/* Drops a clean or failed page, and may free the file. */
void page_evict(struct fs *fs, struct page *page);

/* Takes the page off its list, and puts a clean or failed page on the idle list. */
void page_set_state(struct fs *fs, struct page *page, enum page_state state);

/* Makes a page that is not in flight, and not dirty, dirty. */
void page_set_dirty(struct fs *fs, struct page *page, enum page_mapping mapping, unsigned reserved);

/* Readies a page for use: 0, a wait for its read, or -EIO. Keeps it from eviction for now. */
int page_use(struct txn *txn, struct page *page);

/* Takes a page from its I/O batch, and puts it in that state if it is still its file's. */
void page_complete(struct fs *fs, struct page *page, enum page_state state);

/* ---- I/O batches */

struct page_io *page_io_create(struct fs *fs);

/* No commit begins until page_io_finish_write. */
struct page_io *page_io_create_write(struct fs *fs);

/* Adds the transfer of a page that is PAGE_READING or PAGE_WRITING. */
void page_io_add(struct page_io *io, struct page *page, uint64_t block);

/* Adds a read of a page that the file does not have. */
void page_io_read(struct page_io *io, uint64_t ino, uint64_t index, uint64_t block);

/* The batch is freed when it completes. */
void page_io_submit_read(struct page_io *io);

/* Counts the remaining pages as written, and frees the batch. */
void page_io_finish_write(struct page_io *io);
