/* stat() and setattr. They are here because a file's size depends on its dirty pages. */
#include "fs/file/attr.h"

#include <sys/sysmacros.h>

#include "fs/direct.h"
#include "fs/file/overwriters.h"
#include "fs/file/page.h"
#include "fs/file/resize.h"
#include "fs/inode/acl.h"
#include "fs/inode/xattr.h"
#include "fs/quota/charge.h"

#define STAT_BLOCK_BYTES 512

/* Large enough that programs which go by st_blksize make few requests. */
#define PREFERRED_IO (128 * KIB)

static bool has_inline_data(const struct inode *inode)
{
    const struct node *root = record_node(inode->disk);
    unsigned index = node_rank(root, make_key(KEY_INLINE, 0));

    return !node_level(root) && index < node_count(root) &&
           key_type(node_key(root, index)) == KEY_INLINE;
}

/* Writes under the shared lock set no times, and may have happened at any time up to now. */
static void describe_direct_writers(const struct inode *inode, struct fs_attr *attr)
{
    bool elsewhere = is_overwritten_elsewhere(inode->fs, inode->ino);

    attr->has_direct_writer = has_direct_writer_elsewhere(inode->fs, inode->ino);
    attr->fleeting = elsewhere || fs_owes_times(inode->fs, inode->ino);
    if ((elsewhere && inode_times_agree(inode)) || (attr->fleeting && inode_is_untimed(inode)))
        attr->st.st_mtim = attr->st.st_ctim = clock_wall(inode->fs->config.clock);
}

void inode_describe(const struct inode *inode, struct fs_attr *attr)
{
    const struct disk_inode *disk = inode->disk;
    const struct record *record = inode->tree.root;
    mode_t mode = inode_mode(inode);
    const struct file *file = S_ISREG(mode) ? file_find(inode->fs, inode->ino) : NULL;
    uint64_t blocks = get64(disk->blocks) + (file ? file->hole_pages : 0);

    *attr = (struct fs_attr){
        .st =
            {
                .st_ino = inode->ino,
                .st_mode = mode,
                .st_nlink = get32(disk->nlink),
                .st_uid = get32(disk->uid),
                .st_gid = get32(disk->gid),
                .st_size = (off_t)(file && file->dirty_count ? file->size : get64(disk->size)),
                .st_blksize = PREFERRED_IO,
                .st_blocks = (blkcnt_t)(blocks * (BLOCK_BYTES / STAT_BLOCK_BYTES)),
                .st_atim = inode_time(inode, TIME_ACCESS),
                .st_mtim = inode_time(inode, TIME_MODIFY),
                .st_ctim = inode_time(inode, TIME_CHANGE),
            },
        .birth = inode_time(inode, TIME_BIRTH),
        .flags = get32(disk->flags) & USER_FLAGS,
        .project = get32(disk->project),
        .generation = get32(disk->generation),
        .group_generation = record->seed,
        .contended = sublock_contended(record_lock(record), record->sublock),
    };
    if (S_ISREG(mode))
        describe_direct_writers(inode, attr);
    if (S_ISDIR(mode))
        attr->st.st_size = (off_t)MAX(blocks * BLOCK_BYTES, record->size);
    else if (S_ISCHR(mode) || S_ISBLK(mode))
        attr->st.st_rdev = makedev(get32(disk->device.major), get32(disk->device.minor));
    else if (S_ISREG(mode) && !blocks && has_inline_data(inode))
        attr->st.st_blocks = 1; /* with none, tar would take it for one hole */
}

int fs_getattr(struct txn *txn, struct fs_ref ref, struct fs_attr *attr)
{
    struct inode inode;

    TRY(inode_get(txn, ref, LOCK_SHARED, &inode));
    inode_describe(&inode, attr);
    return 0;
}

static int set_time(struct inode *inode, enum inode_time which, struct timespec time)
{
    if (time.tv_nsec == UTIME_NOW)
        return inode_touch(inode, 1U << which);
    if (time.tv_nsec < 0 || (uint64_t)time.tv_nsec >= SECOND)
        return -EINVAL;
    inode_set_time(inode, which, time);
    return 0;
}

/* An append-only inode may be touched, and loses its set-id bits as it is written. */
static int check_flags(const struct inode *inode, const struct fs_change *change)
{
    bool only_touches = !(change->fields & ~(FS_SET_ATIME | FS_SET_MTIME | FS_KILL_SETID)) &&
                        (!(change->fields & FS_SET_ATIME) || change->atime.tv_nsec == UTIME_NOW) &&
                        (!(change->fields & FS_SET_MTIME) || change->mtime.tv_nsec == UTIME_NOW);

    return inode_refuse(inode, only_touches ? INODE_IMMUTABLE : PROTECTING_FLAGS);
}

static int change_owners(struct inode *inode, const struct fs_change *change)
{
    struct disk_inode before = *inode->disk;

    if (change->fields & FS_SET_UID)
        inode->disk->uid = to_le32(change->uid);
    if (change->fields & FS_SET_GID)
        inode->disk->gid = to_le32(change->gid);
    return quota_transfer(inode->tree.txn, &before, inode->disk, WITHIN_LIMITS);
}

static int change_all_but_size(struct inode *inode, const struct fs_change *change)
{
    unsigned fields = change->fields;

    TRY(inode_touch(inode, fields & FS_SET_SIZE ? TOUCH_CONTENT : TOUCH_CHANGE));
    if (fields & FS_KILL_SETID)
        inode_kill_setid(inode, change->caller);
    if (fields & FS_SET_MODE) {
        inode->disk->mode = to_le32((inode_mode(inode) & S_IFMT) | (change->mode & ALLPERMS));
        TRY(acl_follow_mode(inode));
    }
    if (fields & (FS_SET_UID | FS_SET_GID))
        TRY(change_owners(inode, change));
    if (fields & (FS_SET_UID | FS_SET_GID | FS_SET_SIZE | FS_KILL_SETID))
        TRY(xattr_drop_capability(inode));
    if (fields & FS_SET_ATIME)
        TRY(set_time(inode, TIME_ACCESS, change->atime));
    if (fields & FS_SET_MTIME)
        TRY(set_time(inode, TIME_MODIFY, change->mtime));
    return 0;
}

int fs_setattr(struct txn *txn, struct fs_ref ref, struct fs_change *change, struct fs_attr *attr)
{
    bool resizes = change->fields & FS_SET_SIZE;
    struct inode inode;

    TRY((resizes ? inode_get_file : inode_get)(txn, ref, LOCK_EXCLUSIVE, &inode));
    if (!change->applied)
        TRY(check_flags(&inode, change));
    if (resizes)
        TRY(file_finish_truncate(&inode));
    if (!change->applied) {
        TRY(change_all_but_size(&inode, change));
        if (resizes)
            TRY(file_resize(&inode, change->size));
        change->applied = true;
        if (resizes && inode_has_flag(&inode, INODE_TRUNCATING))
            return OP_MORE;
    }
    inode_describe(&inode, attr);
    return 0;
}
