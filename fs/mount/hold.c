#include "fs/mount/hold.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/waits.h"
#include "fs/file/overwriters.h"
#include "fs/file/writeback.h"
#include "fs/mount/unmount.h"
#include "store/task.h"

#define POLL (5 * MILLISECOND)

/* The other mounts are holding their changes meanwhile, so the front end cannot take for ever. */
#define FRONT_TIMEOUT (30 * SECOND)

struct hold {
    bool quiet, locked, for_good;
    struct op reopen;
    struct task quiesce; /* once begun, it runs to its end */
    struct timer tell_front;
    uint64_t front_deadline;
    struct list waiters;
};

static struct lock *freeze_lock(const struct txn *txn)
{
    return lock_of(txn, LOCK_FREEZE, 0);
}

/* ---- Becoming quiet */

static task_step await_front, empty_journal, check_flush;

static int write_back_front(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    fs->hold->front_deadline = clock_now(fs->config.clock) + FRONT_TIMEOUT;
    if (fs->phase == FS_MOUNTED)
        overwriters_record_all(fs);
    if (fs->phase != FS_MOUNTED || !fs->config.events->freezing)
        return task_next(task, empty_journal);
    writeback_all(fs);
    timer_start(fs->config.clock, &fs->hold->tell_front, 0);
    return task_after_call(task, await_front);
}

/* The front end may start operations, so it is told outside any transaction. */
static void tell_front(struct timer *timer)
{
    struct task *task = &container_of(timer, struct hold, tell_front)->quiesce;
    struct fs *fs = fs_of_store(task->op.store);

    if (fs->phase == FS_MOUNTED)
        fs->config.events->freezing(fs->config.context);
    task_resume(task, 0);
}

static int await_front(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    if (fs->phase != FS_MOUNTED || fs->config.events->may_freeze(fs->config.context))
        return task_next(task, empty_journal);
    if (clock_now(fs->config.clock) < fs->hold->front_deadline)
        return task_after_pause(task, POLL, await_front);
    log_warning("the freeze goes ahead before the kernel has written back all mapped pages");
    return task_next(task, empty_journal);
}

static int empty_journal(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    if (overwriters_are_recording(fs) && clock_now(fs->config.clock) < fs->hold->front_deadline)
        return task_after_pause(task, POLL, empty_journal);
    txn->store->holds_changes = true;
    TRY(writeback_await(txn, writeback_all(fs)));
    TRY(journal_await_checkpointed(txn, journal_last_change(txn->store)));
    if (txn->store->writes_in_flight || fs->alloc.withheld.any) /* the latter, for a discard */
        return task_after_pause(task, POLL, empty_journal);
    batch_flush(&task->batch);
    return task_after_io(task, check_flush);
}

static int check_flush(struct task *task, struct txn *txn)
{
    int err = task->io_err;

    return err ? fail(err, "%s: cannot flush: %s", txn->store->device->name, strerror(-err)) : 0;
}

static void quiesced(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);

    if (fs_store(fs)->stopped)
        return;
    if (err) {
        fs_fail(fs, err);
        return;
    }
    fs->hold->quiet = true;
    store_wake(fs_store(fs), &fs->hold->waiters);
    unmount_review(fs);
    hold_end(fs); /* the freeze may have been called off meanwhile */
}

int hold_await_quiet(struct txn *txn)
{
    struct hold *hold = fs_of(txn)->hold;

    if (hold->quiet)
        return 0;
    task_start(&hold->quiesce, write_back_front);
    return txn_yield(txn, &hold->waiters);
}

int hold_await_demotion(struct txn *txn, enum lock_mode keep)
{
    struct hold *hold = fs_of(txn)->hold;

    if (hold->locked)
        return txn_yield(txn, &hold->waiters);
    return keep == LOCK_NONE ? hold_await_quiet(txn) : 0;
}

bool hold_for_good(struct fs *fs)
{
    return fs->hold->for_good = fs->hold->quiet;
}

/* ---- Going on */

static int run_reopen(struct op *op, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct hold *hold = fs->hold;

    if (!hold->quiet || hold->locked || hold->for_good)
        return 0;
    if (fs->config.protocol >= DLM_PROTOCOL_2) {
        TRY(lock_only(txn, freeze_lock(txn), 0, LOCK_SHARED));
        lock_keep_cached(freeze_lock(txn));
    }
    hold->quiet = txn->store->holds_changes = false;
    store_wake(txn->store, &txn->store->held_changes);
    return 0;
}

static void reopened(struct op *op, int err)
{
}

void hold_end(struct fs *fs)
{
    op_schedule(fs_store(fs), &fs->hold->reopen);
}

/* ---- For the mount that freezes the volume */

int hold_lock(struct txn *txn)
{
    TRY(lock_only(txn, freeze_lock(txn), 0, LOCK_EXCLUSIVE));
    fs_of(txn)->hold->locked = true;
    return 0;
}

void hold_unlock(struct fs *fs)
{
    fs->hold->locked = false;
    store_wake(fs_store(fs), &fs->hold->waiters);
    hold_end(fs);
}

bool hold_find_locker(const struct fs *fs, uint32_t *node_id)
{
    if (!fs->hold->locked)
        return dlm_find_other_writer(dlm_of(fs), lock_name_of(LOCK_FREEZE, 0), 0, node_id);
    *node_id = dlm_node_id(dlm_of(fs));
    return true;
}

void hold_init(struct fs *fs)
{
    struct hold *hold = fs->hold = xalloc(sizeof(*hold));

    hold->quiet = fs_store(fs)->holds_changes = true;
    hold->reopen = (struct op){.run = run_reopen, .done = reopened, .background = true};
    task_init(&hold->quiesce, fs_store(fs), IO_JOURNAL, 0, quiesced);
    hold->quiesce.op.leaseless = true;
    hold->tell_front.fire = tell_front;
    list_init(&hold->waiters);
}

void hold_destroy(struct fs *fs)
{
    timer_stop(&fs->hold->tell_front);
    task_destroy(&fs->hold->quiesce);
    free(fs->hold);
}
