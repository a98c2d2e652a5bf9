#include "fs/inode/inode.h"

#include "alloc/freelog.h"
#include "alloc/window.h"
#include "fs/inode/direct_file.h"
#include "fs/inode/quiesce.h"
#include "fs/quota/charge.h"

/* For this long after changing an inode, a node that has lost it asks for it exclusively even
 * to read it: the lookup before the next create would otherwise cost a handover of its own. */
#define WRITER_MEMORY (250 * MILLISECOND)

enum {
    RELATIME_SECONDS = 24 * 60 * 60,
    RECENT_WRITES = 64,
};

struct recent_write {
    uint64_t ino, until;

    /* Of a directory, or 0: where its latest child went, and where this node has found a child
     * that another node made since this node last asked for the directory. */
    uint64_t child_group, found_group;
    uint64_t coming[2]; /* those groups, from when they are asked for until they are read */
};

void inodes_init(struct fs *fs)
{
    fs->recent_writes = xalloc(RECENT_WRITES * sizeof(*fs->recent_writes));
    list_init(&fs->quiescences);
}

static int count_blocks(struct inode *inode, int64_t blocks)
{
    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    add64(&inode->disk->blocks, blocks);
    return quota_charge(inode->tree.txn, inode->disk, (struct quota_usage){{blocks, 0}, 0});
}

/* No limit refuses a tree node, since removing a name or punching a hole can need one. */
static int allocate_node(struct tree *tree, uint64_t *block)
{
    struct inode *inode = container_of(tree, struct inode, tree);
    int err =
        S_ISDIR(inode_mode(inode)) ? group_take_dir_block(tree->txn, tree->root, block) : -ENOSPC;

    TRY(err == -ENOSPC ? window_take_block(tree->txn, block) : err);
    if (!txn_is_writeback(tree->txn))
        TRY(inode_expect_blocks(inode, 1));
    return count_blocks(inode, 1);
}

static int release_node(struct tree *tree, uint64_t block)
{
    struct inode *inode = container_of(tree, struct inode, tree);
    int err =
        S_ISDIR(inode_mode(inode)) ? group_free_dir_block(tree->txn, tree->root, block) : -ENOENT;

    TRY(err == -ENOENT ? space_free(tree->txn, (struct run){block, 1}) : err);
    return count_blocks(inode, -1);
}

void inode_wrap(struct txn *txn, struct record *record, struct inode *inode)
{
    static const struct tree_ops ops = {allocate_node, release_node};

    *inode = (struct inode){
        .tree = {txn, record, &ops},
        .fs = fs_of(txn),
        .disk = record_data(record),
        .ino = record_owner(record),
    };
}

static struct recent_write *recent_write(struct fs *fs, uint64_t ino)
{
    return &fs->recent_writes[(ino ^ inode_group(ino)) % RECENT_WRITES];
}

static bool was_written_lately(struct txn *txn, uint64_t ino)
{
    const struct recent_write *recent = recent_write(fs_of(txn), ino);

    return recent->ino == ino && clock_now(txn->store->clock) < recent->until;
}

static bool expects_to_write(struct txn *txn, uint64_t ino)
{
    if (recent_write(fs_of(txn), ino)->ino != ino || txn_is_writeback(txn))
        return false;
    const struct lock *lock = lock_of(txn, LOCK_GROUP, inode_group(ino));
    return !lock_set_has(lock_usable(lock, LOCK_SHARED), inode_index(ino)) &&
           was_written_lately(txn, ino);
}

/* Where nodes take turns at a directory, a node mostly goes on to replace or remove a file that it
 * looks up. If another node takes the file back, that guess was wrong and is not repeated. */
enum lock_mode inode_lookup_mode(const struct inode *directory, uint64_t ino)
{
    const struct record *record = directory->tree.root;
    struct txn *txn = directory->tree.txn;

    if (!sublock_contended(record_lock(record), record->sublock) ||
        !was_written_lately(txn, directory->ino))
        return LOCK_SHARED;

    struct recent_write *recent = recent_write(directory->fs, directory->ino);
    const struct lock *lock = lock_of(txn, LOCK_GROUP, inode_group(ino));
    if (inode_group(ino) != recent->child_group && lock_contended(lock))
        recent->found_group = inode_group(ino);
    return lock_set_has(lock_usable(lock, LOCK_SHARED), inode_index(ino)) ||
                   sublock_contended(lock, inode_index(ino))
               ? LOCK_SHARED
               : LOCK_EXCLUSIVE;
}

/* Asks, along with a directory, for the groups that the last turn at it needed. Whoever has looked
 * at this node's children has taken their group's header too. */
static void ask_for_groups(struct txn *txn, struct recent_write *recent)
{
    recent->coming[0] = recent->child_group;
    if (recent->found_group)
        recent->coming[1] = recent->found_group;
    recent->found_group = 0;
    for (size_t i = 0; i < ARRAY_SIZE(recent->coming); i++)
        if (recent->coming[i])
            lock_prefetch(lock_of(txn, LOCK_GROUP, recent->coming[i]), 0, LOCK_EXCLUSIVE);
}

/* The directory has come, and the groups' headers are read at the same time as it is. */
static void read_groups(struct txn *txn, struct recent_write *recent)
{
    for (size_t i = 0; i < ARRAY_SIZE(recent->coming); i++) {
        if (recent->coming[i])
            group_prefetch(txn, recent->coming[i]);
        recent->coming[i] = 0;
    }
}

int inode_read(struct txn *txn, uint64_t ino, enum lock_mode mode, enum evidence evidence,
               struct inode *inode)
{
    struct recent_write *recent = recent_write(fs_of(txn), ino);
    bool changes = mode == LOCK_EXCLUSIVE;
    struct record *record;

    if (expects_to_write(txn, ino)) {
        ask_for_groups(txn, recent);
        mode = LOCK_EXCLUSIVE;
    } else if (recent->ino == ino) {
        read_groups(txn, recent);
    }
    TRY(group_read_inode(txn, ino, mode, evidence, &record));
    inode_wrap(txn, record, inode);
    if (!changes)
        return 0;
    TRY(quiescences_admit(txn, ino));
    return direct_file_exclude(txn, ino);
}

int inode_read_held(struct txn *txn, uint64_t ino, uint32_t group_generation, struct inode *inode)
{
    struct record_id id = inode_id(&txn->store->geometry, ino, group_generation);
    struct lock *lock = lock_of(txn, LOCK_GROUP, inode_group(ino));
    struct record *record;

    TRY(txn_read(txn, lock, inode_index(ino), &id, NULL, &record));
    inode_wrap(txn, record, inode);
    return 0;
}

int inode_get(struct txn *txn, struct fs_ref ref, enum lock_mode mode, struct inode *inode)
{
    const struct fs *fs = fs_of(txn);

    if (mode == LOCK_EXCLUSIVE && fs_is_read_only(fs))
        return -EROFS;
    if (mode == LOCK_EXCLUSIVE) /* before the lock, which would disturb other nodes' readers */
        TRY(txn_admit_change(txn));
    bool is_root = ref.ino == get64(fs->config.super.root);
    TRY(inode_read(txn, ref.ino, mode, is_root ? KNOWN_TO_EXIST : MAY_BE_GONE, inode));
    return !ref.generation || ref.generation == get32(inode->disk->generation) ? 0 : -ESTALE;
}

int inode_get_file(struct txn *txn, struct fs_ref ref, enum lock_mode mode, struct inode *inode)
{
    TRY(inode_get(txn, ref, mode, inode));
    return S_ISREG(inode_mode(inode)) ? 0 : S_ISDIR(inode_mode(inode)) ? -EISDIR : -EINVAL;
}

void inode_set_time(struct inode *inode, enum inode_time which, struct timespec time)
{
    inode->disk->seconds[which] = to_le64(time.tv_sec);
    inode->disk->nanoseconds[which] = to_le32(time.tv_nsec);
}

bool inode_times_agree(const struct inode *inode)
{
    struct timespec mtime = inode_time(inode, TIME_MODIFY), ctime = inode_time(inode, TIME_CHANGE);

    return mtime.tv_sec == ctime.tv_sec && mtime.tv_nsec == ctime.tv_nsec;
}

/* A change of the ctime alone would hide overwrites that have set no time yet. */
static bool may_lack_mtime(const struct inode *inode)
{
    return S_ISREG(inode_mode(inode)) && inode_times_agree(inode) &&
           (is_overwritten_elsewhere(inode->fs, inode->ino) ||
            direct_file_owes_times(direct_file_find(inode->fs, inode->ino)));
}

int inode_touch(struct inode *inode, enum touch times)
{
    struct clock *clock = inode->fs->config.clock;
    struct timespec now = clock_wall(clock);

    TRY(txn_modify(inode->tree.txn, inode->tree.root));
    if (times == TOUCH_CHANGE && may_lack_mtime(inode))
        times = TOUCH_CONTENT;
    for (unsigned which = 0; which < INODE_TIMES; which++)
        if (times & 1U << which)
            inode_set_time(inode, which, now);

    struct recent_write *recent = recent_write(inode->fs, inode->ino);
    if (recent->ino != inode->ino)
        *recent = (struct recent_write){.ino = inode->ino};
    recent->until = clock_now(clock) + WRITER_MEMORY;
    return 0;
}

void inode_note_child(const struct inode *directory, const struct inode *child)
{
    struct recent_write *recent = recent_write(directory->fs, directory->ino);

    if (recent->ino == directory->ino)
        recent->child_group = inode_group(child->ino);
}

/* As relatime has it. A time that lies in the future, by another node's clock or by design,
 * does not count, or every read would write. */
static bool access_time_is_stale(const struct inode *inode, struct timespec now)
{
    struct timespec accessed = inode_time(inode, TIME_ACCESS);

    for (enum inode_time which = TIME_MODIFY; which <= TIME_CHANGE; which++)
        if (!time_is_before(inode_time(inode, which), accessed) &&
            time_is_before(inode_time(inode, which), now))
            return true;
    return accessed.tv_sec <= now.tv_sec - RELATIME_SECONDS;
}

/* An access time is not worth making readers on several nodes take turns at the lock. One other
 * holder may be a writer, but two are readers. The record's `user` byte keeps the decision for the
 * day, or the nodes would never settle. The next day the time is updated, so that a file in use
 * does not look abandoned. */
static bool waive_access_time(struct record *record, struct timespec now)
{
    const struct lock *lock = record_lock(record);
    uint8_t *waived_on = &record->user;
    uint8_t today = (uint64_t)now.tv_sec / RELATIME_SECONDS % UINT8_MAX + 1;

    if (lock_set_has(lock_usable(lock, LOCK_EXCLUSIVE), record->sublock))
        return false;
    if (lock_contended(lock) || (!*waived_on && lock_other_holders(lock, record->sublock) > 1))
        *waived_on = today;
    return *waived_on == today;
}

int inode_note_access(struct inode *inode)
{
    const struct fs *fs = inode->fs;
    struct record *record = inode->tree.root;
    struct lock *lock = record_lock(record);
    struct txn *txn = inode->tree.txn;

    if (!fs->config.relatime || fs_is_read_only(fs) || txn->store->holds_changes ||
        inode_has_flag(inode, INODE_NOATIME) ||
        (fs->options.nodiratime && S_ISDIR(inode_mode(inode))))
        return 0;
    struct timespec now = clock_wall(fs->config.clock);
    if (!fs->options.strictatime &&
        (!access_time_is_stale(inode, now) || waive_access_time(record, now)))
        return 0;
    TRY(txn_lock(txn, lock, record->sublock, LOCK_EXCLUSIVE, NULL));
    txn_set_kind(txn, txn->bytes ? TXN_ORDINARY : TXN_PASSIVE);
    TRY(txn_modify(txn, record));
    inode_set_time(inode, TIME_ACCESS, now);
    return 0;
}

int inode_add_blocks(struct inode *inode, int64_t blocks)
{
    if (blocks > 0 && !txn_is_writeback(inode->tree.txn))
        TRY(quota_require_blocks(inode->tree.txn, inode->disk, blocks));
    return count_blocks(inode, blocks);
}

int inode_expect_blocks(struct inode *inode, uint64_t blocks)
{
    return quota_expect_blocks(inode->tree.txn, inode->disk, blocks);
}

int inode_allow_blocks(struct inode *inode, uint64_t least, uint64_t wanted, uint64_t *allowed)
{
    return quota_allow_blocks(inode->tree.txn, inode->disk, least, wanted, allowed);
}

int inode_count_orphan(struct inode *inode, int change)
{
    return quota_charge(inode->tree.txn, inode->disk, (struct quota_usage){.orphans = change});
}

void inode_set_flag(struct inode *inode, enum inode_flag flag, bool value)
{
    inode->disk->flags = to_le32((get32(inode->disk->flags) & ~flag) | (value ? flag : 0));
}

void inode_renew_generation(struct inode *inode)
{
    inode->disk->generation = to_le32(clock_random(inode->fs->config.clock) % UINT32_MAX + 1);
}

bool inode_kill_setid(struct inode *inode, const struct fs_caller *caller)
{
    mode_t mode = inode_mode(inode);
    mode_t doomed = mode & (S_ISUID | S_ISGID);

    if (!doomed || S_ISDIR(mode) || (caller && caller->keeps_setid && caller->keeps_setid(caller)))
        return false;
    if ((mode & (S_ISGID | S_IXGRP)) == S_ISGID &&
        (!caller || caller->in_group(caller, get32(inode->disk->uid), get32(inode->disk->gid))))
        doomed &= ~S_ISGID;
    inode->disk->mode = to_le32(mode & ~doomed);
    return doomed != 0;
}

int fs_note_access(struct txn *txn, struct fs_ref ref)
{
    struct inode inode;

    TRY(inode_get(txn, ref, LOCK_SHARED, &inode));
    return inode_note_access(&inode);
}
