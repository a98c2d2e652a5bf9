/* What the parts of a mount have in common. Each part keeps its own state in a struct of its own.
 *
 * The folders of fs/ depend one way, each only on those before it: quota, inode, file, dir, mount,
 * admin.
 */
#pragma once

#include "alloc/alloc.h"
#include "fs/fs.h"
#include "fs/options.h"

enum fs_phase {
    FS_MOUNTING,
    FS_MOUNTED,
    FS_UNMOUNTING,
    FS_PARKING,   /* makes everything durable without the cluster's help */
    FS_DEPARTING, /* has no slot, or no longer, and is leaving the cluster */
    FS_ENDED,     /* `unmounted`, `parked` or `failed` has been reported */
};

struct fs {
    struct allocator alloc; /* with the store in it */
    struct fs_config config;
    struct fs_options options;
    uint64_t agreed_features; /* that every mount is known to have heard of */
    uint64_t incarnation;
    enum fs_phase phase;
    bool has_mounted, has_stopped; /* `mounted` and `stopping` have been reported */
    uint64_t unfenced_at; /* when its latest heartbeat that has reached the disk was submitted */

    struct recent_write *recent_writes;
    struct quotas *quotas;
    struct hash direct_files;
    struct list quiescences;

    struct page_cache *page_cache;
    struct readahead *readahead;
    struct writeback *writeback;
    struct throttle *throttle;
    struct write_failures *failures;
    struct errseq *errors;
    struct periodic_commit *commit;
    struct flusher *flusher;
    struct direct_queue *direct_queue;
    struct transfers *transfers;
    struct overwriters *overwriters;

    struct reaper *reaper;

    struct follower *follower;
    struct heartbeat *heartbeat;
    struct key_check *key_check;
    struct slot_recovery *recovery;
    struct mmp *mmp;
    struct demotions *demotions;
    struct unmount *unmount;
    struct parking *parking;
    struct grace *grace;
    struct reclaim *reclaim;
    struct evictions *evictions;
    struct hold *hold;
    struct mount *mount;

    struct peek *peek;
    struct discarder *discarder;
    struct quota_counter *quota_counter;
    struct freezer *freezer;
    struct broadcast_listener *admin_listener; /* for mounting to give to the lock manager */
    struct list admin_tasks, admin_waiters;
};

static inline struct store *fs_store(struct fs *fs)
{
    return &fs->alloc.store;
}

static inline struct fs *fs_of_store(const struct store *store)
{
    return container_of(store, struct fs, alloc.store);
}

static inline struct fs *fs_of(const struct txn *txn)
{
    return fs_of_store(txn->store);
}

static inline struct dlm *dlm_of(const struct fs *fs)
{
    return fs->alloc.store.dlm;
}

/* Ends the lease for good, and tells the front end. Not within a run. */
static inline void fs_stop_serving(struct fs *fs)
{
    if (fs->has_stopped)
        return;
    fs->has_stopped = true;
    store_renew_disk_lease(fs_store(fs), 0);
    if (fs->config.events->stopping)
        fs->config.events->stopping(fs->config.context);
}

/* Whether changes are refused. Only with `config.read_only` is there no background work either. */
static inline bool fs_is_read_only(const struct fs *fs)
{
    return fs->config.read_only || fs->options.read_only;
}

/* Stops the mount for good, as if it had crashed. The cause has been logged. Not within a run. */
static inline void fs_fail(struct fs *fs, int err)
{
    if (fs->phase == FS_ENDED)
        return;
    fs->phase = FS_ENDED;
    fs_stop_serving(fs);
    store_stop(fs_store(fs));
    if (dlm_of(fs))
        dlm_abandon(dlm_of(fs));
    fs->config.events->failed(fs->config.context, err);
}
