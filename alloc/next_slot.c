#include "alloc/next_slot.h"

#include "alloc/bitmap.h"
#include "alloc/search.h"
#include "format/blank.h"

/* From `block` to the next slot's area, or to the volume's end. */
static uint64_t zone_after(const struct allocator *alloc, uint64_t block)
{
    uint64_t end = alloc->store.geometry.blocks;

    for (unsigned slot = 0; slot < alloc->store.geometry.slot_count; slot++) {
        uint64_t start = get64(alloc->super->slot_start[slot]);
        if (start > block)
            end = MIN(end, start);
    }
    return end - block;
}

/* Slots start far apart, so a new one halves the largest zone. */
static uint64_t best_place(const struct allocator *alloc)
{
    uint64_t place = 0, largest = 0;

    for (unsigned slot = 0; slot < alloc->store.geometry.slot_count; slot++) {
        uint64_t start = get64(alloc->super->slot_start[slot]), zone = zone_after(alloc, start);
        if (zone > largest) {
            largest = zone;
            place = start + zone / 2;
        }
    }
    return place;
}

/* Adds a run of `least` to `most` blocks, and moves the goal past it. */
static int take_run(struct txn *txn, struct disk_next_slot *next, uint64_t *goal, uint64_t least,
                    uint64_t most)
{
    unsigned count = get32(next->run_count);
    struct record *bitmap;
    struct run run;

    TRY(bitmap_find(txn, *goal, (struct bitmap_search){.least = least, .reach = REACH_ALL}, &bitmap,
                    &run));
    TRY(txn_modify(txn, bitmap));
    run.blocks = MIN(run.blocks, most);
    bitmap_mark(record_data(bitmap), run, false);
    next->runs[count].start = to_le64(run.start);
    next->runs[count].blocks = to_le64(run.blocks);
    add32(&next->run_count, 1);
    *goal = run.start + run.blocks;
    return 0;
}

static int take_runs(struct txn *txn, uint64_t journal_blocks, struct disk_next_slot *next)
{
    uint64_t goal = best_place(allocator_of(txn)), missing;

    TRY(take_run(txn, next, &goal, AREA_BLOCKS, AREA_BLOCKS));
    while ((missing = AREA_BLOCKS + journal_blocks - next_slot_blocks(next))) {
        uint64_t runs_left = ARRAY_SIZE(next->runs) - get32(next->run_count);
        TRY(take_run(txn, next, &goal, div_round_up(missing, runs_left), missing));
    }
    return 0;
}

int next_slot_set_aside(struct txn *txn, uint64_t journal_blocks, struct disk_next_slot *next)
{
    const struct geometry *geometry = &txn->store->geometry;
    struct record *record;

    TRY(area_read(txn, 0, AREA_STATE, &record));
    struct disk_slot_state *state = record_data(record);
    if (get32(state->next_slot.slot) != geometry->slot_count) {
        TRY(txn_modify(txn, record));
        state->next_slot = (struct disk_next_slot){.slot = to_le32(geometry->slot_count)};
        int err = take_runs(txn, journal_blocks, &state->next_slot);
        if (err)
            return err == -ENOSPC ? space_shortage(txn) : err;
    }
    *next = state->next_slot;
    return 0;
}

void next_slot_format(const struct allocator *alloc, const struct disk_next_slot *next, void *area)
{
    const struct geometry *geometry = &alloc->store.geometry;
    struct disk_slot_state *state = area_record(area, AREA_STATE);
    uint64_t end = 0;

    blank_area(geometry, area, get32(next->slot), get64(next->runs[0].start));
    for (unsigned i = 1; i < get32(next->run_count); i++) {
        uint64_t start = get64(next->runs[i].start), blocks = get64(next->runs[i].blocks);
        journal_add_extent(area_record(area, AREA_JOURNAL), start, blocks);
        end = start + blocks;
    }
    state->group_goal = to_le64(end);
    state->window_goal = to_le64(end + zone_after(alloc, end) / 8);
    if (geometry->features & FEATURE_QUOTA)
        state->quota_flags = to_le32(QUOTA_COUNTS_NEW | QUOTA_ADDED_LATER);
    seal_area(geometry, area);
}

uint64_t next_slot_blocks(const struct disk_next_slot *next)
{
    uint64_t blocks = 0;

    for (unsigned i = 0; i < get32(next->run_count); i++)
        blocks += get64(next->runs[i].blocks);
    return blocks;
}
