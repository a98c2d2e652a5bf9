#include "fs/mount/reclaim.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/parking.h"
#include "fs/file/overwriters.h"
#include "fs/mount/foreign.h"
#include "fs/mount/heartbeat.h"
#include "fs/park.h"

#define POLL (10 * MILLISECOND)
#define SLOT_POLL (100 * MILLISECOND)

struct reclaim {
    struct task *mount;
    task_step *next;
    struct reclaimed_lock {
        struct filelock_request request;
        struct reclaim *reclaim;
    } * locks;
    size_t unanswered;
    int refusal;
    bool resumed, has_waited;
    uint64_t read; /* progress */
};

static int go_on(struct task *task, struct txn *txn)
{
    return task_next(task, fs_of(txn)->reclaim->next);
}

/* ---- Open files */

static int await_predecessor(struct task *task, struct txn *txn)
{
    struct dlm *dlm = txn->store->dlm;
    uint64_t predecessor = fs_of(txn)->config.predecessor.incarnation;

    if (dlm_knows(dlm, predecessor) && !dlm_is_parked(dlm, predecessor))
        return task_after_pause(task, POLL, await_predecessor);
    return go_on(task, txn);
}

int reclaim_open_files(struct task *task, task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);
    const struct fs_predecessor *predecessor = &fs->config.predecessor;

    for (size_t i = 0; i < predecessor->inode_count; i++) {
        uint64_t ino = predecessor->inodes[i];
        overwriters_inherit(fs, ino);
        if (fs->config.events->in_use(fs->config.context, ino))
            open_lock_publish(dlm_lock(dlm_of(fs), lock_name_of(LOCK_GROUP, inode_group(ino))),
                              inode_index(ino));
    }
    dlm_succeed(dlm_of(fs), predecessor->incarnation);
    fs->reclaim->next = next;
    return task_next(task, await_predecessor);
}

/* ---- The slot */

static const struct slot_view *predecessor_view(const struct fs *fs, const struct slot_table *table)
{
    uint64_t incarnation = fs->config.predecessor.incarnation;
    int slot = incarnation ? slot_table_find(table, incarnation) : -1;

    return slot < 0 ? NULL : &table->slots[slot];
}

int reclaim_slot(const struct fs *fs, const struct slot_table *table)
{
    const struct slot_view *view = predecessor_view(fs, table);

    return view && slot_is_parked(view) ? (int)(view - table->slots) : -1;
}

int reclaim_check_ban(const struct fs *fs, const struct slot_table *table)
{
    const struct slot_view *view = predecessor_view(fs, table);

    if (view && get32(view->entry.flags) & SLOT_BANNED)
        return fail(-EPERM, "an administrator has evicted this node: mount the volume again");
    return 0;
}

/* ---- File locks */

static void was_answered(struct filelock_request *request, int err)
{
    struct reclaim *reclaim = container_of(request, struct reclaimed_lock, request)->reclaim;

    reclaim->refusal = err ? err : reclaim->refusal;
    if (!--reclaim->unanswered)
        task_resume(reclaim->mount, 0);
}

static int judge_answers(struct task *task, struct txn *txn)
{
    struct reclaim *reclaim = fs_of(txn)->reclaim;

    free(reclaim->locks);
    reclaim->locks = NULL;
    if (reclaim->refusal)
        return fail(-EAGAIN, "cannot take back a file lock: %s", strerror(-reclaim->refusal));
    reclaim->resumed = true;
    return go_on(task, txn);
}

int reclaim_file_locks(struct task *task, task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);
    const struct fs_predecessor *predecessor = &fs->config.predecessor;
    struct reclaim *reclaim = fs->reclaim;

    reclaim->next = next;
    if (!predecessor->lock_count)
        return task_next(task, judge_answers);
    reclaim->mount = task;
    reclaim->unanswered = predecessor->lock_count;
    reclaim->locks = xresize(NULL, predecessor->lock_count, sizeof(*reclaim->locks));
    for (size_t i = 0; i < predecessor->lock_count; i++) {
        reclaim->locks[i] = (struct reclaimed_lock){
            .request = {.lock = predecessor->locks[i].lock,
                        .user = predecessor->locks[i].user,
                        .reclaims = predecessor->incarnation,
                        .done = was_answered},
            .reclaim = reclaim,
        };
        filelock_set(dlm_of(fs), &reclaim->locks[i].request);
    }
    return task_after_call(task, judge_answers);
}

bool reclaim_has_waited(const struct fs *fs)
{
    return fs->reclaim->has_waited;
}

bool fs_resumed(const struct fs *fs)
{
    return fs->reclaim->resumed;
}

/* ---- Other parked mounts */

static task_step await_unknown_mounts;

static int read_slots(struct task *task, struct txn *txn)
{
    TRY(heartbeat_await_read(txn, &fs_of(txn)->reclaim->read));
    fs_of(txn)->reclaim->read = 0;
    return task_next(task, await_unknown_mounts);
}

static int await_unknown_mounts(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    const struct slot_table *table = newest_slot_table(fs);

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        if (view->fault)
            return fail(-EUCLEAN, "the entry of slot %u is damaged: run fsck.shoal", slot);
        if (!slot_is_parked(view) || !is_foreign(fs, view))
            continue;
        if (!fs->reclaim->has_waited)
            log_notice("waiting up to %u s for %s (node %u) to take back its file locks",
                       get32(view->entry.grace), view->entry.host, get32(view->entry.node_id));
        fs->reclaim->has_waited = true;
        return task_after_pause(task, SLOT_POLL, read_slots);
    }
    return go_on(task, txn);
}

/* The predecessor's locks would stand in the way of this mount's own programs. */
static int remove_predecessor(struct task *task, struct txn *txn)
{
    struct dlm *dlm = txn->store->dlm;
    uint64_t predecessor = fs_of(txn)->config.predecessor.incarnation;

    if (!dlm_knows(dlm, predecessor))
        return task_next(task, await_unknown_mounts);
    dlm_remove_parked(dlm, predecessor);
    return task_after_pause(task, POLL, remove_predecessor);
}

int reclaim_await_others(struct task *task, task_step *next)
{
    fs_of_store(task->op.store)->reclaim->next = next;
    return task_next(task, remove_predecessor);
}

void reclaim_init(struct fs *fs)
{
    fs->reclaim = xalloc(sizeof(*fs->reclaim));
}

void reclaim_destroy(struct fs *fs)
{
    free(fs->reclaim->locks);
    free(fs->reclaim);
}
