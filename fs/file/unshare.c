#include "fs/file/unshare.h"

#include "alloc/freelog.h"
#include "alloc/refcount.h"
#include "alloc/window.h"
#include "fs/file/edit.h"
#include "fs/file/read.h"

enum {
    CLUSTER_BLOCKS = 512 * KIB / BLOCK_BYTES
};

unsigned unshare_reservation(const struct inode *inode, uint64_t index, enum page_mapping previous)
{
    bool splits = previous != PAGE_SHARED || index % EXTENTS_PER_SPLIT == 0;

    return 1 + (splits ? 2 * extent_split_blocks(inode) : 0);
}

int unshare_admit(struct txn *txn, uint64_t pages)
{
    struct fs *fs = fs_of(txn);

    /* With so many dirty pages, write-back is running. */
    if (fs->alloc.reserved_entries >= FREELOG_MOST_RESERVED)
        return txn_wait(txn, &fs->page_cache->waiters);
    return freelog_provide(txn, pages);
}

/* ---- Blocks whose other sharers have gone */

/* The longest part of a shared extent that has block `index`, lies in one chunk, and is either all
 * `alone` or all not. Only the holder of a block's last reference can add another. */
static int find_like_part(struct txn *txn, struct extent extent, uint64_t index,
                          struct extent *part, bool *alone)
{
    uint64_t block = extent_block(extent, index), references;
    uint64_t start = MAX(extent.start, block - block % CHUNK_BLOCKS);
    struct run rest = {start, extent.start + extent.blocks - start}, run = {start, 0};

    do {
        run = run_after(rest, run);
        TRY(refcount_get(txn, &run, &references));
    } while (run_end(run) <= block);
    *part = (struct extent){.index = extent.index + (run.start - extent.start),
                            .start = run.start,
                            .blocks = run.blocks};
    *alone = references == 1;
    return 0;
}

/* Clears the flag of the first such blocks in the range, and returns OP_MORE; or returns 0. As much
 * of their extent as can be is cleared, so this seldom adds an item and mostly works on a full
 * volume. If the counts are damaged, copying is safe. */
static int take_over(struct inode *inode, uint64_t from, uint64_t to)
{
    struct txn *txn = inode->tree.txn;
    struct extent extent, part;

    for (; from < to; from = extent_end(part)) {
        bool alone = false;
        TRY(extent_find(inode, from, &extent));
        part = extent;
        if (extent.index >= to || !extent.shared)
            continue;
        int err = find_like_part(txn, extent, MAX(from, extent.index), &part, &alone);
        TRY(err == -EUCLEAN ? 0 : err);
        if (alone) {
            space_set_freeing(txn, true);
            TRY(extent_mark_shared(inode, extent, part.index, extent_end(part), false));
            return OP_MORE;
        }
    }
    return 0;
}

/* ---- Clusters */

struct cluster {
    uint64_t first;
    uint8_t reserved[CLUSTER_BLOCKS]; /* 0 for a block that need not be copied */
    uint64_t from, to;                /* those that need be */
    uint64_t pages, blocks;
};

static int plan_cluster(struct inode *inode, struct cluster *cluster)
{
    const struct file *file = file_find(inode->fs, inode->ino);
    enum page_mapping previous = PAGE_MAPPED;
    struct extent extent = {0};

    for (unsigned i = 0; i < CLUSTER_BLOCKS; i++) {
        uint64_t index = cluster->first + i;
        if (index >= extent_end(extent))
            TRY(extent_find(inode, index, &extent));
        bool shared = extent.index <= index && extent.shared;
        if (shared && !page_is_dirty(page_find(file, index)) &&
            index * BLOCK_BYTES < inode_size(inode)) {
            cluster->reserved[i] = unshare_reservation(inode, index, previous);
            cluster->blocks += cluster->reserved[i];
            cluster->from = cluster->pages++ ? cluster->from : index;
            cluster->to = index + 1;
        }
        previous = shared ? PAGE_SHARED : PAGE_MAPPED;
    }
    return 0;
}

/* Dirties the cluster's shared blocks and returns OP_MORE. Returns 0 if it has none, or if they
 * cannot be read or have no space: the write itself may need less. */
static int copy_cluster(struct inode *inode, uint64_t first)
{
    struct txn *txn = inode->tree.txn;
    struct cluster cluster = {.first = first};
    uint64_t available, size = inode_size(inode);

    if (clock_now(txn->store->clock) < inode->fs->page_cache->cautious_until)
        return 0;
    TRY(plan_cluster(inode, &cluster));
    if (!cluster.pages)
        return 0;
    TRY(window_provide(txn, 0, cluster.blocks, &available));
    if (available < cluster.blocks)
        return 0;
    TRY(unshare_admit(txn, cluster.pages));
    TRY(inode_expect_blocks(inode, cluster.blocks)); /* for the nodes that the tree may gain */
    int err = file_load(inode, cluster.from, cluster.to, true);

    /* The error is an earlier read's, and this call may have begun others, of pages that the write
     * has planned without. If those fail too, the cache turns cautious. */
    TRY(err == -EIO ? OP_MORE : err);

    struct file *file = file_find(inode->fs, inode->ino);
    for (unsigned i = 0; i < CLUSTER_BLOCKS; i++)
        if (cluster.reserved[i])
            page_set_dirty(inode->fs, page_find(file, first + i), PAGE_SHARED, cluster.reserved[i]);
    edit_finish(inode, file, size);
    return OP_MORE;
}

int unshare_prepare(struct inode *inode, uint64_t from, uint64_t to)
{
    TRY(take_over(inode, from, to));
    if (from % CLUSTER_BLOCKS)
        TRY(copy_cluster(inode, from - from % CLUSTER_BLOCKS));
    return to % CLUSTER_BLOCKS ? copy_cluster(inode, to - to % CLUSTER_BLOCKS) : 0;
}
