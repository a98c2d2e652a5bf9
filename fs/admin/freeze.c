#include "fs/admin/freeze.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "dlm/broadcast.h"
#include "dlm/members.h"
#include "fs/admin/request.h"
#include "fs/freeze.h"
#include "fs/mount/demote.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/hold.h"

#define POLL (50 * MILLISECOND)
#define THAW_POLL (2 * MILLISECOND)
#define FREEZE_TIMEOUT (60 * SECOND)
#define ANSWER_TIMEOUT (15 * SECOND)
#define RELEASE_TIMEOUT (2 * SECOND)

static const char *const endings[FREEZE_KINDS] = {
    [FREEZE_THAWED] = "it was thawed",
    [FREEZE_EXPIRED] = "its time limit ran out",
    [FREEZE_UNMOUNTED] = "the node that had asked for it unmounted or lost the cluster",
    [FREEZE_OLD_MOUNT] = "a node with an older shoal began to mount",
};

struct freezer {
    struct fs *fs;
    struct broadcast_listener listener;
    struct freeze_message last_ending; /* of any node's freeze; all zero if none was heard of */

    /* This mount's freeze. */
    struct freeze_task *starting;
    uint64_t id; /* 0 unless it holds */
    uint64_t began, deadline;
    uint64_t old_epochs; /* as it began */
    struct timer watch;
    struct op vouch;
    uint64_t thaw; /* that `vouch` is for */
};

struct freeze_task {
    struct admin_task admin;
    struct fs_freezing *freezing;
    bool has_mount_lock, has_freeze_lock;
};

struct thaw_task {
    struct admin_task admin;
    struct fs_thawing *thawing;
    uint64_t name, deadline;
    struct freeze_message answer;
};

static uint64_t now_of(const struct fs *fs)
{
    return clock_now(fs->config.clock);
}

static uint64_t new_name(const struct fs *fs)
{
    return clock_random(fs->config.clock) % INT64_MAX + 1;
}

bool fs_is_frozen(const struct fs *fs, uint32_t *node_id)
{
    return dlm_of(fs) && hold_find_locker(fs, node_id);
}

/* ---- Messages */

static void take_message(struct fs *fs, const struct freeze_message *message);

/* This mount takes its own messages at once, so that it can thaw while the others do not answer. */
static void announce(struct fs *fs, struct freeze_message message)
{
    if (dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2)
        dlm_broadcast(dlm_of(fs), &message, sizeof(message));
    take_message(fs, &message);
}

static void heard(struct broadcast_listener *listener, uint32_t node_id, const void *text,
                  size_t length)
{
    struct fs *fs = container_of(listener, struct freezer, listener)->fs;
    struct freeze_message message;

    if (length != sizeof(message) || node_id == dlm_node_id(dlm_of(fs)) || fs_store(fs)->stopped)
        return;
    memcpy(&message, text, length);
    if (!message.zero && message.kind >= FREEZE_THAW && message.kind < FREEZE_KINDS)
        take_message(fs, &message);
}

/* ---- While this mount's freeze holds */

static void end_freeze(struct fs *fs, enum freeze_kind ending, uint64_t thaw)
{
    struct freezer *freezer = fs->freezer;
    uint64_t id = freezer->id, duration = now_of(fs) - freezer->began;

    log_line(ending == FREEZE_THAWED ? LOG_NOTICE : LOG_WARNING,
             "%s: the freeze has ended after %s: %s", fs->config.device->name,
             time_text((double)duration / SECOND).text, endings[ending]);
    freezer->id = 0;
    announce(fs, (struct freeze_message){.kind = ending,
                                         .freeze = to_le64(id),
                                         .thaw = to_le64(thaw),
                                         .duration = to_le64(duration)});
    hold_unlock(fs);
}

/* Why the freeze has to end unasked, or 0. */
static enum freeze_kind due_ending(const struct fs *fs)
{
    if (dlm_old_epochs(dlm_of(fs)) != fs->freezer->old_epochs)
        return FREEZE_OLD_MOUNT;
    if (fs->phase != FS_MOUNTED)
        return FREEZE_UNMOUNTED;
    return now_of(fs) >= fs->freezer->deadline ? FREEZE_EXPIRED : 0;
}

/* The operation runs only under a lease, and so shows that this mount has not been evicted. */
static int run_vouch(struct op *op, struct txn *txn)
{
    return 0;
}

static void vouched(struct op *op, int err)
{
    struct fs *fs = fs_of_store(op->store);

    if (!err && fs->freezer->id)
        end_freeze(fs, due_ending(fs) ? due_ending(fs) : FREEZE_THAWED, fs->freezer->thaw);
}

static void take_thaw(struct fs *fs, const struct freeze_message *message)
{
    struct freezer *freezer = fs->freezer;

    if (!freezer->id || op_under_way(&freezer->vouch))
        return;
    if (get64(message->freeze) && get64(message->freeze) != freezer->id) {
        announce(fs, (struct freeze_message){.kind = FREEZE_MISMATCH, .thaw = message->thaw});
        return;
    }
    freezer->thaw = get64(message->thaw);
    op_schedule(fs_store(fs), &freezer->vouch);
}

/* A step that waits for a lock cannot look at the clock, so this timer does. */
static void watch(struct timer *timer)
{
    struct freezer *freezer = container_of(timer, struct freezer, watch);
    struct freeze_task *starting = freezer->starting;
    struct fs *fs = freezer->fs;

    if (fs_store(fs)->stopped || (!starting && !freezer->id))
        return;
    timer_start(fs->config.clock, timer, POLL);
    if (!starting) {
        if (!due_ending(fs))
            return;
        if (op_under_way(&freezer->vouch))
            op_cancel(&freezer->vouch);
        end_freeze(fs, due_ending(fs), 0);
        return;
    }

    struct task *task = &starting->admin.task;
    if (now_of(fs) >= freezer->deadline)
        admin_explain(task, "not every node has written its changes back in time: see 'shoalctl "
                            "status' and 'shoalctl locks'");
    else if (!admin_progress(task, "waiting for the nodes to write back", 0, 0))
        return;
    task_cancel(task);
}

/* ---- Freezing. The mount lock keeps changes of the superblock and other freezes out of the way,
 * and is let go once the volume is frozen, so that nodes can mount and rejoin. */

static task_step take_mount_lock, take_freeze_lock, await_quiet;

static struct freeze_task *freeze_task_of(struct task *task)
{
    return container_of(task, struct freeze_task, admin.task);
}

static int refuse_old_mount(struct task *task, struct fs *fs)
{
    const struct slot_table *table = newest_slot_table(fs);

    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        const struct disk_slot_entry *entry = &table->slots[slot].entry;
        if (slot_is_mounted(&table->slots[slot]) && slot_protocol(entry) < DLM_PROTOCOL_2)
            return admin_fail(task, -EOPNOTSUPP,
                              "node %u (%s) runs shoal %s, which cannot hold its changes: upgrade "
                              "it, or unmount there",
                              get32(entry->node_id), entry->host, slot_release(entry));
    }
    return admin_fail(task, -EOPNOTSUPP,
                      "a node runs an older shoal, which cannot hold its changes: upgrade it, or "
                      "unmount there");
}

/* A request for the freeze lock cannot be withdrawn, and holds changes until it is granted. So none
 * is made while a member is known not to answer. */
static int check_cluster(struct task *task, struct fs *fs)
{
    struct dlm_members membership;
    uint32_t node_id;

    if (dlm_protocol(dlm_of(fs)) < DLM_PROTOCOL_2)
        return refuse_old_mount(task, fs);
    dlm_members(dlm_of(fs), &membership);
    if (!membership.quorate)
        return admin_fail(task, -EAGAIN, "the cluster has no quorum");
    for (size_t i = 0; i < membership.count; i++) {
        const struct dlm_member *member = &membership.members[i];
        if (member->state > DLM_NODE_SILENT && member->state < DLM_NODE_RECOVERED)
            return admin_fail(task, -EAGAIN,
                              "node %u has failed: try again once it has been recovered",
                              member->node_id);
    }
    return hold_find_locker(fs, &node_id)
               ? admin_fail(task, -EBUSY, "the volume is frozen already, by node %u", node_id)
               : 0;
}

static int begin_freezing(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct freezer *freezer = fs->freezer;

    if (freezer->starting)
        return admin_fail(task, -EBUSY, "this node is freezing the volume already");
    TRY(check_cluster(task, fs));
    freezer->starting = freeze_task_of(task);
    freezer->deadline = now_of(fs) + FREEZE_TIMEOUT;
    timer_start(fs->config.clock, &freezer->watch, POLL);
    task->op.leaseless = false;
    return task_next(task, take_mount_lock);
}

static int take_mount_lock(struct task *task, struct txn *txn)
{
    TRY(mount_lock_take(txn));
    freeze_task_of(task)->has_mount_lock = true;
    fs_of(txn)->freezer->old_epochs = dlm_old_epochs(txn->store->dlm);
    TRY(check_cluster(task, fs_of(txn)));
    return task_next(task, take_freeze_lock);
}

static int take_freeze_lock(struct task *task, struct txn *txn)
{
    TRY(hold_lock(txn));
    freeze_task_of(task)->has_freeze_lock = true;
    return task_next(task, await_quiet);
}

static int await_quiet(struct task *task, struct txn *txn)
{
    struct fs_freezing *freezing = freeze_task_of(task)->freezing;
    struct fs *fs = fs_of(txn);
    struct freezer *freezer = fs->freezer;

    TRY(hold_await_quiet(txn));
    if (dlm_old_epochs(dlm_of(fs)) != freezer->old_epochs)
        return refuse_old_mount(task, fs);
    TRY(admin_progress(task, "waiting for the nodes to write back", 0, 0));
    freezing->id = freezer->id = new_name(fs);
    freezer->began = now_of(fs);
    freezer->deadline = freezer->began + freezing->limit;
    log_notice("%s is frozen, for at most %s", fs->config.device->name,
               time_text((double)freezing->limit / SECOND).text);
    return 0;
}

static void end_freezing(struct task *task)
{
    struct freeze_task *starting = freeze_task_of(task);
    struct fs *fs = starting->admin.fs;

    if (fs->freezer->starting == starting)
        fs->freezer->starting = NULL;
    if (starting->has_freeze_lock && !fs->freezer->id)
        hold_unlock(fs);
    if (starting->has_mount_lock)
        mount_lock_release(fs);
}

void fs_freeze(struct fs *fs, struct fs_freezing *freezing)
{
    struct freeze_task *starting =
        admin_start(fs, &freezing->request, sizeof(*starting), 0, begin_freezing, end_freezing);

    starting->freezing = freezing;
    starting->admin.task.op.leaseless = true; /* so that a refusal does not wait */
}

/* ---- Thawing */

static task_step await_answer, await_release;

static struct thaw_task *thaw_task_of(struct task *task)
{
    return container_of(task, struct thaw_task, admin.task);
}

static int refuse_thaw(struct task *task, const struct freeze_message *ending)
{
    uint64_t id = thaw_task_of(task)->thawing->id;

    if (ending->kind && (!id || id == get64(ending->freeze)))
        return admin_fail(task, -ENOENT,
                          "the volume is not frozen: the last freeze known here ended after %s, "
                          "when %s",
                          time_text((double)get64(ending->duration) / SECOND).text,
                          endings[ending->kind]);
    return admin_fail(task, -ENOENT,
                      "the volume is not frozen: if it was, that freeze has not held until now");
}

static int ask_to_thaw(struct task *task, struct txn *txn)
{
    struct thaw_task *thaw = thaw_task_of(task);
    struct fs *fs = fs_of(txn);
    uint32_t node_id;

    if (!hold_find_locker(fs, &node_id))
        return refuse_thaw(task, &fs->freezer->last_ending);
    thaw->name = new_name(fs);
    thaw->deadline = now_of(fs) + ANSWER_TIMEOUT;
    announce(fs, (struct freeze_message){.kind = FREEZE_THAW,
                                         .freeze = to_le64(thaw->thawing->id),
                                         .thaw = to_le64(thaw->name)});
    return task_next(task, await_answer);
}

/* The answer is sent before the lock is given up, and so arrives first. */
static int await_answer(struct task *task, struct txn *txn)
{
    struct thaw_task *thaw = thaw_task_of(task);
    struct fs *fs = fs_of(txn);
    uint32_t node_id;

    if (thaw->answer.kind == FREEZE_THAWED) {
        thaw->thawing->id = get64(thaw->answer.freeze);
        thaw->thawing->duration = get64(thaw->answer.duration);
        thaw->deadline = now_of(fs) + RELEASE_TIMEOUT;
        return task_next(task, await_release);
    }
    if (thaw->answer.kind == FREEZE_MISMATCH)
        return admin_fail(task, -ENOENT,
                          "that freeze has not held until now, and another one goes on");
    if (thaw->answer.kind || !hold_find_locker(fs, &node_id))
        return refuse_thaw(task, &fs->freezer->last_ending);
    if (now_of(fs) >= thaw->deadline)
        return admin_fail(task, -ETIMEDOUT,
                          "node %u cannot confirm that its freeze has held: see 'shoalctl status'",
                          node_id);
    TRY(admin_progress(task, "waiting for the node that froze the volume", 0, 0));
    return task_after_pause(task, THAW_POLL, await_answer);
}

/* Until the lock has been shared again, the other nodes would take the volume for frozen. */
static int await_release(struct task *task, struct txn *txn)
{
    const struct lock *lock = lock_of(txn, LOCK_FREEZE, 0);
    uint32_t node_id;
    bool keeps =
        lock_set_has(lock_held(lock, LOCK_EXCLUSIVE), 0) && dlm_stats(txn->store->dlm).members > 1;

    if ((keeps || hold_find_locker(fs_of(txn), &node_id)) &&
        now_of(fs_of(txn)) < thaw_task_of(task)->deadline)
        return task_after_pause(task, THAW_POLL, await_release);
    return 0;
}

/* take_message tells a thaw from other requests by this function. */
static void end_thawing(struct task *task)
{
}

static void take_message(struct fs *fs, const struct freeze_message *message)
{
    if (message->kind == FREEZE_THAW) {
        take_thaw(fs, message);
        return;
    }
    if (message->kind != FREEZE_MISMATCH)
        fs->freezer->last_ending = *message;
    list_for_each (admin, &fs->admin_tasks, struct admin_task, link) {
        if (admin->end != end_thawing)
            continue;
        struct thaw_task *thaw = thaw_task_of(&admin->task);
        if (thaw->name && thaw->name == get64(message->thaw))
            thaw->answer = *message;
    }
}

void fs_thaw(struct fs *fs, struct fs_thawing *thawing)
{
    struct thaw_task *thaw =
        admin_start(fs, &thawing->request, sizeof(*thaw), 0, ask_to_thaw, end_thawing);

    thaw->thawing = thawing;
    thaw->admin.task.op.leaseless = true;
}

void freezer_init(struct fs *fs)
{
    fs->freezer = xalloc(sizeof(*fs->freezer));
    *fs->freezer = (struct freezer){
        .fs = fs,
        .listener.heard = heard,
        .watch.fire = watch,
        .vouch = {.run = run_vouch, .done = vouched},
    };
    fs->admin_listener = &fs->freezer->listener;
}

void freezer_destroy(struct fs *fs)
{
    timer_stop(&fs->freezer->watch);
    free(fs->freezer);
}
