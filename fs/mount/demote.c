#include "fs/mount/demote.h"

#include <stdlib.h>

#include "alloc/bitmap.h"
#include "fs/dir/orphan.h"
#include "fs/file/flush.h"
#include "fs/file/overwriters.h"
#include "fs/file/throttle.h"
#include "fs/file/transfer.h"
#include "fs/file/writeback.h"
#include "fs/inode/quiesce.h"
#include "fs/mount/hold.h"

struct demotions {
    struct list all, waiters;
    bool mount_lock_taken;
};

struct demotion {
    struct op op;
    struct list link;
    struct lock *lock;
    struct lock_set sublocks;
    enum lock_mode keep;

    /* These are empty but for a group's lock. */
    struct lock_set inodes;
    struct lock_set undrained;           /* inodes that may have older direct I/O in flight */
    struct fs_invalidation invalidation; /* of the inodes that may no longer be cached */
    bool invalidating;
    uint64_t flush_ticket;
};

static struct file *file_of(struct fs *fs, const struct demotion *demotion, unsigned sublock)
{
    return file_find(fs, inode_number(demotion->invalidation.group, sublock));
}

static struct direct_file *direct_file_of(struct fs *fs, const struct demotion *demotion,
                                          unsigned sublock)
{
    return direct_file_find(fs, inode_number(demotion->invalidation.group, sublock));
}

/* Each file is drained once, since a lock that stays shared lets new transfers begin. */
static int drain_direct_io(struct txn *txn, struct demotion *demotion)
{
    struct fs *fs = fs_of(txn);

    if (lock_kind(demotion->lock) == LOCK_MOUNT && demotion->keep == LOCK_NONE)
        return transfers_await_shared(txn);
    lock_set_for_each (sublock, &demotion->undrained) {
        struct direct_file *file = direct_file_of(fs, demotion, sublock);
        TRY(direct_file_drain(txn, file));
        lock_set_remove(&demotion->undrained, sublock);
        demotion->flush_ticket = MAX(demotion->flush_ticket, file ? file->flush_ticket : 0);
    }
    flush_start(fs, demotion->flush_ticket);
    return 0;
}

static bool has_window(const struct fs *fs, const struct demotion *demotion)
{
    return lock_name(demotion->lock) == lock_name_of(LOCK_SLOT, fs->alloc.slot) &&
           lock_set_has(&demotion->sublocks, SLOT_SPACE);
}

/* Waits until the dirty pages that need these sub-locks have been given blocks and submitted. */
static int write_back(struct txn *txn, const struct demotion *demotion)
{
    struct fs *fs = fs_of(txn);

    if (!has_window(fs, demotion))
        return writeback_inodes(txn, demotion->invalidation.group, &demotion->inodes);
    if (fs->page_cache->unmapped_pages)
        return writeback_await(txn, writeback_all(fs));

    /* Reverting a failed write may need a block. */
    return fs->page_cache->fresh_writes ? txn_wait(txn, &fs->page_cache->waiters) : 0;
}

/* Only a node that may change a record needs the record's images out of our journal. */
static int write_home(struct txn *txn, const struct demotion *demotion)
{
    uint64_t sequence = journal_last_change_of(txn->store, demotion->lock, &demotion->sublocks);

    if (sequence && lock_kind(demotion->lock) == LOCK_GROUP)
        throttle_note_handover(fs_of(txn));
    return demotion->keep == LOCK_SHARED ? journal_await_home(txn, sequence)
                                         : journal_await_checkpointed(txn, sequence);
}

static int run_demotion(struct op *op, struct txn *txn)
{
    struct demotion *demotion = container_of(op, struct demotion, op);
    struct fs *fs = fs_of(txn);

    if (lock_kind(demotion->lock) == LOCK_MOUNT && fs->demotions->mount_lock_taken)
        return txn_yield(txn, &fs->demotions->waiters);
    if (lock_kind(demotion->lock) == LOCK_FREEZE)
        return hold_await_demotion(txn, demotion->keep);
    TRY(bitmap_await_release(txn, demotion->lock, &demotion->sublocks));
    TRY(drain_direct_io(txn, demotion));
    TRY(write_back(txn, demotion));
    TRY(write_home(txn, demotion));
    TRY(flush_await(txn, demotion->flush_ticket));
    return demotion->invalidating ? txn_yield(txn, &fs->demotions->waiters) : 0;
}

static void release(struct op *op, int err)
{
    struct demotion *demotion = container_of(op, struct demotion, op);
    struct fs *fs = fs_of_store(op->store);
    struct lock_set open_locks = {0};

    if (err)
        return; /* the mount has stopped */
    lock_set_for_each (sublock, &demotion->invalidation.inodes) {
        struct file *file = file_of(fs, demotion, sublock);
        if (file)
            file_discard(fs, file);
    }
    if (demotion->keep == LOCK_NONE) {
        lock_set_for_each (sublock, &demotion->inodes) {
            if (orphan_is_wanted(fs, inode_number(demotion->invalidation.group, sublock)))
                lock_set_add(&open_locks, sublock);
        }
        cache_release(op->store, demotion->lock, &demotion->sublocks);
    }
    if (lock_kind(demotion->lock) == LOCK_FREEZE)
        hold_end(fs);
    lock_demoted(demotion->lock, &open_locks);
    list_remove(&demotion->link);
    free(demotion);
    if (fs->phase == FS_DEPARTING)
        store_wake(fs_store(fs), &fs->demotions->waiters);
}

static void was_invalidated(struct fs *fs, struct fs_invalidation *invalidation)
{
    container_of(invalidation, struct demotion, invalidation)->invalidating = false;
    store_wake(fs_store(fs), &fs->demotions->waiters);
}

static void list_inodes(struct fs *fs, struct demotion *demotion)
{
    uint64_t group = lock_number(demotion->lock);
    struct lock_set uncached =
        demotion->keep == LOCK_NONE ? demotion->sublocks : overwritten_elsewhere(fs, group);

    demotion->inodes = demotion->sublocks;
    lock_set_remove(&demotion->inodes, 0);
    lock_set_intersect(&uncached, &demotion->inodes);
    demotion->invalidation = (struct fs_invalidation){group, uncached, was_invalidated};
    if (!fs->direct_files.count)
        return;
    lock_set_for_each (sublock, &demotion->inodes) {
        struct direct_file *file = direct_file_of(fs, demotion, sublock);
        if (file) {
            lock_set_add(&demotion->undrained, sublock);
            overwriters_note_demotion(file);
            file->changed |= demotion->keep == LOCK_NONE; /* it may come back as a new file */
        }
    }
}

void demote_begin(void *context, struct lock *lock, const struct lock_set *sublocks,
                  enum lock_mode keep)
{
    struct fs *fs = context;
    struct demotion *demotion = xalloc(sizeof(*demotion));
    struct fs_invalidation *invalidation = &demotion->invalidation;

    demotion->op = (struct op){.run = run_demotion, .done = release, .leaseless = true};
    demotion->lock = lock;
    demotion->sublocks = *sublocks;
    demotion->keep = keep;
    if (lock_kind(lock) == LOCK_GROUP)
        list_inodes(fs, demotion);
    list_append(&fs->demotions->all, &demotion->link);
    op_schedule(fs_store(fs), &demotion->op);

    if (keep == LOCK_NONE)
        quiescences_break(fs, invalidation->group, &demotion->inodes);
    if (!lock_set_empty(&invalidation->inodes) && fs->phase != FS_ENDED) {
        demotion->invalidating = true;
        fs->config.events->invalidate(fs->config.context, invalidation);
    }
}

void fs_invalidated(struct fs *fs, struct fs_invalidation *invalidation)
{
    invalidation->done(fs, invalidation);
}

int demotions_await_idle(struct txn *txn)
{
    struct demotions *demotions = fs_of(txn)->demotions;
    return list_empty(&demotions->all) ? 0 : txn_yield(txn, &demotions->waiters);
}

int mount_lock_take(struct txn *txn)
{
    struct demotions *demotions = fs_of(txn)->demotions;

    if (demotions->mount_lock_taken)
        return txn_yield(txn, &demotions->waiters);
    TRY(lock_only(txn, lock_of(txn, LOCK_MOUNT, 0), 0, LOCK_EXCLUSIVE));
    demotions->mount_lock_taken = true;
    return 0;
}

void mount_lock_release(struct fs *fs)
{
    fs->demotions->mount_lock_taken = false;
    store_wake(fs_store(fs), &fs->demotions->waiters);
}

void demotions_init(struct fs *fs)
{
    fs->demotions = xalloc(sizeof(*fs->demotions));
    list_init(&fs->demotions->all);
    list_init(&fs->demotions->waiters);
}

void demotions_destroy(struct fs *fs)
{
    list_for_each (demotion, &fs->demotions->all, struct demotion, link)
        free(demotion);
    free(fs->demotions);
}
