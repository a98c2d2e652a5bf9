/* Calls on a simulated mount. */
#pragma once

#include "fs/fileattr.h"
#include "fs/share.h"
#include "tests/support/sim_cluster.h"

enum call_kind {
    CALL_GETATTR,
    CALL_SETATTR,
    CALL_READLINK,
    CALL_STATFS,
    CALL_LOOKUP,
    CALL_CREATE,
    CALL_LINK,
    CALL_UNLINK,
    CALL_RMDIR,
    CALL_RENAME,
    CALL_READDIR,
    CALL_READ,
    CALL_WRITE,
    CALL_FALLOCATE,
    CALL_SHARE,
    CALL_SEEK,
    CALL_SYNC,
    CALL_GETXATTR,
    CALL_LISTXATTR,
    CALL_SETXATTR,
    CALL_REMOVEXATTR,
    CALL_SET_FILEATTR,
    CALL_CUSTOM,
};

/* The arguments and results of one function of fs/fs.h. */
struct call {
    enum call_kind kind;
    struct fs_ref ref;
    struct fs_name name, new_name; /* an attribute's name is name.name */
    int flags;                     /* of a rename or setxattr; `whence` */
    void *buffer;                  /* receives data, a target or an attribute; or has the last */
    size_t size;                   /* of an attribute; what a read returned */
    uint64_t offset;               /* of a seek; statfs's progress */
    struct fs_attr attr;
    uint64_t orphan;
    union {
        struct fs_change change;
        struct statvfs space;
        struct fs_new new;
        struct fs_listing listing;
        struct fs_read read;
        struct fs_write write;
        struct fs_fallocate fallocate;
        struct {
            struct fs_ref source;
            struct fs_share share;
        };
        struct fs_sync sync;
        struct fs_fileattr fileattr;
        int (*custom)(struct txn *txn, void *buffer);
    };

    int (*instead)(struct call *call, struct txn *txn); /* optional: has the call's effect */
    void (*done)(struct call *call);                    /* optional */
    bool finished;
    int result;
    struct op op;
};

/* Does one step of the call, as an operation's `run` would. */
int call_step(struct call *call, struct txn *txn);

void call_start(struct sim_node *node, struct call *call);

/* Runs the simulation until the call has finished, and returns its result. */
int call_run(struct sim_node *node, struct call *call);

/* Shorthands. Those that do not return an error check that there is none. */
static inline struct fs_ref ref_of(const struct fs_attr *attr)
{
    return (struct fs_ref){attr->st.st_ino, attr->generation};
}

int sim_transact(struct sim_node *node, int (*custom)(struct txn *txn, void *context),
                 void *context);
int sim_try_create(struct sim_node *node, struct fs_ref dir, const char *name, mode_t mode,
                   struct fs_ref *ref);
struct fs_ref sim_create(struct sim_node *node, struct fs_ref dir, const char *name);
struct fs_ref sim_mkdir(struct sim_node *node, struct fs_ref dir, const char *name);
int sim_lookup(struct sim_node *node, struct fs_ref dir, const char *name, struct fs_ref *ref);
int sim_unlink(struct sim_node *node, struct fs_ref dir, const char *name);
int sim_write(struct sim_node *node, struct fs_ref ref, uint64_t offset, const void *data,
              size_t length);
size_t sim_read(struct sim_node *node, struct fs_ref ref, uint64_t offset, void *buffer,
                size_t length);
void sim_truncate(struct sim_node *node, struct fs_ref ref, uint64_t size);

/* Makes a file in the root that shares all of the source. */
struct fs_ref sim_share_file(struct sim_node *node, struct fs_ref source, const char *name);

void sim_sync(struct sim_node *node, struct fs_ref ref);
struct stat sim_stat(struct sim_node *node, struct fs_ref ref);
int sim_set_flags(struct sim_node *node, struct fs_ref ref, uint32_t flags, uint32_t project);

/* After giving the cluster the time to go quiet. */
uint64_t sim_free_blocks(struct sim_node *node);

/* Calls `visit`, unless it is NULL, for each entry but "." and "..", and returns their number. */
typedef void sim_visitor(struct sim_node *node, struct fs_ref dir, const struct fs_dirent *entry,
                         void *context);
size_t sim_list(struct sim_node *node, struct fs_ref dir, sim_visitor *visit, void *context);

/* Removes all that is in a directory, as rm -rf would after chattr -R -ia. */
void sim_empty(struct sim_node *node, struct fs_ref dir);
