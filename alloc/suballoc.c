#include "alloc/suballoc.h"

#include "alloc/bitmap.h"
#include "alloc/freelog.h"
#include "alloc/window.h"

#define LAST_START ((UINT64_C(1) << GROUP_CLASS_SHIFT) - 1)

enum {
    MOST_PASSED_OVER = 8, /* groups that one search looks at and passes over before it gives up */
    MOST_LOCKS_AHEAD = 15,
};

static int list_group(struct tree *list, const struct record *header)
{
    const struct disk_group *group = group_data(header);
    struct disk_group_item item = {group->generation, group->records, group->dir_blocks};

    return tree_put(list, group_key(get16(group->class), group_start(header)), &item, sizeof(item));
}

static int unlist_group(struct tree *list, const struct record *header)
{
    int err = tree_delete(list, group_key(get16(group_data(header)->class), group_start(header)));
    return err == -ENOENT ? corrupt(header, "its slot does not list it") : err;
}

static int relist_group(struct tree *list, struct record *header)
{
    struct disk_group *group = group_data(header);

    TRY(unlist_group(list, header));
    TRY(txn_modify(list->txn, header));
    group->class = to_le16(group_true_class(group));
    return list_group(list, header);
}

/* A mount that has made many groups will make more, from the rest of this free run. If it has to
 * ask for this group's lock, the same message asks for the locks of the next groups. */
static void ask_ahead(struct txn *txn, struct run free)
{
    uint64_t full = full_group_blocks(&txn->store->geometry);
    uint64_t most = MIN(allocator_of(txn)->groups_made, MOST_LOCKS_AHEAD);

    if (lock_set_has(lock_usable(lock_of(txn, LOCK_GROUP, free.start), LOCK_EXCLUSIVE), 0))
        return;
    for (uint64_t i = 1; i <= most && (i + 1) * full <= free.blocks; i++)
        lock_prefetch(lock_of(txn, LOCK_GROUP, free.start + i * full), 0, LOCK_EXCLUSIVE);
}

static int take_from_bitmap(struct txn *txn, uint64_t goal, uint64_t least, struct run *run)
{
    struct allocator *alloc = allocator_of(txn);
    struct disk_slot_state *state;
    struct record *bitmap;

    TRY(bitmap_find(txn, goal, (struct bitmap_search){.least = least}, &bitmap, run));
    ask_ahead(txn, *run);
    txn_assign(txn, &alloc->groups_made, alloc->groups_made + 1);
    run->blocks = MIN(run->blocks, full_group_blocks(&txn->store->geometry));
    TRY(txn_modify(txn, bitmap));
    bitmap_mark(record_data(bitmap), *run, false);
    TRY(slot_state_modify(txn, &state));
    state->group_goal = to_le64(run->start + run->blocks);
    return usage_add(txn, (int64_t)run->blocks, 0);
}

static int take_from_window(struct txn *txn, uint64_t least, struct run *run)
{
    TRY(window_find(txn, least, full_group_blocks(&txn->store->geometry), run));
    return window_take(txn, (struct window_request){run->start, run->blocks, 0}, run);
}

int suballoc_make_group(struct txn *txn, uint64_t goal, uint64_t least, struct record **header)
{
    struct tree list;
    struct run run;

    TRY(area_tree(txn, allocator_of(txn)->slot, AREA_GROUPS, &list));
    int err = goal ? take_from_bitmap(txn, goal, least, &run) : take_from_window(txn, least, &run);
    if (err)
        return err == -ENOSPC ? -ENOENT : err;
    TRY(group_format(txn, run, header));
    return list_group(&list, *header);
}

/* A damaged group is passed over, so that it does not stop the slot from making inodes. */
static int read_candidate(struct txn *txn, unsigned slot, uint64_t start, struct record **header)
{
    int err = group_read(txn, start, LOCK_EXCLUSIVE, KNOWN_TO_EXIST, header);

    if (!err && get16(group_data(*header)->slot) != slot)
        err = corrupt(*header, "slot %u lists it too", slot);
    return err == -EUCLEAN ? -ENOENT : err;
}

static int find_in_list(struct tree *list, uint64_t start)
{
    struct item item;
    int err = -ENOENT;

    for (unsigned class = 0; class < GROUP_CLASSES && err == -ENOENT; class ++)
        err = tree_get(list, group_key(class, start), &item);
    return err;
}

static int is_listed(struct txn *txn, uint64_t start)
{
    struct tree list;

    TRY(area_tree(txn, allocator_of(txn)->slot, AREA_GROUPS, &list));
    return find_in_list(&list, start);
}

/* The lock is shared, so that nodes which only ask do not take it from each other. */
static int find_in_shared_list(struct txn *txn, unsigned slot, uint64_t start)
{
    uint64_t area = get64(allocator_of(txn)->super->slot_start[slot]);
    struct record_id id = area_id(slot, area, AREA_GROUPS);
    struct lock *lock = lock_of(txn, LOCK_SLOT, slot);
    struct tree list = {.txn = txn};

    TRY(lock_only(txn, lock, SLOT_GROUPS, LOCK_SHARED));
    TRY(txn_read(txn, lock, SLOT_GROUPS, &id, NULL, &list.root));
    return find_in_list(&list, start);
}

/* This slot comes first, since its list costs no message. One damaged list hides no other. */
int suballoc_confirm_group(struct txn *txn, uint64_t start)
{
    const struct geometry *geometry = &txn->store->geometry;
    int verdict = -ESTALE;

    if (!run_is_allocatable(geometry, start, 1))
        return -ESTALE;
    if (group_is_known(txn->store, start))
        return 0;
    for (unsigned i = 0; i < geometry->slot_count; i++) {
        unsigned slot = (allocator_of(txn)->slot + i) % geometry->slot_count;
        int err = find_in_shared_list(txn, slot, start);
        if (err == -EUCLEAN)
            verdict = err;
        else if (err != -ENOENT)
            return err;
    }
    return verdict;
}

int suballoc_find_group(struct txn *txn, uint64_t start, struct record **header)
{
    TRY(suballoc_confirm_group(txn, start));
    return group_read(txn, start, LOCK_SHARED, KNOWN_TO_EXIST, header);
}

int suballoc_own_group(struct txn *txn, uint64_t start, struct record **header)
{
    unsigned slot = allocator_of(txn)->slot;

    if (!run_is_allocatable(&txn->store->geometry, start, 1))
        return -ENOENT;
    struct record_id id = group_id(start);
    const struct record *cached = cache_peek(txn->store, &id);
    if (!cached)
        TRY(is_listed(txn, start));
    else if (!get16(group_data(cached)->records) || get16(group_data(cached)->slot) != slot)
        return -ENOENT;
    return read_candidate(txn, slot, start, header);
}

int suballoc_find(struct txn *txn, unsigned slot, enum group_class class, uint64_t from,
                  unsigned needed, struct record **header)
{
    struct tree list;
    struct item item;

    TRY(area_tree(txn, slot, AREA_GROUPS, &list));
    for (unsigned passed = 0; passed < MOST_PASSED_OVER; passed++) {
        TRY(tree_first(&list, group_key(class, from), group_key(class, LAST_START), &item));
        from = group_key_start(item.key) + 1;
        int err = read_candidate(txn, slot, from - 1, header);
        if (err == -ENOENT)
            continue;
        TRY(err);

        const struct disk_group *group = group_data(*header);
        if (get16(group->class) != class) {
            log_damage(*header, "its slot lists it under another class");
        } else if (group_true_class(group) > class) {
            space_set_freeing(txn, true);
            TRY(relist_group(&list, *header));
            return OP_MORE;
        } else if (get16(group->free) >= needed) {
            return 0;
        }
    }
    return -ENOENT;
}

int suballoc_next_group(struct txn *txn, unsigned slot, uint64_t after, uint64_t *start)
{
    struct tree list;
    struct item item;
    int err = area_tree(txn, slot, AREA_GROUPS, &list);

    *start = 0;
    if (err)
        return err == -EUCLEAN ? 0 : err;
    for (unsigned class = 0; class < GROUP_CLASSES; class ++) {
        err = tree_first(&list, group_key(class, after + 1), group_key(class, MAX_VOLUME_BLOCKS),
                         &item);
        if (!err && (!*start || group_key_start(item.key) < *start))
            *start = group_key_start(item.key);
        if (err != -ENOENT && err != -EUCLEAN)
            TRY(err);
    }
    return 0;
}

static prefetch_resume prefetch_headers;

static int emptiest_from(struct txn *txn, uint64_t key, struct record **header)
{
    unsigned slot = allocator_of(txn)->slot, most = 0;
    struct tree list;
    struct tree_cursor cursor;
    struct item item;
    int err;

    TRY(area_tree(txn, slot, AREA_GROUPS, &list));
    for (err = tree_scan(&list, key, group_key(GROUP_PARTIAL, LAST_START), &cursor, &item); !err;
         err = tree_next(&cursor, &item)) {
        struct record *candidate;
        key = item.key;
        err = read_candidate(txn, slot, group_key_start(key), &candidate);
        if (err == -ENOENT)
            continue;
        if (err)
            break;
        unsigned free = get16(group_data(candidate)->free);
        if (!free) {
            TRY(relist_group(&list, candidate));
            return OP_MORE;
        }
        if (free > most) {
            most = free;
            *header = candidate;
        }
    }
    return prefetch_note(txn, most ? tree_end(err) : err, prefetch_headers, &key, sizeof(key));
}

static int prefetch_headers(struct txn *txn, const void *key)
{
    struct record *header;
    return emptiest_from(txn, *(const uint64_t *)key, &header);
}

int suballoc_emptiest(struct txn *txn, struct record **header)
{
    return emptiest_from(txn, group_key(GROUP_MOSTLY_FREE, 0), header);
}

static int free_group(struct tree *list, struct record *header)
{
    struct txn *txn = list->txn;
    struct disk_group *group = group_data(header);
    struct run run = {group_start(header), group_blocks(&txn->store->geometry, group)};

    if (bits_end(group->dir_blocks_used, GROUP_MAX_DIR_BLOCKS))
        return corrupt(header, "it has no inodes, but its directory blocks are in use");
    TRY(unlist_group(list, header));
    TRY(txn_modify(txn, header));
    group->records = to_le16(0);
    return space_free(txn, run);
}

int group_review(struct txn *txn, uint64_t start, bool leaving)
{
    struct allocator *alloc = allocator_of(txn);
    const struct disk_slot_state *state;
    struct record *header;
    struct tree list;

    int err = group_read(txn, start, LOCK_EXCLUSIVE, MAY_BE_GONE, &header);
    if (err)
        return err == -ESTALE ? 0 : err;
    TRY(slot_state_read(txn, &state));

    const struct disk_group *group = group_data(header);
    bool unwanted = group_is_empty(group) && alloc->mechanisms & ALLOC_FREE_GROUPS &&
                    (leaving || start != get64(state->current_group));
    if (!unwanted && group_true_class(group) >= get16(group->class))
        return 0;
    space_set_freeing(txn, true);
    TRY(area_tree(txn, get16(group->slot), AREA_GROUPS, &list));
    return unwanted ? free_group(&list, header) : relist_group(&list, header);
}
