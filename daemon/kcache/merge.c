/* Pages that the kernel wrote back during a revocation: saved, compared with the file, and merged
 * into it once the lock is here again. What other nodes have put in their other bytes stays. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "daemon/kcache/pagecache.h"
#include "fs/merge.h"
#include "store/store.h"

/* The kernel limits its dirty pages, but a program can dirty more while they are being dropped. */
#define MOST_SAVED_BYTES (256 * MIB)

struct saved_page {
    struct hash_link by_index;
    struct list link; /* among the uncompared or the compared */
    struct fs_patch patch;
};

static void forget(struct file_pages *pages, struct saved_page *page)
{
    hash_remove(&pages->saved, &page->by_index);
    list_remove(&page->link);
    free(page);
    pages->cache->saved_pages--;
    if (!pages->saved.count) {
        hash_destroy(&pages->saved);
        pages->cache->ops->release(pages); /* every caller has a hold of its own */
    }
}

static void start(struct file_pages *pages, struct op *op, bool *running, struct op fresh)
{
    if (*running)
        return;
    *running = true;
    *op = fresh;
    pages->cache->ops->hold(pages);
    fs_submit(pages->cache->fs, op);
}

static void stop(struct file_pages *pages, struct op *op, bool *running, struct list *left)
{
    *running = false;
    if (op->store->stopped && !pages->cache->outlives_volume)
        list_for_each (page, left, struct saved_page, link)
            forget(pages, page);
    if (!pages->saved.count)
        pages_wake_ops(pages);
}

/* ---- Merging */

static int run_merge(struct op *op, struct txn *txn)
{
    struct file_pages *pages = container_of(op, struct file_pages, merge);
    struct saved_page *page = list_first(&pages->compared, struct saved_page, link);

    if (!page)
        return 0;
    TRY(fs_patch_apply(txn, pages->ref, &page->patch));
    forget(pages, page);
    return list_empty(&pages->compared) ? 0 : OP_MORE;
}

static void start_merge(struct file_pages *pages);

/* A failure costs the one page, as when the kernel's own write-back fails. */
static void merge_ended(struct op *op, int err)
{
    struct file_pages *pages = container_of(op, struct file_pages, merge);
    struct saved_page *page = list_first(&pages->compared, struct saved_page, link);

    if (err && page && !op->store->stopped) {
        if (fs_patch_lost(pages->cache->fs, pages->ref, err))
            log_error("cannot write what was stored to a mapping of inode %" PRIu64 ": %s",
                      pages->ref.ino, strerror(-err));
        forget(pages, page);
    }
    stop(pages, op, &pages->merging, &pages->compared);
    if (!op->store->stopped)
        start_merge(pages);
    pages_review(pages);
    pages->cache->ops->release(pages);
}

static void start_merge(struct file_pages *pages)
{
    if (!list_empty(&pages->compared))
        start(pages, &pages->merge, &pages->merging,
              (struct op){.run = run_merge, .done = merge_ended});
}

void pages_resume(struct file_pages *pages)
{
    assert(list_empty(&pages->uncompared));
    start_merge(pages);
}

int pages_await_merge(struct file_pages *pages, struct txn *txn)
{
    return pages->saved.count ? txn_yield(txn, &pages->waiting_ops) : 0;
}

/* ---- Comparing */

static int run_compare(struct op *op, struct txn *txn)
{
    struct file_pages *pages = container_of(op, struct file_pages, compare);
    struct saved_page *page = list_first(&pages->uncompared, struct saved_page, link);
    int result = fs_patch_compare(txn, pages->ref, pages->group_generation, &page->patch);

    if (result == OP_WAIT)
        return result;

    /* A page that cannot be compared goes on to the merge, which reports the error. */
    if (result)
        memset(page->patch.changed, 0xff, sizeof(page->patch.changed));
    if (fs_patch_is_empty(&page->patch))
        forget(pages, page);
    else
        list_move_to_end(&pages->compared, &page->link);
    return list_empty(&pages->uncompared) ? 0 : OP_MORE;
}

static void compare_ended(struct op *op, int err)
{
    struct file_pages *pages = container_of(op, struct file_pages, compare);

    stop(pages, op, &pages->comparing, &pages->uncompared);
    start_merge(pages);
    pages_review(pages);
    pages->cache->ops->release(pages);
}

/* ---- Saving */

void pages_discard(struct file_pages *pages)
{
    pages->cache->ops->hold(pages);
    list_for_each (page, &pages->uncompared, struct saved_page, link)
        forget(pages, page);
    list_for_each (page, &pages->compared, struct saved_page, link)
        forget(pages, page);
    if (pages->comparing)
        fs_cancel(&pages->compare);
    if (pages->merging)
        fs_cancel(&pages->merge);
    pages_wake_ops(pages);
    pages_review(pages);
    pages->cache->ops->release(pages);
}

bool pagecache_is_full(const struct pagecache *cache)
{
    return cache->saved_pages >= MOST_SAVED_BYTES / BLOCK_BYTES;
}

bool pages_must_save(const struct file_pages *pages)
{
    return pages->revoking && !pagecache_is_full(pages->cache);
}

/* A page that is saved again keeps the bytes that were found changed the first time. */
static void save_page(struct file_pages *pages, uint64_t offset, const char *data, size_t length)
{
    uint64_t index = offset / BLOCK_BYTES;
    struct saved_page *page = hash_find(&pages->saved, index, struct saved_page, by_index);

    if (!pages->saved.count)
        pages->cache->ops->hold(pages);
    if (!page) {
        page = xalloc(sizeof(*page));
        page->patch.offset = offset;
        hash_insert(&pages->saved, &page->by_index, index);
        pages->cache->saved_pages++;
    }
    page->patch.length = MAX(page->patch.length, length);
    memcpy(page->patch.bytes, data, length);
    list_move_to_end(&pages->uncompared, &page->link);
}

void pages_save(struct file_pages *pages, uint64_t offset, const void *data, size_t length)
{
    assert(offset % BLOCK_BYTES == 0);
    for (size_t at = 0; at < length; at += BLOCK_BYTES)
        save_page(pages, offset + at, (const char *)data + at, MIN(length - at, BLOCK_BYTES));
    if (length)
        start(pages, &pages->compare, &pages->comparing,
              (struct op){.run = run_compare, .done = compare_ended, .leaseless = true});
}
