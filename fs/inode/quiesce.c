#include "fs/inode/quiesce.h"

#include <stdlib.h>

/* Writers do not wait for an owner that has made no step for this long, whatever the limit. It may
 * be waiting for a search for space or for a thaw, which in turn wait for a writer. */
#define LONGEST_STANDSTILL (5 * SECOND)

struct quiesced_group {
    struct hash_link by_start;
    struct lock_set inodes;
};

static struct quiesced_group *find_group(const struct quiescence *quiescence, uint64_t start)
{
    return hash_find(&quiescence->groups, start, struct quiesced_group, by_start);
}

static bool includes(const struct quiescence *quiescence, uint64_t ino)
{
    const struct quiesced_group *group = find_group(quiescence, inode_group(ino));

    return group && lock_set_has(&group->inodes, inode_index(ino));
}

static uint64_t now_of(const struct quiescence *quiescence)
{
    return clock_now(quiescence->owner->store->clock);
}

static void let_writers_go(struct quiescence *quiescence)
{
    if (!quiescence->enforced)
        return;
    quiescence->enforced = false;
    quiescence->deadline = now_of(quiescence);
    timer_stop(&quiescence->timer);
    locker_finish(&quiescence->pins);
    store_wake(quiescence->owner->store, &quiescence->waiters);
}

static void break_off(struct quiescence *quiescence)
{
    quiescence->broken = true;
    quiescence->overruled |= quiescence->enforced;
    let_writers_go(quiescence);
}

static void watch(struct quiescence *quiescence, uint64_t left)
{
    quiescence->steps = quiescence->owner->steps;
    timer_start(quiescence->owner->store->clock, &quiescence->timer, MIN(left, LONGEST_STANDSTILL));
}

static void review(struct timer *timer)
{
    struct quiescence *quiescence = container_of(timer, struct quiescence, timer);
    uint64_t now = now_of(quiescence);

    if (now < quiescence->deadline && quiescence->steps != quiescence->owner->steps) {
        watch(quiescence, quiescence->deadline - now);
        return;
    }
    let_writers_go(quiescence);
    quiescence->expired(quiescence);
}

void quiescence_begin(struct quiescence *quiescence, struct txn *txn, uint64_t limit)
{
    uint64_t now = clock_now(txn->store->clock);

    assert(!quiescence->owner);
    *quiescence = (struct quiescence){
        .expired = quiescence->expired,
        .owner = txn->op,
        .enforced = true,
        .began = now,
        .deadline = now + limit,
        .timer.fire = review,
    };
    list_init(&quiescence->waiters);
    list_append(&fs_of(txn)->quiescences, &quiescence->link);
    watch(quiescence, limit);
}

void quiescence_add(struct quiescence *quiescence, const struct inode *inode)
{
    struct quiesced_group *group = find_group(quiescence, inode_group(inode->ino));
    const struct record *record = inode->tree.root;

    if (!group) {
        group = xalloc(sizeof(*group));
        hash_insert(&quiescence->groups, &group->by_start, inode_group(inode->ino));
    }
    lock_set_add(&group->inodes, record->sublock);
    if (quiescence->enforced)
        locker_pin(&quiescence->pins, &quiescence->owner->locker, record_lock(record),
                   record->sublock);
}

/* Past the limit the owner gives up its age, or the pins of its own steps would go on keeping
 * younger writers out. */
bool quiescence_holds(struct quiescence *quiescence)
{
    if (quiescence->owner && !quiescence->enforced && !quiescence->overruled)
        locker_finish(&quiescence->owner->locker);
    return !quiescence->owner || !quiescence->broken;
}

uint64_t quiescence_end(struct quiescence *quiescence)
{
    if (!quiescence->owner)
        return 0;
    let_writers_go(quiescence);
    list_remove(&quiescence->link);
    hash_for_each (group, &quiescence->groups, struct quiesced_group, by_start)
        free(group);
    hash_destroy(&quiescence->groups);
    quiescence->owner = NULL;
    return quiescence->deadline - quiescence->began;
}

/* An operation that has quiesced an inode itself changes nothing of it that a reader can see. */
static bool has_quiesced(const struct txn *txn, uint64_t ino)
{
    list_for_each (quiescence, &fs_of(txn)->quiescences, struct quiescence, link)
        if (quiescence->owner == txn->op && includes(quiescence, ino))
            return true;
    return false;
}

int quiescences_admit(struct txn *txn, uint64_t ino)
{
    struct list *all = &fs_of(txn)->quiescences;

    if (list_empty(all) || txn_is_writeback(txn) || has_quiesced(txn, ino))
        return 0;
    list_for_each (quiescence, all, struct quiescence, link)
        if (quiescence->enforced && includes(quiescence, ino) &&
            !locker_is_older(&txn->op->locker, &quiescence->pins))
            return txn_yield(txn, &quiescence->waiters);
    list_for_each (quiescence, all, struct quiescence, link)
        if (includes(quiescence, ino))
            break_off(quiescence);
    return 0;
}

void quiescences_break(struct fs *fs, uint64_t group, const struct lock_set *inodes)
{
    list_for_each (quiescence, &fs->quiescences, struct quiescence, link) {
        const struct quiesced_group *quiesced = find_group(quiescence, group);
        if (quiesced && lock_set_overlaps(&quiesced->inodes, inodes))
            break_off(quiescence);
    }
}
