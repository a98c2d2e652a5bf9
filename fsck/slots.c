/* The slots' areas: their lists, the space that they hold, and their counts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "format/blank.h"
#include "fsck/check.h"

/* A damaged record is replaced by a blank one. */
static void verify_area(struct check *check, unsigned slot, void *area)
{
    for (unsigned block = AREA_STATE; block < AREA_BLOCKS; block++) {
        struct record_id id = area_id(slot, check->slots[slot].start, block);
        const char *fault = record_verify(&check->geometry, area_record(area, block), &id);
        if (!fault)
            continue;
        problem(check, "slot %u: the %s at block %" PRIu64 " is damaged: %s", slot,
                record_kind(id.magic), id.address / BLOCK_BYTES, fault);
        record_init(&check->geometry, area_record(area, block), &id);
        check->counts_lost |= block == AREA_STATE;
        check->groups_lost |= block == AREA_GROUPS;
    }
}

static void claim_window(struct check *check, unsigned slot, void *area)
{
    char what[48];
    uint64_t blocks = 0;

    snprintf(what, sizeof(what), "the window of slot %u", slot);
    for (unsigned block = AREA_LOCAL_BITMAPS; block < AREA_FREE_LOG; block++) {
        const struct disk_bitmap *local_bitmap = area_record(area, block);
        claim_free_bits(check, local_bitmap, what);
        blocks += get32(local_bitmap->free);
    }
    check->slots[slot].needs_cleanup |= blocks > 0;
    if (blocks)
        note(check, "slot %u holds %" PRIu64 " free blocks in its window", slot, blocks);
}

static void claim_free_log(struct check *check, unsigned slot, void *area)
{
    const struct disk_free_ring *ring = area_record(area, AREA_FREE_RING);
    char what[48];
    uint64_t blocks = 0;

    snprintf(what, sizeof(what), "the free log of slot %u", slot);
    for (uint64_t n = get64(ring->head); n < get64(ring->tail); n++) {
        unsigned index = n % FREE_LOG_ENTRIES;
        const struct disk_free_log *log =
            area_record(area, AREA_FREE_LOG + index / FREED_PER_BLOCK);
        const struct disk_freed *freed = &log->entries[index % FREED_PER_BLOCK];
        struct run run = {get64(freed->start), get32(freed->blocks)};
        if (run.blocks && get32(freed->flags) & FREED_SHARED)
            note_logged_reference(check, run);
        else if (run.blocks)
            claim_free(check, run, what);
        blocks += run.blocks;
    }
    check->slots[slot].needs_cleanup |= blocks > 0;
    if (blocks)
        note(check, "slot %u holds %" PRIu64 " free blocks in its free log", slot, blocks);
}

/* Repair returns these blocks to the bitmap. */
static void claim_next_slot(struct check *check, const struct disk_next_slot *next)
{
    if (get32(next->slot) != check->geometry.slot_count)
        return;
    for (unsigned i = 0; i < get32(next->run_count); i++)
        claim_free(check, (struct run){get64(next->runs[i].start), get64(next->runs[i].blocks)},
                   "the next slot");
    note(check, "space is set aside for slot %u, whose addition was interrupted",
         get32(next->slot));
}

static void load_list(struct check *check, unsigned slot, struct flat_tree *list, const void *root,
                      enum key_type type)
{
    char what[48];

    snprintf(what, sizeof(what), "slot %u, list of %s", slot,
             type == KEY_GROUP ? "groups" : "orphans");
    list->owner = slot;
    flat_load(check, list, memcpy(flat_alloc(list, BLOCK_BYTES), root, BLOCK_BYTES), what);
    for (size_t i = 0; i < list->count; i++) {
        if (key_type(list->items[i].key) != type) {
            problem(check, "%s: an item is in the wrong tree", what);
            flat_drop(list, &list->items[i]);
        }
    }
}

static void check_slot(struct check *check, unsigned number, void *area)
{
    struct slot *slot = &check->slots[number];
    size_t orphans = 0;

    volume_read(check, slot->start * BLOCK_BYTES, area, AREA_BLOCKS * BLOCK_BYTES);
    verify_area(check, number, area);
    slot->state = *(struct disk_slot_state *)area_record(area, AREA_STATE);
    if (!number)
        claim_next_slot(check, &slot->state.next_slot);
    claim_window(check, number, area);
    claim_free_log(check, number, area);
    load_list(check, number, &slot->groups, area_record(area, AREA_GROUPS), KEY_GROUP);
    load_list(check, number, &slot->orphans, area_record(area, AREA_ORPHANS), KEY_ORPHAN);
    load_quotas(check, number, area_record(area, AREA_STATE));
    check->groups_lost |= slot->groups.damaged;

    flat_for_each (item, &slot->orphans, KEY_ORPHAN) {
        vector_add(&check->orphans, (struct orphan){key_number(item->key), number, false});
        orphans += inode_index(item->key) != 0;
    }
    slot->needs_cleanup |= slot->orphans.count > 0;
    if (orphans)
        note(check, "slot %u lists %zu deleted inodes that are yet to be freed", number, orphans);
}

void check_slots(struct check *check)
{
    void *area = xalloc_io(AREA_BLOCKS * BLOCK_BYTES);

    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++)
        check_slot(check, slot, area);
    vector_sort(&check->orphans, by_first_field);
    free(area);
}

bool is_listed_orphan(const struct check *check, uint64_t ino)
{
    size_t i = vector_rank(&check->orphans, ino);
    return i < check->orphans.count && check->orphans.at[i].ino == ino;
}

static void check_entry(struct check *check, unsigned slot)
{
    const struct slot_view *view = &check->survey->slots[slot];
    const struct disk_slot_state *state = &check->slots[slot].state;

    if (view->fault || slot_is_mounted(view))
        return;
    if (check->slots[slot].needs_cleanup && !(get32(view->entry.flags) & SLOT_NEEDS_CLEANUP))
        problem(check, "slot %u holds blocks or orphans, but is not flagged for cleanup", slot);
    if (get64(view->entry.blocks_used) != get64(state->blocks_used) ||
        get64(view->entry.inodes_used) != get64(state->inodes_used))
        problem(check, "slot %u: its entry in the slot table does not repeat its counts", slot);
}

void check_counts(struct check *check)
{
    uint64_t blocks = 0, inodes = 0, blocks_used = check->used.count - check->fixed_blocks;

    if (check->counts_lost)
        return;
    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++) {
        blocks += get64(check->slots[slot].state.blocks_used);
        inodes += get64(check->slots[slot].state.inodes_used);
        if (check->survey)
            check_entry(check, slot);
    }
    if (blocks != blocks_used)
        problem(check, "the slots count %" PRId64 " used blocks, but there are %" PRIu64,
                (int64_t)blocks, blocks_used);
    if (inodes != check->inodes)
        problem(check, "the slots count %" PRId64 " inodes, but there are %" PRIu64,
                (int64_t)inodes, check->inodes);
}
