#include "fs/dir/orphan.h"

#include <stdlib.h>

#include "alloc/search.h"
#include "alloc/suballoc.h"
#include "fs/dir/detached.h"
#include "fs/dir/project.h"
#include "fs/file/page.h"
#include "fs/quota/allowance.h"
#include "fs/quota/charge.h"

/* Waiting a little lets one handover of a group's header serve many frees. The wait is longer if
 * the handover would interrupt another node's work. */
#define REAP_DELAY (100 * MILLISECOND)
#define CONTENDED_REAP_DELAY (500 * MILLISECOND)

enum {
    BATCH = 128, /* well below what a list's root holds, so that a full disk can be emptied */
    SWEEP_STEP = 1024,
    ITEMS_PER_STEP = 512,
};

struct reap_candidate {
    struct hash_link by_key;
    struct list link;
    uint64_t ino;
    unsigned slot;
};

struct reaper {
    struct fs *fs;
    struct hash candidates; /* those not on `ready` are in use here */
    struct list ready;
    size_t ready_count;
    struct reap_candidate *current;
    struct op reap;
    struct timer timer;
    bool in_batch, closed;
    struct list waiters; /* for it to be idle */
    struct list uses;

    /* By slot: the lists to go through, the lists with an orphan that another node has open, and
     * the lists with an orphan whose reaping needed a block when there was none. */
    uint8_t to_sweep[MAX_SLOTS / 8], open_elsewhere[MAX_SLOTS / 8], starved[MAX_SLOTS / 8];
    uint64_t swept_after[MAX_SLOTS]; /* the incarnation whose leftovers were last swept */
    struct op sweep;
    unsigned sweep_slot;
    uint64_t sweep_from;
};

static bool is_review(uint64_t ino)
{
    return !inode_index(ino);
}

bool orphan_is_wanted(const struct fs *fs, uint64_t ino)
{
    list_for_each (use, &fs->reaper->uses, struct orphan_use, link)
        if (use->ino == ino)
            return true;
    return fs->config.events->in_use(fs->config.context, ino);
}

static bool is_in_use(const struct fs *fs, uint64_t ino)
{
    return fs->phase == FS_MOUNTED && orphan_is_wanted(fs, ino);
}

static void start_within(struct fs *fs, uint64_t delay)
{
    timer_start_within(fs->config.clock, &fs->reaper->timer, delay);
}

static struct lock *group_lock(struct fs *fs, uint64_t ino)
{
    return dlm_find_lock(dlm_of(fs), lock_name_of(LOCK_GROUP, inode_group(ino)));
}

static void make_ready(struct fs *fs, struct reap_candidate *candidate)
{
    struct reaper *reaper = fs->reaper;

    if (list_linked(&candidate->link))
        return;
    list_append(&reaper->ready, &candidate->link);
    if (++reaper->ready_count == BATCH) {
        start_within(fs, 0);
    } else if (reaper->ready_count == 1) {
        const struct lock *lock = group_lock(fs, candidate->ino);
        start_within(fs, lock && lock_contended(lock) ? CONTENDED_REAP_DELAY : REAP_DELAY);
    }
}

static void nominate(struct fs *fs, unsigned slot, uint64_t ino)
{
    struct reaper *reaper = fs->reaper;
    uint64_t key = is_review(ino) ? (uint64_t)slot << 56 | ino : ino; /* any slot may ask */
    struct reap_candidate *candidate =
        hash_find(&reaper->candidates, key, struct reap_candidate, by_key);

    if (!candidate) {
        candidate = xalloc(sizeof(*candidate));
        hash_insert(&reaper->candidates, &candidate->by_key, key);
    }
    candidate->ino = ino;
    candidate->slot = slot;
    if (is_review(ino) || !is_in_use(fs, ino))
        make_ready(fs, candidate);
}

int orphan_add(struct txn *txn, uint64_t ino)
{
    struct fs *fs = fs_of(txn);
    struct tree orphans;

    space_set_freeing(txn, true);
    TRY(area_tree(txn, fs->alloc.slot, AREA_ORPHANS, &orphans));
    TRY(tree_put(&orphans, make_key(KEY_ORPHAN, ino), NULL, 0));
    nominate(fs, fs->alloc.slot, ino);
    return 0;
}

int orphan_remove(struct txn *txn, uint64_t ino)
{
    struct tree orphans;

    TRY(area_tree(txn, fs_of(txn)->alloc.slot, AREA_ORPHANS, &orphans));
    return tree_delete(&orphans, make_key(KEY_ORPHAN, ino));
}

void fs_unused(struct fs *fs, uint64_t ino)
{
    if (fs_store(fs)->stopped || !dlm_of(fs))
        return;
    struct reap_candidate *candidate =
        hash_find(&fs->reaper->candidates, ino, struct reap_candidate, by_key);
    struct lock *lock = group_lock(fs, ino);

    if (candidate)
        make_ready(fs, candidate);
    if (lock)
        open_lock_drop(lock, inode_index(ino));
}

void orphan_use_begin(struct fs *fs, struct orphan_use *use, uint64_t ino)
{
    use->ino = ino;
    list_append(&fs->reaper->uses, &use->link);
}

void orphan_use_end(struct fs *fs, struct orphan_use *use)
{
    if (!list_linked(&use->link))
        return;
    list_remove(&use->link);
    fs_unused(fs, use->ino);
}

/* ---- Reaping one */

/* Frees a step's worth of the inode's tree, from the end. OP_MORE if something is left. */
static int dismantle(struct inode *inode)
{
    struct txn *txn = inode->tree.txn;
    struct item item;

    for (unsigned count = 0; count < ITEMS_PER_STEP && !txn_is_large(txn); count++) {
        int err = tree_last(&inode->tree, 0, UINT64_MAX, &item);
        if (err)
            return tree_end(err);
        if (key_type(item.key) == KEY_EXTENT) {
            struct extent extent = extent_of(item);
            TRY(extent_free(inode, extent, extent.index, extent.index + extent.blocks));
        } else {
            TRY(tree_delete(&inode->tree, item.key));
        }
    }
    /* What is left must not be opened through a reference that the kernel still has. */
    TRY(txn_modify(txn, inode->tree.root));
    inode_renew_generation(inode);
    return OP_MORE;
}

/* -EBUSY if it is in use here, -EAGAIN if elsewhere. Says whether its group wants a review. */
static int reap_inode(struct txn *txn, uint64_t ino, bool *review)
{
    struct fs *fs = fs_of(txn);
    struct inode inode;

    if (is_in_use(fs, ino))
        return -EBUSY;

    /* Checking for open locks first spares taking the lock from a node that uses the inode. No
     * second check is needed, since the run that gets past inode_read holds the lock already. */
    struct lock *lock = lock_of(txn, LOCK_GROUP, inode_group(ino));
    if (open_lock_held_elsewhere(lock, inode_index(ino)))
        return -EAGAIN;
    TRY(inode_read(txn, ino, LOCK_EXCLUSIVE, KNOWN_TO_EXIST, &inode));
    if (directory_is_detached(&inode))
        return detached_dismantle(&inode);
    if (get32(inode.disk->nlink))
        return corrupt(inode.tree.root, "it is listed as an orphan but has links");
    TRY(project_retire(&inode));

    struct file *file = file_find(fs, ino);
    if (file)
        file_discard(fs, file); /* nobody can read it again, whatever becomes of this step */
    TRY(dismantle(&inode));
    TRY(quota_transfer(txn, inode.disk, NULL, REGARDLESS_OF_LIMITS));
    return group_free_inode(txn, inode.tree.root, review);
}

static int run_reap(struct op *op, struct txn *txn)
{
    const struct reap_candidate *candidate = fs_of(txn)->reaper->current;
    uint64_t ino = candidate->ino, key = make_key(KEY_ORPHAN, ino);
    struct tree orphans;
    struct item item;
    bool review = false;

    space_set_freeing(txn, true);
    space_forbid_search(txn);
    TRY(area_tree(txn, candidate->slot, AREA_ORPHANS, &orphans));
    TRY(tree_get(&orphans, key, &item));
    TRY(is_review(ino) ? group_review(txn, inode_group(ino), false)
                       : reap_inode(txn, ino, &review));

    /* In this order, so that on a full volume the review finds room in the list. */
    TRY(tree_delete(&orphans, key));
    return review ? orphan_add(txn, inode_number(inode_group(ino), 0)) : 0;
}

static void reap_ran(struct op *op, int err)
{
    struct fs *fs = fs_of_store(op->store);
    struct reaper *reaper = fs->reaper;
    struct reap_candidate *candidate = reaper->current;

    list_remove(&candidate->link);
    reaper->ready_count--;
    reaper->current = NULL;
    if (err == -EAGAIN)
        bit_assign(reaper->open_elsewhere, candidate->slot, true);
    if (err == -ENOSPC)
        bit_assign(reaper->starved, candidate->slot, true);
    if (err != -EBUSY) {
        hash_remove(&reaper->candidates, &candidate->by_key);
        free(candidate);
    }
    if (!reaper->in_batch)
        start_within(fs, 0);
}

/* ---- Sweeping a list */

static int run_sweep(struct op *op, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct reaper *reaper = fs->reaper;
    struct tree orphans;
    struct tree_cursor cursor;
    struct item item;

    TRY(area_tree(txn, reaper->sweep_slot, AREA_ORPHANS, &orphans));
    int err = tree_scan(&orphans, make_key(KEY_ORPHAN, reaper->sweep_from),
                        make_key(KEY_ORPHAN, KEY_NUMBER_MAX), &cursor, &item);
    for (unsigned count = 0; !err; count++) {
        if (count == SWEEP_STEP)
            return OP_MORE;
        nominate(fs, reaper->sweep_slot, key_number(item.key));
        reaper->sweep_from = key_number(item.key) + 1;
        err = tree_next(&cursor, &item);
    }
    TRY(tree_end(err));
    TRY(quota_resume_counts(txn, reaper->sweep_slot));
    return reaper->sweep_slot == fs->alloc.slot ? 0 : space_reclaim(txn, reaper->sweep_slot);
}

static void sweep_ran(struct op *op, int err)
{
    start_within(fs_of_store(op->store), 0);
}

void reaper_sweep(struct fs *fs, unsigned slot)
{
    if (fs->config.read_only)
        return;
    bit_assign(fs->reaper->to_sweep, slot, true);
    start_within(fs, REAP_DELAY);
}

void reaper_look_at_slots(struct fs *fs, const struct slot_table *table)
{
    for (unsigned slot = 0; slot < fs_store(fs)->geometry.slot_count; slot++) {
        const struct disk_slot_entry *entry = &table->slots[slot].entry;
        if (fs->phase == FS_MOUNTED && get32(entry->flags) & SLOT_NEEDS_CLEANUP &&
            fs->reaper->swept_after[slot] != get64(entry->incarnation)) {
            fs->reaper->swept_after[slot] = get64(entry->incarnation);
            reaper_sweep(fs, slot);
        }
    }
}

static void sweep_again(struct fs *fs, uint8_t *slots)
{
    for (unsigned slot = 0; slot < fs_store(fs)->geometry.slot_count; slot++) {
        if (bit_test(slots, slot)) {
            bit_assign(slots, slot, false);
            reaper_sweep(fs, slot);
        }
    }
}

void reaper_open_locks_dropped(void *context)
{
    struct fs *fs = context;
    sweep_again(fs, fs->reaper->open_elsewhere);
}

void reaper_checkpointed(struct fs *fs)
{
    sweep_again(fs, fs->reaper->starved);
}

/* ---- Running */

static bool is_idle(const struct reaper *reaper)
{
    return !reaper->ready_count && !bits_end(reaper->to_sweep, MAX_SLOTS) &&
           !op_under_way(&reaper->sweep);
}

static void work(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct reaper, timer)->fs;
    struct reaper *reaper = fs->reaper;
    unsigned slot = bits_find(reaper->to_sweep, 0, MAX_SLOTS, true);

    if (reaper->closed || fs_store(fs)->stopped)
        return;
    if (slot < MAX_SLOTS && !op_under_way(&reaper->sweep)) {
        bit_assign(reaper->to_sweep, slot, false);
        reaper->sweep_slot = slot;
        reaper->sweep_from = 0;
        op_start(fs_store(fs), &reaper->sweep);
    }
    reaper->in_batch = true;
    for (unsigned count = 0; count < BATCH && reaper->ready_count && !reaper->current; count++) {
        reaper->current = list_first(&reaper->ready, struct reap_candidate, link);
        op_start(fs_store(fs), &reaper->reap);
    }
    reaper->in_batch = false;
    if (is_idle(reaper))
        store_wake(fs_store(fs), &reaper->waiters);
    else if (reaper->ready_count && !reaper->current)
        start_within(fs, 0);
}

void reaper_hurry(struct fs *fs)
{
    if (!is_idle(fs->reaper))
        start_within(fs, 0);
}

int reaper_await_idle(struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    reaper_hurry(fs);
    return is_idle(fs->reaper) || fs->reaper->closed ? 0 : txn_yield(txn, &fs->reaper->waiters);
}

void reaper_release_all(struct fs *fs)
{
    hash_for_each (candidate, &fs->reaper->candidates, struct reap_candidate, by_key)
        make_ready(fs, candidate);
}

void reaper_close(struct fs *fs)
{
    fs->reaper->closed = true;
}

void reaper_init(struct fs *fs)
{
    struct reaper *reaper = fs->reaper = xalloc(sizeof(*reaper));

    reaper->fs = fs;
    list_init(&reaper->ready);
    list_init(&reaper->waiters);
    list_init(&reaper->uses);
    reaper->reap = (struct op){.run = run_reap, .done = reap_ran, .background = true};
    reaper->sweep = (struct op){.run = run_sweep, .done = sweep_ran};
    reaper->timer.fire = work;
}

void reaper_destroy(struct fs *fs)
{
    timer_stop(&fs->reaper->timer);
    hash_for_each (candidate, &fs->reaper->candidates, struct reap_candidate, by_key)
        free(candidate);
    hash_destroy(&fs->reaper->candidates);
    free(fs->reaper);
}
