/* Waiters for applications' locks, queued on the ranges that block them.
 *
 * When a range goes, its queues are woken, and their waiters are looked at in order of arrival.
 * As soon as one range blocks all that are left in a queue, the queue moves there whole. So handing
 * a lock down a line of waiters costs the same for each, however long the line.
 */
#include <stdlib.h>

#include "dlm/posix/fileindex.h"

/* Waiters of one mode on one file. A queue is never empty. */
struct wait_queue {
    struct treap waiters; /* by arrival */
    size_t count;
    struct wait_queue **place; /* in its blocker; NULL while it is woken */

    /* While it is woken. */
    struct treap_node node;
    struct file_holder *former; /* its last blocker's holder, which has no waiter in it; or NULL */
};

static struct file_waiter *waiter_at(const struct treap_node *node)
{
    return container_of(node, struct file_waiter, in_queue);
}

static void narrow(struct file_waiter *waiter, const struct treap_node *child)
{
    if (child) {
        waiter->greatest_first = MAX(waiter->greatest_first, waiter_at(child)->greatest_first);
        waiter->least_last = MIN(waiter->least_last, waiter_at(child)->least_last);
    }
}

static void summarise_waiters(struct treap_node *node)
{
    struct file_waiter *waiter = waiter_at(node);

    waiter->greatest_first = waiter->entry.lock.first;
    waiter->least_last = waiter->entry.lock.last;
    narrow(waiter, node->left);
    narrow(waiter, node->right);
}

static struct file_waiter *earliest(const struct wait_queue *queue)
{
    return treap_first(&queue->waiters, struct file_waiter, in_queue);
}

static void mark_woken(struct filetable *table, struct wait_queue *queue)
{
    queue->place = NULL;
    treap_insert(&table->woken, &queue->node, earliest(queue)->in_queue.key);
}

static void forget_former(struct filetable *table, struct wait_queue *queue)
{
    if (queue->former)
        holder_put(table, queue->former);
    queue->former = NULL;
}

/* Makes the queue at `place` if there is none. */
static void enqueue(struct wait_queue **place, struct file_waiter *waiter)
{
    if (!*place) {
        *place = xalloc(sizeof(**place));
        **place = (struct wait_queue){.waiters.summarise = summarise_waiters, .place = place};
    }
    waiter->queue = *place;
    waiter->queue->count++;
    treap_insert(&waiter->queue->waiters, &waiter->in_queue, TREAP_KEY(waiter->entry.serial));
}

/* Frees the queue with its last waiter. */
static void dequeue(struct filetable *table, struct file_waiter *waiter)
{
    struct wait_queue *queue = waiter->queue;

    treap_remove(&queue->waiters, &waiter->in_queue);
    if (!queue->place)
        treap_remove(&table->woken, &queue->node);
    if (--queue->count) {
        if (!queue->place)
            mark_woken(table, queue);
        return;
    }
    if (queue->place)
        *queue->place = NULL;
    forget_former(table, queue);
    free(queue);
}

/* Where a blocker keeps a queue that the waiter can join, or NULL if nothing blocks the waiter. */
static struct wait_queue **place_for(const struct file_entry *waiter)
{
    struct held_range *blocker = any_blocker(waiter->holder->file, waiter->holder, &waiter->lock);

    return blocker ? &blocker->queues[BY_MODE(waiter->lock.mode)] : NULL;
}

struct file_waiter *waiter_find(const struct filetable *table, unsigned member, uint64_t id)
{
    struct file_waiter *waiter = treap_find(&table->waiters_by_id, TREAP_AT_LEAST,
                                            TREAP_KEY(member, id), struct file_waiter, by_id);

    return waiter && waiter->entry.member == member && waiter->entry.id == id ? waiter : NULL;
}

void waiter_add(struct filetable *table, const struct file_entry *entry)
{
    struct file_waiter *waiter = xalloc(sizeof(*waiter));
    struct wait_queue **place = place_for(entry), *unblocked = NULL;

    waiter->entry = *entry;
    waiter->entry.serial = ++table->last_serial;
    list_append(&table->waiters, &waiter->entry.link);
    list_append(&entry->holder->owner->waiters, &waiter->owner_link);
    treap_insert(&table->waiters_by_id, &waiter->by_id,
                 TREAP_KEY(entry->member, entry->id, waiter->entry.serial));
    entry->holder->waiters++;
    entry->holder->file->waiters++;
    entry_enter(table, &waiter->entry);

    /* Only a faulty snapshot has a waiter that nothing blocks. The next change grants it. */
    enqueue(place ? place : &unblocked, waiter);
    if (unblocked)
        mark_woken(table, unblocked);
}

void waiter_drop(struct filetable *table, struct file_waiter *waiter)
{
    dequeue(table, waiter);
    list_remove(&waiter->entry.link);
    list_remove(&waiter->owner_link);
    treap_remove(&table->waiters_by_id, &waiter->by_id);
    waiter->entry.holder->waiters--;
    waiter->entry.holder->file->waiters--;
    entry_leave(table, &waiter->entry);
    free(waiter);
}

void waiters_wake(struct filetable *table, struct held_range *range)
{
    for (size_t i = 0; i < ARRAY_SIZE(range->queues); i++) {
        struct wait_queue *queue = range->queues[i];
        if (!queue)
            continue;
        queue->former = range->entry.holder;
        queue->former->references++;
        mark_woken(table, queue);
    }
}

/* A range that overlaps every waiter of the woken queue, and whose holder has none in it. */
static struct held_range *common_blocker(const struct wait_queue *queue)
{
    const struct file_waiter *top = waiter_at(queue->waiters.root);
    struct filelock common = {
        .first = top->greatest_first, .last = top->least_last, .mode = top->entry.lock.mode};
    struct held_range *range = any_blocker(top->entry.holder->file, NULL, &common);

    if (range && range->entry.holder->waiters && range->entry.holder != queue->former)
        return NULL;
    return range;
}

/* Of two queues that meet, the shorter is merged into the longer. */
static void move_queue(struct filetable *table, struct wait_queue *queue, struct wait_queue **place)
{
    struct wait_queue *shorter = queue;

    treap_remove(&table->woken, &queue->node);
    forget_former(table, queue);
    if (!*place || (*place)->count < queue->count) {
        shorter = *place;
        *place = queue;
        queue->place = place;
    }
    for (struct file_waiter *waiter; shorter && (waiter = earliest(shorter));) {
        treap_remove(&shorter->waiters, &waiter->in_queue);
        enqueue(place, waiter);
    }
    free(shorter);
}

struct file_waiter *waiters_next_grantable(struct filetable *table)
{
    for (struct wait_queue *queue; (queue = treap_first(&table->woken, struct wait_queue, node));) {
        struct file_waiter *waiter = earliest(queue);
        struct held_range *blocker = common_blocker(queue);
        if (blocker) {
            move_queue(table, queue, &blocker->queues[BY_MODE(waiter->entry.lock.mode)]);
            continue;
        }

        struct wait_queue **place = place_for(&waiter->entry);
        if (!place)
            return waiter;
        dequeue(table, waiter);
        enqueue(place, waiter);
    }
    return NULL;
}
