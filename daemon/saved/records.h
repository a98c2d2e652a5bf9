/* The format of the saved state. A daemon of another release reads it, so SAVED_VERSION changes
 * with any field's place or meaning. A record may grow at its end, and tables may be added.
 *
 * A record is in use while its first word is not 0. That word is stored last and cleared first. The
 * byte order is the host's.
 */
#pragma once

#include <limits.h>

#include "fs/durable.h"

#define SAVED_MAGIC "shoalsav"

enum {
    SAVED_VERSION = 1,
    SAVED_MOST_TABLES = 32,
    SAVED_CRASHES = 3,
};

enum saved_kind {
    SAVED_VNODES,
    SAVED_NODE_IDS,
    SAVED_SHORT_NAMES,
    SAVED_LONG_NAMES,
    SAVED_HANDLES,
    SAVED_CHANGES,
    SAVED_LOSSES,
    SAVED_LOCK_OWNERS,
    SAVED_LOCKS,
    SAVED_REQUESTS,
    SAVED_LOCK_CALLS,
    SAVED_KINDS
};

/* Where a table's records lie in the file. */
struct saved_extent {
    uint64_t offset;
    uint32_t stride, count;
};

/* What the front knows of the connection and of the volume under it. */
struct saved_front {
    uint64_t fuse_flags, last_handle;
    uint64_t lost_files;    /* so far, including those that SAVED_LOSSES has no room for */
    struct fs_mark durable; /* how far the marks in the tables are */
    uint32_t parked;        /* SAVED_LOCKS has the file locks, which the cluster is keeping */
    uint32_t quiescent;     /* the kernel caches nothing, so nothing has to expire or be dropped */
    uint64_t owes_error;    /* something was lost, and no sync of the volume has reported that */
};

/* What the process knows of the mount. */
struct saved_mount {
    uint64_t dev;
    uint64_t incarnation; /* of the latest mount of the volume that succeeded */
    uint8_t uuid[16];
    uint64_t crashes[SAVED_CRASHES]; /* the monotonic times of the latest, newest first; or 0 */
    uint64_t incompat;               /* the volume's features, as of that mount or a restart */
    struct {
        uint64_t flags;
        uint32_t commit, discard, errors_read_only, unused;
    } options; /* those that a remount can change */
    int32_t pid;
    uint32_t unused, local;
    uint32_t replaceable; /* a successor is to be started if the daemon dies */
    uint32_t passed_on;   /* a successor has the connection already */
    uint32_t rejoined;    /* the volume has failed, or the daemon died, at least once */
    char directory[PATH_MAX], working_directory[PATH_MAX];
    char program[PATH_MAX]; /* where the first daemon was installed */
};

struct saved_header {
    char magic[8];
    uint64_t version;
    struct saved_extent tables[SAVED_MOST_TABLES];
    struct saved_front front;
    struct saved_mount mount;
};

/* This is also the layout of a struct vnode, whose flags it has. */
struct saved_vnode {
    uint64_t ino : 48;
    uint64_t flags : 16;
    uint32_t generation, references;
    uint32_t unused[2];
};

/* The node id of a vnode that has VNODE_LISTED. */
struct saved_node_id {
    uint64_t id;
    uint32_t index;      /* of the vnode, from 1 */
    uint32_t superseded; /* its number belongs to a later generation now */
};

/* An entry of the path cache. The name ends in a zero byte, within the table's stride. */
struct saved_name {
    uint64_t ino, parent;
    char name[];
};

enum saved_handle_flag {
    HANDLE_MARKS_ACCESS = 1 << 0,
    HANDLE_DIRECT = 1 << 1,
    HANDLE_SYNC = 1 << 2,
    HANDLE_FLOCKED = 1 << 3, /* it holds a flock */
    HANDLE_LOST = 1 << 4,    /* it has lost writes or locks, and gives EIO for good */
};

struct saved_handle {
    uint64_t number, node_id;
    uint32_t access, flags;
    uint64_t group_generation;
    struct fs_mark mark; /* these two are of its last change, as in struct saved_change */
    uint64_t serial;
};

/* What a change or a loss is of. */
enum change_flag {
    CHANGE_CONTENT = 1 << 0, /* data or attributes */
    CHANGE_NAMES = 1 << 1,
    CHANGE_MAPPING = 1 << 2, /* stores to a mapping, which any O_RDWR handle may have made */
    CHANGE_LOCKS = 1 << 3,   /* of a loss only */
    CHANGE_FILE = 1 << 4,    /* of a loss only: the file itself, which was open */

    CHANGE_FAILED = 1 << 8,   /* the disk has refused a write, and no sync has succeeded since */
    CHANGE_UNMERGED = 1 << 9, /* some stores are in saved pages, and not yet in the volume */
    CHANGE_OWED = 1 << 10,    /* an earlier change was lost, and no sync has reported that */
};

/* An inode with changes that may not be durable yet. Serial numbers count the front's changes. */
struct saved_change {
    uint64_t ino;
    uint32_t generation, flags;
    struct fs_mark mark; /* covers its last change */
    uint64_t serial;     /* of that change */
    uint64_t synced;     /* a sync has made its changes up to this one durable */
};

struct saved_loss {
    uint64_t ino;
    uint64_t flags;
    int64_t time;    /* seconds since 1970 */
    char path[1000]; /* empty if it is not known */
};

/* As in daemon/fuse/locks/owners.h. */
struct saved_lock_owner {
    uint64_t handle, owner;
    uint64_t holds;
};

/* As in struct filelock. */
struct saved_lock {
    uint64_t file, owner, first, last;
    uint32_t generation, pid, user;
    uint8_t is_flock, is_exclusive;
};

enum saved_message_flag {
    MESSAGE_CHANGED = 1 << 0,     /* it has changed the volume, and so must not be run again */
    MESSAGE_INTERRUPTED = 1 << 1, /* the kernel's one INTERRUPT for it has been read */
};

/* A FUSE request that may be unanswered. Unlike other records, it is in use while its header's
 * `unique` is not 0, which the kernel's own copying sees to. */
struct saved_message {
    uint64_t flags;
    char bytes[];
};

enum {
    SAVED_REQUEST_BYTES = FS_MAX_IO + 4096,
    SAVED_LOCK_CALL_BYTES = 120,

    /* Before each record of SAVED_REQUESTS, for the writer's own use. */
    SAVED_REQUEST_ROOM = 4096,
};

static_assert(sizeof(struct saved_header) == 12984 && sizeof(struct saved_vnode) == 24 &&
                  sizeof(struct saved_handle) == 56 && sizeof(struct saved_change) == 48 &&
                  sizeof(struct saved_lock) == 48,
              "the saved state's format has changed");
