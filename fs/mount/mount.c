#include "fs/mount/mount.h"

#include <stdlib.h>
#include <string.h>

#include "alloc/bitmap.h"
#include "base/log.h"
#include "dlm/broadcast.h"
#include "dlm/members.h"
#include "dlm/transport/transport.h"
#include "fs/dir/orphan.h"
#include "fs/mount/demote.h"
#include "fs/mount/evict.h"
#include "fs/mount/foreign.h"
#include "fs/mount/grace.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/hold.h"
#include "fs/mount/key_check.h"
#include "fs/mount/mmp.h"
#include "fs/mount/park.h"
#include "fs/mount/reclaim.h"
#include "fs/mount/recovery.h"
#include "fs/mount/unmount.h"

/* For a slot whose node has died or is leaving, when there is no other. */
#define SLOT_TIMEOUT (30 * SECOND)
#define SLOT_POLL (200 * MILLISECOND)

/* A lock is worth keeping for about this much of the cache. */
#define BYTES_PER_LOCK (32 * KIB)

struct mount {
    struct task task; /* its buffer is for the journal's header */
    struct slot_reader slots;
    bool registering, joined, has_slot, owns_journal;
    bool must_park; /* once it owns its journal */
    struct list join_waiter;
    struct dlm_members members; /* as the mount lock was granted */
    uint64_t lagging_until;     /* how long to wait for the other mounts to follow the superblock */
    uint64_t crowded_until;     /* and for a slot to come free */
    uint64_t first_beats[MAX_SLOTS];
    uint64_t foreign[MAX_SLOTS];      /* incarnations that have yet to be recovered */
    uint64_t incarnations[MAX_SLOTS]; /* as the slot was chosen */
};

/* The steps, in order. */
static task_step read_methods, watch_methods, check_methods, register_mount, join, prove_fencing,
    protect, open_recovery, lock_mounting;
static task_step read_slots, inspect_slots, judge_foreign, recover_foreign, await_followers,
    choose_slot, read_journal, take_slot, clear_intent, read_slots_again, own_journal, open_journal,
    open_slot;

/* ---- Before joining */

static int read_methods(struct task *task, struct txn *txn)
{
    return task_after_follow(task, &fs_of(txn)->mount->slots, watch_methods);
}

/* One fencing method cannot stop the mounts of another, or else stops them all by registering. */
static int watch_methods(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    bool mixed = false;

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        struct slot_view *view = &fs->mount->slots.table.slots[slot];
        view->suspect =
            slot_is_mounted(view) && get32(view->entry.fence_method) != fs->config.fence->method;
        mixed |= view->suspect;
    }
    return mixed ? task_after_watch(task, &fs->mount->slots, check_methods)
                 : task_next(task, check_methods);
}

static int check_methods(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_view *slots = fs->mount->slots.table.slots;
    enum fence_method method = fs->config.fence->method;
    unsigned count = txn->store->geometry.slot_count;

    for (const struct slot_view *view = slots; view < slots + count; view++)
        if (view->alive)
            return fail(-EBUSY,
                        "%s is in use by %s (node %u) with fencing '%s', and this mount's would be "
                        "'%s': give all mounts the same fence= option and kind of device",
                        fs->config.device->name, view->entry.host, get32(view->entry.node_id),
                        fence_method_name(get32(view->entry.fence_method)),
                        fence_method_name(method));
    if (!fs->config.is_copy)
        TRY(slots_check_reach(slots, count, method, fs->config.device->name));
    return key_check_owners(task, &fs->mount->slots, register_mount);
}

static int register_mount(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    fs->mount->registering = true;
    fs->config.fence->ops->register_mount(fs->config.fence, fs->incarnation, task_resume, task);
    return task_after_call(task, join);
}

/* ---- Joining */

static void joined(void *context)
{
    struct fs *fs = context;

    fs->mount->joined = true;
    store_wake(fs_store(fs), &fs->mount->join_waiter);
}

void mount_lose_cluster(struct fs *fs)
{
    if (fs->phase == FS_UNMOUNTING)
        unmount_without_cluster(fs);
    else if (fs->mount->owns_journal)
        park_unasked(fs);
    else
        fs->mount->must_park = true;
}

/* Other errors mean that this node's lock manager is not to be trusted. */
static bool survives(const struct fs *fs, int err)
{
    if ((err != -ENOTCONN && err != -ENOLINK) || !fs->mount->has_slot || fs->phase > FS_UNMOUNTING)
        return false;
    return fs->phase == FS_UNMOUNTING ? !is_banned(fs, fs->incarnation) : park_is_enabled(fs);
}

/* A mount that has no slot, and is not using the fence, can still go without needing recovery. */
static void cluster_failed(void *context, int err)
{
    struct fs *fs = context;

    if (park_has_begun(fs))
        return;
    if (survives(fs, err))
        mount_lose_cluster(fs);
    else if (fs->phase == FS_MOUNTING && !fs->mount->has_slot && !mmp_is_entering(fs) &&
             !recovery_is_busy(fs) && !batch_running(&fs->mount->task.batch))
        depart_at_once(fs, err);
    else
        fs_fail(fs, err);
}

void mount_give_way(struct fs *fs, int err)
{
    dlm_abandon(dlm_of(fs));
    cluster_failed(fs, err);
}

static void lock_discarded(void *context, struct lock *lock)
{
    cache_discard(fs_store(context), lock);
}

static void lease_renewed(void *context)
{
    store_lease_renewed(fs_store(context));
}

static int join(struct task *task, struct txn *txn)
{
    static const struct dlm_events events = {
        .joined = joined,
        .failed = cluster_failed,
        .left = depart_left,
        .demote = demote_begin,
        .free_lock = lock_discarded,
        .open_locks_dropped = reaper_open_locks_dropped,
        .recover = recovery_of_member,
        .lease_renewed = lease_renewed,
    };
    struct fs *fs = fs_of(txn);
    struct dlm_config config = {
        .clock = fs->config.clock,
        .transport = fs->config.transport,
        .incarnation = fs->incarnation,
        .cached_locks = fs->config.cache_bytes / BYTES_PER_LOCK,
        .events = &events,
        .context = fs,
        .host = fs->config.host,
        .protocol = fs->config.protocol,
    };

    store_set_dlm(txn->store, dlm_join(&config));
    evictions_listen(fs);
    dlm_listen(dlm_of(fs), fs->admin_listener);
    return task_next(task, prove_fencing);
}

static int prove_fencing(struct task *task, struct txn *txn)
{
    struct mount *mount = fs_of(txn)->mount;
    return mount->joined ? key_check_prove(task, protect) : txn_sleep(txn, &mount->join_waiter);
}

static int protect(struct task *task, struct txn *txn)
{
    return mmp_enter(task, open_recovery);
}

/* Recovery comes before the lock, since no lock is granted while a dead member is unfenced. */
static int open_recovery(struct task *task, struct txn *txn)
{
    recovery_set_open(fs_of(txn), true);
    task->op.leaseless = false;
    return reclaim_open_files(task, lock_mounting);
}

static int lock_mounting(struct task *task, struct txn *txn)
{
    TRY(mount_lock_take(txn));
    dlm_members(txn->store->dlm, &fs_of(txn)->mount->members);
    task->op.leaseless = true;
    return task_next(task, read_slots);
}

/* ---- Steps 1 and 2 */

static int read_slots(struct task *task, struct txn *txn)
{
    return task_after_follow(task, &fs_of(txn)->mount->slots, inspect_slots);
}

/* No slot changes hands while we hold the mount lock, and the members' beats are from its grant. */
static int check_same_disk(struct fs *fs, const struct slot_table *table)
{
    for (size_t i = 0; i < fs->mount->members.count; i++) {
        const struct dlm_member *member = &fs->mount->members.members[i];
        int slot = slot_table_find(table, member->incarnation);
        uint64_t beat = slot < 0 ? 0 : get64(table->slots[slot].entry.beat);
        if (member->state <= DLM_NODE_SILENT && beat < member->piggyback)
            return fail(-EEXIST,
                        "%s has the UUID of a volume that node %u has mounted, but is another "
                        "disk: give the copy an identity of its own with 'shoalctl tune "
                        "--new-uuid DEVICE'",
                        fs->config.device->name, member->node_id);
    }
    return 0;
}

static int inspect_slots(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct mount *mount = fs->mount;
    bool any_foreign = false;

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        struct slot_view *view = &mount->slots.table.slots[slot];
        if (view->fault)
            return fail(-EUCLEAN, "%s: the entry of slot %u is damaged (%s): run fsck.shoal",
                        fs->config.device->name, slot, view->fault);
        bool foreign = is_foreign(fs, view) && !slot_is_parked(view);
        mount->foreign[slot] = foreign ? get64(view->entry.incarnation) : 0;
        view->suspect = foreign && !has_surely_ended(fs, view);
        any_foreign |= foreign;
    }
    TRY(check_same_disk(fs, &mount->slots.table));
    grace_look_at_slots(fs, &mount->slots.table);
    return any_foreign ? task_after_watch(task, &mount->slots, judge_foreign)
                       : grace_end(task, await_followers);
}

static int judge_foreign(struct task *task, struct txn *txn)
{
    const struct slot_view *slots = fs_of(txn)->mount->slots.table.slots;

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++)
        if (slots[slot].alive)
            return in_use_by(fs_of(txn), &slots[slot]);
    return task_next(task, recover_foreign);
}

static int recover_foreign(struct task *task, struct txn *txn)
{
    struct mount *mount = fs_of(txn)->mount;

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        const struct slot_view *view = &mount->slots.table.slots[slot];
        if (mount->foreign[slot] && slot_may_write(view)) {
            mount->foreign[slot] = 0;
            return recovery_of_foreign(task, view, mount->foreign, recover_foreign);
        }
    }
    return task_next(task, read_slots);
}

/* ---- Step 3 */

static int await_followers(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct mount *mount = fs->mount;
    int lagging = follow_lagging_slot(fs, &mount->slots.table);
    uint64_t now = clock_now(fs->config.clock);

    if (lagging < 0) {
        bitmap_open_volume(&fs->alloc);
        return task_next(task, choose_slot);
    }
    if (!mount->lagging_until)
        mount->lagging_until = now + transport_timeout(fs->config.transport, FOLLOW_TIMEOUT);
    if (now < mount->lagging_until)
        return task_after_pause(task, SLOT_POLL, read_slots);
    return fail(-ETIMEDOUT, "%s has been changed, and %s has not followed: unmount it there",
                fs->config.device->name, mount->slots.table.slots[lagging].entry.host);
}

/* A dead member that is not yet fenced may have been recovering the slot, and have a write of the
 * slot's entry or journal header still on the way. */
static bool may_be_written_late(struct fs *fs, const struct disk_slot_entry *entry)
{
    struct dlm_members membership;

    if (!dlm_knows(dlm_of(fs), get64(entry->incarnation)))
        return false;
    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++)
        if (membership.members[i].state > DLM_NODE_SILENT &&
            membership.members[i].state < DLM_NODE_RECOVERED &&
            membership.members[i].incarnation != get64(entry->incarnation))
            return true;
    return false;
}

/* A node goes back to the slot that it had, since its files are there, and leaves other nodes'
 * slots to them while it can, most of all one that tells its node of a ban. Returns -1 if none is
 * free. */
static int best_free_slot(struct fs *fs, const struct slot_table *table)
{
    int best = -1, best_rank = 0;

    for (unsigned slot = 0; slot < fs_store(fs)->geometry.slot_count; slot++) {
        const struct disk_slot_entry *entry = &table->slots[slot].entry;
        bool same_node = get32(entry->node_id) == dlm_node_id(dlm_of(fs));
        int rank = !get64(entry->incarnation)          ? 3
                   : same_node                         ? 4
                   : get32(entry->flags) & SLOT_BANNED ? 1
                                                       : 2;
        if (!slot_is_mounted(&table->slots[slot]) && rank > best_rank &&
            !may_be_written_late(fs, entry)) {
            best = (int)slot;
            best_rank = rank;
        }
    }
    return best;
}

/* Until every slot has shown a heartbeat, one may be about to be recovered or left. */
static bool may_come_free(struct fs *fs, const struct slot_table *table)
{
    uint64_t now = clock_now(fs->config.clock);
    bool first = !fs->mount->crowded_until, doubtful = false;

    if (first)
        fs->mount->crowded_until = now + transport_timeout(fs->config.transport, SLOT_TIMEOUT);
    for (unsigned slot = 0; slot < fs_store(fs)->geometry.slot_count; slot++) {
        const struct disk_slot_entry *entry = &table->slots[slot].entry;
        if (first)
            fs->mount->first_beats[slot] = get64(entry->beat);
        doubtful |= get64(entry->beat) == fs->mount->first_beats[slot] ||
                    get32(entry->flags) & SLOT_LEAVING;
    }
    return doubtful && now < fs->mount->crowded_until;
}

static struct record_id journal_id(const struct fs *fs)
{
    unsigned slot = fs->alloc.slot;
    return area_id(slot, get64(fs->config.super.slot_start[slot]), AREA_JOURNAL);
}

/* A parked mount's slot comes free unless its successor, which needs the mount lock, takes it. */
static int await_parked_slot(struct task *task, struct fs *fs)
{
    mount_lock_release(fs);
    task->op.leaseless = false;
    return task_after_pause(task, SLOT_POLL, lock_mounting);
}

static int choose_slot(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_table *table = &fs->mount->slots.table;
    unsigned count = txn->store->geometry.slot_count;
    int inherited = reclaim_slot(fs, table);
    int slot = inherited >= 0 ? inherited : best_free_slot(fs, table);

    TRY(reclaim_check_ban(fs, table));
    if (inherited >= 0 && may_be_written_late(fs, &table->slots[slot].entry))
        return task_after_pause(task, SLOT_POLL, read_slots);
    for (unsigned i = 0; i < count && slot < 0; i++)
        if (slot_is_parked(&table->slots[i]))
            return await_parked_slot(task, fs);
    if (slot < 0 && may_come_free(fs, table))
        return task_after_pause(task, SLOT_POLL, read_slots);
    if (slot < 0)
        return fail(-EUSERS, "%s has no free slot: all %u are mounted", fs->config.device->name,
                    count);
    for (unsigned i = 0; i < count; i++)
        fs->mount->incarnations[i] = get64(table->slots[i].entry.incarnation);
    allocator_set_slot(&fs->alloc, slot);
    return inherited >= 0 ? reclaim_file_locks(task, read_journal) : task_next(task, read_journal);
}

static int read_journal(struct task *task, struct txn *txn)
{
    batch_read(&task->batch, journal_id(fs_of(txn)).address, task->buffer, BLOCK_BYTES);
    return task_after_io(task, take_slot);
}

static int take_slot(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct record_id id = journal_id(fs);
    const char *fault = task->io_err ? strerror(-task->io_err)
                                     : record_verify(&txn->store->geometry, task->buffer, &id);

    if (fault)
        return fail(-EUCLEAN, "%s: cannot read the journal header of slot %u (%s): run fsck.shoal",
                    fs->config.device->name, fs->alloc.slot, fault);
    fs->mount->has_slot = true;
    return heartbeat_start(task, &fs->mount->slots.table.slots[fs->alloc.slot].entry, clear_intent);
}

static int clear_intent(struct task *task, struct txn *txn)
{
    mmp_leave(fs_of(txn), task_resume, task);
    return task_after_call(task, read_slots_again);
}

static int read_slots_again(struct task *task, struct txn *txn)
{
    return task_after_follow(task, &fs_of(txn)->mount->slots, own_journal);
}

/* ---- Step 4 */

static int own_journal(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_table *table = &fs->mount->slots.table;
    struct disk_journal *journal = task->buffer;

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        bool newcomer = get64(view->entry.incarnation) != fs->mount->incarnations[slot];
        if (newcomer && is_foreign(fs, view))
            return in_use_by(fs, view);
    }
    heartbeat_take_usage(fs, table);
    journal->owner = to_le64(fs->incarnation);
    journal->sequence = to_le64(MAX(get64(journal->sequence), 1));
    record_seal(&txn->store->geometry, journal, 0);
    batch_write(&task->batch, get64(journal->header.address), journal, BLOCK_BYTES);
    return task_after_io(task, open_journal);
}

static int open_journal(struct task *task, struct txn *txn)
{
    if (task->io_err)
        return fail(task->io_err, "%s: cannot write the journal header: %s",
                    txn->store->device->name, strerror(-task->io_err));
    journal_open(txn->store, task->buffer);
    fs_of(txn)->mount->owns_journal = true;
    if (fs_of(txn)->mount->must_park)
        return 0;
    mount_lock_release(fs_of(txn));
    task->op.leaseless = false;
    return reclaim_await_others(task, open_slot);
}

static int open_slot(struct task *task, struct txn *txn)
{
    hold_end(fs_of(txn));
    return allocator_open(txn);
}

/* ---- Beginning and ending */

static void mount_ended(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);
    bool registered = dlm_of(fs) || (fs->mount->registering && !task->call_err);

    if (fs->phase != FS_MOUNTING)
        return;
    if (!err && fs->mount->must_park) {
        park_unasked(fs);
    } else if (!err) {
        fs->phase = FS_MOUNTED;
        fs->has_mounted = true;
        reaper_sweep(fs, fs->alloc.slot);
        fs->config.events->mounted(fs->config.context);
    } else if (task->cancelled && fs->mount->owns_journal) {
        depart_from_slot(fs, err);
    } else if (!registered || fs->mount->has_slot || task->io_err) {
        fs_fail(fs, err);
    } else if (dlm_of(fs)) {
        depart(fs, err);
    } else {
        depart_at_once(fs, err);
    }
}

bool mount_has_slot(const struct fs *fs)
{
    return fs->mount->has_slot;
}

bool mount_owns_journal(const struct fs *fs)
{
    return fs->mount->owns_journal;
}

void fs_interrupt_mount(struct fs *fs)
{
    if (fs->phase == FS_MOUNTING && (!fs->mount->has_slot || reclaim_has_waited(fs)))
        task_cancel(&fs->mount->task);
}

void mount_begin(struct fs *fs)
{
    struct mount *mount = fs->mount = xalloc(sizeof(*mount));

    follower_init(fs);
    heartbeat_init(fs, &mount->slots.table);
    key_check_init(fs);
    recovery_init(fs);
    mmp_init(fs);
    demotions_init(fs);
    unmount_init(fs);
    evictions_init(fs);
    hold_init(fs);
    parking_init(fs);
    grace_init(fs, &mount->slots);
    reclaim_init(fs);
    slot_reader_init(&mount->slots, fs, false);
    list_init(&mount->join_waiter);
    task_init(&mount->task, fs_store(fs), IO_JOURNAL, BLOCK_BYTES, mount_ended);
    mount->task.op.leaseless = mount->task.batch.durable = true;
    task_start(&mount->task, read_methods);
}

void mount_destroy(struct fs *fs)
{
    task_destroy(&fs->mount->task);
    slot_reader_destroy(&fs->mount->slots);
    free(fs->mount);
    reclaim_destroy(fs);
    grace_destroy(fs);
    parking_destroy(fs);
    hold_destroy(fs);
    evictions_destroy(fs);
    unmount_destroy(fs);
    demotions_destroy(fs);
    mmp_destroy(fs);
    recovery_destroy(fs);
    key_check_destroy(fs);
    heartbeat_destroy(fs);
    free(fs->follower);
}
