#include "daemon/kcache/kcache.h"

#include <stdlib.h>

#include "base/log.h"
#include "daemon/kcache/notify.h"

/* A drop may be blocked on a transfer that waits for another node, and that node on a drop here. A
 * demotion times out only once MOST_BACKGROUND_REQUESTS transfers wait, so until then a worker must
 * be left. */
enum {
    MOST_PAGE_WORKERS = MOST_BACKGROUND_REQUESTS + MOST_WORKERS
};

static void file_revoked(struct open_files *files)
{
    invalidations_review(&container_of(files, struct kcache, files)->invalidations);
}

static void file_closed(struct open_files *files, struct vnode *vnode)
{
    struct kcache *kcache = container_of(files, struct kcache, files);

    open_lock_let_expire(&kcache->open_locks, vnode);
    vnode_release(kcache, vnode, 1);
}

int kcache_init(struct kcache *kcache, struct loop *loop, struct saved_state *saved,
                const struct kcache_events *events, void *context)
{
    const struct kcache_env *env = &kcache->env;

    /* The pools are apart, since a demotion waits for pages, and a name may wait for a demotion on
     * another node. */
    struct workers *name_workers = workers_create(loop, MOST_WORKERS);
    struct workers *page_workers = name_workers ? workers_create(loop, MOST_PAGE_WORKERS) : NULL;
    int err = page_workers ? 0 : fail(-errno, "cannot prepare worker threads: %m");

    *kcache = (struct kcache){
        .env = {&loop->clock, &kcache->vnodes, events, context, .fd = -1},
        .name_workers = name_workers,
        .page_workers = page_workers,
        .open_locks = {.env = env},
        .pruner = {.env = env, .workers = name_workers},
        .aliases = {.env = env, .dentries = &kcache->dentries},
        .files = {.revoked = file_revoked, .closed = file_closed},
        .expiry = {.files = &kcache->files},
    };
    vnode_table_init(&kcache->vnodes, saved);
    paths_init(&kcache->paths, &kcache->vnodes);
    dentries_init(&kcache->dentries, env, name_workers);
    files_init(&kcache->files, env, page_workers);
    invalidations_init(&kcache->invalidations, &kcache->dentries, &kcache->files);
    return err;
}

static void for_each_open_file(struct kcache *kcache, void (*visit)(struct file_pages *pages))
{
    struct vnode **vnodes = files_list(&kcache->files);

    for (struct vnode **vnode = vnodes; *vnode; vnode++) {
        struct open_file *file = open_file_find(&kcache->files, *vnode);
        if (file)
            visit(&file->pages);
    }
    free(vnodes);
}

void kcache_bind(struct kcache *kcache, struct fs *fs)
{
    kcache->env.fs = fs;
    files_bind(&kcache->files, fs);
    for_each_open_file(kcache, pages_resume);
    open_locks_resume(&kcache->open_locks);
}

static void discard_unless_compared(struct file_pages *pages)
{
    if (!list_empty(&pages->uncompared))
        pages_discard(pages);
}

void kcache_discard_saved_pages(struct kcache *kcache)
{
    for_each_open_file(kcache, pages_discard);
}

void kcache_unbind(struct kcache *kcache, bool parked)
{
    kcache->env.fs = NULL;
    files_bind(&kcache->files, NULL);
    invalidations_close(&kcache->invalidations);
    if (parked)
        open_locks_suspend(&kcache->open_locks);
    for_each_open_file(kcache, parked ? discard_unless_compared : pages_discard);
}

uint32_t kcache_invalidate_attrs(struct kcache *kcache, uint32_t from, uint64_t deadline)
{
    struct kcache_env *env = &kcache->env;

    for (uint32_t index = from; index <= env->vnodes->last; index++) {
        struct vnode *vnode = vnode_at(env->vnodes, index);
        if (vnode->flags & VNODE_ATTRS && clock_now(env->clock) >= deadline)
            return index;
        if (vnode->references)
            vnode_invalidate_attrs(env, vnode);
    }
    return 0;
}

void kcache_invalidate_all(struct kcache *kcache)
{
    for (uint32_t index = 1; index <= kcache->vnodes.last; index++) {
        struct vnode *vnode = vnode_at(&kcache->vnodes, index);
        if (vnode->flags & VNODE_DIRECTORY) {
            dentries_invalidate(&kcache->dentries, vnode);
        } else if (vnode->flags & VNODE_REGULAR) {
            vnode->flags |= VNODE_DEMOTED;
            files_revoke(&kcache->files, vnode);
        }
    }
    hash_for_each (file, &kcache->files.by_vnode, struct open_file, link)
        file->has_outdated_pages = file->pages.revoking;
    kcache_invalidate_attrs(kcache, 1, NEVER);
}

int kcache_connect(struct kcache *kcache, struct loop *loop, int fd, dev_t dev)
{
    TRY(open_locks_start(&kcache->open_locks, loop, dev));
    kcache->env.fd = fd;
    kcache->env.dev = dev;
    kcache->env.connected = true;
    return 0;
}

void kcache_watch_lease(struct kcache *kcache, struct open_table *table)
{
    files_set_table(&kcache->files, table);
    expiry_watch(&kcache->expiry);
}

/* Open files come first, since there may be too many vnodes to reach before they expire anyway. */
void kcache_fail(struct kcache *kcache)
{
    struct kcache_env *env = &kcache->env;
    uint64_t expiry = clock_now(env->clock) + KERNEL_TIMEOUT;

    env->failed = true;
    hash_for_each (file, &kcache->files.by_vnode, struct open_file, link)
        vnode_invalidate_attrs(env, file->vnode);
    kcache_invalidate_attrs(kcache, 1, expiry);
    files_invalidate_all(&kcache->files);
}

void kcache_disconnect(struct kcache *kcache)
{
    kcache->env.connected = false;
}

bool kcache_busy(const struct kcache *kcache)
{
    return kcache->dentries.jobs || kcache->pruner.jobs || kcache->files.jobs ||
           kcache->files.page_holds;
}

void kcache_close(struct kcache *kcache)
{
    assert(!kcache_busy(kcache));
    kcache_disconnect(kcache);
    expiry_close(&kcache->expiry);
    files_close(&kcache->files);
    aliases_close(&kcache->aliases);
    dentries_close(&kcache->dentries);
    paths_close(&kcache->paths);
    inodes_forget_all(kcache);
    open_locks_close(&kcache->open_locks);
    invalidations_close(&kcache->invalidations);
}

void kcache_destroy(struct kcache *kcache)
{
    if (kcache->name_workers)
        workers_destroy(kcache->name_workers);
    if (kcache->page_workers)
        workers_destroy(kcache->page_workers);
    open_locks_destroy(&kcache->open_locks);
}
