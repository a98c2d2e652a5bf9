/* Letting another node have some inodes: what the kernel must have lost before it may. */
#include "daemon/front/state.h"

#include <stdlib.h>

/* Neither a reply being applied nor a worker starting sends us word. */
#define RETRY_INTERVAL (200 * MICROSECOND)

/* Beyond this, others do not wait for pages to go. Reads here still do, at the gate. */
#define DROP_PATIENCE (500 * MILLISECOND)

struct surrender {
    struct list link;
    struct fs_invalidation *invalidation;
    uint64_t group;
    struct lock_set pending;
    uint64_t deadline;
};

/* A request that waits for a cluster lock may hold a page, so the drop may be waiting for this
 * very surrender. It should have begun all the same: its first step makes the kernel ignore the
 * answer to any GETATTR under way, and that must not be one that brings the other node's news. */
static bool must_await_pages(const struct open_file *file)
{
    return file && file->dropping && !(file->blocked && file->drop_begun);
}

static bool is_ready(struct front *front, const struct surrender *surrender, uint64_t ino)
{
    vnode_for_each (id, &front->vnodes, ino)
        if (!vnode_invalidate_attrs(front, id) || (must_await_pages(open_file_find(front, id)) &&
                                                   front_now(front) <= surrender->deadline))
            return false;
    return true;
}

static void finish(struct front *front, struct surrender *surrender)
{
    struct fs_invalidation *invalidation = surrender->invalidation;

    list_remove(&surrender->link);
    free(surrender);
    if (front->fs && !front->failed)
        fs_invalidated(front->fs, invalidation);
}

static void advance(struct front *front, struct surrender *surrender)
{
    lock_set_for_each (member, &surrender->pending)
        if (is_ready(front, surrender, inode_number(surrender->group, member)))
            lock_set_remove(&surrender->pending, member);
    if (lock_set_empty(&surrender->pending))
        finish(front, surrender);
    else
        timer_start_within(&front->loop->clock, &front->surrender_timer, RETRY_INTERVAL);
}

static void advance_all(struct timer *timer)
{
    struct front *front = container_of(timer, struct front, surrender_timer);

    list_for_each (surrender, &front->surrenders, struct surrender, link)
        advance(front, surrender);
}

static void distrust(struct front *front, vnode_id id)
{
    struct vnode *vnode = front_vnode(front, id);

    if (vnode->flags & VNODE_DIRECTORY) {
        gate_close(front, id);
    } else if (vnode->flags & VNODE_REGULAR) {
        vnode->flags |= VNODE_SURRENDERED;
        pages_spoil(front, id);
    }
}

void front_invalidate(struct front *front, struct fs_invalidation *invalidation)
{
    struct surrender *surrender = xalloc(sizeof(*surrender));

    surrender->invalidation = invalidation;
    surrender->group = invalidation->group;
    surrender->deadline = front_now(front) + DROP_PATIENCE;
    lock_set_for_each (member, &invalidation->inodes) {
        vnode_for_each (id, &front->vnodes, inode_number(surrender->group, member)) {
            distrust(front, id);
            lock_set_add(&surrender->pending, member);
        }
    }
    list_append(&front->surrenders, &surrender->link);
    advance(front, surrender);
}

void surrenders_init(struct front *front)
{
    list_init(&front->surrenders);
    front->surrender_timer.fire = advance_all;
}

void surrenders_review(struct front *front)
{
    if (!list_empty(&front->surrenders))
        timer_start_within(&front->loop->clock, &front->surrender_timer, 0);
}

void surrenders_close(struct front *front)
{
    list_for_each (surrender, &front->surrenders, struct surrender, link)
        finish(front, surrender);
    timer_stop(&front->surrender_timer);
}
