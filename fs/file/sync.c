/* fsync() and syncfs(). */
#include "fs/file/sync.h"

#include "fs/direct.h"
#include "fs/durable.h"
#include "fs/file/errseq.h"
#include "fs/file/flush.h"
#include "fs/file/overwriters.h"
#include "fs/file/writeback.h"

int fs_sync_volume(struct txn *txn, struct fs_sync *sync)
{
    struct errseq *errors = fs_of(txn)->errors;

    errseq_begin(errors, &sync->errors);
    if (!sync->sequence) {
        if (!sync->dirtyings)
            sync->dirtyings = writeback_all(fs_of(txn));
        TRY(writeback_await(txn, sync->dirtyings));
        sync->sequence = journal_last_change(txn->store);
    }
    TRY(journal_await_durable(txn, sync->sequence));
    TRY(flush_await(txn, MIN(sync->dirtyings, flush_last_ticket(fs_of(txn)))));
    return errseq_check_volume(errors, &sync->errors);
}

int fs_commit(struct txn *txn, uint64_t *sequence)
{
    if (!*sequence)
        *sequence = journal_last_change(txn->store);
    return journal_await_durable(txn, *sequence);
}

static uint64_t last_change_of(const struct inode *inode)
{
    const struct record *record = inode->tree.root;
    struct lock_set sublock = lock_set_range(record->sublock, record->sublock + 1U);

    return journal_last_change_of(inode->tree.txn->store, record_lock(record), &sublock);
}

int sync_note_changes(struct inode *inode, struct direct_file *file)
{
    TRY(file_write_back(inode));
    if (file && file->changed) {
        file->sequence = last_change_of(inode);
        file->changed = false;
    }
    return 0;
}

/* Settles on a commit and a flush to wait for. What other nodes changed became durable before they
 * gave the inode up, but for what they overwrite under the shared lock. */
static int plan_sync(struct txn *txn, struct fs_ref ref, bool with_times, struct fs_sync *sync)
{
    struct fs *fs = fs_of(txn);
    struct direct_file *file = direct_file_find(fs, ref.ino);
    struct inode inode;

    TRY(inode_get(txn, ref, LOCK_SHARED, &inode));
    if (with_times)
        TRY(inode_catch_up_times(&inode));
    TRY(sync_note_changes(&inode, file));
    sync->sequence = file && !with_times ? file->sequence : last_change_of(&inode);

    uint64_t ticket = is_overwritten_elsewhere(fs, ref.ino) ? flush_note_write(fs)
                      : file                                ? file->flush_ticket
                                                            : 0;
    /* A commit that has yet to begin flushes by itself. */
    sync->dirtyings = sync->sequence == txn->store->journal.sequence ? 0 : ticket;
    return 0;
}

static int sync_inode(struct txn *txn, struct fs_ref ref, bool with_times, struct fs_sync *sync)
{
    struct errseq *errors = fs_of(txn)->errors;

    errseq_begin(errors, &sync->errors);
    if (!sync->sequence && !sync->dirtyings)
        TRY(plan_sync(txn, ref, with_times, sync));

    /* One sync reports all of its writes that fail, but need not wait for the commit to do so. */
    if (journal_data_is_over(txn->store, sync->sequence))
        TRY(errseq_check_sync(errors, ref, &sync->errors));
    TRY(flush_await(txn, sync->dirtyings));
    return journal_await_durable(txn, sync->sequence);
}

int fs_sync(struct txn *txn, struct fs_ref ref, struct fs_sync *sync)
{
    return sync_inode(txn, ref, true, sync);
}

int fs_sync_data(struct txn *txn, struct fs_ref ref, struct fs_sync *sync)
{
    return sync_inode(txn, ref, false, sync);
}

uint64_t fs_error_cursor(const struct fs *fs)
{
    return fs->errors->next_number;
}

void fs_visit_write_errors(struct fs *fs, uint64_t cursor,
                           void (*visit)(struct fs_ref ref, void *context), void *context)
{
    const struct list *errors = &fs->errors->by_age;

    for (const struct list *link = errors->prev; link != errors; link = link->prev) {
        const struct write_error *error = container_of(link, struct write_error, link);
        if (error->number < cursor)
            return;
        visit((struct fs_ref){error->by_ino.key, error->generation}, context);
    }
}
