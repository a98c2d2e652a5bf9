/* Keeping the kernel's pages of open files true. This part knows nothing of FUSE, so that the
 * simulator can run it under a model of the kernel.
 *
 * 1. The kernel has a page only while this node holds the file's lock and a lease. Before either
 *    is lost, the pages are revoked (drops.c).
 * 2. So a page differs from the file only by what programs have stored to it through mappings.
 * 3. The kernel writes a dirty page back before it drops it, and that write cannot wait for the
 *    lock that is being given up. The page is saved instead, and compared with the file while the
 *    lock is still held. Only the bytes that differ are written later (merge.c).
 * 4. Every other operation on the file waits until its saved pages have been merged.
 */
#pragma once

#include <stdatomic.h>

#include "base/hash.h"
#include "base/workers.h"
#include "daemon/kcache/waiter.h"
#include "fs/fs.h"

struct file_pages;

/* Bytes of a file, up to but without `end`. */
struct byte_range {
    uint64_t start, end;
};

#define END_OF_FILE UINT64_MAX

/* An order to the kernel to drop some ranges of a file, one after the other. */
struct page_drop {
    struct job job;
    struct list link;
    struct file_pages *pages;
    uint64_t version;   /* the file's `invalidated` when the drop was started */
    bool replaced;      /* it may be stuck, and a later drop goes round the obstacle */
    uint64_t edge_wait; /* how long only the ranges from `required` on have been left */

    atomic_size_t done;    /* ranges so far */
    atomic_bool cancelled; /* the remaining ranges are to be skipped */
    size_t required, count;
    struct byte_range ranges[];
};

struct pagecache_ops {
    /* Starts the drop, which may block for long. pages_dropped follows, once every write-back that
     * the kernel has sent by then has been passed on. */
    void (*drop)(struct page_drop *drop);

    /* The file_pages must stay until each hold has been released. */
    void (*hold)(struct file_pages *pages);
    void (*release)(struct file_pages *pages);

    /* The file's `revoking` has turned false. */
    void (*revoked)(struct file_pages *pages);
};

struct pagecache {
    const struct pagecache_ops *ops;
    struct clock *clock;
    struct fs *fs;        /* NULL while there is no volume */
    bool outlives_volume; /* saved pages stay when it stops, for pages_resume or pages_discard */
    uint64_t page_bytes;
    size_t saved_pages;
    unsigned replaced_drops; /* that have yet to end */
};

enum transfer_kind {
    TRANSFER_READ,      /* into pages, which stay locked until the answer */
    TRANSFER_WRITE,     /* write(2) through pages, which may */
    TRANSFER_WRITEBACK, /* of pages that a mapping has dirtied */
    TRANSFER_BYPASS,    /* write(2) behind pages that a mapping may dirty; it locks none */
};

/* An unanswered request that moves data between the kernel's pages and the file. */
struct transfer {
    struct list link;
    struct file_pages *pages;
    enum transfer_kind kind;
    struct byte_range range;

    /* A write-back's operation is cancelled when the pages are revoked. Its owner then passes what
     * has not been written to pages_save. */
    struct op *op;
    bool cancelled, awaited;
};

/* A superset of some page numbers: one bit stands for all that are equal modulo its size. */
struct page_filter {
    uint64_t words[8];
};

struct file_pages {
    struct pagecache *cache;
    struct fs_ref ref;
    uint32_t group_generation;
    struct list transfers;
    struct list waiters, waiting_ops;

    /* drops.c. Each invalidation makes a version. `dropped` is the latest that has been carried
     * out, and `swept` the latest that has been but for pages that a write may have locked. */
    uint64_t invalidated, swept, dropped;
    bool revoking;
    struct list drops; /* oldest first */
    struct page_filter cached, stale;
    unsigned awaited_writebacks, bypasses;
    struct timer check;
    uint64_t check_interval;

    /* merge.c */
    struct hash saved;
    struct list uncompared, compared;
    struct op compare, merge;
    bool comparing, merging;
};

/* ---- drops.c */

/* `cached` says whether the kernel may have pages of the file already. */
void pages_init(struct file_pages *pages, struct pagecache *cache, const struct fs_attr *attr,
                bool cached);

/* The caller sets `kind`, `range` and `op`. transfer_end ignores a zeroed transfer. */
void transfer_begin(struct file_pages *pages, struct transfer *transfer);
void transfer_end(struct transfer *transfer);

/* The first step of a READ. A page that was dropped under a WRITE must not come back without the
 * written bytes. */
int transfer_await_writes(const struct transfer *read, struct txn *txn);

/* Has the kernel write back and drop all the pages that it has now. */
void pages_invalidate(struct file_pages *pages);
void pages_dropped(struct page_drop *drop);

/* The lock or the lease is going, so the drop must do without either. `revoking` stays set until
 * the kernel has no page, and the saved ones have been compared. */
void pages_revoke(struct file_pages *pages, bool cached);

static inline bool pages_are_stale(const struct file_pages *pages)
{
    return pages->dropped < pages->invalidated;
}

/* Returns true if the waiter has to wait until the pages that have been invalidated so far are
 * gone, and what was stored to them is in the file. */
bool pages_wait(struct file_pages *pages, struct waiter *waiter);

/* For merge.c: these act on whatever progress has been made. */
void pages_wake_ops(struct file_pages *pages);
void pages_review(struct file_pages *pages);

/* ---- merge.c */

/* Whether a write-back has to go to pages_save, and not to the file. */
bool pages_must_save(const struct file_pages *pages);
void pages_save(struct file_pages *pages, uint64_t offset, const void *data, size_t length);

/* No more pages are saved, so a revocation may be waiting for a write-back. */
bool pagecache_is_full(const struct pagecache *cache);

/* Goes on merging, now that the volume is back. Only compared pages may be left. */
void pages_resume(struct file_pages *pages);

/* Forgets the saved pages, and what was stored to them. */
void pages_discard(struct file_pages *pages);

/* The first step of any other operation on the file. A revocation restarts the operation. */
int pages_await_merge(struct file_pages *pages, struct txn *txn);
