#include "fs/mount/grace.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/members.h"
#include "dlm/parking.h"
#include "fs/mount/demote.h"
#include "fs/mount/evict.h"
#include "fs/mount/foreign.h"
#include "fs/mount/mount.h"

struct grace {
    struct slot_reader *reader;
    uint64_t expired[MAX_SLOTS]; /* incarnations */
    task_step *after_ending;

    struct task task;
    bool has_lock;
    struct list waiters;
};

/* A recovery takes no lock, and may write the entry of a member that is not yet known as parked. */
static bool may_free(struct fs *fs, const struct slot_view *view, unsigned slot)
{
    uint64_t incarnation = get64(view->entry.incarnation);

    return slot_is_parked(view) &&
           (incarnation == fs->grace->expired[slot] || is_banned(fs, incarnation)) &&
           (!dlm_knows(dlm_of(fs), incarnation) || dlm_is_parked(dlm_of(fs), incarnation));
}

/* Lists the parked members whose slots have been freed or taken over. A member that no entry names
 * might have the one that is damaged. */
static size_t list_leftovers(struct fs *fs, const struct slot_table *table,
                             uint64_t incarnations[DLM_MEMBERS_MAX])
{
    struct dlm_members membership;
    size_t count = 0;

    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++) {
        int slot = slot_table_find(table, membership.members[i].incarnation);
        if (membership.members[i].state == DLM_NODE_PARKED &&
            (slot < 0 ? !slot_table_is_damaged(table) : !slot_is_mounted(&table->slots[slot])))
            incarnations[count++] = membership.members[i].incarnation;
    }
    return count;
}

/* ---- Under the mount lock */

static task_step free_next_slot;

static int slot_was_freed(struct task *task, struct txn *txn)
{
    if (task->io_err)
        return fail(task->io_err, "cannot write to the slot table: %s", strerror(-task->io_err));
    return task_after_read(task, fs_of(txn)->grace->reader, free_next_slot);
}

static int free_slot(struct task *task, struct fs *fs, unsigned slot)
{
    struct disk_slot_entry entry = fs->grace->reader->table.slots[slot].entry;

    log_warning("%s (node %u) has not come back: it loses its file locks", entry.host,
                get32(entry.node_id));
    entry.status = to_le32(SLOT_FREE);
    entry.flags =
        to_le32(SLOT_NEEDS_CLEANUP | (is_banned(fs, get64(entry.incarnation)) ? SLOT_BANNED : 0));
    slot_entry_write(&task->batch, &fs_store(fs)->geometry, slot, &entry, task->buffer);
    return task_after_io(task, slot_was_freed);
}

static int free_next_slot(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_table *table = &fs->grace->reader->table;
    uint64_t leftovers[DLM_MEMBERS_MAX];

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++)
        if (may_free(fs, &table->slots[slot], slot))
            return free_slot(task, fs, slot);
    for (size_t count = list_leftovers(fs, table, leftovers); count--;)
        dlm_remove_parked(dlm_of(fs), leftovers[count]);
    return task_next(task, fs->grace->after_ending);
}

int grace_end(struct task *task, task_step *next)
{
    fs_of_store(task->op.store)->grace->after_ending = next;
    return task_next(task, free_next_slot);
}

/* ---- In the background */

static int finish(struct task *task, struct txn *txn)
{
    return 0;
}

static int slots_were_read(struct task *task, struct txn *txn)
{
    return grace_end(task, finish);
}

static int lock_and_read(struct task *task, struct txn *txn)
{
    TRY(mount_lock_take(txn));
    fs_of(txn)->grace->has_lock = true;
    return task_after_read(task, fs_of(txn)->grace->reader, slots_were_read);
}

/* A write that has failed may yet land on a successor's entry, so the lock has to stay taken. */
static void task_ended(struct task *task, int err)
{
    struct fs *fs = fs_of_store(task->op.store);

    if (fs_store(fs)->stopped)
        return;
    if (task->io_err) {
        fs_fail(fs, task->io_err);
        return;
    }
    if (fs->grace->has_lock)
        mount_lock_release(fs);
    fs->grace->has_lock = false;
    store_wake(fs_store(fs), &fs->grace->waiters);
}

/* A node that mounts afresh has given up on its parked mount. */
static bool is_superseded(struct fs *fs, const struct disk_slot_entry *entry)
{
    return get32(entry->node_id) == dlm_node_id(dlm_of(fs)) && has_successor_mount(fs, entry) &&
           get64(entry->incarnation) != fs->config.predecessor.incarnation;
}

/* A successor that has joined is in time. It may be waiting for the mount lock, or for the same
 * fence as this mount. Only a mount that has programs to serve cannot wait for that. */
static bool is_overdue(struct fs *fs, const struct slot_view *view)
{
    return view->still_for >= get32(view->entry.grace) * SECOND &&
           (fs->has_mounted || !has_successor_mount(fs, &view->entry));
}

void grace_end_now(struct fs *fs)
{
    if (fs->phase <= FS_MOUNTED && mount_owns_journal(fs))
        task_start(&fs->grace->task, lock_and_read);
}

void grace_look_at_slots(struct fs *fs, const struct slot_table *table)
{
    uint64_t leftovers[DLM_MEMBERS_MAX];
    bool has_work = list_leftovers(fs, table, leftovers);

    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        if (slot_is_parked(view) && (is_overdue(fs, view) || is_superseded(fs, &view->entry)))
            fs->grace->expired[slot] = get64(view->entry.incarnation);
        has_work |= may_free(fs, view, slot);
    }
    if (has_work)
        grace_end_now(fs);
}

int grace_write_error(const struct fs *fs)
{
    return fs->grace->task.io_err;
}

void grace_close(struct fs *fs)
{
    task_cancel(&fs->grace->task);
}

int grace_await_idle(struct txn *txn)
{
    struct grace *grace = fs_of(txn)->grace;
    return grace->task.running ? txn_yield(txn, &grace->waiters) : 0;
}

void grace_init(struct fs *fs, struct slot_reader *reader)
{
    struct grace *grace = fs->grace = xalloc(sizeof(*grace));

    grace->reader = reader;
    list_init(&grace->waiters);
    task_init(&grace->task, fs_store(fs), IO_HEARTBEAT, BLOCK_BYTES, task_ended);
    grace->task.batch.durable = true;
}

void grace_destroy(struct fs *fs)
{
    task_destroy(&fs->grace->task);
    free(fs->grace);
}
