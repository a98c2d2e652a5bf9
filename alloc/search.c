#include "alloc/search.h"

#include <stdlib.h>

#include "alloc/bitmap.h"
#include "alloc/freelog.h"
#include "alloc/window.h"
#include "base/log.h"
#include "store/task.h"

#define ORPHAN_POLL (200 * MILLISECOND)
#define PUBLICATION_POLL (2 * MILLISECOND)
#define WARNING_INTERVAL (60 * SECOND)

/* Other nodes that are short of space keep taking the reserved blocks into their windows. */
#define MOST_ROUNDS_TO_FREE 64

/* How hard a round tries. Each effort includes the one before. */
enum search_effort {
    SEARCH_OWN = 1,    /* this slot's leftovers */
    SEARCH_EVERYWHERE, /* every slot's */
    SEARCH_ORPHANS,    /* and those of files that are deleted but not yet freed */
};

struct space_search {
    struct task task;
    const struct space_search_ops *ops;
    uint64_t freeing_txn, forbidden_txn; /* the last transactions to say so, by number */

    uint64_t begun, ended; /* rounds */
    enum search_effort effort, next_effort;
    struct list waiters;

    uint64_t deadline, ticket, sequence; /* what the round's steps wait for */
    unsigned slot;                       /* the next to visit */
    uint64_t inodes;                     /* of the slots visited */
    uint64_t lasting_orphans; /* the fingerprint of those that a round has waited for in vain */
    uint64_t next_warning;
};

/* What is kept for an operation that has found no space. */
struct shortage {
    uint64_t step;   /* of the operation */
    unsigned rounds; /* that this step has asked for */
    uint64_t awaited_round;
};

static task_step await_orphans, await_writeback, await_reaper, settle_frees, drain_frees,
    visit_slot, await_publication;

static struct space_search *search_of(const struct txn *txn)
{
    return allocator_of(txn)->search;
}

/* ---- One round */

static int begin_round(struct task *task, struct txn *txn)
{
    struct space_search *search = search_of(txn);

    search->begun++;
    search->effort = search->next_effort;
    search->next_effort = SEARCH_OWN;
    search->slot = search->inodes = 0;
    search->deadline = clock_now(txn->store->clock) + search->ops->orphan_timeout;
    return task_next(task, await_orphans);
}

/* 0 if no slot lists an orphan; otherwise a number that is likely to change when the lists do. */
static int orphans_fingerprint(struct txn *txn, uint64_t *fingerprint)
{
    *fingerprint = 0;
    for (unsigned slot = 0; slot < txn->store->geometry.slot_count; slot++) {
        struct tree orphans;
        struct item first, last;

        TRY(area_tree(txn, slot, AREA_ORPHANS, &orphans));
        unsigned count = node_count(record_node(record_data(orphans.root)));
        if (!count)
            continue;
        TRY(tree_first(&orphans, KEYS_OF(KEY_ORPHAN), &first));
        TRY(tree_last(&orphans, KEYS_OF(KEY_ORPHAN), &last));
        *fingerprint = ((*fingerprint * 31 + first.key) * 31 + last.key) * 31 + count;
    }
    return 0;
}

/* Orphans can linger on any node, and their lists take blocks as they grow, so on a full volume
 * even an unlink may depend on their going. Orphans that stay are open, and are waited for once. */
static int await_orphans(struct task *task, struct txn *txn)
{
    struct space_search *search = search_of(txn);
    uint64_t fingerprint;

    if (search->effort == SEARCH_ORPHANS) {
        int err = orphans_fingerprint(txn, &fingerprint);
        TRY(MAX(err, 0)); /* damage must not end the round */
        if (!err && clock_now(txn->store->clock) >= search->deadline)
            search->lasting_orphans = fingerprint;
        if (!err && fingerprint && fingerprint != search->lasting_orphans)
            return task_after_pause(task, ORPHAN_POLL, await_orphans);
    }
    search->ticket = search->ops->start_writeback(txn);
    return task_next(task, await_writeback);
}

/* Write-back ends the delalloc reservations, which allow for the worst case. */
static int await_writeback(struct task *task, struct txn *txn)
{
    TRY(search_of(txn)->ops->await_writeback(txn, search_of(txn)->ticket));
    return task_next(task, await_reaper);
}

static int await_reaper(struct task *task, struct txn *txn)
{
    TRY(search_of(txn)->ops->await_reaper(txn));
    search_of(txn)->sequence = journal_last_change(txn->store);
    return task_next(task, settle_frees);
}

static int settle_frees(struct task *task, struct txn *txn)
{
    if (allocator_of(txn)->has_freed)
        TRY(journal_await_checkpointed(txn, search_of(txn)->sequence));
    return task_next(task, drain_frees);
}

static int drain_frees(struct task *task, struct txn *txn)
{
    TRY(freelog_drain(txn, allocator_of(txn)->slot));
    return search_of(txn)->effort < SEARCH_EVERYWHERE ? 0 : task_next(task, visit_slot);
}

int space_reclaim(struct txn *txn, unsigned slot)
{
    TRY(freelog_drain(txn, slot));
    return window_return(txn, slot);
}

/* Taking another slot's space also takes the blocks that it had reserved for its inodes. The slot's
 * heartbeat may not show those inodes yet, so they are counted here. */
static int visit_slot(struct task *task, struct txn *txn)
{
    struct allocator *alloc = allocator_of(txn);
    struct space_search *search = alloc->search;
    struct record *record;

    if (search->slot == txn->store->geometry.slot_count) {
        search->ticket = search->ops->publish_usage(txn);
        return task_next(task, await_publication);
    }
    if (search->slot != alloc->slot)
        TRY(space_reclaim(txn, search->slot));
    TRY(area_read(txn, search->slot, AREA_STATE, &record));
    search->inodes += get64(((const struct disk_slot_state *)record_data(record))->inodes_used);
    if (++search->slot == txn->store->geometry.slot_count)
        alloc->inodes_counted = search->inodes;
    return OP_MORE;
}

/* Once a call has failed for lack of space, df on any node must not show much of it. */
static int await_publication(struct task *task, struct txn *txn)
{
    const struct space_search *search = search_of(txn);

    if (search->ops->is_published(txn, search->ticket))
        return 0;
    return task_after_pause(task, PUBLICATION_POLL, await_publication);
}

static void round_ended(struct task *task, int err)
{
    struct allocator *alloc = container_of(task->op.store, struct allocator, store);
    struct space_search *search = alloc->search;

    if (err && task->step == visit_slot && !alloc->store.stopped) {
        search->slot++; /* that slot is damaged */
        task_start(task, visit_slot);
        return;
    }
    if (search->effort >= SEARCH_EVERYWHERE)
        bitmap_forget_hints(alloc);
    search->ended = search->begun;
    store_wake(&alloc->store, &search->waiters);
}

/* ---- Operations that are short of space */

static int give_up(struct txn *txn)
{
    struct space_search *search = search_of(txn);
    uint64_t now = clock_now(txn->store->clock);

    allocator_of(txn)->shortages++;
    if (now >= search->next_warning) {
        search->next_warning = now + WARNING_INTERVAL;
        log_warning("%s is full: calls fail for lack of space", txn->store->device->name);
    }
    return -ENOSPC;
}

int space_shortage(struct txn *txn)
{
    struct space_search *search = search_of(txn);
    struct shortage *shortage = op_local(txn->op, search, sizeof(*shortage));

    if (shortage->step != txn->op->steps)
        shortage->rounds = 0;
    shortage->step = txn->op->steps;
    if (shortage->awaited_round <= search->ended) {
        bool persists = space_is_freeing(txn) && allocator_free_blocks(allocator_of(txn));

        if (search->forbidden_txn == txn->number)
            return -ENOSPC;
        if (shortage->rounds >= (persists ? MOST_ROUNDS_TO_FREE : SEARCH_ORPHANS))
            return give_up(txn);
        shortage->rounds++;
        unsigned effort = shortage->rounds > SEARCH_ORPHANS ? SEARCH_EVERYWHERE : shortage->rounds;
        search->next_effort = MAX(search->next_effort, effort);
        shortage->awaited_round = search->begun + 1;
    }
    /* If a round is running, its end brings the operation here again. */
    if (shortage->awaited_round > search->begun)
        task_start(&search->task, begin_round);
    return txn_yield(txn, &search->waiters);
}

int space_spare_root_reserve(struct txn *txn, uint64_t *blocks)
{
    const struct allocator *alloc = allocator_of(txn);

    if (!get32(alloc->super->root_reserve) || space_is_freeing(txn))
        return 0;
    TRY(alloc->search->ops->exchange_usage(txn, *blocks));
    if (txn->op->unprivileged)
        *blocks = MIN(*blocks, allocator_available_blocks(alloc));
    return 0;
}

bool space_was_short(const struct txn *txn)
{
    const struct shortage *shortage = op_find_local(txn->op, search_of(txn));
    return shortage && shortage->step == txn->op->steps && shortage->rounds;
}

void space_set_freeing(struct txn *txn, bool freeing)
{
    search_of(txn)->freeing_txn = freeing ? txn->number : 0;
}

bool space_is_freeing(const struct txn *txn)
{
    return search_of(txn)->freeing_txn == txn->number;
}

void space_forbid_search(struct txn *txn)
{
    search_of(txn)->forbidden_txn = txn->number;
}

int space_search_await_idle(struct txn *txn)
{
    return search_of(txn)->task.running ? txn_yield(txn, &search_of(txn)->waiters) : 0;
}

void space_search_init(struct allocator *alloc, const struct space_search_ops *ops)
{
    struct space_search *search = alloc->search = xalloc(sizeof(*search));

    task_init(&search->task, &alloc->store, IO_METADATA, 0, round_ended);
    search->ops = ops;
    list_init(&search->waiters);
}

void space_search_destroy(struct allocator *alloc)
{
    task_destroy(&alloc->search->task);
    free(alloc->search);
}
