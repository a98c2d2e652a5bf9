#include "daemon/kcache/unseen.h"

#include <stdlib.h>

#include "daemon/kcache/notify.h"

#define RETRY_INTERVAL (200 * MICROSECOND)

struct removed_name {
    uint64_t dir_node_id;
    char *name;
};

static bool invalidate_attrs(const struct kcache *kcache, uint64_t ino)
{
    bool done = true;

    vnode_for_each (vnode, &kcache->vnodes, ino)
        done &= vnode_invalidate_attrs(&kcache->env, vnode);
    return done;
}

void unseen_attrs(struct unseen_changes *changes, uint64_t ino)
{
    if (invalidate_attrs(changes->kcache, ino))
        return;
    changes->pending =
        xgrow(changes->pending, changes->pending_count, &changes->pending_capacity, sizeof(ino));
    changes->pending[changes->pending_count++] = ino;
}

void unseen_names(struct unseen_changes *changes, uint64_t dir)
{
    vnode_for_each (vnode, &changes->kcache->vnodes, dir)
        dentries_invalidate(&changes->kcache->dentries, vnode);
    unseen_attrs(changes, dir);
}

void unseen_bytes(struct unseen_changes *changes, uint64_t ino)
{
    vnode_for_each (vnode, &changes->kcache->vnodes, ino)
        files_revoke(&changes->kcache->files, vnode);
    unseen_attrs(changes, ino);
}

void unseen_removal(struct unseen_changes *changes, struct fs_name name, uint64_t ino, bool orphan)
{
    struct kcache *kcache = changes->kcache;

    if (!vnode_find(&kcache->vnodes, ino))
        return;
    if (orphan)
        open_lock_orphaned(&kcache->open_locks, ino);
    vnode_for_each (dir, &kcache->vnodes, name.dir.ino) {
        changes->removed = xgrow(changes->removed, changes->removed_count,
                                 &changes->removed_capacity, sizeof(*changes->removed));
        changes->removed[changes->removed_count++] =
            (struct removed_name){vnode_node_id(&kcache->vnodes, dir), xstrdup(name.name)};
    }
}

/* ---- Showing */

static void retry_pending(struct timer *timer)
{
    struct unseen_changes *changes = container_of(timer, struct unseen_changes, retry);

    while (changes->pending_count &&
           invalidate_attrs(changes->kcache, changes->pending[changes->pending_count - 1]))
        changes->pending_count--;
    if (changes->pending_count) {
        timer_start(changes->kcache->env.clock, timer, RETRY_INTERVAL);
        return;
    }
    free(changes->pending);
    changes->shown(changes);
}

static void drop_names(struct job *job)
{
    struct unseen_changes *changes = container_of(job, struct unseen_changes, drop);

    for (size_t i = 0; i < changes->removed_count; i++)
        notify_drop_name(changes->kcache->env.fd, changes->removed[i].dir_node_id,
                         changes->removed[i].name);
}

static void names_dropped(struct job *job)
{
    struct unseen_changes *changes = container_of(job, struct unseen_changes, drop);

    for (size_t i = 0; i < changes->removed_count; i++)
        free(changes->removed[i].name);
    free(changes->removed);
    retry_pending(&changes->retry);
}

void unseen_show(struct unseen_changes *changes, void (*shown)(struct unseen_changes *changes))
{
    changes->shown = shown;
    changes->retry.fire = retry_pending;
    changes->drop = (struct job){.run = drop_names, .done = names_dropped};
    if (changes->removed_count)
        workers_submit(changes->kcache->name_workers, &changes->drop);
    else
        retry_pending(&changes->retry);
}
