#include "fs/file/throttle.h"

#include "fs/file/writeback.h"

#define PORTION (16 * MIB)
#define SMALL_PORTION MIB /* which takes the disk about as long as a handover does */

#define STREAM_MEMORY SECOND
#define HANDOVER_MEMORY (5 * SECOND)

struct throttle {
    uint64_t sequence;    /* of the commit that has the last portion */
    uint64_t checkpoints; /* that had ended when that portion began */
    uint64_t streaming_until, small_until;
};

int throttle_write(struct inode *inode)
{
    struct txn *txn = inode->tree.txn;
    struct fs *fs = inode->fs;
    struct throttle *throttle = fs->throttle;
    struct file *file = file_find(fs, inode->ino);

    if (!file || file->portion_pages < SMALL_PORTION / BLOCK_BYTES)
        return 0;

    uint64_t now = clock_now(fs->config.clock);
    bool small = now < throttle->small_until;
    if (!small &&
        (file->portion_pages < PORTION / BLOCK_BYTES || dlm_stats(dlm_of(fs)).members < 2))
        return 0;

    throttle->streaming_until = now + STREAM_MEMORY;
    TRY(journal_await_durable(txn, throttle->sequence));
    if (small)
        TRY(journal_give_way(txn, throttle->checkpoints));
    TRY(file_write_back(inode));
    file->portion_pages = 0;
    throttle->sequence = journal_last_change(txn->store);
    throttle->checkpoints = txn->store->journal.checkpoints;
    journal_commit(txn->store);
    return 0;
}

void throttle_note_handover(struct fs *fs)
{
    uint64_t now = clock_now(fs->config.clock);

    if (now < fs->throttle->streaming_until)
        fs->throttle->small_until = now + HANDOVER_MEMORY;
}

void throttle_init(struct fs *fs)
{
    fs->throttle = xalloc(sizeof(*fs->throttle));
}
