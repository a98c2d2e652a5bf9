/* A mounted volume, as its front end (the FUSE daemon, or a test) sees it.
 *
 * Each call that takes a `txn` belongs in an operation's `run` (store/op.h), which passes any
 * nonzero result on. Calls that only read may be combined freely with one that changes
 * something, if that one comes last. Permissions are the front end's to check.
 *
 * What a call reports about an inode stays true until `invalidate` is called for it, but for
 * this node's own changes.
 */
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "device/device.h"
#include "fence/fence.h"
#include "format/format.h"
#include "store/op.h"

struct fs;

/* ---- Mounting */

/* For how long `in_use` may go on returning true for an inode that no program has open. */
#define FS_USE_LINGERS (5 * SECOND)

/* A request to stop answering from copies of some inodes of one group. */
struct fs_invalidation {
    uint64_t group;         /* inode_number(group, sublock) names each */
    struct lock_set inodes; /* sub-lock 0 is never among them */

    void (*done)(struct fs *fs, struct fs_invalidation *invalidation); /* for fs_invalidated */
};

struct fs_events {
    void (*mounted)(void *context);
    void (*unmounted)(void *context); /* everything is on disk and the slot is free */

    /* The mount or unmount failed, or the volume has had to stop; the cause has been logged.
     * Every operation ends with -EIO from now on, and nothing more is written. */
    void (*failed)(void *context, int err);

    /* Another node is about to change these inodes, or a failed write has. The front end calls
     * fs_invalidated, at once or later, but must not wait for an operation that is blocked on a
     * lock. */
    void (*invalidate)(void *context, struct fs_invalidation *invalidation);

    /* Whether the inode must outlive its last name. After a yes, the front end calls fs_unused
     * once that has changed. */
    bool (*in_use)(void *context, uint64_t ino);

    /* Optional. The mount is about to fail, or to park unasked, and its lease is over. Operations
     * and file lock requests are still intact, but only leaseless operations run from now on. */
    void (*stopping)(void *context);

    /* Optional. Polled after `stopping`, for a limited time, while the front end needs to read the
     * inodes that this node holds. */
    bool (*may_park)(void *context);

    /* Needed only with a `grace`, or for fs_park. See fs/park.h. */
    void (*parked)(void *context);

    /* Optional, as a pair. Changes are about to be held for a freeze, so the front end submits
     * those that it has kept back. `may_freeze` is then polled, for a limited time, until they are
     * made. */
    void (*freezing)(void *context);
    bool (*may_freeze)(void *context);
};

/* An earlier mount of this front end, which has parked or failed. See fs/park.h. */
struct fs_predecessor {
    uint64_t incarnation; /* 0: there is none */

    /* Both arrays last until the mount has reported its outcome. */
    const struct fs_held_lock *locks;
    size_t lock_count;
    const uint64_t *inodes; /* that may be in use; `in_use` is asked about each */
    size_t inode_count;
};

struct fs_config {
    struct clock *clock;
    struct device *device;
    struct fence *fence;
    struct transport *transport;
    struct disk_super super; /* has passed super_read */
    const char *host, *cluster;

    bool read_only, relatime;
    bool is_copy; /* of another disk, so the mounts that its slots show cannot reach it */
    uint64_t commit_interval; /* nanoseconds */
    uint64_t cache_bytes;     /* at least FS_MIN_CACHE_BYTES */
    unsigned mechanisms;      /* alloc/policy.h */
    unsigned unit_blocks;     /* the allocation unit of fs/file/sparse.h; 0 for the default */
    unsigned protocol;        /* the newest lock protocol to speak; 0 for DLM_PROTOCOL_NEWEST */

    /* For how long other nodes keep this mount's file locks after it has parked, in nanoseconds. A
     * mount with 0 parks only for fs_park. */
    uint64_t grace;
    struct fs_predecessor predecessor;

    /* After how long this mount evicts a member whose heartbeat does not reach the disk, while its
     * own does. 0 for FS_DEFAULT_STALL_TIMEOUT. */
    uint64_t stall_timeout;

    const struct fs_events *events;
    void *context;
};

#define FS_MIN_CACHE_BYTES (16 * MIB)
#define FS_DEFAULT_STALL_TIMEOUT (20 * SECOND)

/* Joins the cluster, recovers what crashed mounts left, and takes a slot. */
struct fs *fs_mount(const struct fs_config *config);

/* Has a mount that is under way fail with -EINTR, without leaving anything to be recovered. One
 * that has taken its slot succeeds all the same. */
void fs_interrupt_mount(struct fs *fs);

/* Call this once no operation is under way and no inode is in use. If the cluster does not answer,
 * the unmount still ends, and leaves the slot for another mount to clean up. */
void fs_unmount(struct fs *fs);

/* May be called at any time; before `unmounted`, it is a crash. The caller closes the fence and the
 * device first, and the transport afterwards. Unfinished operations end with -EIO. */
void fs_destroy(struct fs *fs);

void fs_invalidated(struct fs *fs, struct fs_invalidation *invalidation);
void fs_unused(struct fs *fs, uint64_t ino);

/* Returns true if the operation is still under way, and false if its `done` has been called.
 * Not from within a `run`. */
bool fs_submit(struct fs *fs, struct op *op);

/* Ends an operation that is under way with -EINTR, as if its next run had failed. */
void fs_cancel(struct op *op);

/* When the lease ends. Other nodes may take this node's locks DLM_CACHE_GRACE after that. */
uint64_t fs_lease_end(struct fs *fs);

struct dlm *fs_dlm(struct fs *fs); /* for dlm/filelock.h and statistics */

struct fs_stats {
    unsigned slot;
    uint64_t metadata_bytes, data_bytes, dirty_data_bytes; /* in the cache */
    uint64_t records, cache_hits, cache_misses, evictions;
    uint64_t commits, checkpoints, retries;
    uint64_t damage;    /* reports of a damaged record */
    uint64_t shortages; /* calls that have been refused for lack of space */
};

struct fs_stats fs_stats(const struct fs *fs);

/* ---- Inodes */

/* A call on an inode that has been freed fails with -ESTALE, even if its number is in use
 * again. Generation 0 matches any. */
struct fs_ref {
    uint64_t ino;
    uint32_t generation;
};

struct fs_ref fs_root(const struct fs *fs);

struct fs_attr {
    struct stat st;
    struct timespec birth;
    uint32_t flags, project; /* fs/fileattr.h */
    uint32_t generation;
    uint32_t group_generation; /* for fs/merge.h */
    bool contended;            /* another node has lately taken it from this one */
    bool fleeting;             /* its times may change with no call of `invalidate` */
    bool has_direct_writer;    /* on another node, which caching its data would hold up */
};

int fs_getattr(struct txn *txn, struct fs_ref ref, struct fs_attr *attr);

/* The process whose write or chown clears set-id bits. Except on directories, that clears
 * set-user-ID, and also set-group-ID if the group may execute or the caller is not in the group. A
 * NULL caller is in every group. The callbacks are used only for an inode that has such a bit. */
struct fs_caller {
    bool (*in_group)(const struct fs_caller *caller, uid_t owner, gid_t group);
    bool (*keeps_setid)(const struct fs_caller *caller); /* optional: yes spares both bits */
};

enum fs_change_field {
    FS_SET_MODE = 1 << 0,
    FS_SET_UID = 1 << 1,
    FS_SET_GID = 1 << 2,
    FS_SET_SIZE = 1 << 3, /* also sets mtime to now, unless FS_SET_MTIME is given */
    FS_SET_ATIME = 1 << 4,
    FS_SET_MTIME = 1 << 5,
    FS_KILL_SETID = 1 << 6,
};

struct fs_change {
    unsigned fields;
    mode_t mode; /* an access ACL is changed to match */
    uid_t uid;
    gid_t gid;
    uint64_t size;
    struct timespec atime, mtime; /* UTIME_NOW is understood */
    const struct fs_caller *caller;

    bool applied; /* progress; starts false */
};

/* A change of owner or size also removes security.capability. */
int fs_setattr(struct txn *txn, struct fs_ref ref, struct fs_change *change, struct fs_attr *attr);

/* Updates the access time of a file that is being read from the front end's copy. */
int fs_note_access(struct txn *txn, struct fs_ref ref);

int fs_readlink(struct txn *txn, struct fs_ref ref, char target[MAX_TARGET_BYTES + 1]);

/* Takes no lock. Other nodes' changes show within a heartbeat. `progress` starts at 0. */
int fs_statfs(struct txn *txn, uint64_t *progress, struct statvfs *out);

/* ---- Names */

struct fs_name {
    struct fs_ref dir;
    const char *name; /* not "." or ".." */
};

int fs_lookup(struct txn *txn, struct fs_name name, struct fs_attr *attr);

/* Like fs_lookup, but gives only the number, without locking or reading the inode. */
int fs_resolve(struct txn *txn, struct fs_name name, uint64_t *ino);

struct fs_new {
    mode_t mode;  /* with the type */
    mode_t umask; /* applied unless the directory has a default ACL */
    uid_t uid;
    gid_t gid; /* unless the directory is set-group-ID */
    dev_t device;
    const char *target; /* of a symlink */
};

int fs_create(struct txn *txn, struct fs_name name, const struct fs_new *new, struct fs_attr *attr);
int fs_link(struct txn *txn, struct fs_ref ref, struct fs_name name, struct fs_attr *attr);

/* fs_create_unnamed makes a file that is an orphan from birth, as if made in `dir`. fs_link_unnamed
 * gives it its first name, on the same node. */
int fs_create_unnamed(struct txn *txn, struct fs_ref dir, const struct fs_new *new,
                      struct fs_attr *attr);
int fs_link_unnamed(struct txn *txn, struct fs_ref ref, struct fs_name name, struct fs_attr *attr);

/* `orphan` receives the inode that lost its last name, or 0. */
int fs_unlink(struct txn *txn, struct fs_name name, uint64_t *orphan);
int fs_rmdir(struct txn *txn, struct fs_name name, uint64_t *orphan);

/* `flags` is 0, RENAME_NOREPLACE or RENAME_EXCHANGE. */
int fs_rename(struct txn *txn, struct fs_name old_name, struct fs_name new_name, unsigned flags,
              uint64_t *orphan);

/* Like fs_rename, but also creates `new` under the old name. */
int fs_rename_leaving(struct txn *txn, struct fs_name old_name, struct fs_name new_name,
                      unsigned flags, const struct fs_new *new, uint64_t *orphan);

struct fs_dirent {
    uint64_t cookie; /* continues the listing after this entry */
    uint64_t ino;
    unsigned char type; /* DT_REG and the like */
    bool has_attr;
    struct fs_attr attr;
    char name[MAX_NAME_BYTES + 1];
};

struct fs_listing {
    uint64_t cookie; /* 0 starts with "." and ".." */

    /* Entries made after the listing began are left out, so that it ends however fast they
     * come. Set by a call with `cookie` or this 0; the caller keeps it for the next. */
    uint64_t horizon;

    /* Describe each inode, but for ".", "..", damaged ones and those that another node is
     * using. */
    bool with_attrs;

    struct fs_dirent *entries;
    size_t capacity;
    size_t count; /* may be short of `capacity`, but is 0 only at the end */
};

int fs_readdir(struct txn *txn, struct fs_ref dir, struct fs_listing *listing);

/* ---- File data */

#define FS_MAX_IO MIB

enum fs_io_flag {
    FS_IO_APPEND = 1 << 0,     /* write at the end of the file */
    FS_IO_DIRECT = 1 << 1,     /* no read-ahead; a write returns once the disk has it */
    FS_IO_NOATIME = 1 << 2,    /* of a read */
    FS_IO_KILL_SETID = 1 << 3, /* of a write, which always removes security.capability */
    FS_IO_WRITEBACK = 1 << 4,  /* from a mapping: changes no mode and never extends the file */
};

/* Data that the disk refuses is lost. The next sync of its file then fails with -EIO or -ENOSPC,
 * once for each cursor that was taken before, and so does the next direct write. */
uint64_t fs_error_cursor(const struct fs *fs);

struct fs_error_check {
    uint64_t *cursor; /* the open file's, for this kind of call; NULL for one taken now */
    uint64_t from;    /* progress; starts at 0 */
};

struct fs_read {
    uint64_t offset;
    size_t length;
    unsigned flags;

    /* The result, which is short only at the end of the file. It is valid within `done`. */
    const struct iovec *segments;
    unsigned segment_count;
};

int fs_read(struct txn *txn, struct fs_ref ref, struct fs_read *read);

struct fs_write {
    uint64_t offset; /* with FS_IO_APPEND, set to where the data went */
    const void *data;
    size_t length;
    unsigned flags;
    const struct fs_caller *caller;

    struct fs_error_check errors;

    /* Progress; starts at 0. If it is not 0 after an error, that much was written. */
    size_t written;
    bool mode_changed, overwrites, needs_commit;
    uint64_t sequence;
};

int fs_write(struct txn *txn, struct fs_ref ref, struct fs_write *write);

struct fs_fallocate {
    int mode; /* FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_ZERO_RANGE */
    uint64_t offset, length;
    bool kill_setid;
    const struct fs_caller *caller;

    unsigned stage; /* progress; both start at 0 */
    uint64_t next_block;
};

int fs_fallocate(struct txn *txn, struct fs_ref ref, struct fs_fallocate *request);

/* `whence` is SEEK_DATA or SEEK_HOLE. */
int fs_seek(struct txn *txn, struct fs_ref ref, int whence, uint64_t *offset);

struct fs_map {
    uint64_t from; /* a block of the file */
    struct fs_extent {
        uint64_t index, start, blocks; /* the first is within the file */
    } * extents;
    size_t capacity, count;

    unsigned slot; /* that has the inode's group */
    uint64_t volume_blocks;
};

/* Where any inode's data lies, once it has been written back. */
int fs_map(struct txn *txn, struct fs_ref ref, struct fs_map *map);

/* A block of the volume as far as this node knows, read without a lock. */
int fs_peek(struct txn *txn, uint64_t block, void *bytes);

struct fs_sync {
    uint64_t sequence, dirtyings; /* progress; both start at 0 */
    struct fs_error_check errors;
};

/* Makes a file or directory durable, whichever node changed it. */
int fs_sync(struct txn *txn, struct fs_ref ref, struct fs_sync *sync);

/* Makes all that this node has changed durable. Takes no lock, and the operation may be
 * `leaseless`. */
int fs_sync_volume(struct txn *txn, struct fs_sync *sync);

/* Like fs_sync_volume, but leaves file data that has not been written back. `sequence` starts at 0.
 */
int fs_commit(struct txn *txn, uint64_t *sequence);

/* ---- Extended attributes
 *
 * POSIX ACLs are the two system.posix_acl_* attributes, in the kernel's form; setting the
 * access ACL changes the mode to match. With `size` 0, get and list report only the length. */

int fs_getxattr(struct txn *txn, struct fs_ref ref, const char *name, void *value, size_t *size);
int fs_listxattr(struct txn *txn, struct fs_ref ref, bool with_trusted, char *names, size_t *size);

enum {
    FS_XATTR_KILL_SETGID = 1 << 8
}; /* beside XATTR_CREATE and XATTR_REPLACE, for an ACL */

int fs_setxattr(struct txn *txn, struct fs_ref ref, const char *name, const void *value,
                size_t size, int flags);
int fs_removexattr(struct txn *txn, struct fs_ref ref, const char *name);
