#include "fs/admin/quota_count.h"

#include <stdlib.h>
#include <string.h>

#include "alloc/suballoc.h"
#include "base/log.h"
#include "fs/admin/request.h"
#include "fs/dir/directory.h"
#include "fs/dir/orphan.h"
#include "fs/dir/project.h"
#include "fs/file/delayed.h"
#include "fs/mount/heartbeat.h"
#include "fs/quota/allowance.h"

/* Lets another node get on with its own directories before they are taken from it. */
#define TAKE_OVER_DELAY (100 * MILLISECOND)

#define FULL_VOLUME_DELAY (60 * SECOND)

enum {
    INODES_PER_STEP = 32,
    ITEMS_PER_STEP = 128,
    MOUNTED_WEIGHT = 16, /* a free slot has 1 */
};

struct count {
    struct admin_task admin;

    /* Where the count of all inodes has got to. */
    unsigned slot;
    uint64_t group;
    uint64_t index; /* 0 between groups */
};

static struct count *count_of(struct task *task)
{
    return container_of(task, struct count, admin.task);
}

static int advance(struct txn *txn, unsigned inodes)
{
    fs_of(txn)->quota_counter->inodes += inodes;
    return OP_MORE;
}

int quota_apply_limit(struct txn *txn, uint64_t id, struct disk_limit limit)
{
    const struct slot_table *table = newest_slot_table(fs_of(txn));
    uint8_t weights[MAX_SLOTS];

    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++)
        weights[slot] = slot == allocator_of(txn)->slot || slot_is_mounted(&table->slots[slot])
                            ? MOUNTED_WEIGHT
                            : 1;
    return allowance_hand_out(txn, id, limit, weights);
}

/* ---- Spreading a project through a tree. What is damaged has been logged, and is passed over. */

/* Moves an inner tree's usage from the projects that were around it to those that are. */
static int enclose(struct txn *txn, uint64_t id, struct disk_limit limit, uint32_t outer)
{
    struct quota_usage sum;
    uint64_t around;

    TRY(quota_sum(txn, id, LOCK_EXCLUSIVE, &sum));
    if (limit_step_out(&limit, &around))
        TRY(quota_charge_id(txn, around,
                            (struct quota_usage){{-sum.used[QUOTA_BLOCKS], -sum.used[QUOTA_INODES]},
                                                 -sum.orphans}));
    limit.outer = to_le32(outer);
    if (limit_step_out(&limit, &around))
        TRY(quota_charge_id(txn, around, sum));
    return quota_apply_limit(txn, id, limit);
}

/* -EAGAIN if the entry needs a transaction of its own. */
static int spread_to(struct inode *directory, struct item item)
{
    const struct disk_entry *stored = item.value;
    struct dir_entry entry = {key_number(item.key), get64(stored->ino), stored->type};
    struct txn *txn = directory->tree.txn;
    struct disk_limit limit;
    struct inode child;

    int err = directory_child(directory, &entry, LOCK_EXCLUSIVE, &child);
    if (err)
        return err == -EUCLEAN ? 0 : err;
    uint32_t project = get32(child.disk->project), outer = project_outer_for(directory);
    if (project == project_inherited(directory))
        return 0;
    TRY(project_limit(&child, &limit));
    if (get64(limit.top) != child.ino)
        return project_assign(&child, project_inherited(directory), REGARDLESS_OF_LIMITS);
    if (get32(limit.outer) == outer)
        return 0;
    return txn->bytes ? -EAGAIN : enclose(txn, quota_id(QUOTA_PROJECT, project), limit, outer);
}

static int spread(struct tree *own, struct item work)
{
    struct disk_spread progress = *(const struct disk_spread *)work.value;
    struct fs_ref ref = {key_number(work.key), get32(progress.generation)};
    struct inode directory;
    struct item item;
    unsigned count = 0;
    int err = directory_get_again(own->txn, ref, LOCK_SHARED, &directory);

    for (; !err && count < INODES_PER_STEP && !txn_is_large(own->txn); count++) {
        err = tree_first(&directory.tree, make_key(KEY_ENTRY, get64(progress.cookie)),
                         make_key(KEY_ENTRY, KEY_NUMBER_MAX - 1), &item);
        if (err)
            break;
        int result = spread_to(&directory, item);
        if (result == -EAGAIN)
            break;
        TRY(result);
        progress.cookie = to_le64(key_number(item.key) + 1);
    }
    if (err == -ENOENT || err == -ESTALE || err == -ENOTDIR || err == -EUCLEAN)
        TRY(tree_delete(own, work.key));
    else
        TRY(err ? err : tree_put(own, work.key, &progress, sizeof(progress)));
    return advance(own->txn, count);
}

/* ---- Counting every inode, for users and groups. Going by groups, it misses none that is moved or
 * has no name. The inodes that are made meanwhile are counted from birth. */

static int count_inode(struct txn *txn, uint64_t ino)
{
    struct inode inode;

    int err = inode_read(txn, ino, LOCK_SHARED, KNOWN_TO_EXIST, &inode);
    if (err || inode_has_flag(&inode, INODE_COUNTED))
        return err == -EUCLEAN ? 0 : err;
    TRY(inode_read(txn, ino, LOCK_EXCLUSIVE, KNOWN_TO_EXIST, &inode));
    TRY(txn_modify(txn, inode.tree.root));
    inode_set_flag(&inode, INODE_COUNTED, true);
    return quota_transfer(txn, NULL, inode.disk, REGARDLESS_OF_LIMITS);
}

static int count_in_group(struct count *count, struct txn *txn)
{
    struct record *header;
    uint64_t index = count->index;
    unsigned done = 0;
    int err = suballoc_find_group(txn, count->group, &header);

    if (err && err != -ESTALE && err != -EUCLEAN)
        return err;
    for (; !err && done < INODES_PER_STEP && !txn_is_large(txn); done++, index++) {
        index = bits_find(group_data(header)->used, index, GROUP_RECORDS, true);
        if (index == GROUP_RECORDS)
            break;
        TRY(count_inode(txn, inode_number(count->group, index)));
    }
    count->index = err ? 0 : index % GROUP_RECORDS;
    return advance(txn, done);
}

static task_step next_work;

static int count_all(struct task *task, struct txn *txn)
{
    struct count *count = count_of(task);
    struct tree first;
    uint64_t start;

    TRY(admin_progress(task, "inodes", 0, 0));
    if (count->index)
        return count_in_group(count, txn);
    if (count->slot == txn->store->geometry.slot_count) {
        TRY(quota_tree(txn, 0, LOCK_EXCLUSIVE, &first));
        TRY(quota_tree_set_flag(&first, QUOTA_ALL_COUNTED));
        return task_next(task, next_work);
    }
    TRY(suballoc_next_group(txn, count->slot, count->group, &start));
    count->group = start;
    count->index = start != 0;
    count->slot += !start;
    return OP_MORE;
}

/* ---- The lists of what is unfinished */

/* Moves the other slot's items from that type on into this slot's tree. OP_MORE if it has moved
 * any. Of two items for one directory, neither shows how far both have got. */
static int take_over(struct tree *own, unsigned slot, enum key_type first_type)
{
    struct tree other;
    struct item item;
    unsigned count = 0;

    TRY(quota_tree(own->txn, slot, LOCK_EXCLUSIVE, &other));
    for (; count < ITEMS_PER_STEP && !txn_is_large(own->txn); count++) {
        int err =
            tree_last(&other, make_key(first_type, 0), make_key(KEY_SPREAD, KEY_NUMBER_MAX), &item);
        if (err == -ENOENT)
            break;
        TRY(err);
        struct disk_spread progress;
        struct item known;
        memcpy(&progress, item.value, item.length);
        err = tree_get(own, item.key, &known);
        TRY(tree_end(err));
        if (!err)
            progress = (struct disk_spread){0}; /* generation 0 matches any */
        TRY(tree_put(own, item.key, &progress, item.length));
        TRY(tree_delete(&other, item.key));
    }
    return count ? OP_MORE : 0;
}

/* A move may have listed a directory in any slot. So a count is finished only by a transaction that
 * holds all slots, and finds none listed. */
static int finish(struct task *task, struct txn *txn)
{
    struct disk_limit limit;
    struct tree own, first;
    struct item item;

    TRY(quota_lock_all(txn, LOCK_EXCLUSIVE));
    TRY(quota_own_tree(txn, &own));
    int err = tree_last(&own, KEYS_OF(KEY_COUNTING), &item);
    if (err)
        return err == -ENOENT ? task_next(task, next_work) : err;
    uint64_t id = key_number(item.key);
    TRY(quota_limit(txn, id, &limit));
    TRY(quota_tree(txn, 0, LOCK_EXCLUSIVE, &first));
    if (get32(limit.counting) && quota_kind(id) != QUOTA_PROJECT &&
        !quota_tree_has_flag(&first, QUOTA_ALL_COUNTED))
        return task_next(task, count_all);

    err = tree_first(&own, KEYS_OF(KEY_SPREAD), &item);
    if (err != -ENOENT)
        return err ? err : task_next(task, next_work);
    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        err = slot == allocator_of(txn)->slot ? 0 : take_over(&own, slot, KEY_SPREAD);
        if (err)
            return err == OP_MORE ? task_next(task, next_work) : err;
    }
    TRY(tree_delete(&own, make_key(KEY_COUNTING, id)));
    if (get32(limit.counting)) {
        limit.counting = to_le32(0);
        TRY(quota_apply_limit(txn, id, limit));
    }
    return task_next(task, next_work);
}

static int next_work(struct task *task, struct txn *txn)
{
    struct quota_counter *counter = fs_of(txn)->quota_counter;
    unsigned slot = bits_find(counter->to_take_over, 0, MAX_SLOTS, true);
    struct tree own;
    struct item item;

    counter->again = false;
    TRY(admin_progress(task, "inodes", 0, 0));
    TRY(quota_own_tree(txn, &own));
    if (slot < MAX_SLOTS) {
        int err = take_over(&own, slot, KEY_COUNTING);
        if (err <= 0 && err != -ENOSPC)
            bit_assign(counter->to_take_over, slot, false);
        return err ? err : OP_MORE;
    }
    int err = tree_first(&own, KEYS_OF(KEY_SPREAD), &item);
    if (err != -ENOENT)
        return err ? err : spread(&own, item);
    err = tree_first(&own, KEYS_OF(KEY_COUNTING), &item);
    return err ? tree_end(err) : task_after_pause(task, TAKE_OVER_DELAY, finish);
}

/* ---- Running */

static bool go_on(struct fs_request *request, const char *step, uint64_t done, uint64_t total)
{
    return container_of(request, struct quota_counter, request)->fs->phase == FS_MOUNTED;
}

static void ended(struct fs_request *request, int err)
{
    struct quota_counter *counter = container_of(request, struct quota_counter, request);

    counter->running = false;
    counter->err = err;
    if (err && counter->fs->phase == FS_MOUNTED)
        log_error("%s: cannot count the files for a quota: %s", counter->fs->config.device->name,
                  request->cause);
    if (err == -ENOSPC)
        timer_start(counter->fs->config.clock, &counter->retry, FULL_VOLUME_DELAY);
    if (!err && counter->again)
        quota_counter_start(counter->fs, counter->fs->alloc.slot);
}

void quota_counter_start(struct fs *fs, unsigned slot)
{
    struct quota_counter *counter = fs->quota_counter;

    if (fs->phase != FS_MOUNTED)
        return;
    if (slot != fs->alloc.slot)
        bit_assign(counter->to_take_over, slot, true);
    counter->again = true;
    if (counter->running)
        return;
    counter->running = true;
    admin_start(fs, &counter->request, sizeof(struct count), 0, next_work, NULL);
}

static void retry(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct quota_counter, retry)->fs;

    quota_counter_start(fs, fs->alloc.slot);
}

void quota_counter_init(struct fs *fs)
{
    static const struct quota_ops ops = {delayed_blocks, delayed_blocks_await, reaper_await_idle,
                                         quota_counter_start};

    quotas_init(fs, &ops);
    fs->quota_counter = xalloc(sizeof(*fs->quota_counter));
    *fs->quota_counter = (struct quota_counter){
        .request = {.done = ended, .go_on = go_on}, .fs = fs, .retry.fire = retry};
}

void quota_counter_destroy(struct fs *fs)
{
    timer_stop(&fs->quota_counter->retry);
    free(fs->quota_counter);
    quotas_destroy(fs);
}
