#include "fs/mount/park.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/members.h"
#include "dlm/parking.h"
#include "fs/file/transfer.h"
#include "fs/file/writeback.h"
#include "fs/mount/evict.h"
#include "fs/mount/grace.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/mount.h"
#include "fs/mount/recovery.h"
#include "fs/mount/unmount.h"
#include "fs/park.h"

#define POLL (10 * MILLISECOND)
#define FRONT_TIMEOUT (2 * SECOND)
#define FENCE_TIMEOUT (8 * SECOND)

struct parking {
    struct fs *fs;
    enum parking_cause {
        NOT_PARKING,
        PARKING_UNASKED,
        PARKING_ON_REQUEST, /* it is still a member, and says that it has parked */
        PARKING_TO_UNMOUNT,
    } cause;
    uint64_t began, caches_expire;
    struct task task;
    struct timer asked, quiet;
};

/* ---- Emptying the journal */

static task_step await_front, empty_journal;

static int await_front(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct fs_events *events = fs->config.events;
    bool waits = fs->parking->cause == PARKING_UNASKED && events->may_park &&
                 clock_now(fs->config.clock) < fs->parking->began + FRONT_TIMEOUT &&
                 !events->may_park(fs->config.context);

    writeback_all(fs);
    return waits ? task_after_pause(task, POLL, await_front) : task_next(task, empty_journal);
}

/* A fence agent or an administrator may never answer, but an unmount has to end. Its journal is
 * empty by now, so it loses nothing by failing. */
static int check_fence_timeout(const struct fs *fs)
{
    enum fence_method method = fs->config.fence->method;

    if (!park_keeps_slot(fs) && (method == FENCE_AGENT || method == FENCE_MANUAL) &&
        clock_now(fs->config.clock) > fs->parking->began + FENCE_TIMEOUT)
        return fail(-ETIMEDOUT, "cannot free the slot while another node is still being fenced");
    return 0;
}

/* Stopping the store would not stop a fence, a replay or a discard. */
static int empty_journal(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    uint64_t now = clock_now(fs->config.clock);

    TRY(transfers_await_durable(txn));
    TRY(writeback_await(txn, writeback_all(fs)));
    TRY(journal_await_checkpointed(txn, journal_last_change(txn->store)));
    if (recovery_is_calling(fs))
        TRY(check_fence_timeout(fs));
    if (recovery_is_calling(fs) || fs->alloc.withheld.any || now < fs->parking->caches_expire)
        return task_after_pause(task, POLL, empty_journal);
    return 0;
}

/* ---- Marking the slot. The store has stopped, so no task can run any more. */

static void slot_was_marked(void *context, int err)
{
    struct fs *fs = context;

    if (fs->parking->cause == PARKING_ON_REQUEST)
        dlm_park(dlm_of(fs));
    else
        depart_left(fs);
}

static void was_flushed(struct batch *batch, int err)
{
    struct fs *fs = container_of(batch, struct parking, task.batch)->fs;

    if (fs->phase == FS_ENDED)
        return;
    if (err)
        fs_fail(fs, fail(err, "%s: cannot flush: %s", fs->config.device->name, strerror(-err)));
    else if (park_keeps_slot(fs))
        heartbeat_park_slot(fs, slot_was_marked, fs);
    else
        heartbeat_free_slot(fs, !fs->config.read_only, slot_was_marked, fs);
}

/* A task that the stop has cut short may have left a write under way, or unflushed. */
static void flush_once_quiet(struct timer *timer)
{
    struct parking *parking = container_of(timer, struct parking, quiet);
    struct fs *fs = parking->fs;

    if (fs->phase == FS_ENDED)
        return;
    if (fs->config.device->batches_running) {
        timer_start(fs->config.clock, timer, POLL);
        return;
    }

    int err = grace_write_error(fs);
    if (err) {
        fs_fail(fs, fail(err, "cannot write to the slot table: %s", strerror(-err)));
        return;
    }
    batch_flush(&parking->task.batch);
    batch_run(&parking->task.batch, was_flushed);
}

static void journal_was_emptied(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);

    if (err) {
        fs_fail(fs, err);
        return;
    }
    fs->phase = FS_DEPARTING;
    heartbeat_silence(fs);
    store_stop(fs_store(fs));
    flush_once_quiet(&fs->parking->quiet);
}

/* ---- Beginning */

static void begin(struct fs *fs, enum parking_cause cause)
{
    struct parking *parking = fs->parking;

    parking->cause = cause;
    parking->began = clock_now(fs->config.clock);
    fs->phase = FS_PARKING;
    fs->has_stopped |= cause != PARKING_UNASKED; /* the front end knows already */
    fs_stop_serving(fs);
    store_renew_disk_lease(fs_store(fs), 0);
    if (cause != PARKING_ON_REQUEST)
        dlm_abandon(dlm_of(fs));
    recovery_abandon(fs);
    heartbeat_publish(fs); /* that it is leaving */
    task_start(&parking->task, await_front);
}

/* A lock manager that has dropped out reports no lease, so its lease counts as ending now. */
void park_unasked(struct fs *fs)
{
    uint64_t now = clock_now(fs->config.clock), lease_end = fs_lease_end(fs);

    log_notice("parking: this mount writes everything back, and waits for the cluster");
    fs->parking->caches_expire = (lease_end ? MIN(lease_end, now) : now) + DLM_CACHE_GRACE;
    begin(fs, PARKING_UNASKED);
}

void park_to_unmount(struct fs *fs)
{
    log_warning("unmounting without the cluster: the next mount will clean up slot %u",
                fs->alloc.slot);
    begin(fs, PARKING_TO_UNMOUNT);
}

void fs_park(struct fs *fs)
{
    if (fs->phase == FS_MOUNTED)
        begin(fs, PARKING_ON_REQUEST);
}

bool fs_can_park(const struct fs *fs)
{
    return dlm_of(fs) && dlm_may_park(dlm_of(fs), fs->incarnation);
}

bool park_is_enabled(const struct fs *fs)
{
    return fs->config.grace && fs_can_park(fs) && !is_banned(fs, fs->incarnation);
}

bool park_has_begun(const struct fs *fs)
{
    return fs->parking->cause != NOT_PARKING;
}

bool park_keeps_slot(const struct fs *fs)
{
    return park_has_begun(fs) && fs->parking->cause != PARKING_TO_UNMOUNT;
}

/* ---- Being asked */

bool park_may_be_asked(struct fs *fs)
{
    return fs->phase == FS_MOUNTED && park_is_enabled(fs) &&
           dlm_lease_end(dlm_of(fs)) < clock_now(fs->config.clock) + HEARTBEAT_SECONDS * SECOND;
}

static void was_asked(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct parking, asked)->fs;

    if (fs->phase < FS_PARKING && park_is_enabled(fs))
        mount_lose_cluster(fs);
}

/* A newcomer on the other side of a split could evict this mount, but has no slot entry in which
 * to ask it to park. So a mount that lacks quorum parks without being asked. */
static bool is_cut_off_from_newcomer(const struct fs *fs, const struct slot_table *table)
{
    struct dlm_members membership;

    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count && !membership.quorate; i++)
        if (membership.members[i].state == DLM_NODE_UNREACHABLE &&
            slot_table_find(table, membership.members[i].incarnation) < 0)
            return true;
    return false;
}

/* A request counts only with a new beat, since a dead mount's may be about an earlier mount in this
 * slot. Of two mounts that ask each other, as after a two_node split, the lower slot stays. */
void park_look_at_slots(struct fs *fs, const struct slot_table *table, const uint8_t *asking)
{
    bool asked = is_cut_off_from_newcomer(fs, table);

    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        asked |= slot_may_write(view) && !view->still_for &&
                 bit_test(view->entry.asked_to_park, fs->alloc.slot) &&
                 !(slot > fs->alloc.slot && bit_test(asking, slot));
    }
    if (asked)
        timer_start(fs->config.clock, &fs->parking->asked, 0);
}

uint64_t fs_incarnation(const struct fs *fs)
{
    return fs->incarnation;
}

void parking_init(struct fs *fs)
{
    struct parking *parking = fs->parking = xalloc(sizeof(*parking));

    *parking = (struct parking){.fs = fs, .asked.fire = was_asked, .quiet.fire = flush_once_quiet};
    task_init(&parking->task, fs_store(fs), IO_JOURNAL, 0, journal_was_emptied);
    parking->task.op.leaseless = true;
}

void parking_destroy(struct fs *fs)
{
    timer_stop(&fs->parking->asked);
    timer_stop(&fs->parking->quiet);
    task_destroy(&fs->parking->task);
    free(fs->parking);
}
