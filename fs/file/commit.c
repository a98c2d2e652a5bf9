#include "fs/file/commit.h"

#include <stdlib.h>

#include "fs/durable.h"
#include "fs/file/flush.h"
#include "fs/file/writeback.h"

struct periodic_commit {
    struct fs *fs;
    struct timer timer;
    struct op op;
    uint64_t ticket;

    /* The data up to `submitted.data` is durable once the commit `submitted.metadata` is. */
    struct fs_mark submitted;
    uint64_t durable_data;
};

static int run(struct op *op, struct txn *txn)
{
    TRY(writeback_await(txn, fs_of(txn)->commit->ticket));
    journal_checkpoint(txn->store);
    return 0;
}

static void ran(struct op *op, int err)
{
    struct fs *fs = fs_of_store(op->store);

    if (!err && !list_empty(&fs->page_cache->dirty_files))
        commit_later(fs);
}

static void commit_is_due(struct timer *timer)
{
    struct periodic_commit *commit = container_of(timer, struct periodic_commit, timer);

    commit->ticket = writeback_all(commit->fs);
    flush_start(commit->fs, flush_last_ticket(commit->fs));
    op_schedule(fs_store(commit->fs), &commit->op);
}

void commit_later(struct fs *fs)
{
    if (!timer_armed(&fs->commit->timer))
        timer_start(fs->config.clock, &fs->commit->timer, fs->config.commit_interval);
}

struct fs_mark fs_mark_changes(struct fs *fs)
{
    const struct store *store = fs_store(fs);

    return (struct fs_mark){fs->page_cache->dirtyings,
                            store->txn.op ? store->journal.sequence : journal_last_change(store)};
}

struct fs_mark fs_mark_durable(struct fs *fs)
{
    struct periodic_commit *commit = fs->commit;
    const struct file *oldest = list_first(&fs->page_cache->dirty_files, struct file, dirty_link);
    uint64_t durable = fs_store(fs)->journal.durable_sequence - 1;
    uint64_t submitted = fs->page_cache->dirtyings;

    /* A file that write-back has promoted no longer says when it was dirtied. */
    if (oldest)
        submitted = oldest->dirtied ? oldest->dirtied - 1 : commit->submitted.data;
    if (commit->submitted.metadata <= durable)
        commit->durable_data = commit->submitted.data;

    /* Later data may join a commit that is being waited for, but must not put the wait off. */
    uint64_t last = journal_last_change(fs_store(fs));
    if (commit->submitted.metadata <= durable || commit->submitted.metadata == last)
        commit->submitted = (struct fs_mark){submitted, last};
    if (commit->submitted.metadata <= durable)
        commit->durable_data = commit->submitted.data;
    return (struct fs_mark){MIN(commit->durable_data, flush_horizon(fs)), durable};
}

void periodic_commit_init(struct fs *fs)
{
    fs->commit = xalloc(sizeof(*fs->commit));
    *fs->commit = (struct periodic_commit){
        .fs = fs, .timer.fire = commit_is_due, .op = {.run = run, .done = ran, .leaseless = true}};
}

void periodic_commit_destroy(struct fs *fs)
{
    timer_stop(&fs->commit->timer);
    free(fs->commit);
}
