#include "fs/file/transfer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "fs/file/commit.h"
#include "fs/file/direct_queue.h"
#include "fs/file/errseq.h"
#include "fs/file/flush.h"
#include "fs/file/page.h"

enum transfer_type {
    DIRECT_READ,
    EXCLUSIVE_WRITE,
    SHARED_WRITE,
    TRANSFER_TYPES,
};

struct transfers {
    unsigned counts[TRANSFER_TYPES];
    uint64_t shared_ticket; /* of the last shared write */
    struct list waiters;    /* for the last write of a type */
};

struct direct_transfer {
    struct list link;
    struct direct_file *file;
    enum transfer_type type;
    uint64_t began_in; /* a run */
    uint64_t start, end;
    char *buffer;
    struct batch batch;
    int err;
    struct timer drain;

    struct list caller;         /* the operation, unless it has ended */
    struct fs_direct *progress; /* which is the caller's */
    size_t skipped;             /* bytes of the buffer that the reader has not asked for */
};

/* ---- Waiting */

/* The run that began the latest transfer in the way of such a one, or 0. */
static uint64_t latest_conflict(const struct direct_file *file, uint64_t start, uint64_t end,
                                bool writes)
{
    uint64_t began_in = 0;

    list_for_each (other, &file->transfers, struct direct_transfer, link)
        if (other->start < end && start < other->end && (writes || other->type != DIRECT_READ))
            began_in = other->began_in;
    return began_in;
}

/* The write would spoil a page that is being read, and so could keep its reader waiting for ever.
 */
static int await_page_reads(struct txn *txn, uint64_t ino, const struct transfer_map *map)
{
    const struct file *cached = file_find(fs_of(txn), ino);

    for (uint64_t index = map->start / BLOCK_BYTES; cached && index * BLOCK_BYTES < map->end;
         index++) {
        struct page *page = page_find(cached, index);
        if (page && page->state == PAGE_READING)
            return txn_sleep(txn, &page->io->waiters);
    }
    return 0;
}

/* A call that has been overtaken keeps all further transfers out, so that it cannot starve. */
int transfer_admit(struct txn *txn, struct direct_file *file, const struct transfer_map *map,
                   bool writes, struct fs_direct *progress)
{
    struct direct_file *obstacle = direct_file_obstacle(file);

    if (obstacle)
        return txn_sleep(txn, &obstacle->held);

    uint64_t conflict = latest_conflict(file, map->start, map->end, writes);
    if (conflict && !progress->waited_in)
        progress->waited_in = txn->number;
    if (conflict)
        return conflict > progress->waited_in ? direct_file_drain(txn, file)
                                              : txn_sleep(txn, &file->held);
    if (writes)
        TRY(await_page_reads(txn, file->ref.ino, map));
    return direct_queue_admit(txn, file);
}

int transfers_await_range(struct txn *txn, uint64_t ino, uint64_t start, uint64_t end)
{
    struct direct_file *file = direct_file_find(fs_of(txn), ino);

    return file && latest_conflict(file, start, end, false) ? direct_file_drain(txn, file) : 0;
}

int transfers_await_shared(struct txn *txn)
{
    struct transfers *transfers = fs_of(txn)->transfers;

    if (transfers->counts[SHARED_WRITE])
        return txn_sleep(txn, &transfers->waiters);
    return flush_await(txn, transfers->shared_ticket);
}

int transfers_await_durable(struct txn *txn)
{
    struct transfers *transfers = fs_of(txn)->transfers;

    if (transfers->counts[SHARED_WRITE] || transfers->counts[EXCLUSIVE_WRITE])
        return txn_sleep(txn, &transfers->waiters);
    return flush_await(txn, flush_last_ticket(fs_of(txn)));
}

/* ---- Ending */

/* Cached pages are kept, so that a reader of many gets them all in the end. None can be dirty,
 * since that would have taken the exclusive lock, but some may have been read ahead meanwhile. */
static void update_cached_pages(const struct direct_transfer *transfer)
{
    struct fs *fs = transfer->file->fs;

    for (uint64_t at = transfer->start, length; at < transfer->end; at += length) {
        struct page *page = page_find(file_find(fs, transfer->file->ref.ino), at / BLOCK_BYTES);

        length = MIN(transfer->end - at, BLOCK_BYTES - at % BLOCK_BYTES);
        if (page && page->state == PAGE_CLEAN && !transfer->err)
            memcpy(page_data(fs, page) + at % BLOCK_BYTES,
                   transfer->buffer + (at - transfer->start), length);
        else if (page)
            page_evict(fs, page);
    }
}

static void finish_write(const struct direct_transfer *transfer)
{
    struct direct_file *file = transfer->file;
    struct fs *fs = file->fs;

    store_end_write(fs_store(fs));
    update_cached_pages(transfer);
    file->flush_ticket = flush_note_write(fs);
    if (transfer->type == SHARED_WRITE)
        fs->transfers->shared_ticket = file->flush_ticket;
    commit_later(fs);
    if (transfer->err && errseq_record(fs->errors, file->ref, transfer->err))
        log_error("%s: data written to inode %" PRIu64 " from byte %" PRIu64 " on is lost: %s",
                  fs->config.device->name, file->ref.ino, transfer->start,
                  strerror(-transfer->err));
}

static void free_transfer(struct direct_transfer *transfer)
{
    direct_queue_leave(transfer->file->fs, transfer->buffer, transfer->end - transfer->start);
    timer_stop(&transfer->drain);
    batch_abandon(&transfer->batch);
    list_remove(&transfer->link);
    free(transfer);
}

/* The drainers run at once, so that no new transfer can come before them. */
static void resume_waiters(struct direct_file *file)
{
    for (struct op *op;
         list_empty(&file->transfers) && (op = list_first(&file->drainers, struct op, link));)
        op_resume(op);
    if (list_empty(&file->drainers) || list_empty(&file->transfers))
        store_wake(fs_store(file->fs), &file->held);
}

static void finish(struct direct_transfer *transfer)
{
    struct direct_file *file = transfer->file;
    struct fs *fs = file->fs;
    struct op *caller = list_pop(&transfer->caller, struct op, link);

    if (transfer->type != DIRECT_READ)
        finish_write(transfer);
    if (caller) {
        struct fs_direct *progress = transfer->progress;
        progress->finished_by = fs->incarnation;
        progress->err = transfer->err;
        if (transfer->type == DIRECT_READ && !transfer->err)
            memcpy(progress->buffer, transfer->buffer + transfer->skipped,
                   progress->segment.iov_len);
    }
    if (!--fs->transfers->counts[transfer->type])
        store_wake(fs_store(fs), &fs->transfers->waiters);
    free_transfer(transfer);
    if (caller)
        op_resume(caller);
    resume_waiters(file);
    direct_queue_advance(fs);
}

static void has_drained(struct timer *timer)
{
    struct direct_transfer *transfer = container_of(timer, struct direct_transfer, drain);

    if (transfer->file->fs->phase != FS_ENDED)
        finish(transfer);
}

static void disk_has_answered(struct batch *batch, int err)
{
    struct direct_transfer *transfer = container_of(batch, struct direct_transfer, batch);
    struct fs *fs = transfer->file->fs;
    const struct device *device = batch->device;

    if (fs->phase == FS_ENDED)
        return;
    transfer->err = err;
    if (!err) {
        finish(transfer);
    } else if (transfer->type == DIRECT_READ) {
        transfer->err = fail(-EIO, "%s: cannot read file data: %s", device->name, strerror(-err));
        finish(transfer);
    } else if (err == -EIO || err == -ENOSPC) {
        timer_start(fs->config.clock, &transfer->drain, err == -ENOSPC ? 0 : device->write_drain);
    } else {
        fs_fail(fs, fail(err, "%s: cannot write file data: %s", device->name, strerror(-err)));
    }
}

/* ---- Beginning */

static struct direct_transfer *create(struct direct_file *file, const struct transfer_map *map,
                                      enum transfer_type type, struct fs_direct *progress)
{
    struct direct_transfer *transfer = xalloc(sizeof(*transfer));
    struct fs *fs = file->fs;

    *transfer = (struct direct_transfer){
        .file = file,
        .type = type,
        .began_in = fs_store(fs)->txn.number,
        .start = map->start,
        .end = map->end,
        .buffer = direct_queue_enter(fs, map->end - map->start),
        .drain.fire = has_drained,
        .progress = progress,
    };
    batch_init(&transfer->batch, fs->config.device, IO_DATA);
    list_init(&transfer->caller);
    list_append(&file->transfers, &transfer->link);
    fs->transfers->counts[type]++;
    return transfer;
}

static int submit(struct txn *txn, struct direct_transfer *transfer, const struct transfer_map *map)
{
    assert(map->count);
    for (const struct transfer_run *run = map->runs; run < map->runs + map->count; run++) {
        char *bytes = transfer->buffer + (run->offset - map->start);
        if (transfer->type == DIRECT_READ)
            batch_read(&transfer->batch, run->address, bytes, run->length);
        else
            batch_write(&transfer->batch, run->address, bytes, run->length);
    }
    batch_run(&transfer->batch, disk_has_answered);
    return txn_sleep(txn, &transfer->caller);
}

int transfer_read(struct txn *txn, struct direct_file *file, const struct transfer_map *map,
                  uint64_t offset, struct fs_direct *progress)
{
    struct direct_transfer *transfer = create(file, map, DIRECT_READ, progress);

    transfer->skipped = offset - map->start;
    if (map->count > 1 || map->runs[0].length < map->end - map->start)
        memset(transfer->buffer, 0, map->end - map->start);
    return submit(txn, transfer, map);
}

int transfer_write(struct txn *txn, struct direct_file *file, const struct transfer_map *map,
                   const void *data, bool exclusive, struct fs_direct *progress)
{
    struct direct_transfer *transfer =
        create(file, map, exclusive ? EXCLUSIVE_WRITE : SHARED_WRITE, progress);

    memcpy(transfer->buffer, data, map->end - map->start);
    progress->submitted = true;
    store_begin_write(txn->store);
    return submit(txn, transfer, map);
}

void transfers_init(struct fs *fs)
{
    fs->transfers = xalloc(sizeof(*fs->transfers));
    list_init(&fs->transfers->waiters);
}

void transfers_destroy(struct fs *fs)
{
    hash_for_each (file, &fs->direct_files, struct direct_file, by_ino)
        list_for_each (transfer, &file->transfers, struct direct_transfer, link)
            free_transfer(transfer);
    free(fs->transfers);
}
