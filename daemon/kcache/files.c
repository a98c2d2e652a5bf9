#include "daemon/kcache/files.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/kcache/notify.h"

/* ---- Open files */

struct open_file *open_file_find(const struct open_files *files, const struct vnode *vnode)
{
    if (!(vnode->flags & VNODE_OPEN))
        return NULL;
    return hash_find(&files->by_vnode, (uintptr_t)vnode, struct open_file, link);
}

static struct open_file *first_open(const struct open_files *files, const struct vnode *vnode)
{
    while (vnode && !(vnode->flags & VNODE_OPEN))
        vnode = vnode_next_alias(files->env->vnodes, vnode);
    return vnode ? open_file_find(files, vnode) : NULL;
}

struct open_file *open_file_of_inode(const struct open_files *files, uint64_t ino)
{
    return first_open(files, vnode_find(files->env->vnodes, ino));
}

struct open_file *open_file_next_alias(const struct open_file *file)
{
    return first_open(file->files, vnode_next_alias(file->files->env->vnodes, file->vnode));
}

struct vnode **files_list(const struct open_files *files)
{
    struct vnode **vnodes = xalloc((files->by_vnode.count + 1) * sizeof(struct vnode *));
    size_t count = 0;

    hash_for_each (file, &files->by_vnode, struct open_file, link)
        vnodes[count++] = file->vnode;
    return vnodes;
}

static struct open_file *create_file(struct open_files *files, struct vnode *vnode,
                                     const struct fs_attr *attr)
{
    struct open_file *file = xalloc(sizeof(*file));

    file->files = files;
    file->vnode = vnode;
    file->node_id = vnode_node_id(files->env->vnodes, vnode);
    file->known_size = vnode->flags & VNODE_DEMOTED ? 0 : attr->st.st_size;
    pages_init(&file->pages, &files->pagecache, attr, vnode->flags & VNODE_PAGES);
    hash_insert(&files->by_vnode, &file->link, (uintptr_t)vnode);
    vnode_hold(vnode); /* so that a worker's node id cannot come to mean another inode */
    saved_barrier();   /* a successor takes VNODE_OPEN to stand for that hold */
    vnode->flags |= VNODE_OPEN;
    return file;
}

static void release_file(struct open_file *file)
{
    struct open_files *files = file->files;
    struct vnode *vnode = file->vnode;

    if (--file->holds)
        return;
    hash_remove(&files->by_vnode, &file->link);
    free(file);
    vnode->flags &= ~VNODE_OPEN;
    files->closed(files, vnode);
}

struct open_file *open_file_add(struct open_files *files, struct vnode *vnode, int access,
                                const struct fs_attr *attr)
{
    struct open_file *file = open_file_find(files, vnode);

    if (!file)
        file = create_file(files, vnode, attr);
    file->holds++;
    file->opens++;
    file->updaters += access == O_RDWR;
    if (access != O_WRONLY && !file->readers++ && vnode->flags & VNODE_REGULAR)
        file->table_index = open_table_add(files->table, file->node_id);
    return file;
}

void open_file_remove(struct open_file *file, int access)
{
    file->opens--;
    file->updaters -= access == O_RDWR;
    file->hides_loss &= file->updaters > 0;
    if (access != O_WRONLY && !--file->readers && file->vnode->flags & VNODE_REGULAR)
        open_table_remove(file->files->table, file->table_index);
    release_file(file);
}

void open_file_submit_job(struct open_file *file, struct job *job)
{
    file->holds++;
    file->files->jobs++;
    workers_submit(file->files->workers, job);
}

void open_file_finish_job(struct open_file *file)
{
    file->files->jobs--;
    release_file(file);
}

/* ---- The operations that pagecache.h needs */

static struct open_file *file_of(struct file_pages *pages)
{
    return container_of(pages, struct open_file, pages);
}

static void run_drop(struct job *job)
{
    struct page_drop *drop = container_of(job, struct page_drop, job);
    const struct open_file *file = file_of(drop->pages);

    for (; drop->done < drop->count && !drop->cancelled; drop->done++) {
        struct byte_range range = drop->ranges[drop->done];
        notify_drop_pages(file->files->env->fd, file->node_id, range.start,
                          range.end == END_OF_FILE ? 0 : range.end - range.start);
    }
}

static void drop_has_run(struct job *job)
{
    struct page_drop *drop = container_of(job, struct page_drop, job);
    struct open_file *file = file_of(drop->pages);
    const struct kcache_env *env = file->files->env;

    if (file->updaters)
        env->events->serve_queued(env->context);
    pages_dropped(drop);
    open_file_finish_job(file);
}

static void submit_drop(struct page_drop *drop)
{
    drop->job = (struct job){.run = run_drop, .done = drop_has_run};
    open_file_submit_job(file_of(drop->pages), &drop->job);
}

static void hold_pages(struct file_pages *pages)
{
    file_of(pages)->holds++;
    file_of(pages)->files->page_holds++;
}

static void release_pages(struct file_pages *pages)
{
    file_of(pages)->files->page_holds--;
    release_file(file_of(pages));
}

static void pages_were_revoked(struct file_pages *pages)
{
    file_of(pages)->has_outdated_pages = false;
    file_of(pages)->files->revoked(file_of(pages)->files);
}

void files_init(struct open_files *files, const struct kcache_env *env, struct workers *workers)
{
    static const struct pagecache_ops ops = {submit_drop, hold_pages, release_pages,
                                             pages_were_revoked};

    files->env = env;
    files->workers = workers;
    files->pagecache = (struct pagecache){.ops = &ops,
                                          .clock = env->clock,
                                          .page_bytes = sysconf(_SC_PAGESIZE),
                                          .outlives_volume = true};
}

void files_bind(struct open_files *files, struct fs *fs)
{
    files->pagecache.fs = fs;
}

void files_set_table(struct open_files *files, struct open_table *table)
{
    files->table = table;
}

void files_close(struct open_files *files)
{
    if (files->table)
        open_table_close(files->table);
    hash_destroy(&files->by_vnode);
}

/* ---- Whether the kernel has pages */

bool open_file_keeps_pages(const struct open_file *file)
{
    return !pages_are_stale(&file->pages) && !(file->vnode->flags & VNODE_STALE_PAGES);
}

void open_file_has_pages(struct open_file *file)
{
    file->vnode->flags |= VNODE_PAGES;
}

/* Whoever reads has finished an open since VNODE_STALE_PAGES was set. */
void open_file_was_read(struct open_file *file, bool into_pages)
{
    file->vnode->flags &= ~VNODE_STALE_PAGES;
    if (into_pages)
        open_file_has_pages(file);
}

/* Returns whether pages have to be dropped now. `file` may be NULL. */
static bool mark_stale(struct vnode *vnode, const struct open_file *file)
{
    if (!(vnode->flags & VNODE_PAGES))
        return false;
    vnode->flags &= ~VNODE_PAGES;
    if (file && file->readers)
        return true;
    vnode->flags |= VNODE_STALE_PAGES;
    return false;
}

void open_file_invalidate(struct open_file *file)
{
    if (mark_stale(file->vnode, file))
        pages_invalidate(&file->pages);
}

void files_invalidate(struct open_files *files, struct vnode *vnode)
{
    struct open_file *file = open_file_find(files, vnode);

    if (mark_stale(vnode, file))
        pages_invalidate(&file->pages);
}

void files_invalidate_all(struct open_files *files)
{
    hash_for_each (file, &files->by_vnode, struct open_file, link)
        open_file_invalidate(file);
}

void files_revoke(struct open_files *files, struct vnode *vnode)
{
    struct open_file *file = open_file_find(files, vnode);
    bool cached = mark_stale(vnode, file);

    if (file)
        pages_revoke(&file->pages, cached);
}

void files_revoke_all(struct open_files *files)
{
    struct vnode **vnodes = files_list(files);

    for (struct vnode **vnode = vnodes; *vnode; vnode++) {
        const struct open_file *file = open_file_find(files, *vnode);
        if (file && (file->readers || file->pages.saved.count))
            files_revoke(files, *vnode);
    }
    free(vnodes);
}

bool files_revoking(const struct open_files *files)
{
    hash_for_each (file, &files->by_vnode, struct open_file, link)
        if (file->pages.revoking)
            return true;
    return false;
}

int files_await_merge(struct open_files *files, struct txn *txn, const struct vnode *vnode)
{
    struct open_file *file = files->pagecache.saved_pages ? open_file_find(files, vnode) : NULL;

    return file ? pages_await_merge(&file->pages, txn) : 0;
}
