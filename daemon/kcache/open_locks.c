#include "daemon/kcache/open_locks.h"

#include <stdlib.h>

#include "base/log.h"

#define LOOKUP_LINGERS (REPLY_LIFE + 500 * MILLISECOND)
#define REVIEW_INTERVAL (250 * MILLISECOND)
#define BIND_REVIEW (3 * SECOND) /* how often to see whether a bind mount is still there */

/* An open lock ends after the first scan that begins once LOOKUP_LINGERS is over. At worst another
 * scan has just begun then, and a pause follows. That holds for scans of up to SLOW_SCAN. */
#define SLOW_SCAN (400 * MILLISECOND)

static_assert(LOOKUP_LINGERS + 2 * (SLOW_SCAN + REVIEW_INTERVAL) + BINDS_LONGEST_PAUSE <
                  FS_USE_LINGERS,
              "a search for space outwaits an open lock");

static void drop_unless_aliased(struct open_locks *locks, uint64_t ino)
{
    const struct kcache_env *env = locks->env;

    vnode_for_each (alias, env->vnodes, ino)
        if (alias->flags & VNODE_OPEN_LOCK)
            return;
    if (volume_is_usable(env)) {
        fs_unused(env->fs, ino);
    } else if (!env->failed) {
        locks->owed = xgrow(locks->owed, locks->owed_count, &locks->owed_capacity, sizeof(ino));
        locks->owed[locks->owed_count++] = ino;
    }
}

void open_lock_keep(struct open_locks *locks, struct vnode *vnode)
{
    vnode->flags |= VNODE_OPEN_LOCK;
    open_lock_let_expire(locks, vnode);
}

void open_locks_suspend(struct open_locks *locks)
{
    for (uint32_t index = 1; index <= locks->env->vnodes->last; index++) {
        struct vnode *vnode = vnode_at(locks->env->vnodes, index);
        if (vnode->references && handed_out_within(locks->env, vnode, LOOKUP_LINGERS))
            open_lock_keep(locks, vnode);
    }
}

void open_locks_resume(struct open_locks *locks)
{
    for (size_t i = 0; i < locks->count; i++)
        if (locks->expiring[i]->flags & VNODE_EXPIRING)
            locks->expiring[i]->handed_out = vnode_time(locks->env);
    if (locks->count)
        timer_start_within(locks->env->clock, &locks->review, REVIEW_INTERVAL);
    while (locks->owed_count && volume_is_usable(locks->env))
        drop_unless_aliased(locks, locks->owed[--locks->owed_count]);
}

static bool may_be_reached(const struct open_locks *locks, const struct vnode *vnode)
{
    return binds_include(locks->binds, vnode->ino) ||
           handed_out_within(locks->env, vnode, LOOKUP_LINGERS + binds_age(locks->binds));
}

/* Whether another scan could show that an inode which may be reached is not in use after all. */
static bool awaits_scan(const struct open_locks *locks, const struct vnode *vnode)
{
    return binds_include(locks->binds, vnode->ino)
               ? binds_age(locks->binds) > BIND_REVIEW
               : !handed_out_within(locks->env, vnode, LOOKUP_LINGERS);
}

void open_lock_let_expire(struct open_locks *locks, struct vnode *vnode)
{
    if (!(vnode->flags & VNODE_OPEN_LOCK) || vnode->flags & VNODE_EXPIRING ||
        vnode_is_pinned(vnode))
        return;
    vnode->flags |= VNODE_EXPIRING;
    locks->expiring =
        xgrow(locks->expiring, locks->count, &locks->capacity, sizeof(struct vnode *));
    locks->expiring[locks->count++] = vnode;
    timer_start_within(locks->env->clock, &locks->review, REVIEW_INTERVAL);
}

/* A vnode in the array may have been freed or reused since, which leaves it without the flag. */
static void review(struct timer *timer)
{
    struct open_locks *locks = container_of(timer, struct open_locks, review);
    struct vnode **vnodes = locks->expiring;
    size_t count = locks->count;

    if (!locks->env->fs && !locks->env->failed)
        return;
    locks->expiring = NULL;
    locks->count = locks->capacity = 0;
    for (size_t i = 0; i < count; i++) {
        struct vnode *vnode = vnodes[i];
        if (!(vnode->flags & VNODE_EXPIRING))
            continue;
        vnode->flags &= ~VNODE_EXPIRING;
        if (vnode_is_pinned(vnode))
            continue;
        if (may_be_reached(locks, vnode)) {
            if (awaits_scan(locks, vnode))
                binds_refresh(locks->binds);
            open_lock_let_expire(locks, vnode);
        } else {
            vnode->flags &= ~VNODE_OPEN_LOCK;
            drop_unless_aliased(locks, vnode->ino);
        }
    }
    free(vnodes);
}

bool open_lock_wanted(struct open_locks *locks, uint64_t ino)
{
    bool wanted = false;

    vnode_for_each (vnode, locks->env->vnodes, ino) {
        if (!vnode_is_pinned(vnode) && !locks->removing && !may_be_reached(locks, vnode))
            continue;
        open_lock_keep(locks, vnode);
        wanted = true;
    }
    return wanted;
}

uint64_t *open_locks_list(struct open_locks *locks, size_t *count)
{
    const struct vnode_table *vnodes = locks->env->vnodes;
    uint64_t *inodes = NULL;
    size_t capacity = 0;

    *count = 0;
    for (uint32_t index = 1; index <= vnodes->last; index++) {
        const struct vnode *vnode = vnode_at(vnodes, index);
        if (vnode->references && (vnode->flags & VNODE_OPEN_LOCK || vnode_is_pinned(vnode) ||
                                  binds_include(locks->binds, vnode->ino))) {
            inodes = xgrow(inodes, *count, &capacity, sizeof(*inodes));
            inodes[(*count)++] = vnode->ino;
        }
    }
    return inodes;
}

void open_locks_set_removing(struct open_locks *locks, bool removing)
{
    locks->removing = removing;
}

/* An orphan may be a working directory, or be open in a way that sends no OPEN, as with O_PATH. But
 * a file that another node has renamed may linger in the kernel under its old name, and its space
 * must not wait for that name to be forgotten. */
void open_lock_orphaned(struct open_locks *locks, uint64_t ino)
{
    vnode_for_each (vnode, locks->env->vnodes, ino)
        vnode->flags |= vnode->flags & VNODE_DEMOTED ? VNODE_UNCONFIRMED : VNODE_ORPHAN;
}

bool vnode_may_be_freed(const struct open_locks *locks, const struct vnode *vnode)
{
    return (vnode->flags & (VNODE_UNCONFIRMED | VNODE_OPEN_LOCK)) == VNODE_UNCONFIRMED &&
           !vnode_is_pinned(vnode) && vnode_node_id(locks->env->vnodes, vnode) != ROOT_NODE_ID &&
           !handed_out_within(locks->env, vnode, LOOKUP_LINGERS);
}

void open_lock_forgotten(struct open_locks *locks, const struct vnode *former)
{
    if (former->flags & VNODE_OPEN_LOCK)
        drop_unless_aliased(locks, former->ino);
}

int open_locks_start(struct open_locks *locks, struct loop *loop, dev_t dev)
{
    locks->review.fire = review;
    locks->binds = binds_create(loop, dev);
    return locks->binds ? 0 : fail(-errno, "cannot prepare worker threads: %m");
}

void open_locks_close(struct open_locks *locks)
{
    timer_stop(&locks->review);
}

void open_locks_destroy(struct open_locks *locks)
{
    free(locks->expiring);
    free(locks->owed);
    binds_destroy(locks->binds);
}
