#include "fs/file/overwriters.h"

#include <stdlib.h>

#include "dlm/parking.h"
#include "fs/direct.h"
#include "fs/file/flush.h"
#include "fs/inode/quiesce.h"

#define REVIEW_INTERVAL SECOND

/* How far the stored times may lag behind a write, and so how far a crash can take them back. */
#define MOST_LAG_SECONDS 300

struct overwriters {
    struct fs *fs;
    struct timer review;
    struct list waiters; /* for a timekeeper to end */
};

/* ---- Open locks */

static struct lock *lock_for(const struct direct_file *file, enum lock_kind kind)
{
    return dlm_lock(dlm_of(file->fs), lock_name_of(kind, inode_group(file->ref.ino)));
}

static void set_open_lock(struct direct_file *file, enum lock_kind kind, bool *has, bool wanted)
{
    if (*has != wanted)
        (wanted ? open_lock_publish : open_lock_drop)(lock_for(file, kind),
                                                      inode_index(file->ref.ino));
    *has = wanted;
}

static void announce(struct direct_file *file, bool announced)
{
    set_open_lock(file, LOCK_DIRECT_WRITERS, &file->announced, announced);
}

static void share(struct direct_file *file, bool sharing)
{
    set_open_lock(file, LOCK_OVERWRITERS, &file->sharing, sharing);
}

static bool all_members_can_share(const struct fs *fs)
{
    return dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2;
}

void overwriters_note_demotion(struct direct_file *file)
{
    file->demoted = file->open;
    if (file->open && all_members_can_share(file->fs))
        announce(file, true);
}

/* ---- Writing */

/* A mount keeps LOCK_MOUNT for long, so writes do not wait for it, but take turns meanwhile. */
static bool keeps_old_mounts_out(struct txn *txn)
{
    struct lock *lock = lock_of(txn, LOCK_MOUNT, 0);

    if (!all_members_can_share(fs_of(txn)))
        return false;
    if (lock_set_has(lock_usable(lock, LOCK_SHARED), 0))
        return !lock_only(txn, lock, 0, LOCK_SHARED);
    lock_prefetch(lock, 0, LOCK_SHARED);
    return false;
}

/* One writer's renewal serves all. A time that a faster clock has set just lasts longer. */
static bool times_need_renewal(const struct inode *inode)
{
    return inode_time(inode, TIME_MODIFY).tv_sec <=
           clock_wall(inode->fs->config.clock).tv_sec - MOST_LAG_SECONDS;
}

int overwrite_lock(struct txn *txn, struct direct_file *file, struct fs_ref ref,
                   struct inode *inode, bool *exclusive)
{
    struct lock *lock = lock_for(file, LOCK_GROUP);
    unsigned sublock = inode_index(ref.ino);

    file->open = true;
    TRY(txn_admit_change(txn));
    if (file->sharing && keeps_old_mounts_out(txn)) {
        TRY(inode_get_file(txn, ref, LOCK_SHARED, inode));
        *exclusive = lock_set_has(lock_usable(lock, LOCK_EXCLUSIVE), sublock);
        if (!*exclusive && inode_times_agree(inode) && !times_need_renewal(inode))
            return quiescences_admit(txn, ref.ino);
    }

    /* inode_get would wait for the other transfers if it were asked for the exclusive lock. */
    *exclusive = true;
    TRY(txn_lock(txn, lock, sublock, LOCK_EXCLUSIVE, NULL));
    TRY(quiescences_admit(txn, ref.ino));
    return inode_get_file(txn, ref, LOCK_SHARED, inode);
}

/* inode_touch would have this node ask for the exclusive lock again when it next needs any. */
int overwrite_touch(struct inode *inode, struct direct_file *file)
{
    struct timespec now = clock_wall(inode->fs->config.clock);

    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    inode_set_time(inode, TIME_MODIFY, now);
    inode_set_time(inode, TIME_CHANGE, now);
    file->untimed = file->inherited = false;
    return 0;
}

void overwrite_begin(const struct inode *inode, struct direct_file *file, bool exclusive)
{
    file->written = true;
    file->untimed = !exclusive;
    if (file->sharing || !all_members_can_share(inode->fs) ||
        !(file->demoted || has_direct_writer_elsewhere(inode->fs, inode->ino)))
        return;
    assert(exclusive);
    announce(file, true);
    share(file, true);
    keeps_old_mounts_out(inode->tree.txn);
}

/* ---- Times */

bool inode_is_untimed(const struct inode *inode)
{
    const struct direct_file *file = direct_file_find(inode->fs, inode->ino);

    return file && file->untimed && inode_times_agree(inode);
}

static int set_times(struct txn *txn, struct direct_file *file)
{
    struct inode inode;

    TRY(inode_get_file(txn, file->ref, LOCK_EXCLUSIVE, &inode));
    return inode_times_agree(&inode) ? overwrite_touch(&inode, file) : 0;
}

int inode_catch_up_times(struct inode *inode)
{
    if (!inode_is_untimed(inode) || fs_is_read_only(inode->fs) ||
        inode->tree.txn->store->holds_changes)
        return 0;
    TRY(set_times(inode->tree.txn, direct_file_find(inode->fs, inode->ino)));
    return OP_MORE;
}

bool fs_owes_times(const struct fs *fs, uint64_t ino)
{
    return direct_file_owes_times(direct_file_find(fs, ino));
}

/* Other nodes have reported the present as the file's time, so an earlier one will not do. */
static int record_times(struct txn *txn, struct direct_file *file)
{
    if (!direct_file_owes_times(file))
        return 0;

    int result = set_times(txn, file);
    if (result == OP_WAIT)
        return result;
    if (result) { /* no demotion is going to do this before another node syncs or caches */
        TRY(direct_file_drain(txn, file));
        TRY(flush_await(txn, file->flush_ticket));
    }
    share(file, false);
    file->demoted = file->untimed = file->inherited = false;
    return 0;
}

/* A close must not wait for a thaw, so the timekeeper does. */
int fs_record_times(struct txn *txn, uint64_t ino)
{
    return txn->store->holds_changes ? 0 : record_times(txn, direct_file_find(fs_of(txn), ino));
}

static int run_timekeeper(struct op *op, struct txn *txn)
{
    return record_times(txn, container_of(op, struct direct_file, timekeeper));
}

static void timekeeper_ran(struct op *op, int err)
{
    store_wake(op->store, &fs_of_store(op->store)->overwriters->waiters);
}

static void stop_sharing(struct direct_file *file)
{
    if (!direct_file_owes_times(file) || op_under_way(&file->timekeeper))
        return;
    file->timekeeper =
        (struct op){.run = run_timekeeper, .done = timekeeper_ran, .background = true};
    op_schedule(fs_store(file->fs), &file->timekeeper);
}

void fs_direct_close(struct fs *fs, uint64_t ino)
{
    struct direct_file *file = direct_file_find(fs, ino);

    if (!file || fs->phase != FS_MOUNTED)
        return;
    file->open = file->demoted = false;
    announce(file, false);
    stop_sharing(file);
}

void overwriters_record_all(struct fs *fs)
{
    hash_for_each (file, &fs->direct_files, struct direct_file, by_ino)
        stop_sharing(file);
}

bool overwriters_are_recording(const struct fs *fs)
{
    hash_for_each (file, &fs->direct_files, struct direct_file, by_ino)
        if (op_under_way(&file->timekeeper))
            return true;
    return false;
}

int overwriters_await_idle(struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    overwriters_record_all(fs);
    return overwriters_are_recording(fs) ? txn_yield(txn, &fs->overwriters->waiters) : 0;
}

/* ---- Forgetting files */

static bool is_needed(const struct direct_file *file)
{
    return file->used || file->open || file->announced || direct_file_owes_times(file) ||
           op_under_way(&file->timekeeper) || !list_empty(&file->transfers) ||
           !list_empty(&file->queued) || !flush_covers(file->fs, file->flush_ticket);
}

static void review(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct overwriters, review)->fs;

    if (fs_store(fs)->stopped)
        return;
    hash_for_each (file, &fs->direct_files, struct direct_file, by_ino) {
        if (!is_needed(file)) {
            direct_file_free(file);
            continue;
        }
        if (fs->phase == FS_MOUNTED && (!file->written || !all_members_can_share(fs)))
            stop_sharing(file);
        file->used = file->written = false;
    }
    if (fs->direct_files.count)
        timer_start(fs->config.clock, timer, REVIEW_INTERVAL);
}

struct direct_file *direct_file_use(struct fs *fs, struct fs_ref ref)
{
    if (!timer_armed(&fs->overwriters->review))
        timer_start(fs->config.clock, &fs->overwriters->review, REVIEW_INTERVAL);
    return direct_file_obtain(fs, ref);
}

void overwriters_inherit(struct fs *fs, uint64_t ino)
{
    if (!fs->config.read_only && is_overwritten_elsewhere(fs, ino)) {
        struct direct_file *file = direct_file_use(fs, (struct fs_ref){ino, 0});
        file->inherited = file->untimed = true;
    }
}

void overwriters_init(struct fs *fs)
{
    fs->overwriters = xalloc(sizeof(*fs->overwriters));
    *fs->overwriters = (struct overwriters){.fs = fs, .review.fire = review};
    list_init(&fs->overwriters->waiters);
}

void overwriters_destroy(struct fs *fs)
{
    hash_for_each (file, &fs->direct_files, struct direct_file, by_ino)
        direct_file_free(file);
    hash_destroy(&fs->direct_files);
    timer_stop(&fs->overwriters->review);
    free(fs->overwriters);
}
