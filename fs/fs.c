/* Putting a mount's parts together, and taking them apart. */
#include <stdlib.h>

#include "alloc/freelog.h"
#include "alloc/search.h"
#include "base/log.h"
#include "format/superblock.h"
#include "fs/admin/discard.h"
#include "fs/admin/freeze.h"
#include "fs/admin/peek.h"
#include "fs/admin/quota_count.h"
#include "fs/admin/request.h"
#include "fs/admin/statfs.h"
#include "fs/dir/orphan.h"
#include "fs/file/commit.h"
#include "fs/file/direct_queue.h"
#include "fs/file/errseq.h"
#include "fs/file/flush.h"
#include "fs/file/overwriters.h"
#include "fs/file/readahead.h"
#include "fs/file/throttle.h"
#include "fs/file/transfer.h"
#include "fs/file/write_failure.h"
#include "fs/file/writeback.h"
#include "fs/mount/heartbeat.h"
#include "fs/mount/mount.h"
#include "volume/slots.h"

/* Data has a part of the cache to itself, so that it cannot push metadata out. It need not be
 * large, because the kernel caches what has been read. */
#define LEAST_DATA_CACHE (8 * MIB)
#define MOST_DATA_CACHE (32 * MIB)

static void store_dirtied(struct store *store)
{
    commit_later(fs_of_store(store));
}

static void store_checkpointed(struct store *store)
{
    struct fs *fs = fs_of_store(store);

    if (fs->config.read_only)
        return;
    freelog_checkpointed(&fs->alloc);
    reaper_checkpointed(fs);
    discard_later(fs);
    usage_publish(fs);
}

static void store_damaged(struct store *store)
{
    struct fs *fs = fs_of_store(store);

    if (!fs->options.errors_read_only || fs_is_read_only(fs))
        return;
    log_error("%s is read-only from now on, as errors=remount-ro asks", fs->config.device->name);
    fs->options.read_only = true;
}

static void store_failed(struct store *store, int err)
{
    fs_fail(fs_of_store(store), err);
}

static uint64_t start_writeback(struct txn *txn)
{
    return writeback_all(fs_of(txn));
}

static uint64_t publish_usage(struct txn *txn)
{
    return usage_publish(fs_of(txn));
}

static bool is_published(struct txn *txn, uint64_t beat)
{
    return heartbeat_has_written(fs_of(txn), beat);
}

struct fs *fs_mount(const struct fs_config *config)
{
    static const struct store_events events = {store_dirtied, store_checkpointed, store_damaged,
                                               store_failed};
    static const struct space_search_ops search_ops = {
        start_writeback, writeback_await, reaper_await_idle, publish_usage,
        is_published,    usage_exchange,  FS_USE_LINGERS};
    struct fs *fs = xalloc(sizeof(*fs));
    uint64_t data_bytes = clamp(config->cache_bytes / 4, LEAST_DATA_CACHE, MOST_DATA_CACHE);

    assert(config->cache_bytes >= FS_MIN_CACHE_BYTES);
    fs->config = *config;
    fs->config.protocol = config->protocol ? config->protocol : DLM_PROTOCOL_NEWEST;
    fs->incarnation = new_incarnation(config->clock);
    store_init(fs_store(fs), config->clock, config->device, super_geometry(&config->super),
               config->cache_bytes - data_bytes, &events);
    allocator_init(&fs->alloc, &fs->config.super, config->mechanisms);
    space_search_init(&fs->alloc, &search_ops);
    inodes_init(fs);
    page_cache_init(fs, data_bytes);
    readahead_init(fs);
    writeback_init(fs);
    throttle_init(fs);
    write_failures_init(fs);
    fs->errors = errseq_create();
    periodic_commit_init(fs);
    flusher_init(fs);
    direct_queue_init(fs);
    transfers_init(fs);
    overwriters_init(fs);
    reaper_init(fs);
    peek_init(fs);
    list_init(&fs->admin_tasks);
    list_init(&fs->admin_waiters);
    discarder_init(fs);
    freezer_init(fs);
    quota_counter_init(fs);
    mount_begin(fs);
    return fs;
}

void fs_destroy(struct fs *fs)
{
    fs->phase = FS_ENDED;
    store_stop(fs_store(fs));
    admin_tasks_destroy(fs);
    discarder_destroy(fs);
    quota_counter_destroy(fs);
    if (dlm_of(fs))
        dlm_destroy(dlm_of(fs));
    freezer_destroy(fs);
    mount_destroy(fs);
    peek_destroy(fs);
    reaper_destroy(fs);
    transfers_destroy(fs);
    overwriters_destroy(fs);
    direct_queue_destroy(fs);
    flusher_destroy(fs);
    periodic_commit_destroy(fs);
    errseq_destroy(fs->errors);
    write_failures_destroy(fs);
    writeback_destroy(fs);
    free(fs->throttle);
    readahead_destroy(fs);
    page_cache_destroy(fs);
    free(fs->recent_writes);
    space_search_destroy(&fs->alloc);
    allocator_destroy(&fs->alloc);
    store_destroy(fs_store(fs));
    free(fs);
}

bool fs_submit(struct fs *fs, struct op *op)
{
    return op_start(fs_store(fs), op);
}

uint64_t fs_lease_end(struct fs *fs)
{
    return MIN(dlm_lease_end(dlm_of(fs)), fs_store(fs)->disk_lease);
}

void fs_cancel(struct op *op)
{
    op_cancel(op);
}

struct dlm *fs_dlm(struct fs *fs)
{
    return fs_store(fs)->dlm;
}

const struct disk_super *fs_super(const struct fs *fs)
{
    return &fs->config.super;
}

struct fs_ref fs_root(const struct fs *fs)
{
    return (struct fs_ref){get64(fs->config.super.root), 0};
}

struct fs_stats fs_stats(const struct fs *fs)
{
    const struct store *store = &fs->alloc.store;

    return (struct fs_stats){
        .slot = fs->alloc.slot,
        .metadata_bytes = store->cache.bytes,
        .data_bytes = (fs->page_cache->capacity - fs->page_cache->counts[PAGE_FREE]) * BLOCK_BYTES,
        .dirty_data_bytes = fs->page_cache->counts[PAGE_DIRTY] * BLOCK_BYTES,
        .records = store->cache.records.count,
        .cache_hits = store->cache.hits,
        .cache_misses = store->cache.misses,
        .evictions = store->cache.evictions,
        .commits = store->journal.commits,
        .checkpoints = store->journal.checkpoints,
        .retries = store->retries,
        .damage = store->damage,
        .shortages = fs->alloc.shortages,
    };
}
