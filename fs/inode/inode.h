/* An inode within one transaction. */
#pragma once

#include "alloc/group.h"
#include "fs/fileattr.h"
#include "fs/state.h"

struct inode {
    struct tree tree; /* its root is the inode's record */
    struct fs *fs;
    struct disk_inode *disk;
    uint64_t ino;
};

void inodes_init(struct fs *fs);

/* An exclusive lock also waits until the file has no direct I/O in flight. */
int inode_read(struct txn *txn, uint64_t ino, enum lock_mode mode, enum evidence evidence,
               struct inode *inode);

/* Reads the inode that a caller refers to. An exclusive lock on a read-only mount is -EROFS. */
int inode_get(struct txn *txn, struct fs_ref ref, enum lock_mode mode, struct inode *inode);

/* Like inode_get, for a regular file: -EISDIR or -EINVAL for anything else. */
int inode_get_file(struct txn *txn, struct fs_ref ref, enum lock_mode mode, struct inode *inode);

/* How to lock a file that has been found in the directory, to read it. */
enum lock_mode inode_lookup_mode(const struct inode *directory, uint64_t ino);

/* For an inode whose lock is held, even if it is being demoted. It may have been evicted, and
 * nothing else of its group need be held, so the caller knows the group's generation. */
int inode_read_held(struct txn *txn, uint64_t ino, uint32_t group_generation, struct inode *inode);

/* For a record that is held already. */
void inode_wrap(struct txn *txn, struct record *record, struct inode *inode);

static inline mode_t inode_mode(const struct inode *inode)
{
    return get32(inode->disk->mode);
}

static inline bool inode_has_flag(const struct inode *inode, enum inode_flag flag)
{
    return get32(inode->disk->flags) & flag;
}

/* Refuses a change that one of these PROTECTING_FLAGS forbids. */
static inline int inode_refuse(const struct inode *inode, unsigned flags)
{
    return get32(inode->disk->flags) & flags ? -EPERM : 0;
}

static inline struct timespec inode_time(const struct inode *inode, enum inode_time which)
{
    return (struct timespec){(int64_t)get64(inode->disk->seconds[which]),
                             get32(inode->disk->nanoseconds[which])};
}

/* Whether the mtime equals the ctime (see fs/inode/direct_file.h). */
bool inode_times_agree(const struct inode *inode);

/* ---- Changing. The void functions need an earlier inode_touch or txn_modify. */

enum touch {
    TOUCH_CHANGE = 1 << TIME_CHANGE,
    TOUCH_CONTENT = TOUCH_CHANGE | 1 << TIME_MODIFY,
    TOUCH_ALL = (1 << INODE_TIMES) - 1,
};

/* Readies the inode for a change, and sets those times to now. */
int inode_touch(struct inode *inode, enum touch times);

/* Brings the access time up to date if the mount wants that. Comes last in its transaction. */
int inode_note_access(struct inode *inode);

/* The directory has got a new inode, and will want more from that group when it comes back. */
void inode_note_child(const struct inode *directory, const struct inode *child);

/* Charges the inode's quotas too. Outside write-back, blocks that do not fit are -EDQUOT. */
int inode_add_blocks(struct inode *inode, int64_t blocks);

/* quota_expect_blocks. It comes before dirtying any page whose write-back may change the count. */
int inode_expect_blocks(struct inode *inode, uint64_t blocks);

/* quota_allow_blocks. */
int inode_allow_blocks(struct inode *inode, uint64_t least, uint64_t wanted, uint64_t *allowed);

/* Tells the quotas that the inode has lost its last link (1), or has one again (-1). */
int inode_count_orphan(struct inode *inode, int change);

void inode_set_time(struct inode *inode, enum inode_time which, struct timespec time);
void inode_set_flag(struct inode *inode, enum inode_flag flag, bool value);
void inode_renew_generation(struct inode *inode);

/* Returns whether the mode had such a bit. */
bool inode_kill_setid(struct inode *inode, const struct fs_caller *caller);
