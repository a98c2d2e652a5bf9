/* Listing the limits with their usage, and the paths of the trees. */
#include <dirent.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "fs/admin/request.h"
#include "fs/dir/directory.h"
#include "fs/dir/orphan.h"
#include "fs/file/writeback.h"
#include "fs/quota/allowance.h"
#include "fs/quotas.h"

enum {
    ITEMS_PER_STEP = 256
};

/* What the report has seen of a directory. Its entries are searched once for all trees. */
struct seen_directory {
    struct hash_link by_ino;
    uint64_t cookie; /* from which its entries have yet to be searched */
    char *name;
};

struct reporter {
    struct admin_task admin;
    struct fs_quota_report *report;
    uint64_t ticket;           /* of the write-back; 0 until a quota is wanted */
    uint64_t next_id, last_id; /* to be looked at */
    struct fs_quota quota;

    struct hash directories;
    uint64_t ancestor; /* whose name comes next in the path, which is built from its end */
    char *start, path[PATH_MAX];
};

static task_step next_quota, extend_path, add_usage;

static struct reporter *reporter_of(struct task *task)
{
    return container_of(task, struct reporter, admin.task);
}

/* -ENOENT if the top has been removed, which ends its tree's limit. */
static int describe(struct txn *txn, struct item item, struct fs_quota *quota)
{
    const struct disk_limit *limit = &((const struct disk_quota *)item.value)->limit;
    struct inode top;

    *quota = (struct fs_quota){
        .kind = quota_kind(key_number(item.key)),
        .number = (uint32_t)item.key,
        .most = {get64(limit->most[QUOTA_BLOCKS]), get64(limit->most[QUOTA_INODES])},
        .counting = get32(limit->counting),
        .top = get64(limit->top),
        .outer = get32(limit->outer),
    };
    if (!quota->top)
        return limit_is_set(limit) ? 0 : -ENOENT;
    int err = directory_get(txn, (struct fs_ref){quota->top, 0}, LOCK_SHARED, &top);
    if (err)
        return err == -ESTALE || err == -ENOTDIR ? -ENOENT : err;
    quota->owner = get32(top.disk->uid);
    return get32(top.disk->project) == quota->number ? 0 : -ENOENT;
}

static int next_quota(struct task *task, struct txn *txn)
{
    struct reporter *reporter = reporter_of(task);
    struct fs_quota_report *report = reporter->report;
    struct tree limits;
    struct item item;

    TRY(admin_progress(task, "quotas", 0, 0));
    if (!quotas_enabled(txn))
        return 0;
    TRY(quota_limits_tree(txn, &limits));
    for (unsigned count = 0; count < ITEMS_PER_STEP; count++) {
        if (reporter->next_id > reporter->last_id)
            return 0;
        int err = tree_first(&limits, make_key(KEY_QUOTA, reporter->next_id),
                             make_key(KEY_QUOTA, reporter->last_id), &item);
        if (err)
            return tree_end(err);
        err = describe(txn, item, &reporter->quota);
        TRY(tree_end(err));
        reporter->next_id = key_number(item.key) + 1;
        if (err || (report->wanted && !report->wanted(report, &reporter->quota)))
            continue;
        reporter->ancestor = reporter->quota.top;
        reporter->start = reporter->path + sizeof(reporter->path) - 1;
        return task_next(task, reporter->ancestor ? extend_path : add_usage);
    }
    return OP_MORE;
}

/* ---- Paths */

static struct seen_directory *seen(struct reporter *reporter, uint64_t ino)
{
    struct seen_directory *directory =
        hash_find(&reporter->directories, ino, struct seen_directory, by_ino);

    if (!directory) {
        directory = xalloc(sizeof(*directory));
        hash_insert(&reporter->directories, &directory->by_ino, ino);
    }
    return directory;
}

/* Notes the names of some more subdirectories. -ENOENT once there are no more entries. */
static int search(struct reporter *reporter, struct inode *parent)
{
    struct seen_directory *progress = seen(reporter, parent->ino);
    struct tree_cursor cursor;
    struct item item;
    unsigned count = 0;
    int err = tree_scan(&parent->tree, make_key(KEY_ENTRY, progress->cookie),
                        make_key(KEY_ENTRY, KEY_NUMBER_MAX - 1), &cursor, &item);

    for (; !err && count < TXN_LARGE_WORK; err = tree_next(&cursor, &item), count++) {
        const struct disk_entry *entry = item.value;
        progress->cookie = key_number(item.key) + 1;
        if (entry->type == DT_DIR) {
            struct seen_directory *child = seen(reporter, get64(entry->ino));
            free(child->name);
            child->name = xformat("%.*s", (int)(item.length - sizeof(*entry)), entry->name);
        }
    }
    return count ? tree_end(err) : err;
}

/* A directory that is moved meanwhile may leave the tree without a path. */
static int extend_path(struct task *task, struct txn *txn)
{
    struct reporter *reporter = reporter_of(task);
    struct inode directory, parent;

    if (reporter->ancestor == fs_root(fs_of(txn)).ino) {
        reporter->quota.path = *reporter->start ? reporter->start : "/";
        return task_next(task, add_usage);
    }
    const char *name = seen(reporter, reporter->ancestor)->name;
    int err =
        directory_get_again(txn, (struct fs_ref){reporter->ancestor, 0}, LOCK_SHARED, &directory);
    uint64_t above = err ? 0 : get64(directory.disk->directory.parent);
    if (!err && !name)
        err = directory_get(txn, (struct fs_ref){above, 0}, LOCK_SHARED, &parent);
    if (!err && !name)
        err = search(reporter, &parent);
    if (err > 0)
        return err;
    if (err || (name && strlen(name) >= (size_t)(reporter->start - reporter->path)))
        return task_next(task, add_usage);
    if (name) {
        reporter->start -= strlen(name) + 1;
        *reporter->start = '/';
        memcpy(reporter->start + 1, name, strlen(name));
        reporter->ancestor = above;
    }
    return OP_MORE;
}

/* ---- Usage */

static int add_usage(struct task *task, struct txn *txn)
{
    struct reporter *reporter = reporter_of(task);
    struct fs_quota *quota = &reporter->quota;
    struct quota_usage sum;

    if (!reporter->ticket) {
        if (!txn->store->holds_changes) /* a frozen volume frees nothing */
            TRY(reaper_await_idle(txn));
        reporter->ticket = writeback_all(fs_of(txn)) + 1;
    }
    TRY(writeback_await(txn, reporter->ticket - 1));
    TRY(quota_sum(txn, quota_id(quota->kind, quota->number), LOCK_SHARED, &sum));
    for (unsigned resource = 0; resource < QUOTA_RESOURCES; resource++)
        quota->used[resource] = MAX(sum.used[resource], 0);
    reporter->report->found(reporter->report, quota);
    return task_next(task, next_quota);
}

static void end(struct task *task)
{
    struct reporter *reporter = reporter_of(task);

    hash_for_each (directory, &reporter->directories, struct seen_directory, by_ino) {
        free(directory->name);
        free(directory);
    }
    hash_destroy(&reporter->directories);
}

void fs_report_quotas(struct fs *fs, struct fs_quota_report *report)
{
    struct reporter *reporter =
        admin_start(fs, &report->request, sizeof(*reporter), 0, next_quota, end);

    reporter->report = report;
    reporter->next_id = report->only_one ? quota_id(report->kind, report->number) : 0;
    reporter->last_id = report->only_one ? reporter->next_id : KEY_NUMBER_MAX;
}

uint64_t fs_quota_refusals(const struct fs *fs)
{
    return quota_refusals(fs);
}
