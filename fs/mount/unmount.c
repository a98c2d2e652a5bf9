#include "fs/mount/unmount.h"

#include <limits.h>
#include <stdlib.h>

#include "alloc/freelog.h"
#include "alloc/suballoc.h"
#include "alloc/window.h"
#include "dlm/members.h"
#include "fs/dir/orphan.h"
#include "fs/file/overwriters.h"
#include "fs/file/transfer.h"
#include "fs/file/writeback.h"
#include "fs/mount/demote.h"
#include "fs/mount/grace.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/hold.h"
#include "fs/mount/mmp.h"
#include "fs/mount/mount.h"
#include "fs/mount/park.h"
#include "fs/mount/recovery.h"
#include "fs/quota/allowance.h"

/* How long an unmount waits for the cluster to renew its lease. */
#define CLUSTER_TIMEOUT (8 * SECOND)

struct unmount {
    struct task task;
    struct timer watch;
    uint64_t began;
    unsigned cleanups_done;
    bool needs_cleanup; /* the slot keeps something for another mount to clean up */
    int refusal;        /* why the mount failed, or 0 */
};

/* ---- Cleaning up the slot */

static int finish_background_work(struct txn *txn)
{
    if (!list_empty(&fs_of(txn)->admin_tasks)) /* a discard must not outlast the slot */
        return txn_yield(txn, &fs_of(txn)->admin_waiters);
    TRY(transfers_await_durable(txn));
    TRY(overwriters_await_idle(txn));
    TRY(space_search_await_idle(txn));
    TRY(quotas_await_idle(txn));
    TRY(reaper_await_idle(txn));
    TRY(writeback_await(txn, writeback_all(fs_of(txn))));
    reaper_close(fs_of(txn));
    return 0;
}

static int review_current_group(struct txn *txn)
{
    const struct disk_slot_state *state;

    space_forbid_search(txn);
    TRY(slot_state_read(txn, &state));

    /* If it is not cached, this mount has not lately emptied it. */
    struct record_id id = group_id(get64(state->current_group));
    return cache_peek(txn->store, &id) ? group_review(txn, get64(state->current_group), true) : 0;
}

/* Reverting a write that fails may take blocks from the window. */
static int return_window(struct txn *txn)
{
    TRY(journal_await_data(txn));
    return window_return(txn, allocator_of(txn)->slot);
}

static int empty_journal(struct txn *txn)
{
    return journal_await_checkpointed(txn, journal_last_change(txn->store));
}

static int drain_frees(struct txn *txn)
{
    return freelog_drain(txn, allocator_of(txn)->slot);
}

static int look_for_orphans(struct txn *txn)
{
    struct tree orphans;
    struct item item;

    TRY(area_tree(txn, allocator_of(txn)->slot, AREA_ORPHANS, &orphans));
    int err = tree_first(&orphans, KEYS_OF(KEY_ORPHAN), &item);
    fs_of(txn)->unmount->needs_cleanup |= !err;
    return tree_end(err);
}

static int look_for_counts(struct txn *txn)
{
    bool unfinished;

    TRY(quota_has_unfinished(txn, allocator_of(txn)->slot, &unfinished));
    fs_of(txn)->unmount->needs_cleanup |= unfinished;
    return 0;
}

static task_step slot_is_free, await_idle;

static int clean_up(struct task *task, struct txn *txn)
{
    static int (*const cleanups[])(struct txn * txn) = {
        finish_background_work,
        review_current_group,
        return_window,
        empty_journal,
        drain_frees,
        /* The drain may have freed planes of reference counts. */
        empty_journal,
        drain_frees,
        look_for_orphans,
        look_for_counts,
        empty_journal,
    };
    struct fs *fs = fs_of(txn);
    struct unmount *unmount = fs->unmount;
    bool writes = !fs->config.read_only;

    /* While the volume is frozen, the journal is empty and the rest is left to another mount. */
    if (writes && unmount->cleanups_done < ARRAY_SIZE(cleanups) && list_empty(&fs->admin_tasks) &&
        hold_for_good(fs)) {
        unmount->cleanups_done = ARRAY_SIZE(cleanups);
        unmount->needs_cleanup = true;
    }
    if (writes && unmount->cleanups_done < ARRAY_SIZE(cleanups)) {
        TRY(cleanups[unmount->cleanups_done](txn));
        unmount->cleanups_done++;
        return OP_MORE;
    }
    TRY(grace_await_idle(txn));

    /* A later mount fences only those that have a slot or an intent. Without either, a replay that
     * was held up here could overwrite what that mount has written since. */
    recovery_set_open(fs, false);
    TRY(recovery_await_idle(txn));

    /* Until now the unmount can give way to a node that asks, rather than go on to fence it. */
    task->op.leaseless = true;
    heartbeat_free_slot(fs, unmount->needs_cleanup || (writes && fs->alloc.has_freed), task_resume,
                        task);
    return task_after_call(task, slot_is_free);
}

void unmount_review(struct fs *fs)
{
    if (list_linked(&fs->unmount->task.op.link))
        op_resume(&fs->unmount->task.op);
}

/* An unmount that has become leaseless is in its last steps, which need no cluster. */
void unmount_without_cluster(struct fs *fs)
{
    if (fs->phase == FS_UNMOUNTING && !fs->unmount->task.op.leaseless)
        park_to_unmount(fs);
}

static void watch_lease(struct timer *timer)
{
    struct unmount *unmount = container_of(timer, struct unmount, watch);
    struct fs *fs = fs_of_store(unmount->task.op.store);
    uint64_t now = clock_now(fs->config.clock);
    uint64_t due = MAX(unmount->began, MIN(dlm_lease_end(dlm_of(fs)), now)) + CLUSTER_TIMEOUT;

    if (now < due)
        timer_start(fs->config.clock, timer, due - now);
    else
        unmount_without_cluster(fs);
}

static void begin(struct fs *fs)
{
    fs->phase = FS_UNMOUNTING;
    fs->unmount->began = clock_now(fs->config.clock);
    timer_start(fs->config.clock, &fs->unmount->watch, CLUSTER_TIMEOUT);
    grace_close(fs);
    reaper_release_all(fs);
    task_start(&fs->unmount->task, clean_up);
}

void fs_unmount(struct fs *fs)
{
    if (fs->phase == FS_MOUNTED)
        begin(fs);
}

void depart_from_slot(struct fs *fs, int refusal)
{
    fs->unmount->refusal = refusal;
    fs->unmount->cleanups_done = UINT_MAX;
    fs->unmount->needs_cleanup = true;
    begin(fs);
}

/* ---- Leaving the cluster */

static int slot_is_free(struct task *task, struct txn *txn)
{
    depart(fs_of(txn), fs_of(txn)->unmount->refusal);
    return task_next(task, await_idle);
}

void depart(struct fs *fs, int refusal)
{
    fs->phase = FS_DEPARTING;
    fs->unmount->refusal = refusal;
    mount_lock_release(fs);
    fs->unmount->task.op.leaseless = true;
    task_start(&fs->unmount->task, await_idle);
}

static int await_idle(struct task *task, struct txn *txn)
{
    TRY(recovery_await_idle(txn));
    return demotions_await_idle(txn);
}

static void unmount_ended(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);

    if (fs_store(fs)->stopped)
        return;
    if (err) { /* a cleanup that fails does not keep the rest from the disk */
        fs->unmount->needs_cleanup = true;
        fs->unmount->cleanups_done++;
        task_start(task, clean_up);
    } else {
        recovery_set_open(fs, false);
        dlm_leave(dlm_of(fs));
    }
}

/* ---- After leaving. The store has stopped, so no task can run any more. */

/* A registration left behind is harmless, so `err` is ignored. */
static void unregistered(void *context, int err)
{
    struct fs *fs = context;

    if (fs->phase == FS_ENDED)
        return;
    fs->phase = FS_ENDED;
    if (fs->unmount->refusal)
        fs->config.events->failed(fs->config.context, fs->unmount->refusal);
    else if (park_keeps_slot(fs))
        fs->config.events->parked(fs->config.context);
    else
        fs->config.events->unmounted(fs->config.context);
}

/* A slot is flagged as fenced only at the end of its recovery, and whoever began that may have
 * parked since. So any absent member may have been fenced, unless its slot shows it to be over. */
static bool may_leave_recovery_unfinished(struct fs *fs, const struct slot_table *table)
{
    struct dlm_members membership = {0};

    if (dlm_of(fs))
        dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++) {
        const struct dlm_member *member = &membership.members[i];
        int slot = slot_table_find(table, member->incarnation);
        if (member->state > DLM_NODE_SILENT && member->state != DLM_NODE_PARKED &&
            (slot < 0 || slot_may_write(&table->slots[slot])))
            return true;
    }
    return false;
}

/* A mount that has parked or is refused would not have heard of a fence, so any other that it last
 * saw running may have been fenced since. After -EXDEV, the others are not behind our reservation.
 */
static bool may_have_missed_fence(struct fs *fs, const struct slot_table *table)
{
    if ((mount_owns_journal(fs) && !park_has_begun(fs)) || fs->unmount->refusal == -EXDEV)
        return false;
    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        if (view->fault ||
            (slot_may_write(view) && get64(view->entry.incarnation) != fs->incarnation &&
             get32(view->entry.fence_method) == FENCE_RESERVATIONS))
            return true;
    }
    return false;
}

static void unregister(void *context, int err)
{
    struct fs *fs = context;
    const struct slot_table *table = newest_slot_table(fs);

    fs->config.fence->keep_reservation =
        recovery_ended_at(fs) > table->read_at || may_leave_recovery_unfinished(fs, table) ||
        may_have_missed_fence(fs, table) ||
        slots_have_fenced_mount(table->slots, table->geometry->slot_count);
    fs->config.fence->ops->unregister(fs->config.fence, unregistered, fs);
}

void depart_left(void *context)
{
    struct fs *fs = context;

    if (fs->phase == FS_ENDED)
        return;
    fs->phase = FS_DEPARTING;
    store_stop(fs_store(fs));
    mmp_leave(fs, unregister, fs);
}

void depart_at_once(struct fs *fs, int refusal)
{
    fs->unmount->refusal = refusal;
    depart_left(fs);
}

void unmount_init(struct fs *fs)
{
    fs->unmount = xalloc(sizeof(*fs->unmount));
    fs->unmount->watch.fire = watch_lease;
    task_init(&fs->unmount->task, fs_store(fs), IO_METADATA, 0, unmount_ended);
}

void unmount_destroy(struct fs *fs)
{
    timer_stop(&fs->unmount->watch);
    task_destroy(&fs->unmount->task);
    free(fs->unmount);
}
