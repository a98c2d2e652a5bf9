/* The task that makes a clone. For each inode, depth first, its steps are:
 *
 *   copy_entry -> quiesce -> copy_data -> set_attributes -> copy_xattrs
 *
 * From `quiesce` on, the source's writers wait. If that takes too long they go on, and so does the
 * pass over the data, between pauses. Further passes then catch up with what has been written,
 * until one fits in a single quiescence. A consistent tree has one quiescence for all of its
 * inodes, and starts afresh if an older operation breaks that.
 */
#include "fs/clone/clone.h"

#include <stdio.h>
#include <stdlib.h>

#include "fs/admin/fileattr.h"
#include "fs/bulk/access.h"
#include "fs/clone/copier.h"
#include "fs/clone/data.h"
#include "fs/dir/directory.h"
#include "fs/dir/orphan.h"
#include "fs/export.h"
#include "fs/file/attr.h"
#include "fs/inode/blob.h"
#include "fs/inode/quiesce.h"
#include "fs/inode/xattr.h"
#include "store/task.h"

/* Most files are done within this. A pass that is not goes on in such slices. */
#define SHORT_PAUSE (150 * MILLISECOND)

enum {
    MOST_PASSES = 8,    /* that run out of time */
    MOST_OVERRULED = 64 /* attempts that an older operation spoils */
};

struct pair {
    struct fs_ref source, copy;
};

/* A directory whose entries are being copied. */
struct level {
    struct pair pair;
    struct dir_entry entry; /* the last that was copied */
    uint64_t horizon;       /* entries made later are left out, so that the walk ends */
    struct timespec atime, mtime;
    bool may_have_moved; /* it or a directory above it, since the mounts were checked */
    char name[MAX_NAME_BYTES + 1];
};

/* An inode that has further names. */
struct linked {
    struct hash_link by_source;
    struct pair pair;
};

struct clone {
    struct task task;
    struct fs *fs;
    struct clone_request request;
    struct clone_result *result;
    unsigned overruled;
    uint64_t table_read;
    uint64_t sequence; /* of the commit that completes it */

    struct quiescence quiescence;
    bool mappings_paused;

    /* The inode at hand. */
    struct pair pair;
    char name[MAX_NAME_BYTES + 1];
    uint64_t next_block, next_xattr;
    unsigned passes;
    bool pass_is_whole; /* it began within the present quiescence */

    /* Of a tree. */
    struct fs_ref top;
    struct orphan_use top_use;
    gid_t group; /* of what the caller makes at the destination */
    struct level *levels;
    size_t depth, level_capacity;
    struct hash linked;
};

static task_step begin_tree, copy_entry, quiesce, add_source, copy_data, set_attributes,
    copy_xattrs, drop_copy, give_name, await_commit;

static struct clone *clone_of(struct task *task)
{
    return container_of(task, struct clone, task);
}

static bool is_tree(const struct clone *clone)
{
    return clone->request.name.name;
}

static bool is_consistent_tree(const struct clone *clone)
{
    return is_tree(clone) && clone->request.consistent_pause;
}

static void report(const struct clone *clone, uint64_t ino, enum bulk_aspect aspect)
{
    clone->request.events->changed(clone->request.context, ino, aspect);
}

/* ---- Keeping writers out */

static void resume_mappings(struct clone *clone)
{
    if (clone->mappings_paused)
        clone->request.events->resume_mappings(clone->request.context);
    clone->mappings_paused = false;
}

/* A store to a mapping would go unnoticed. That matters only if more is yet to be quiesced. */
static void quiescence_expired(struct quiescence *quiescence)
{
    struct clone *clone = container_of(quiescence, struct clone, quiescence);

    if (clone->mappings_paused && (is_consistent_tree(clone) || clone->task.step == add_source))
        quiescence->broken = true;
    resume_mappings(clone);
}

/* Returns for how long the writers have had to wait. */
static uint64_t release_writers(struct clone *clone)
{
    uint64_t pause = quiescence_end(&clone->quiescence);

    resume_mappings(clone);
    clone->result->longest_pause = MAX(clone->result->longest_pause, pause);
    return pause;
}

/* Lets the writers work for as long as they have waited. */
static int take_turns(struct clone *clone, task_step *next)
{
    return task_after_pause(&clone->task, MAX(release_writers(clone), MILLISECOND), next);
}

static int begin_pass(struct clone *clone)
{
    clone->next_block = 0;
    clone->pass_is_whole = true;
    return take_turns(clone, quiesce);
}

static void forget_tree(struct clone *clone)
{
    orphan_use_end(clone->fs, &clone->top_use);
    hash_for_each (linked, &clone->linked, struct linked, by_source)
        free(linked);
    hash_destroy(&clone->linked);
    clone->linked = (struct hash){0};
    clone->depth = 0;
}

/* Returns 0 if the quiescence is unbroken, and otherwise the step's result. */
static int check_quiescence(struct clone *clone)
{
    bool overruled = clone->quiescence.overruled;

    if (quiescence_holds(&clone->quiescence))
        return 0;
    if (clone->pass_is_whole &&
        (overruled ? ++clone->overruled > MOST_OVERRULED
                   : is_consistent_tree(clone) || ++clone->passes > MOST_PASSES))
        return -ETIMEDOUT;
    if (is_consistent_tree(clone)) {
        forget_tree(clone);
        return take_turns(clone, begin_tree);
    }
    if (clone->task.step != copy_data)
        return begin_pass(clone);
    clone->pass_is_whole = false;
    return take_turns(clone, quiesce);
}

/* Nothing keeps a source or the caller's file in use between steps, so file data may lie there by
 * now. The copies in a tree are safe, since only their top could be freed. */
static int confirm(struct txn *txn, struct fs_ref ref)
{
    struct fs_attr attr;

    return fs_find_inode(txn, ref, &attr);
}

/* The start of each step on the inode at hand. `copy` may be NULL. */
static int get_pair(struct clone *clone, struct txn *txn, struct inode *source, struct inode *copy)
{
    TRY(check_quiescence(clone));
    int err = confirm(txn, clone->pair.source);
    if (err == -ESTALE && clone->depth) {
        task_next(&clone->task, drop_copy);
        return OP_MORE;
    }
    TRY(err);
    if (!is_tree(clone))
        TRY(confirm(txn, clone->pair.copy));
    TRY(inode_get(txn, clone->pair.source, LOCK_SHARED, source));
    return copy ? inode_get(txn, clone->pair.copy, LOCK_EXCLUSIVE, copy) : 0;
}

static uint64_t pause_limit(const struct clone *clone)
{
    if (!clone->pass_is_whole)
        return SHORT_PAUSE;
    if (clone->request.consistent_pause)
        return clone->request.consistent_pause;
    return clone->passes ? CLONE_FILE_PAUSE : SHORT_PAUSE;
}

static int begin_copying(struct clone *clone, struct inode *source)
{
    quiescence_add(&clone->quiescence, source);
    return task_next(&clone->task, S_ISREG(inode_mode(source)) ? copy_data : set_attributes);
}

/* What has been stored to mappings is written back first, since that write would have to wait. */
static int quiesce(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode source;

    TRY(get_pair(clone, txn, &source, NULL));
    if (!clone->quiescence.owner)
        quiescence_begin(&clone->quiescence, txn, pause_limit(clone));
    if (!S_ISREG(inode_mode(&source)) || !clone->pass_is_whole ||
        !clone->request.events->pause_mappings(clone->request.context, source.ino))
        return begin_copying(clone, &source);
    clone->mappings_paused = true;
    if (!clone->quiescence.enforced)
        quiescence_expired(&clone->quiescence);
    return task_after_call(task, add_source);
}

static int add_source(struct task *task, struct txn *txn)
{
    struct inode source;

    TRY(get_pair(clone_of(task), txn, &source, NULL));
    return begin_copying(clone_of(task), &source);
}

int fs_clones_admit_mapping(struct txn *txn, uint64_t ino)
{
    return quiescences_admit(txn, ino);
}

/* ---- One inode */

static int begin_inode(struct clone *clone, struct fs_ref source, struct fs_ref copy)
{
    clone->pair = (struct pair){source, copy};
    clone->next_block = clone->passes = 0;
    clone->pass_is_whole = true;
    if (!is_consistent_tree(clone))
        clone->overruled = 0;
    return task_next(&clone->task, quiesce);
}

static int end_inode(struct clone *clone)
{
    if (!is_consistent_tree(clone))
        release_writers(clone);
    *clone->name = '\0';
    return task_next(&clone->task, copy_entry);
}

static int set_times(struct txn *txn, struct fs_ref ref, struct timespec atime,
                     struct timespec mtime)
{
    struct fs_change change = {FS_SET_ATIME | FS_SET_MTIME, .atime = atime, .mtime = mtime};
    struct fs_attr attr;

    return fs_setattr(txn, ref, &change, &attr);
}

static int finish_file(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode source;
    struct fs_attr attr;

    TRY(get_pair(clone, txn, &source, NULL));
    inode_describe(&source, &attr);
    TRY(set_times(txn, clone->pair.copy, attr.st.st_atim, attr.st.st_mtim));
    clone->result->entries = 1;
    clone->result->bytes = get64(source.disk->size);
    report(clone, clone->pair.copy.ino, BULK_BYTES_CHANGED);
    release_writers(clone);
    return task_next(task, await_commit);
}

static int copy_data(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode source, copy;

    TRY(get_pair(clone, txn, &source, &copy));
    TRY(inode_refuse(&copy, PROTECTING_FLAGS));
    if (get64(source.disk->size) > clone->request.caller->process.largest_file)
        return -EFBIG;
    TRY(clone_data_step(&source, &copy, &clone->next_block));
    if (!clone->pass_is_whole)
        return begin_pass(clone);
    return task_next(task, is_tree(clone) ? set_attributes : finish_file);
}

/* The copy may have inherited ACLs, and an earlier pass may have left attributes. */
static int set_attributes(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode source, copy;
    struct fs_attr attr;

    TRY(get_pair(clone, txn, &source, &copy));
    TRY(copier_clear_xattrs(&copy));
    inode_describe(&source, &attr);

    struct fs_change change = copier_attributes(clone->request.caller, &attr.st, clone->group);
    TRY(fs_setattr(txn, clone->pair.copy, &change, &attr));
    clone->next_xattr = 0;
    return task_next(task, copy_xattrs);
}

static int enter(struct clone *clone, const struct inode *source)
{
    if (clone->depth == CLONE_MAX_DEPTH)
        return -E2BIG;
    clone->levels =
        xgrow(clone->levels, clone->depth, &clone->level_capacity, sizeof(*clone->levels));

    struct level *level = &clone->levels[clone->depth++];
    *level = (struct level){
        .pair = clone->pair,
        .horizon = get64(source->disk->directory.next_cookie),
        .atime = inode_time(source, TIME_ACCESS),
        .mtime = inode_time(source, TIME_MODIFY),
        .may_have_moved =
            (clone->depth > 1 && level[-1].may_have_moved) ||
            !time_is_before(inode_time(source, TIME_CHANGE), clone->request.caller->mounts_checked),
    };
    memcpy(level->name, clone->name, sizeof(level->name));
    return 0;
}

static int remember_links(struct clone *clone)
{
    uint64_t ino = clone->pair.source.ino;
    struct linked *linked = hash_find(&clone->linked, ino, struct linked, by_source);

    if (!linked && clone->linked.count == CLONE_MAX_LINKED)
        return -E2BIG;
    if (!linked) {
        linked = xalloc(sizeof(*linked));
        hash_insert(&clone->linked, &linked->by_source, ino);
    }
    linked->pair = clone->pair;
    return 0;
}

static int copy_xattrs(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode source, copy;

    TRY(get_pair(clone, txn, &source, &copy));
    TRY(copier_copy_xattrs(clone->request.caller, &source, &copy, &clone->next_xattr));
    if (S_ISDIR(inode_mode(&source)))
        TRY(enter(clone, &source));
    else if (get32(source.disk->nlink) > 1)
        TRY(remember_links(clone));
    if (S_ISREG(inode_mode(&source)))
        clone->result->bytes += get64(source.disk->size);
    clone->result->entries++;
    return end_inode(clone);
}

/* ---- A tree */

static struct level *level_of(const struct clone *clone)
{
    return &clone->levels[clone->depth - 1];
}

/* The source has been deleted under the clone. */
static int drop_copy(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct fs_name name = {level_of(clone)->pair.copy, clone->name};
    uint64_t orphan;
    int err = fs_unlink(txn, name, &orphan);

    TRY(err == -EISDIR ? fs_rmdir(txn, name, &orphan) : err);
    return end_inode(clone);
}

static int describe_copy(struct clone *clone, struct txn *txn, const struct fs_attr *source,
                         struct fs_new *new)
{
    struct fs_change change = copier_attributes(clone->request.caller, &source->st, clone->group);

    *new = (struct fs_new){
        .mode = (source->st.st_mode & S_IFMT) | (change.mode & ACCESSPERMS),
        .uid = change.uid,
        .gid = change.gid,
        .device = source->st.st_rdev,
    };
    return copier_check_source(txn, clone->request.caller, source);
}

static int copy_child(struct clone *clone, struct inode *directory, const struct dir_entry *entry)
{
    struct txn *txn = directory->tree.txn;
    struct fs_name name = {level_of(clone)->pair.copy, clone->name};
    char target[MAX_TARGET_BYTES + 1];
    struct fs_attr attr, made;
    struct inode child;
    struct fs_new new;

    inode_describe(directory, &attr);
    TRY(copier_check_search(txn, clone->request.caller, &attr, 0));
    if (level_of(clone)->may_have_moved)
        TRY(access_check_name(&clone->request.caller->process, clone->name));
    TRY(directory_child(directory, entry, LOCK_SHARED, &child));
    group_read_ahead(txn, inode_group(child.ino));
    inode_describe(&child, &attr);

    const struct linked *linked = hash_find(&clone->linked, child.ino, struct linked, by_source);
    if (linked && linked->pair.source.generation == attr.generation) {
        TRY(fs_link(txn, linked->pair.copy, name, &made));
        level_of(clone)->entry = *entry;
        clone->result->entries++;
        return OP_MORE;
    }
    TRY(describe_copy(clone, txn, &attr, &new));
    if (S_ISLNK(attr.st.st_mode)) {
        TRY(blob_read(&child.tree, make_key(KEY_INLINE, 0), 0, target, attr.st.st_size));
        target[attr.st.st_size] = '\0';
        new.target = target;
    }
    TRY(fs_create(txn, name, &new, &made));
    level_of(clone)->entry = *entry;
    return begin_inode(clone, attr_ref(&attr), attr_ref(&made));
}

static int leave(struct clone *clone, struct txn *txn)
{
    const struct level *level = level_of(clone);

    *clone->name = '\0';
    TRY(set_times(txn, level->pair.copy, level->atime, level->mtime));
    if (--clone->depth)
        return OP_MORE;
    release_writers(clone);
    return task_next(&clone->task, give_name);
}

static int copy_entry(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode directory;

    TRY(check_quiescence(clone));

    struct dir_entry entry = level_of(clone)->entry;
    int result = confirm(txn, level_of(clone)->pair.source);
    if (!result)
        result = directory_get(txn, level_of(clone)->pair.source, LOCK_SHARED, &directory);
    if (!result)
        result = directory_next(&directory, &entry, clone->name);
    if (result == -ENOENT || result == -ESTALE || entry.cookie >= level_of(clone)->horizon)
        return leave(clone, txn);
    TRY(result);
    return copy_child(clone, &directory, &entry);
}

static int begin_tree(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct fs_attr source, made;
    struct fs_new new;

    *clone->name = '\0';
    TRY(copier_check_name(txn, clone->request.caller, clone->request.name, &clone->group));
    clone->result->at_source = true;
    TRY(fs_find_inode(txn, clone->request.source, &source));
    if (!S_ISDIR(source.st.st_mode))
        return -ENOTDIR;
    TRY(describe_copy(clone, txn, &source, &new));
    clone->result->at_source = false;
    TRY(fs_create_unnamed(txn, clone->request.name.dir, &new, &made));
    clone->result->at_source = true;
    clone->top = attr_ref(&made);
    orphan_use_begin(clone->fs, &clone->top_use, clone->top.ino);
    clone->result->entries = clone->result->bytes = 0;
    return begin_inode(clone, attr_ref(&source), clone->top);
}

static int await_commit(struct task *task, struct txn *txn)
{
    return fs_commit(txn, &clone_of(task)->sequence);
}

static int give_name(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct fs_attr attr;

    clone->result->at_source = false;
    TRY(copier_check_name(txn, clone->request.caller, clone->request.name, &clone->group));
    TRY(fs_link_unnamed(txn, clone->top, clone->request.name, &attr));
    clone->result->named = true;
    report(clone, clone->request.name.dir.ino, BULK_NAMES_CHANGED);
    return task_next(task, await_commit);
}

/* ---- Starting and ending */

/* The caller is trusted with any content for a file of its own that has no name or privilege. */
static int begin_file(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);
    struct inode source, copy;

    TRY(confirm(txn, clone->request.source));
    TRY(confirm(txn, clone->request.file));
    TRY(inode_get_file(txn, clone->request.source, LOCK_SHARED, &source));
    TRY(inode_get_file(txn, clone->request.file, LOCK_EXCLUSIVE, &copy));
    if (source.ino == copy.ino || get32(copy.disk->nlink) ||
        inode_mode(&copy) & (S_ISUID | S_ISGID) ||
        get32(copy.disk->uid) != clone->request.caller->process.uid)
        return -EINVAL;
    TRY(xattr_drop_capability(&copy));
    return begin_inode(clone, clone->request.source, clone->request.file);
}

static int await_feature(struct task *task, struct txn *txn)
{
    struct clone *clone = clone_of(task);

    TRY(feature_await_agreement(txn, FEATURE_REFLINK, &clone->table_read));
    return task_next(task, is_tree(clone) ? begin_tree : begin_file);
}

static void note_path(const struct clone *clone)
{
    char *path = clone->result->path;
    size_t length = 0;

    for (size_t i = 1; i <= clone->depth && length < PATH_MAX; i++) {
        const char *name = i < clone->depth ? clone->levels[i].name : clone->name;
        length +=
            snprintf(path + length, PATH_MAX - length, "%s%s", i > 1 && *name ? "/" : "", name);
    }
}

static void ended(struct task *task, int err)
{
    struct clone *clone = clone_of(task);
    struct clone_request request = clone->request;

    if (err)
        note_path(clone);
    release_writers(clone);
    forget_tree(clone);
    task_destroy(task);
    free(clone->levels);
    free(clone);
    request.events->ended(request.context, err);
}

struct clone *fs_clone(struct fs *fs, const struct clone_request *request,
                       struct clone_result *result)
{
    struct clone *clone = xalloc(sizeof(*clone));

    *result = (struct clone_result){0};
    clone->fs = fs;
    clone->request = *request;
    clone->result = result;
    clone->quiescence.expired = quiescence_expired;
    task_init(&clone->task, fs_store(fs), IO_METADATA, 0, ended);
    clone->task.op.unprivileged = request->caller->process.uid != 0;
    task_start(&clone->task, await_feature);
    return clone;
}

void fs_clone_resume(struct clone *clone)
{
    task_resume(&clone->task, 0);
}

void fs_clone_cancel(struct clone *clone)
{
    if (op_under_way(&clone->task.op))
        op_cancel(&clone->task.op);
    else
        ended(&clone->task, -EINTR); /* the store had stopped before it began */
}
