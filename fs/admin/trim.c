/* Discarding free space, one run at a time.
 *
 * A run is free in the global bitmap, and so in every state that a crash could bring back. Until
 * its discard is over, its chunk is withheld: this node takes nothing from it and keeps its lock.
 *
 * Fencing may not stop a discard. So each is submitted under the lease, and only while this
 * mount's entry durably says how long one may stay on its way. Whoever recovers the mount waits
 * that long after fencing it, and this node does after a discard whose fate it does not know.
 */
#include "alloc/bitmap.h"
#include "fs/admin/request.h"
#include "fs/mount/heartbeat.h"

#define POLL (10 * MILLISECOND)

struct trimmer {
    struct admin_task admin;
    struct fs_trimming *trimming;
    bool announced;
    uint64_t beat;      /* that carries the announcement */
    struct run run;     /* being discarded; else empty, and where to look next */
    uint64_t chunk_end; /* with `only_freed`: of the chunk being trimmed */
};

/* The steps, in order. */
static task_step announce, flush, discard, judge, release;

static struct trimmer *trimmer_of(struct task *task)
{
    return container_of(task, struct trimmer, admin.task);
}

static int announce(struct task *task, struct txn *txn)
{
    struct trimmer *trimmer = trimmer_of(task);
    struct fs *fs = fs_of(txn);

    if (fs_is_read_only(fs))
        return admin_fail(task, -EROFS, "this mount is read-only");
    if (fs->config.device->discard_limit < BLOCK_BYTES)
        return admin_fail(task, -EOPNOTSUPP, "the device does not support discarding");
    list_for_each (other, &fs->admin_tasks, struct admin_task, link) {
        if (other->end != trimmer->admin.end || !other->request ||
            !trimmer_of(&other->task)->announced)
            continue;
        if (trimmer_of(&other->task)->trimming->only_freed) /* which nobody asked for */
            return task_after_pause(task, POLL, announce);
        return admin_fail(task, -EBUSY, "this node is trimming already");
    }
    trimmer->announced = true;
    heartbeat_set_discard_drain(fs, fs->config.device->discard_drain);
    trimmer->beat = heartbeat_publish(fs);
    return task_next(task, flush);
}

static int flush(struct task *task, struct txn *txn)
{
    struct trimmer *trimmer = trimmer_of(task);

    if (!heartbeat_has_written(fs_of(txn), trimmer->beat))
        return task_after_pause(task, POLL, flush);
    batch_flush(&task->batch);
    return task_after_io(task, discard);
}

/* Leaves the run empty, at the next chunk's start, if this chunk has no more. */
static int find_run(struct trimmer *trimmer, struct txn *txn)
{
    uint64_t chunk = trimmer->run.start / CHUNK_BLOCKS;
    uint64_t least = clamp(div_round_up(trimmer->trimming->minimum, BLOCK_BYTES), 1, CHUNK_BLOCKS);
    struct record *bitmap;
    int err = bitmap_read_shared(txn, chunk, &bitmap);

    if (err == -EUCLEAN) {
        trimmer->trimming->damaged_bitmaps++;
        trimmer->run.start = (chunk + 1) * CHUNK_BLOCKS;
        return 0;
    }
    TRY(err);

    /* What a discard's limit cut off belongs to a run that was long enough. */
    const struct disk_bitmap *bits = record_data(bitmap);
    uint64_t index = trimmer->run.start % CHUNK_BLOCKS;
    bool continues = index && bit_test(bits->bits, index - 1) && bit_test(bits->bits, index);
    trimmer->run = bitmap_next_run(bits, trimmer->run.start, continues ? 1 : least);
    return 0;
}

/* A chunk counts as trimmed from when the trim enters it, so that later frees mark it again. */
static void skip_to_freed_chunk(struct trimmer *trimmer, struct allocator *alloc)
{
    if (trimmer->run.start < trimmer->chunk_end)
        return;
    uint64_t chunk = bitmap_next_freed(alloc, trimmer->run.start / CHUNK_BLOCKS);
    if (chunk == NO_CHUNK) {
        trimmer->run.start = alloc->open_blocks;
        return;
    }
    bitmap_set_freed(alloc, chunk, false);
    trimmer->run.start = chunk * CHUNK_BLOCKS;
    trimmer->chunk_end = trimmer->run.start + CHUNK_BLOCKS;
}

static int discard(struct task *task, struct txn *txn)
{
    struct trimmer *trimmer = trimmer_of(task);
    struct allocator *alloc = allocator_of(txn);
    struct run *run = &trimmer->run;
    uint64_t to =
        MIN(trimmer->trimming->to ? trimmer->trimming->to : UINT64_MAX, alloc->open_blocks);

    TRY(admin_io_result(task, "discard"));
    if (trimmer->trimming->only_freed)
        skip_to_freed_chunk(trimmer, alloc);
    if (run->start >= to)
        return 0;
    TRY(admin_progress(task, "blocks", run->start, to));
    TRY(admin_await_thaw(task));
    TRY(find_run(trimmer, txn));
    if (!run->blocks || run->start >= to)
        return OP_MORE;
    run->blocks = MIN(run->blocks, to - run->start);
    run->blocks = MIN(run->blocks, txn->store->device->discard_limit / BLOCK_BYTES);
    bitmap_withhold(alloc, run->start / CHUNK_BLOCKS);
    task->op.leaseless = true; /* parking waits for the release */
    batch_discard(&task->batch, run->start * BLOCK_BYTES, run->blocks * BLOCK_BYTES);
    return task_after_io(task, judge);
}

static int judge(struct task *task, struct txn *txn)
{
    struct trimmer *trimmer = trimmer_of(task);

    switch (task->io_err) {
    case 0:
        trimmer->trimming->bytes += trimmer->run.blocks * BLOCK_BYTES;
        trimmer->trimming->discards++;
        trimmer->run.start += trimmer->run.blocks;
        break;
    case -EAGAIN:
        task->io_err = 0;
        break;
    case -EOPNOTSUPP:
        return admin_fail(task, -EOPNOTSUPP, "the device does not support discarding");
    default:
        return task_after_pause(task, fs_of(txn)->config.device->discard_drain * SECOND, release);
    }
    return task_next(task, release);
}

static int release(struct task *task, struct txn *txn)
{
    task->op.leaseless = false;
    trimmer_of(task)->run.blocks = 0;
    bitmap_release(allocator_of(txn));
    return task_after_pause(task, 0, discard); /* operations that waited for the chunk go first */
}

static void end(struct task *task)
{
    struct fs *fs = trimmer_of(task)->admin.fs;

    if (!trimmer_of(task)->announced || fs_store(fs)->stopped)
        return;
    bitmap_release(&fs->alloc);
    heartbeat_set_discard_drain(fs, 0);
}

void fs_trim(struct fs *fs, struct fs_trimming *trimming)
{
    struct trimmer *trimmer =
        admin_start(fs, &trimming->request, sizeof(*trimmer), 0, announce, end);

    trimmer->trimming = trimming;
    trimmer->run.start = trimming->from;
}
