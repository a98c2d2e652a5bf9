#include "fs/mount/mmp.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/members.h"
#include "fs/mount/foreign.h"
#include "fs/mount/heartbeat.h"

struct mmp {
    struct fs *fs;
    struct task *mount; /* while it goes through the steps here */
    task_step *after_entering;
    struct slot_reader intents;
    uint64_t suspected[MOUNT_INTENTS], fenced[MOUNT_INTENTS]; /* incarnations */
    unsigned fencing;                                         /* the index of an intent */

    struct disk_slot_entry entry; /* our intent */
    struct batch batch;
    char *blocks;
    struct timer beat;
    uint64_t last_beat;                   /* when the latest write was submitted */
    void (*left)(void *context, int err); /* set by mmp_leave */
    void *left_context;
};

/* ---- Our own intent */

/* A local volume's mounts have no node id, and only their hosts' names tell them apart. */
static unsigned intent_index(const struct disk_slot_entry *entry)
{
    const char *name = get32(entry->node_id) ? entry->cluster : entry->host;
    return (checksum(0, name, strlen(name)) + get32(entry->node_id)) % MOUNT_INTENTS;
}

static void add_write(struct mmp *mmp, unsigned index, const struct disk_slot_entry *entry,
                      unsigned buffer)
{
    slot_entry_write(&mmp->batch, &fs_store(mmp->fs)->geometry, MAX_SLOTS + index, entry,
                     mmp->blocks + buffer * BLOCK_BYTES);
}

static void intent_was_written(struct batch *batch, int err)
{
    struct mmp *mmp = container_of(batch, struct mmp, batch);
    struct fs *fs = mmp->fs;

    if (fs->phase == FS_ENDED)
        return;
    if (!err)
        fs->unfenced_at = MAX(fs->unfenced_at, mmp->last_beat);
    if (err) {
        fs_fail(fs, fail(err, "%s: cannot write to the slot table: %s", fs->config.device->name,
                         err == -ENOLINK ? "this mount has been fenced" : strerror(-err)));
    } else if (mmp->left) {
        mmp_leave(fs, mmp->left, mmp->left_context);
    } else {
        timer_start(fs->config.clock, &mmp->beat, HEARTBEAT_SECONDS * SECOND);
        if (get64(mmp->entry.beat) == 1)
            task_resume(mmp->mount, 0);
    }
}

static void write_intent(struct mmp *mmp)
{
    add64(&mmp->entry.beat, 1);
    mmp->last_beat = clock_now(mmp->fs->config.clock);
    add_write(mmp, intent_index(&mmp->entry), &mmp->entry, 0);
    batch_run(&mmp->batch, intent_was_written);
}

static void beat(struct timer *timer)
{
    struct mmp *mmp = container_of(timer, struct mmp, beat);

    if (mmp->fs->phase != FS_ENDED)
        write_intent(mmp);
}

void mmp_leave(struct fs *fs, void (*done)(void *context, int err), void *context)
{
    struct mmp *mmp = fs->mmp;

    mmp->left = done;
    mmp->left_context = context;
    timer_stop(&mmp->beat);
    if (batch_running(&mmp->batch))
        return;
    if (get32(mmp->entry.status) == SLOT_FREE) {
        done(context, 0);
        return;
    }
    mmp->entry.status = to_le32(SLOT_FREE);
    write_intent(mmp);
}

/* ---- Foreign intents */

static task_step inspect_intents, judge_suspects, fence_next, was_fenced;

static int read_intents(struct task *task, struct txn *txn)
{
    return task_after_read(task, &fs_of(txn)->mmp->intents, inspect_intents);
}

static bool is_threat(struct mmp *mmp, unsigned index)
{
    const struct slot_view *view = &mmp->intents.table.slots[index];
    return is_foreign(mmp->fs, view) && get64(view->entry.incarnation) != mmp->fenced[index];
}

static bool is_about_to_be_used(const struct dlm_members *membership, uint32_t node_id)
{
    for (size_t i = 0; i < membership->count; i++)
        if (membership->members[i].node_id == node_id)
            return true;
    return false;
}

/* This spares later mounts from fencing the same mounts again. The writes go out with a beat. */
static void clear_fenced_intents(struct mmp *mmp)
{
    struct dlm_members membership;
    bool clears = false;

    if (batch_running(&mmp->batch))
        return;
    dlm_members(dlm_of(mmp->fs), &membership);
    for (unsigned index = 0; index < MOUNT_INTENTS; index++) {
        const struct slot_view *view = &mmp->intents.table.slots[index];
        if (is_foreign(mmp->fs, view) && index != intent_index(&mmp->entry) &&
            !is_about_to_be_used(&membership, get32(view->entry.node_id))) {
            add_write(mmp, index, &(struct disk_slot_entry){0}, 1 + index);
            clears = true;
        }
    }
    if (clears) {
        timer_stop(&mmp->beat);
        write_intent(mmp);
    }
}

/* A read must show no threat both before our own intent is written and after. */
static int inspect_intents(struct task *task, struct txn *txn)
{
    struct mmp *mmp = fs_of(txn)->mmp;
    bool threats = false;

    for (unsigned index = 0; index < MOUNT_INTENTS; index++) {
        struct slot_view *view = &mmp->intents.table.slots[index];
        mmp->suspected[index] = is_threat(mmp, index) ? get64(view->entry.incarnation) : 0;
        view->suspect = mmp->suspected[index] && !has_surely_ended(mmp->fs, view);
        threats |= mmp->suspected[index] != 0;
    }
    if (threats)
        return task_after_watch(task, &mmp->intents, judge_suspects);
    if (!get64(mmp->entry.beat)) {
        mmp->entry = heartbeat_new_entry(mmp->fs);
        write_intent(mmp);
        return task_after_call(task, read_intents);
    }
    clear_fenced_intents(mmp);
    mmp->mount = NULL;
    return task_next(task, mmp->after_entering);
}

static int judge_suspects(struct task *task, struct txn *txn)
{
    struct mmp *mmp = fs_of(txn)->mmp;
    bool cut_short = false; /* by a member that has taken over a suspected intent */

    for (unsigned index = 0; index < MOUNT_INTENTS; index++) {
        const struct slot_view *view = &mmp->intents.table.slots[index];
        cut_short |= view->alive;
        if (view->alive && is_threat(mmp, index))
            return in_use_by(mmp->fs, view);
    }
    return task_next(task, cut_short ? read_intents : fence_next);
}

static void fence_answered(void *context, int err)
{
    struct fs *fs = context;

    if (err == -ENOLINK && fs->phase != FS_ENDED)
        fs_fail(fs, fail(err, "another node has fenced this one; mount again"));
    task_resume(fs->mmp->mount, err);
}

static int fence_next(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);
    struct mmp *mmp = fs->mmp;

    for (mmp->fencing = 0; mmp->fencing < MOUNT_INTENTS; mmp->fencing++) {
        const struct slot_view *view = &mmp->intents.table.slots[mmp->fencing];
        struct fence_target target = slot_fence_target(view);
        if (is_threat(mmp, mmp->fencing) && target.incarnation == mmp->suspected[mmp->fencing]) {
            target.succeeded = has_successor_mount(fs, &view->entry);
            fs->config.fence->ops->fence(fs->config.fence, &target, fence_answered, fs);
            return task_after_call(task, was_fenced);
        }
    }
    return task_next(task, read_intents);
}

static int was_fenced(struct task *task, struct txn *txn)
{
    struct mmp *mmp = fs_of(txn)->mmp;

    log_notice("fenced %s, which had stopped while mounting",
               mmp->intents.table.slots[mmp->fencing].entry.host);
    mmp->fenced[mmp->fencing] = mmp->suspected[mmp->fencing];
    return task_next(task, fence_next);
}

int mmp_enter(struct task *task, task_step *next)
{
    struct mmp *mmp = fs_of_store(task->op.store)->mmp;

    mmp->mount = task;
    mmp->after_entering = next;
    return task_next(task, read_intents);
}

bool mmp_is_entering(const struct fs *fs)
{
    return fs->mmp->mount != NULL;
}

void mmp_init(struct fs *fs)
{
    struct mmp *mmp = fs->mmp = xalloc(sizeof(*mmp));

    *mmp = (struct mmp){
        .fs = fs, .blocks = xalloc_io((1 + MOUNT_INTENTS) * BLOCK_BYTES), .beat.fire = beat};
    slot_reader_init(&mmp->intents, fs, true);
    batch_init(&mmp->batch, fs->config.device, IO_HEARTBEAT);
    mmp->batch.durable = true;
}

void mmp_destroy(struct fs *fs)
{
    timer_stop(&fs->mmp->beat);
    slot_reader_destroy(&fs->mmp->intents);
    batch_abandon(&fs->mmp->batch);
    free(fs->mmp->blocks);
    free(fs->mmp);
}
