#include "daemon/fuse/bulk/mappings.h"

#include <stdlib.h>

struct paused_file {
    struct list link;
    uint64_t node_id;
    struct transfer transfer; /* READs into pages wait for it as for a write of the whole file */
};

/* Only a file that is open for reading and writing can have dirty pages. */
static bool may_be_dirty(const struct open_file *file)
{
    return file->updaters || file->pages.saved.count;
}

/* Returns whether there is something to wait for. */
static bool flush(struct paused_mappings *mappings, struct paused_file *paused)
{
    const struct kcache *kcache = mappings->kcache;
    const struct vnode *vnode = vnode_by_node_id(&kcache->vnodes, paused->node_id);
    struct open_file *file = vnode ? open_file_find(&kcache->files, vnode) : NULL;

    list_move_to_end(&mappings->paused, &paused->link);
    if (!file || !may_be_dirty(file))
        return false;
    paused->transfer = (struct transfer){.kind = TRANSFER_BYPASS, .range = {0, END_OF_FILE}};
    transfer_begin(&file->pages, &paused->transfer);
    open_file_invalidate(file);
    return pages_wait(&file->pages, &mappings->waiter);
}

static void end_pauses(struct paused_mappings *mappings)
{
    for (struct paused_file *paused;
         (paused = list_pop(&mappings->resumed, struct paused_file, link)); free(paused))
        transfer_end(&paused->transfer);
}

static void act(struct timer *timer)
{
    struct paused_mappings *mappings = container_of(timer, struct paused_mappings, timer);
    bool waits = list_linked(&mappings->waiter.link);

    end_pauses(mappings);
    while (!waits && !list_empty(&mappings->due))
        waits = flush(mappings, list_first(&mappings->due, struct paused_file, link));
    if (!waits && mappings->owes_answer) {
        mappings->owes_answer = false;
        mappings->written_back(mappings);
    }
}

static void act_soon(struct paused_mappings *mappings)
{
    timer_start_within(mappings->kcache->env.clock, &mappings->timer, 0);
}

static void pages_settled(struct waiter *waiter)
{
    act_soon(container_of(waiter, struct paused_mappings, waiter));
}

void mappings_init(struct paused_mappings *mappings, struct kcache *kcache,
                   void (*written_back)(struct paused_mappings *mappings))
{
    *mappings = (struct paused_mappings){
        .kcache = kcache,
        .written_back = written_back,
        .waiter.resume = pages_settled,
        .timer.fire = act,
    };
    list_init(&mappings->due);
    list_init(&mappings->paused);
    list_init(&mappings->resumed);
}

bool mappings_pause(struct paused_mappings *mappings, uint64_t ino)
{
    open_file_for_each (file, &mappings->kcache->files, ino) {
        if (!may_be_dirty(file))
            continue;
        struct paused_file *paused = xalloc(sizeof(*paused));
        paused->node_id = file->node_id;
        list_append(&mappings->due, &paused->link);
        mappings->owes_answer = true;
        act_soon(mappings);
    }
    return mappings->owes_answer;
}

void mappings_resume(struct paused_mappings *mappings)
{
    list_remove(&mappings->waiter.link);
    list_splice(&mappings->resumed, &mappings->due);
    list_splice(&mappings->resumed, &mappings->paused);
    act_soon(mappings);
}

void mappings_close(struct paused_mappings *mappings)
{
    mappings_resume(mappings);
    timer_stop(&mappings->timer);
    mappings->owes_answer = false;
    end_pauses(mappings);
}
