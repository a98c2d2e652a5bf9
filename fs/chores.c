/* What a mount does unasked: the periodic commit, and the search for space when it runs out. */
#include "alloc/bitmap.h"
#include "alloc/freelog.h"
#include "fs/volume.h"

/* ---- The periodic commit is a checkpoint, so that an idle node gives up its locks at once. */

static int run_periodic_commit(struct op *op, struct txn *txn)
{
    TRY(writeback_await(txn, fs_of(txn)->periodic_commit.awaited));
    journal_checkpoint(txn->store);
    return 0;
}

static void periodic_commit_ran(struct op *op, int err)
{
    struct fs *fs = container_of(op, struct fs, periodic_commit.op);

    if (!err && !list_empty(&fs->data.dirty_files))
        commit_later(fs);
}

static void commit_is_due(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct fs, commit_timer);

    fs->periodic_commit.awaited = writeback_all(fs);
    op_schedule(fs_store(fs), &fs->periodic_commit.op);
}

void commit_later(struct fs *fs)
{
    if (!timer_armed(&fs->commit_timer))
        timer_start(fs->config.clock, &fs->commit_timer, fs->config.commit_interval);
}

/* ---- One round of the search for space (see space_shortage) */

enum stage {
    BEGIN,
    WRITE_BACK, /* which ends worst-case promises */
    REAP,
    SETTLE_FREES,
    DRAIN_FREES,
    RECLAIM_OTHERS,
};

static int reclaim_others(struct txn *txn, struct fs *fs)
{
    uint64_t slot = fs->space_search.awaited;

    if (!fs->searches_everywhere || slot == txn->store->geometry.slot_count)
        return 0;
    if (slot != fs->alloc.slot)
        TRY(space_reclaim(txn, slot));
    fs->space_search.awaited++;
    return OP_MORE;
}

static int run_space_search(struct op *op, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct procedure *search = &fs->space_search;

    switch ((enum stage)search->stage) {
    case BEGIN:
        fs->alloc.search.begun++;
        fs->searches_everywhere = fs->alloc.search.everywhere;
        fs->alloc.search.everywhere = false;
        return next_stage(search, writeback_all(fs));
    case WRITE_BACK:
        TRY(writeback_await(txn, search->awaited));
        return next_stage(search, 0);
    case REAP:
        TRY(reaper_await_idle(txn));
        return next_stage(search, journal_last_change(txn->store));
    case SETTLE_FREES:
        if (fs->alloc.has_freed)
            TRY(journal_await_retired(txn, search->awaited));
        return next_stage(search, 0);
    case DRAIN_FREES:
        TRY(freelog_drain(txn, fs->alloc.slot));
        return next_stage(search, 0);
    case RECLAIM_OTHERS:
        break;
    }
    return reclaim_others(txn, fs);
}

static void space_search_ran(struct op *op, int err)
{
    struct fs *fs = container_of(op, struct fs, space_search.op);
    struct allocator *alloc = &fs->alloc;

    if (err && fs->space_search.stage == RECLAIM_OTHERS && !alloc->store.stopped) {
        fs->space_search.awaited++; /* that slot is damaged */
        op_schedule(&alloc->store, op);
        return;
    }
    if (fs->searches_everywhere)
        bitmap_forget_hints(alloc);
    fs->space_search.stage = BEGIN;
    alloc->search.ended = alloc->search.begun;
    store_wake(&alloc->store, &alloc->search.waiters);
    store_wake(&alloc->store, &fs->waiters);
}

static void space_is_wanted(struct allocator *alloc)
{
    op_schedule(&alloc->store, &fs_of_store(&alloc->store)->space_search.op);
}

void chores_init(struct fs *fs)
{
    fs->commit_timer.fire = commit_is_due;
    fs->periodic_commit.op =
        (struct op){.run = run_periodic_commit, .done = periodic_commit_ran, .leaseless = true};
    fs->space_search.op =
        (struct op){.run = run_space_search, .done = space_search_ran, .frees_space = true};
    fs->alloc.search.wanted = space_is_wanted;
}
