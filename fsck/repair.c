/* Writing a round's model to the disk.
 *
 * Copies of data and new tree nodes go first, to blocks that nothing uses, and are flushed. Only
 * then are inodes, group headers, slot areas, bitmaps and superblocks overwritten, each of which
 * the next round can check by itself. So a repair that is cut short can be run again.
 *
 * Windows and free logs are emptied: the bitmaps get every block that the model does not use. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bits.h"
#include "base/log.h"
#include "format/blank.h"
#include "fsck/check.h"

enum {
    COPY_BLOCKS = 256,
    BLOCKS_KEPT_FOR_TREES = 256, /* copies of data may not take these */
    INODES_PER_BATCH = 256,
};

struct run take_spare_run(struct check *check, uint64_t from, uint64_t least, uint64_t most)
{
    const struct blockset *taken[] = {&check->used, &check->held, NULL};
    struct run run = {from, 0};

    do
        run = blockset_gap(taken, run_end(run), check->geometry.blocks, most);
    while (run.blocks && run.blocks < least);
    blockset_assign(&check->used, run, true);
    return run;
}

/* ---- Journals */

static bool make_journal(struct check *check, struct slot *slot, uint64_t blocks)
{
    for (unsigned left = JOURNAL_EXTENTS; blocks; left--) {
        uint64_t least = div_round_up(blocks, left);
        struct run run = take_spare_run(check, slot->start, least, blocks);
        if (!run.blocks)
            run = take_spare_run(check, 0, least, blocks);
        if (!run.blocks)
            break;
        journal_add_extent(&slot->journal, run.start, run.blocks);
        check->fixed_blocks += run.blocks;
        blocks -= run.blocks;
    }
    return journal_bytes(&slot->journal) >= MIN_JOURNAL_BYTES;
}

/* The superblock's count of fixed blocks tells how large the lost journals were. */
static void make_lost_journals(struct check *check)
{
    uint64_t counted = get64(check->super->fixed_blocks);
    uint64_t missing = counted - MIN(counted, check->fixed_blocks), lost = 0;

    for (unsigned i = 0; i < check->geometry.slot_count; i++)
        lost += !get32(check->slots[i].journal.extent_count);
    for (unsigned i = 0; lost && i < check->geometry.slot_count && !check->err; i++) {
        struct slot *slot = &check->slots[i];
        uint64_t least = MIN_JOURNAL_BYTES / BLOCK_BYTES;
        uint64_t blocks = clamp(missing / lost, least, MAX_JOURNAL_BYTES / BLOCK_BYTES);
        if (get32(slot->journal.extent_count))
            continue;
        slot->journal.sequence = to_le64(1);
        if (!make_journal(check, slot, blocks) &&
            (get32(slot->journal.extent_count) || !make_journal(check, slot, least)))
            check->err = fail(-ENOSPC, "the volume is too full for a new journal in slot %u", i);
    }
    check->supers_stale |= check->fixed_blocks != counted;
    check->super->fixed_blocks = to_le64(check->fixed_blocks);
}

/* ---- Blocks that had two uses */

static void copy_blocks(struct check *check, uint64_t from, struct run to)
{
    for (uint64_t done = 0; done < to.blocks && !check->err; done += COPY_BLOCKS) {
        size_t length = MIN(to.blocks - done, COPY_BLOCKS) * BLOCK_BYTES;
        volume_read(check, (from + done) * BLOCK_BYTES, check->buffer, length);
        /* The file's owner must not get to read metadata. */
        for (char *block = check->buffer; block < check->buffer + length; block += BLOCK_BYTES)
            if (get64(((struct record_header *)block)->volume) == check->geometry.volume)
                memset(block, 0, BLOCK_BYTES);
        volume_write(check, (to.start + done) * BLOCK_BYTES, check->buffer, length);
        volume_run(check);
    }
}

static void copy_extent(struct check *check, struct object *file, uint64_t first, struct run source,
                        uint32_t flags)
{
    uint64_t wanted = check->used.count + check->held.count + source.blocks + BLOCKS_KEPT_FOR_TREES;

    if (wanted > check->geometry.blocks) {
        note(check, "%s loses %" PRIu64 " blocks at byte %" PRIu64 ": there is no room for a copy",
             file->what, source.blocks, first * BLOCK_BYTES);
        return;
    }
    for (uint64_t done = 0; done < source.blocks;) {
        struct run run = take_spare_run(check, check->cursor, 1, source.blocks - done);
        assert(run.blocks);
        check->cursor = run_end(run);
        if (!(flags & EXTENT_UNWRITTEN))
            copy_blocks(check, source.start + done, run);
        append_extent(&file->tree, first + done, run, flags);
        done += run.blocks;
    }
}

static void copy_contested(struct check *check, struct object *file)
{
    struct flat_tree *tree = &file->tree;

    for (size_t i = flat_first(tree, KEY_EXTENT), count = tree->count; i < count; i++) {
        struct item item = tree->items[i];
        uint32_t flags = item.value ? get32(((const struct disk_extent *)item.value)->flags) : 0;
        if (flags & EXTENT_TO_COPY) {
            flat_drop(tree, &tree->items[i]);
            copy_extent(check, file, key_number(item.key), extent_run(&item),
                        flags & EXTENT_UNWRITTEN);
        }
    }
}

/* ---- Trees and inodes */

static void build_inode_trees(struct check *check)
{
    uint64_t done = 0;

    hash_for_each (object, &check->objects, struct object, link)
        if (S_ISREG(get32(object->inode->mode)))
            copy_contested(check, object);
    hash_for_each (object, &check->objects, struct object, link)
        if (object->tree.changed)
            flat_release(check, &object->tree);
    hash_for_each (object, &check->objects, struct object, link) {
        struct flat_tree *tree = &object->tree;
        uint64_t blocks;
        progress(check, "repairs", done++, check->objects.count);
        if (tree->changed && S_ISDIR(get32(object->inode->mode)))
            finish_directory(check, object);
        if (tree->changed)
            flat_tidy(tree);
        blocks = object_blocks(object);
        if (tree->changed) {
            flat_build(check, tree, object->inode, check->geometry.inode_size);
            blocks += tree->node_count;
        }
        object->inode->blocks = to_le64(blocks);
    }
}

static void write_inodes(struct check *check)
{
    uint32_t size = check->geometry.inode_size;
    size_t queued = 0;

    hash_for_each (object, &check->objects, struct object, link) {
        void *record = memcpy(check->buffer + queued * size, object->inode, size);
        volume_write_record(check, record, object->tree.seed);
        queued = (queued + 1) % INODES_PER_BATCH;
        if (!queued)
            volume_run(check);
    }
    volume_run(check);
}

static void write_group_header(struct check *check, const struct group *group)
{
    struct disk_group *header = check->record;
    uint32_t size = check->geometry.inode_size;

    memset(header, 0, size);
    *header = group->header;
    for (unsigned index = 1; index < group_records(group); index++)
        bit_assign(header->used, index, group->inodes[index].type);
    header->free = to_le16(group_records(group) - bits_count(header->used, GROUP_RECORDS));
    memcpy(header->dir_blocks_used, group->dir_blocks_seen, sizeof(header->dir_blocks_used));
    record_seal(&check->geometry, header, 0);

    /* The model's header still has the checksum that was read. */
    if (group->headless || memcmp(header, &group->header, sizeof(*header)) != 0) {
        volume_write_record(check, header, 0);
        volume_run(check);
    }
}

/* ---- Slots */

static void refill_lists(struct check *check)
{
    for (struct slot *slot = check->slots; slot < check->slots + check->geometry.slot_count;
         slot++) {
        flat_release(check, &slot->groups);
        flat_release(check, &slot->orphans);
        slot->groups.count = slot->orphans.count = 0;
    }
    hash_for_each (group, &check->groups, struct group, link) {
        const struct disk_group *header = &group->header;
        struct disk_group_item item = {header->generation, header->records, header->dir_blocks};
        flat_append(&check->slots[get16(header->slot)].groups,
                    group_key(get16(header->class), group->start), &item, sizeof(item));
    }
    for (size_t i = 0; i < check->orphans.count; i++) {
        const struct orphan *orphan = &check->orphans.at[i];
        if (!orphan->dropped)
            flat_append(&check->slots[orphan->slot].orphans, make_key(KEY_ORPHAN, orphan->ino), "",
                        0);
    }
}

/* Returns the slot's new area, but for the fields of its state. */
static void *build_area(struct check *check, unsigned number)
{
    struct slot *slot = &check->slots[number];
    void *area = xalloc_io(AREA_BLOCKS * BLOCK_BYTES);

    blank_area(&check->geometry, area, number, slot->start);
    struct disk_journal *journal = area_record(area, AREA_JOURNAL);
    slot->journal.header = journal->header;
    slot->journal.owner = to_le64(0); /* which disowns any commits */
    *journal = slot->journal;
    flat_build(check, &slot->groups, area_record(area, AREA_GROUPS), BLOCK_BYTES);
    flat_build(check, &slot->orphans, area_record(area, AREA_ORPHANS), BLOCK_BYTES);
    flat_build(check, &slot->quotas, area_record(area, AREA_STATE), BLOCK_BYTES);
    return area;
}

/* Only the sums of the counts mean anything, so slot 0 takes them all. */
static void write_area(struct check *check, unsigned number, void *area)
{
    const struct slot *slot = &check->slots[number];
    struct disk_slot_state *state = area_record(area, AREA_STATE);
    const struct group *current = group_at(check, get64(slot->state.current_group));
    le64 nearby = to_le64(slot->start);

    if (!number) {
        state->blocks_used = to_le64(check->used.count - check->fixed_blocks);
        state->inodes_used = to_le64(check->inodes);
    }
    state->quota_flags = slot->state.quota_flags;
    state->window_goal = get64(slot->state.window_goal) ? slot->state.window_goal : nearby;
    state->group_goal = get64(slot->state.group_goal) ? slot->state.group_goal : nearby;
    if (current && get16(current->header.slot) == number)
        state->current_group = slot->state.current_group;
    for (unsigned block = 0; block < AREA_BLOCKS; block++)
        volume_write_record(check, area_record(area, block), 0);
    volume_run(check);
}

/* ---- Bitmaps */

static void make_bitmap(const struct check *check, struct disk_bitmap *bitmap, uint64_t chunk)
{
    blank_bitmap(&check->geometry, bitmap, chunk);
    blockset_to_bits(&check->used, chunk_run(check, chunk), bitmap->bits, false);
    bitmap->refcounts = to_le64(first_plane_of(check, chunk));
    seal_bitmap(&check->geometry, bitmap);
}

static void write_bitmaps(struct check *check)
{
    struct disk_bitmap *old = (void *)check->buffer, *new = old + REGION_CHUNKS;
    uint64_t chunks = chunk_count(&check->geometry);

    for (uint64_t first = 0; first < chunks && !check->err; first += REGION_CHUNKS) {
        uint64_t count = MIN(REGION_CHUNKS, chunks - first);
        progress(check, "new bitmaps", first, chunks);
        volume_read(check, bitmap_id(first).address, old, count * BLOCK_BYTES);
        for (uint64_t i = 0; i < count; i++) {
            make_bitmap(check, &new[i], first + i);
            if (memcmp(&new[i], &old[i], BLOCK_BYTES) != 0)
                volume_write_record(check, &new[i], 0);
        }
        volume_run(check);
    }
}

void repair_volume(struct check *check)
{
    unsigned slots = check->geometry.slot_count;
    void *areas[MAX_SLOTS];

    release_refcounts(check);
    make_lost_journals(check);
    reconnect_lost(check);
    refill_lists(check);
    refill_quotas(check);
    build_inode_trees(check);
    write_refcounts(check);
    for (unsigned slot = 0; slot < slots; slot++)
        areas[slot] = build_area(check, slot);
    volume_flush(check);

    write_inodes(check);
    hash_for_each (group, &check->groups, struct group, link)
        write_group_header(check, group);
    volume_flush(check);

    /* While the old bitmaps stand, the next run can still find what this one has salvaged. */
    for (unsigned slot = 0; slot < slots; slot++) {
        write_area(check, slot, areas[slot]);
        free(areas[slot]);
    }
    volume_flush(check);
    write_bitmaps(check);
    volume_flush(check);
    if (check->supers_stale && !check->err) {
        add64(&check->super->revision, 1);
        check->err = offline_write_supers(check->offline, check->super);
    }
}
