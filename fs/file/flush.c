#include "fs/file/flush.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "fs/file/page.h"

struct flusher {
    struct fs *fs;
    uint64_t written, wanted, flushing, flushed; /* tickets */
    struct batch batch;
    struct list waiters;
};

uint64_t flush_note_write(struct fs *fs)
{
    struct flusher *flusher = fs->flusher;

    if (flusher->written <= flusher->flushed)
        flusher->flushed = fs->page_cache->dirtyings;
    journal_note_data(fs_store(fs));
    return flusher->written = ++fs->page_cache->dirtyings;
}

uint64_t flush_last_ticket(const struct fs *fs)
{
    return fs->flusher->written;
}

bool flush_covers(const struct fs *fs, uint64_t ticket)
{
    return ticket <= fs->flusher->flushed;
}

uint64_t flush_horizon(const struct fs *fs)
{
    return flush_covers(fs, fs->flusher->written) ? UINT64_MAX : fs->flusher->flushed;
}

static void was_flushed(struct batch *batch, int err)
{
    struct flusher *flusher = container_of(batch, struct flusher, batch);
    struct fs *fs = flusher->fs;

    if (fs->phase == FS_ENDED)
        return;
    if (err) {
        fs_fail(fs, fail(err, "%s: cannot flush: %s", batch->device->name, strerror(-err)));
        return;
    }
    flusher->flushed = flusher->flushing;
    store_wake(fs_store(fs), &flusher->waiters);
    flush_start(fs, flusher->wanted);
}

void flush_start(struct fs *fs, uint64_t ticket)
{
    struct flusher *flusher = fs->flusher;

    flusher->wanted = MAX(flusher->wanted, ticket);
    if (flush_covers(fs, ticket) || batch_running(&flusher->batch) || fs_store(fs)->stopped)
        return;
    flusher->flushing = flusher->written;
    batch_flush(&flusher->batch);
    batch_run(&flusher->batch, was_flushed);
}

int flush_await(struct txn *txn, uint64_t ticket)
{
    struct fs *fs = fs_of(txn);

    flush_start(fs, ticket);
    return flush_covers(fs, ticket) ? 0 : txn_sleep(txn, &fs->flusher->waiters);
}

void flusher_init(struct fs *fs)
{
    struct flusher *flusher = fs->flusher = xalloc(sizeof(*flusher));

    flusher->fs = fs;
    batch_init(&flusher->batch, fs->config.device, IO_DATA);
    list_init(&flusher->waiters);
}

void flusher_destroy(struct fs *fs)
{
    batch_abandon(&fs->flusher->batch);
    free(fs->flusher);
}
