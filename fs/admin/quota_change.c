/* Setting and removing a limit.
 *
 *   1. Each slot in turn gets an item for the id, and starts to count the inodes that it makes. A
 *      slot that was added later does both by itself.
 *   2. One transaction changes the limit in all slots, and lists what has to be counted.
 *   3. The request waits for the counting (quota_count.h).
 */
#include "fs/admin/fileattr.h"
#include "fs/admin/quota_count.h"
#include "fs/admin/request.h"
#include "fs/dir/directory.h"
#include "fs/dir/project.h"
#include "fs/quotas.h"

#define POLL (20 * MILLISECOND)

enum {
    MOST_NESTED = MAX_TREE_NESTING / 4
};

struct changer {
    struct admin_task admin;
    struct fs_quota_change *change;
    uint64_t table_read, counted_before, sequence;
    unsigned slot; /* the next to be prepared */
};

/* The steps, in order. */
static task_step identify, prepare_slot, change_limit, await_count, commit;

static struct changer *changer_of(struct task *task)
{
    return container_of(task, struct changer, admin.task);
}

static uint64_t id_of(const struct changer *changer)
{
    return quota_id(changer->change->kind, changer->change->number);
}

static int get_top(struct changer *changer, struct txn *txn, struct inode *top, bool *is_top)
{
    int err = directory_get_again(txn, changer->change->top, LOCK_EXCLUSIVE, top);

    if (err == -ESTALE || err == -ENOENT)
        return admin_fail(&changer->admin.task, -ENOENT, "the directory has been removed");
    TRY(err);
    return project_is_top(top, is_top);
}

/* A new tree's project is random, so that nobody can have given it to other files beforehand. */
static int choose_project(struct changer *changer, struct txn *txn)
{
    struct fs_quota_change *change = changer->change;
    struct disk_quota quota;
    struct inode top;
    struct tree first;
    bool is_top;
    int err = 0;

    TRY(get_top(changer, txn, &top, &is_top));
    change->number = get32(top.disk->project);
    if (is_top)
        return 0;
    TRY(quota_tree(txn, 0, LOCK_EXCLUSIVE, &first));
    while (!err) {
        change->number = FIRST_TREE_PROJECT + clock_random(txn->store->clock) % TREE_PROJECTS;
        err = quota_get(&first, id_of(changer), &quota);
    }
    return tree_end(err);
}

static struct disk_limit changed_limit(const struct fs_quota_change *change,
                                       struct disk_limit limit)
{
    for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++)
        if (change->most[resource] != FS_QUOTA_UNCHANGED)
            limit.most[resource] = to_le64(MIN(change->most[resource], MAX_QUOTA));
    return limit_is_set(&limit) ? limit : (struct disk_limit){.outer = limit.outer};
}

static int identify(struct task *task, struct txn *txn)
{
    struct changer *changer = changer_of(task);
    struct disk_limit before;

    if (fs_is_read_only(fs_of(txn)))
        return admin_fail(task, -EROFS, "this mount is read-only");
    TRY(admin_await_thaw(task));
    int err = feature_await_agreement(txn, FEATURE_QUOTA, &changer->table_read);
    if (err == -EOPNOTSUPP)
        return admin_fail(task, err, "quotas need 'shoalctl tune --enable quota'");
    if (err == -EAGAIN)
        return admin_fail(task, err, "a node has yet to hear that quotas are enabled: try again");
    TRY(err);
    if (changer->change->kind == QUOTA_PROJECT)
        TRY(choose_project(changer, txn));
    TRY(quota_limit(txn, id_of(changer), &before));
    struct disk_limit after = changed_limit(changer->change, before);
    if (!limit_is_set(&before) && !limit_is_set(&after))
        return admin_fail(task, -ESRCH, "it has no quota");
    changer->slot = 0;
    return task_next(task, prepare_slot);
}

static int prepare_slot(struct task *task, struct txn *txn)
{
    struct changer *changer = changer_of(task);
    struct disk_quota quota;
    struct tree tree;

    if (changer->slot == txn->store->geometry.slot_count)
        return task_next(task, change_limit);
    TRY(quota_tree(txn, changer->slot, LOCK_EXCLUSIVE, &tree));

    /* Until a new slot has been mounted, some node may not know of it, and would miss its copy of
     * the limit in a later change. */
    if (!quota_tree_has_flag(&tree, QUOTA_ADDED_LATER) ||
        changer->slot == allocator_of(txn)->slot) {
        TRY(quota_tree_set_flag(&tree, QUOTA_COUNTS_NEW));
        TRY(quota_get_or_add(&tree, id_of(changer), &quota));
    }
    changer->slot++;
    return OP_MORE;
}

static int list_count(struct txn *txn, uint64_t id)
{
    struct tree own;

    TRY(quota_own_tree(txn, &own));
    return tree_put(&own, make_key(KEY_COUNTING, id), NULL, 0);
}

/* The root has no directory above it, and takes itself for one that passes nothing on. */
static int projects_above(const struct inode *top, uint32_t *inherited, uint32_t *outer)
{
    uint64_t above = get64(top->disk->directory.parent);
    struct inode parent;

    TRY(inode_read(top->tree.txn, above, LOCK_SHARED, KNOWN_TO_EXIST, &parent));
    *inherited = above == top->ino ? 0 : project_inherited(&parent);
    *outer = above == top->ino ? 0 : project_outer_for(&parent);
    return 0;
}

/* ---- Nesting */

/* Steps to the next limit of a project from `*id` on. -ENOENT after the last. */
static int next_tree(struct txn *txn, uint64_t *id, struct disk_limit *limit)
{
    struct tree limits;
    struct item item;

    TRY(quota_limits_tree(txn, &limits));
    TRY(tree_first(&limits, make_key(KEY_QUOTA, *id),
                   make_key(KEY_QUOTA, quota_id(QUOTA_PROJECT, UINT32_MAX)), &item));
    *limit = ((const struct disk_quota *)item.value)->limit;
    *id = key_number(item.key) + 1;
    return 0;
}

static int count_unfinished(struct txn *txn, unsigned *count)
{
    uint64_t id = quota_id(QUOTA_PROJECT, 0);
    struct disk_limit limit;
    int err;

    for (*count = 0; !(err = next_tree(txn, &id, &limit));)
        *count += get32(limit.counting) != 0;
    return tree_end(err);
}

/* -EMLINK if the new top would put the directory in too many trees. */
static int check_depth(const struct inode *directory, uint64_t new_top)
{
    unsigned before, after;

    TRY(project_nesting(directory, 0, &before));
    TRY(project_nesting(directory, new_top, &after));
    return after > before && after > MOST_NESTED ? -EMLINK : 0;
}

/* The limits rule most trees out without a look at their directories. They may not yet show the
 * trees whose counts are `unfinished`. */
static int check_other_tree(struct inode *top, struct disk_limit limit, unsigned unfinished)
{
    struct fs_ref ref = {get64(limit.top), 0};
    unsigned depth = 1 + unfinished;
    struct inode other;

    for (uint64_t id; depth < MOST_NESTED && limit_step_out(&limit, &id); depth++)
        TRY(quota_limit(top->tree.txn, id, &limit));
    if (!ref.ino || depth < MOST_NESTED)
        return 0;
    int err = directory_get(top->tree.txn, ref, LOCK_SHARED, &other);
    if (err)
        return err == -ENOENT || err == -ESTALE || err == -ENOTDIR ? 0 : err;
    return check_depth(&other, top->ino);
}

/* A new tree also adds a level to each tree within it. */
static int check_nesting(struct inode *top)
{
    uint64_t id = quota_id(QUOTA_PROJECT, 0);
    struct disk_limit limit;
    unsigned unfinished;
    int err;

    TRY(check_depth(top, top->ino));
    if (!get64(top->disk->size))
        return 0;
    TRY(count_unfinished(top->tree.txn, &unfinished));
    while (!(err = next_tree(top->tree.txn, &id, &limit)))
        TRY(check_other_tree(top, limit, unfinished));
    return tree_end(err);
}

/* ---- Changing the limit */

static int found_tree(struct changer *changer, struct inode *top, struct disk_limit *limit)
{
    struct txn *txn = top->tree.txn;
    struct disk_quota quota;
    struct tree own;

    limit->top = to_le64(top->ino);
    limit->counting = to_le32(get64(top->disk->size) != 0);
    int err = check_nesting(top);
    if (err == -EMLINK)
        return admin_fail(&changer->admin.task, err, "at most %d limited trees can nest",
                          MOST_NESTED);
    TRY(err);
    TRY(quota_own_tree(txn, &own));
    TRY(quota_get_or_add(&own, id_of(changer), &quota));
    quota.limit = *limit; /* so that the top's charge reaches the trees around it */
    TRY(quota_put(&own, id_of(changer), &quota));
    return project_assign(top, changer->change->number, REGARDLESS_OF_LIMITS);
}

/* -EAGAIN if another request has changed the directory since it was identified. */
static int change_tree(struct changer *changer, struct txn *txn, struct disk_limit *limit)
{
    uint32_t project = changer->change->number, inherited, outer;
    struct inode top;
    bool is_top;

    TRY(get_top(changer, txn, &top, &is_top));
    if (is_top ? get32(top.disk->project) != project : get64(limit->top) || !limit_is_set(limit))
        return -EAGAIN;
    TRY(projects_above(&top, &inherited, &outer));
    if (is_top)
        return limit_is_set(limit) ? 0 : project_assign(&top, inherited, REGARDLESS_OF_LIMITS);
    limit->outer = to_le32(outer);
    return found_tree(changer, &top, limit);
}

static int change_limit(struct task *task, struct txn *txn)
{
    struct changer *changer = changer_of(task);
    uint64_t id = id_of(changer);
    struct disk_limit limit;
    struct tree first;

    TRY(quota_lock_all(txn, LOCK_EXCLUSIVE));
    TRY(quota_limit(txn, id, &limit));
    limit = changed_limit(changer->change, limit);
    if (changer->change->kind == QUOTA_PROJECT) {
        int err = change_tree(changer, txn, &limit);
        if (err)
            return err == -EAGAIN ? task_next(task, identify) : err;
    } else if (limit_is_set(&limit)) {
        TRY(quota_tree(txn, 0, LOCK_EXCLUSIVE, &first));
        limit.counting = to_le32(!quota_tree_has_flag(&first, QUOTA_ALL_COUNTED));
    }
    if (get32(limit.counting))
        TRY(list_count(txn, id));
    TRY(quota_apply_limit(txn, id, limit));
    quota_counter_start(fs_of(txn), allocator_of(txn)->slot);
    return task_next(task, await_count);
}

static int await_count(struct task *task, struct txn *txn)
{
    const struct quota_counter *counter = fs_of(txn)->quota_counter;

    if (admin_progress(task, "counting", counter->inodes - changer_of(task)->counted_before,
                       UINT32_MAX))
        return admin_fail(task, -ECANCELED, "the limit has changed, and its count goes on");
    if (counter->running)
        return task_after_pause(task, POLL, await_count);
    if (!counter->err)
        return task_next(task, commit);
    admin_explain(task, "the limit has changed, but not all files have been counted: %.160s",
                  counter->request.cause);
    return counter->err;
}

static int commit(struct task *task, struct txn *txn)
{
    return fs_commit(txn, &changer_of(task)->sequence);
}

void fs_change_quota(struct fs *fs, struct fs_quota_change *change)
{
    struct changer *changer =
        admin_start(fs, &change->request, sizeof(*changer), 0, identify, NULL);

    changer->change = change;
    changer->counted_before = fs->quota_counter->inodes;
}
