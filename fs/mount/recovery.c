#include "fs/mount/recovery.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/members.h"
#include "dlm/parking.h"
#include "dlm/transport/transport.h"
#include "fs/mount/evict.h"
#include "fs/mount/foreign.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/key_check.h"
#include "fs/mount/mount.h"

#define FIRST_RETRY SECOND
#define SLOWEST_RETRY (30 * SECOND)
#define SUCCESSOR_TIMEOUT (30 * SECOND)

/* How long a member has to show that it is parking, and then to finish. One that has left the group
 * is dead or has begun to park already, so it gets less time. Until its slot says that it has
 * parked, it may still write. None is waited for whose beat stands still. */
#define ENDED_TIMEOUT (750 * MILLISECOND)
#define ASKED_TIMEOUT (1500 * MILLISECOND)
#define PARKING_TIMEOUT (3500 * MILLISECOND)
#define STILL_TIMEOUT (2500 * MILLISECOND)
#define PARKING_POLL (50 * MILLISECOND)

/* A mount without a slot cannot ask a member to park. Rather than fence one that lives, it leaves
 * at the member's first beat after this time. That is before a newcomer could become established
 * (dlm/membership/heartbeat.h), so successors do not hand the evicted member on for ever. */
#define GIVE_WAY_TIMEOUT PARKING_TIMEOUT

static const uint8_t no_slots[MAX_SLOTS / 8];

/* The steps, in order. A mount that died before it took a slot has only its intent to clear, and
 * one that has parked needs no recovery. */
static task_step read_slots, ask_to_park, fence, read_slots_again, drain, read_journal,
    apply_journal, outwait_caches, read_slot_state, free_slot, slot_was_freed;
static task_step clear_intent, intent_was_cleared;
static task_step prove_unfenced;

/* ---- Parking */

static int read_slots(struct task *task, struct txn *txn)
{
    return task_after_follow(task, &fs_of(txn)->recovery->slots, ask_to_park);
}

/* Sets `slot`. A damaged entry might be the dead mount's, so the rest would prove nothing. */
static int find_slot(struct fs *fs)
{
    struct slot_recovery *recovery = fs->recovery;
    const struct slot_table *table = &recovery->slots.table;
    int own = slot_table_find(table, recovery->current->incarnation);

    recovery->slot = own >= 0 && slot_is_mounted(&table->slots[own]) ? own : -1;
    for (unsigned slot = 0; own < 0 && slot < fs_store(fs)->geometry.slot_count; slot++)
        if (table->slots[slot].fault)
            return fail(-EUCLEAN, "the entry of slot %u is damaged: run fsck.shoal", slot);
    return 0;
}

static bool may_park(struct fs *fs, uint64_t incarnation)
{
    return !dlm_knows(dlm_of(fs), incarnation) ||
           (dlm_may_park(dlm_of(fs), incarnation) && !is_banned(fs, incarnation));
}

static bool has_parked(struct fs *fs, uint64_t incarnation)
{
    const struct slot_table *table = &fs->recovery->slots.table;
    int slot = slot_table_find(table, incarnation);

    return slot >= 0 && slot_is_parked(&table->slots[slot]) && may_park(fs, incarnation);
}

/* The heartbeat's table has watched for longer than ours, but may still show an earlier mount. */
static bool stands_still(const struct fs *fs, int slot, uint64_t incarnation)
{
    const struct slot_view *view = &newest_slot_table(fs)->slots[slot];

    return get64(view->entry.incarnation) == incarnation && view->still_for >= STILL_TIMEOUT;
}

/* The member's slot if it is worth waiting for, else -1. */
static int slot_about_to_park(struct fs *fs, const struct dlm_member *member)
{
    int slot = slot_table_find(&fs->recovery->slots.table, member->incarnation);

    if (slot < 0 || (member->state != DLM_NODE_EVICTED && member->state != DLM_NODE_STOPPED))
        return -1;

    const struct slot_view *view = &fs->recovery->slots.table.slots[slot];
    uint64_t timeout = get32(view->entry.flags) & SLOT_LEAVING ? PARKING_TIMEOUT
                       : member->state == DLM_NODE_EVICTED     ? ASKED_TIMEOUT
                                                               : ENDED_TIMEOUT;
    bool has_time = clock_now(fs->config.clock) < fs->recovery->asked_at + timeout ||
                    (!mount_has_slot(fs) && view->still_for < STILL_TIMEOUT);
    bool waits = slot_may_write(view) && get32(view->entry.grace) &&
                 may_park(fs, member->incarnation) && has_time &&
                 !stands_still(fs, slot, member->incarnation) && !has_surely_ended(fs, view) &&
                 !has_successor_mount(fs, &view->entry);
    return waits ? slot : -1;
}

/* A first read proves no beat, however long it took. */
static bool must_give_way(const struct fs *fs, const struct slot_view *view)
{
    return !mount_has_slot(fs) && !view->still_for &&
           clock_now(fs->config.clock) > fs->recovery->first_read_at + GIVE_WAY_TIMEOUT;
}

static int give_way(struct fs *fs, const struct slot_view *view)
{
    fs->recovery->gave_way = true;
    return fail(-ENOTCONN,
                "lost contact with %s (node %u) while mounting, and it still uses %s: check the "
                "cluster's network",
                view->entry.host, get32(view->entry.node_id), fs->config.device->name);
}

static int accept_parking(struct task *task, struct fs *fs)
{
    heartbeat_ask_to_park(fs, no_slots);
    heartbeat_publish(fs);
    fs->recovery->parked_seen_at = clock_now(fs->config.clock);
    return task_next(task, prove_unfenced);
}

/* One call of the fence may block all dead members, so it waits for any of them that may park. */
static int ask_to_park(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_view *slots = fs->recovery->slots.table.slots;
    struct dlm_members membership;
    uint8_t asked[MAX_SLOTS / 8] = {0};

    fs->recovery->first_read_at = MIN(fs->recovery->first_read_at, clock_now(fs->config.clock));
    TRY(find_slot(fs));
    if (has_parked(fs, fs->recovery->current->incarnation))
        return accept_parking(task, fs);
    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++) {
        int slot = slot_about_to_park(fs, &membership.members[i]);
        if (slot >= 0 && must_give_way(fs, &slots[slot]))
            return give_way(fs, &slots[slot]);
        if (slot >= 0)
            bit_assign(asked, slot, true);
    }
    heartbeat_ask_to_park(fs, asked);
    return bits_end(asked, MAX_SLOTS) ? task_after_pause(task, PARKING_POLL, read_slots)
                                      : task_next(task, fence);
}

/* The parked mount may have fenced this one before it parked, and gone on to take locks that our
 * tables lack. Fencing it would have shown that. A heartbeat that reaches the disk does too. */
static int prove_unfenced(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    if (fs->unfenced_at < fs->recovery->parked_seen_at)
        return task_after_pause(task, PARKING_POLL / 10, prove_unfenced);
    if (!may_park(fs, fs->recovery->current->incarnation))
        return task_next(task, read_slots);
    fs->recovery->fenced = fs->recovery->parked = true;
    return 0;
}

static void report_parked(struct fs *fs, uint64_t incarnation)
{
    struct filelock_summary summary;

    memcpy(&summary, fs->recovery->slots.table.slots[fs->recovery->slot].entry.locked_files,
           sizeof(summary));
    dlm_parked(dlm_of(fs), incarnation, &summary);
}

/* ---- Fencing */

/* A mount that never took a slot has no journal, and one that has ended needs only to drain. */
static int check_can_fence(struct fs *fs)
{
    const struct recovery_job *job = fs->recovery->current;
    struct dlm_members membership;

    if (fs->recovery->slot < 0 || key_check_can_fence(fs, job->incarnation))
        return 0;
    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++)
        if (membership.members[i].incarnation == job->incarnation &&
            membership.members[i].state >= DLM_NODE_STOPPED)
            return 0;
    return fail(-EXDEV,
                "cannot fence node %u: it had no reservation key that this node could see. Turn "
                "it off, and then mount again on every other node",
                job->node_id);
}

/* A mount that died before it took a slot is a member, and known by the lock manager alone. */
static struct fence_target current_target(struct fs *fs)
{
    const struct slot_recovery *recovery = fs->recovery;
    const struct recovery_job *job = recovery->current;
    struct fence_target target = {.incarnation = job->incarnation, .node_id = job->node_id};

    if (recovery->slot >= 0) {
        const struct disk_slot_entry *entry = &recovery->slots.table.slots[recovery->slot].entry;
        target.host = entry->host;
        target.succeeded = has_successor_mount(fs, entry);
    } else {
        target.host = dlm_host(dlm_of(fs), job->incarnation);
        target.succeeded =
            dlm_has_successor(dlm_of(fs), job->incarnation, job->node_id, target.host);
    }
    return target;
}

/* After an outage the other nodes are about to mount too, and so to show that their old mounts are
 * over. To turn them off instead would cost the quorum. */
static bool awaits_successor(const struct fs *fs, const struct fence_target *target)
{
    const struct slot_recovery *recovery = fs->recovery;

    return fs->config.fence->method == FENCE_AGENT && recovery->current == &recovery->foreign &&
           !target->succeeded &&
           clock_now(fs->config.clock) <
               recovery->opened_at + transport_timeout(fs->config.transport, SUCCESSOR_TIMEOUT);
}

/* The dead members, and the foreign mounts that mounting has yet to recover. */
static size_t list_to_be_fenced(struct fs *fs, uint64_t incarnations[DLM_MEMBERS_MAX + MAX_SLOTS])
{
    struct dlm_members membership;
    size_t count = 0;

    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++)
        if ((membership.members[i].state == DLM_NODE_EVICTED ||
             membership.members[i].state == DLM_NODE_STOPPED) &&
            !has_parked(fs, membership.members[i].incarnation))
            incarnations[count++] = membership.members[i].incarnation;
    for (unsigned slot = 0; fs->recovery->foreign.incarnation && slot < MAX_SLOTS; slot++)
        if (fs->recovery->others[slot])
            incarnations[count++] = fs->recovery->others[slot];
    return count;
}

/* Grants need not wait for the drain: the dead mount's locks stay taken until it is replayed. */
static void was_blocked(void *context, uint64_t incarnation)
{
    struct fs *fs = fs_of_store(((struct task *)context)->op.store);
    struct slot_recovery *recovery = fs->recovery;

    if (fs->phase == FS_ENDED)
        return;
    if (key_check_can_fence(fs, incarnation))
        dlm_fenced(dlm_of(fs), incarnation);

    /* One beat may have been on its way when the table was read. */
    if (incarnation == recovery->current->incarnation && recovery->slot >= 0)
        recovery->last_beat = get64(recovery->slots.table.slots[recovery->slot].entry.beat) + 1 +
                              (clock_now(fs->config.clock) - recovery->slots.table.read_at) /
                                  (HEARTBEAT_SECONDS * SECOND);
}

static int fence(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    uint64_t others[DLM_MEMBERS_MAX + MAX_SLOTS];

    TRY(find_slot(fs));
    TRY(check_can_fence(fs));
    struct fence_target target = current_target(fs);
    if (awaits_successor(fs, &target))
        return fs->recovery->mount->cancelled ? -EINTR : 0;
    fs->recovery->last_beat = UINT64_MAX;
    target.blocked = was_blocked;
    target.others = others;
    target.other_count = list_to_be_fenced(fs, others);
    fs->config.fence->ops->fence(fs->config.fence, &target, task_resume, task);
    return task_after_call(task, read_slots_again);
}

/* Only now that it is fenced can the dead mount no longer take a slot, or free one. */
static int read_slots_again(struct task *task, struct txn *txn)
{
    struct slot_recovery *recovery = fs_of(txn)->recovery;

    recovery->fenced = true;
    if (recovery->current == &recovery->member)
        dlm_fenced(txn->store->dlm, recovery->member.incarnation);
    return task_after_follow(task, &recovery->slots, drain);
}

/* Waits until no discard of the dead mount's can be on its way. The fence has already waited for
 * its writes. */
static int drain(struct task *task, struct txn *txn)
{
    struct slot_recovery *recovery = fs_of(txn)->recovery;

    TRY(find_slot(fs_of(txn)));
    if (recovery->slot < 0)
        return task_after_read(task, &recovery->intents, clear_intent);
    if (has_parked(fs_of(txn), recovery->current->incarnation))
        return accept_parking(task, fs_of(txn));

    /* A heartbeat that has gone on since the fencing shows that the fence is a false one. */
    const struct slot_view *view = &recovery->slots.table.slots[recovery->slot];
    if (get64(view->entry.beat) > recovery->last_beat)
        return fail(-EXDEV, "node %u goes on writing although it has been fenced: turn it off",
                    recovery->current->node_id);
    return task_after_pause(task, slot_discard_drain(view, recovery->slot) * SECOND, read_journal);
}

/* ---- Writing. Each write is a call, which lasts until the write can no longer land. So no retry,
 * unmount or parking overtakes one that has failed. */

static void write_has_drained(struct timer *timer)
{
    struct slot_recovery *recovery = container_of(timer, struct slot_recovery, drain);
    int err = recovery->write_err;

    task_resume(&recovery->task, fail(err, "cannot write to the disk: %s", strerror(-err)));
}

static void write_answered(struct slot_recovery *recovery, int err)
{
    const struct store *store = recovery->task.op.store;

    recovery->write_err = err;
    if (err && err != -ENOLINK && err != -ENOSPC)
        timer_start(store->clock, &recovery->drain, store->device->write_drain);
    else
        task_resume(&recovery->task, err);
}

static void entry_was_written(struct batch *batch, int err)
{
    write_answered(container_of(batch, struct slot_recovery, task.batch),
                   err ? fail(err, "cannot write to the slot table: %s", strerror(-err)) : 0);
}

static int write_entry(struct task *task, unsigned index, struct disk_slot_entry *entry,
                       task_step *next)
{
    slot_entry_write(&task->batch, &task->op.store->geometry, index, entry, task->buffer);
    batch_run(&task->batch, entry_was_written);
    return task_after_call(task, next);
}

/* ---- Replaying the journal and freeing the slot */

static uint64_t slot_start(const struct fs *fs)
{
    return get64(fs->config.super.slot_start[fs->recovery->slot]);
}

static void replay_answered(struct replay *replay, int err)
{
    task_resume(&container_of(replay, struct slot_recovery, replay)->task, err);
}

static int read_journal(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    replay_read(&fs->recovery->replay, txn->store->device, &txn->store->geometry,
                fs->recovery->slot, slot_start(fs), replay_answered);
    return task_after_call(task, apply_journal);
}

static void replay_was_applied(struct replay *replay, int err)
{
    write_answered(container_of(replay, struct slot_recovery, replay), err);
}

static int apply_journal(struct task *task, struct txn *txn)
{
    replay_apply(&fs_of(txn)->recovery->replay, replay_was_applied);
    return task_after_call(task, outwait_caches);
}

/* A foreign mount has been watched for longer than its lease. But it has earned another if it woke
 * between then and its fencing. */
static uint64_t caches_expire(struct fs *fs)
{
    const struct slot_recovery *recovery = fs->recovery;
    const struct slot_table *table = &recovery->slots.table;

    if (recovery->current == &recovery->foreign &&
        get64(table->slots[recovery->slot].entry.beat) != recovery->foreign.watched_beat)
        return table->read_at + HEARTBEAT_TIMEOUT;
    return dlm_caches_expire(dlm_of(fs), recovery->current->incarnation);
}

/* If every member dies now, only the taken slot makes a new cluster wait for the dead mount's
 * lease. */
static int outwait_caches(struct task *task, struct txn *txn)
{
    uint64_t due = caches_expire(fs_of(txn));
    uint64_t now = clock_now(txn->store->clock);

    return task_after_pause(task, due > now ? due - now : 0, read_slot_state);
}

static struct record_id state_id(const struct fs *fs)
{
    return area_id(fs->recovery->slot, slot_start(fs), AREA_STATE);
}

static int read_slot_state(struct task *task, struct txn *txn)
{
    batch_read(&task->batch, state_id(fs_of(txn)).address, task->buffer, BLOCK_BYTES);
    return task_after_io(task, free_slot);
}

static int free_slot(struct task *task, struct txn *txn)
{
    const struct slot_recovery *recovery = fs_of(txn)->recovery;
    struct disk_slot_entry entry = recovery->slots.table.slots[recovery->slot].entry;
    struct record_id id = state_id(fs_of(txn));
    const struct disk_slot_state *state = task->buffer;

    /* If the state cannot be read, the counts of the last heartbeat must do. */
    if (!task->io_err && !record_verify(&txn->store->geometry, state, &id)) {
        entry.blocks_used = state->blocks_used;
        entry.inodes_used = state->inodes_used;
    }
    entry.status = to_le32(SLOT_FREE);
    entry.flags = to_le32(SLOT_NEEDS_CLEANUP | SLOT_FENCED |
                          (is_banned(fs_of(txn), get64(entry.incarnation)) ? SLOT_BANNED : 0));
    return write_entry(task, recovery->slot, &entry, slot_was_freed);
}

static int slot_was_freed(struct task *task, struct txn *txn)
{
    const struct slot_recovery *recovery = fs_of(txn)->recovery;

    log_notice("recovered slot %d of %s (node %u): replayed %llu commits", recovery->slot,
               recovery->slots.table.slots[recovery->slot].entry.host, recovery->current->node_id,
               (unsigned long long)recovery->replay.commits);
    return 0;
}

/* ---- Clearing the intent, for which a later mount would fence the dead one again */

static int clear_intent(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_table *intents = &fs->recovery->intents.table;
    int index = slot_table_find(intents, fs->recovery->current->incarnation);

    /* A successor is about to write its own intent in the same place. */
    if (index < 0 || !slot_is_mounted(&intents->slots[index]) ||
        has_successor_mount(fs, &intents->slots[index].entry))
        return 0;
    return write_entry(task, MAX_SLOTS + index, &(struct disk_slot_entry){0}, intent_was_cleared);
}

static int intent_was_cleared(struct task *task, struct txn *txn)
{
    return 0;
}

/* ---- Running one recovery at a time */

static void start_soon(struct fs *fs, uint64_t delay)
{
    timer_start_within(fs->config.clock, &fs->recovery->timer, delay);
}

static void recovery_ended(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);
    struct slot_recovery *recovery = fs->recovery;
    struct recovery_job *job = recovery->current;
    uint64_t incarnation = job->incarnation;

    if (fs_store(fs)->stopped)
        return;
    recovery->current = NULL;
    store_wake(fs_store(fs), &recovery->waiters);
    heartbeat_ask_to_park(fs, no_slots);
    if (task->cancelled && err) /* see recovery_abandon */
        return;
    if (!err && !recovery->fenced) { /* see awaits_successor */
        start_soon(fs, FIRST_RETRY);
        return;
    }
    replay_destroy(&recovery->replay);
    free(recovery->obstacle);
    recovery->obstacle = err ? xstrdup(log_last_error()) : NULL;
    recovery->fenced = false;
    recovery->ended_at = clock_now(fs->config.clock);
    if (err == -ENOLINK) {
        fs_fail(fs, fail(err, "another node has fenced this one; mount again"));
    } else if (recovery->gave_way) {
        mount_give_way(fs, err);
    } else if (err && job == &recovery->member) {
        log_error("cannot recover node %u yet; its locks stay taken, and this is tried again",
                  job->node_id);
        recovery->retry_delay = clamp(2 * recovery->retry_delay, FIRST_RETRY, SLOWEST_RETRY);
        start_soon(fs, recovery->retry_delay);
    } else {
        job->incarnation = recovery->retry_delay = 0;
        start_soon(fs, 0);
        if (job != &recovery->member)
            task_resume(recovery->mount, err);
        else if (recovery->parked && dlm_knows(dlm_of(fs), incarnation))
            report_parked(fs, incarnation);
        else
            dlm_recovered(dlm_of(fs), incarnation);
    }
}

static void start_next(struct timer *timer)
{
    struct slot_recovery *recovery = container_of(timer, struct slot_recovery, timer);
    struct recovery_job *job =
        recovery->foreign.incarnation ? &recovery->foreign : &recovery->member;

    if (recovery->current || !job->incarnation || !recovery->open ||
        recovery->task.op.store->stopped)
        return;
    recovery->current = job;
    recovery->parked = false;
    recovery->first_read_at = NEVER;
    task_start(&recovery->task, read_slots);
}

void recovery_of_member(void *context, uint64_t incarnation, uint32_t node_id)
{
    struct fs *fs = context;

    assert(!fs->recovery->member.incarnation);
    fs->recovery->member = (struct recovery_job){.incarnation = incarnation, .node_id = node_id};
    fs->recovery->asked_at = clock_now(fs->config.clock);
    start_soon(fs, 0);
}

int recovery_of_foreign(struct task *task, const struct slot_view *slot,
                        const uint64_t others[MAX_SLOTS], task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);

    fs->recovery->foreign = (struct recovery_job){
        get64(slot->entry.incarnation), get32(slot->entry.node_id), get64(slot->entry.beat)};
    fs->recovery->others = others;
    start_soon(fs, 0);
    return task_after_call(fs->recovery->mount = task, next);
}

void recovery_set_open(struct fs *fs, bool open)
{
    fs->recovery->open = open;
    fs->recovery->opened_at = clock_now(fs->config.clock);
    start_soon(fs, 0);
}

bool recovery_is_busy(const struct fs *fs)
{
    return fs->recovery->current != NULL;
}

void recovery_abandon(struct fs *fs)
{
    recovery_set_open(fs, false);
    heartbeat_ask_to_park(fs, no_slots);
    task_cancel(&fs->recovery->task);
}

bool recovery_is_calling(const struct fs *fs)
{
    return fs->recovery->task.calls;
}

int recovery_await_idle(struct txn *txn)
{
    return recovery_is_busy(fs_of(txn)) ? txn_yield(txn, &fs_of(txn)->recovery->waiters) : 0;
}

uint64_t recovery_ended_at(const struct fs *fs)
{
    return fs->recovery->ended_at;
}

bool recovery_describe(const struct fs *fs, struct fs_status *status)
{
    const struct slot_recovery *recovery = fs->recovery;
    const struct recovery_job *job = recovery->current ? recovery->current : &recovery->member;

    if (!job->incarnation)
        return false;
    status->recovery.step = recovery->fenced ? RECOVERY_REPLAYING : RECOVERY_FENCING;
    status->recovery.node_id = job->node_id;
    status->recovery.by = status->node_id;
    status->recovery.obstacle = recovery->obstacle;
    return true;
}

void recovery_init(struct fs *fs)
{
    struct slot_recovery *recovery = fs->recovery = xalloc(sizeof(*recovery));

    task_init(&recovery->task, fs_store(fs), IO_JOURNAL, BLOCK_BYTES, recovery_ended);
    recovery->task.op.leaseless = recovery->task.batch.durable = true;
    slot_reader_init(&recovery->slots, fs, false);
    slot_reader_init(&recovery->intents, fs, true);
    recovery->timer.fire = start_next;
    recovery->drain.fire = write_has_drained;
    list_init(&recovery->waiters);
}

void recovery_destroy(struct fs *fs)
{
    struct slot_recovery *recovery = fs->recovery;

    timer_stop(&recovery->timer);
    timer_stop(&recovery->drain);
    task_destroy(&recovery->task);
    slot_reader_destroy(&recovery->slots);
    slot_reader_destroy(&recovery->intents);
    replay_destroy(&recovery->replay);
    free(recovery->obstacle);
    free(recovery);
}
