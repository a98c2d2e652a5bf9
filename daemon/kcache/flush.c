#include "daemon/kcache/flush.h"

#include <stdlib.h>

struct file_flush {
    struct waiter waiter;
    unsigned *pending;
};

static void flushed(struct waiter *waiter)
{
    struct file_flush *flush = container_of(waiter, struct file_flush, waiter);

    --*flush->pending;
    free(flush);
}

void files_flush_mappings(struct open_files *files, unsigned *pending)
{
    struct vnode **vnodes = files_list(files);

    for (struct vnode **vnode = vnodes; *vnode; vnode++) {
        struct open_file *file = open_file_find(files, *vnode);
        if (!file || (!file->updaters && !file->pages.saved.count))
            continue;

        struct file_flush *flush = xalloc(sizeof(*flush));
        *flush = (struct file_flush){.waiter.resume = flushed, .pending = pending};
        ++*pending;
        open_file_invalidate(file);
        if (!pages_wait(&file->pages, &flush->waiter))
            flushed(&flush->waiter);
    }
    free(vnodes);
}
