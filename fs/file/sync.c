/* fsync() and syncfs(). */
#include "fs/durable.h"
#include "fs/file/errseq.h"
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
    return errseq_check_volume(errors, &sync->errors);
}

int fs_commit(struct txn *txn, uint64_t *sequence)
{
    if (!*sequence)
        *sequence = journal_last_change(txn->store);
    return journal_await_durable(txn, *sequence);
}

/* What other nodes changed became durable before they gave the inode up. */
int fs_sync(struct txn *txn, struct fs_ref ref, struct fs_sync *sync)
{
    struct errseq *errors = fs_of(txn)->errors;
    struct inode inode;

    errseq_begin(errors, &sync->errors);
    if (!sync->sequence) {
        TRY(inode_get(txn, ref, LOCK_SHARED, &inode));
        TRY(file_write_back(&inode));
        const struct record *record = inode.tree.root;
        struct lock_set sublock = lock_set_range(record->sublock, record->sublock + 1U);
        sync->sequence = journal_last_change_of(txn->store, record_lock(record), &sublock);
    }

    /* One sync reports all of its writes that fail, but need not wait for the commit to do so. */
    if (journal_data_is_over(txn->store, sync->sequence))
        TRY(errseq_check_sync(errors, ref, &sync->errors));
    return journal_await_durable(txn, sync->sequence);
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
