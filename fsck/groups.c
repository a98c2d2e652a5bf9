/* Inode groups: their headers against the slots' lists, and the scan of their inodes.
 *
 * A header that verifies is believed over the list. A group without such a header is *headless*:
 * the list gives its generation and size, and since a freed inode still verifies, only names say
 * what exists. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "format/blank.h"
#include "fsck/check.h"

struct listing {
    uint64_t start;
    unsigned slot, class;
    struct disk_group_item item;
    struct disk_group header; /* that was chosen; with no records if there is no such group */
    bool headless;
};

struct run dir_blocks_of(const struct check *check, const struct group *group)
{
    return (struct run){
        group_dir_blocks_start(&check->geometry, group->start, group_records(group)),
        get16(group->header.dir_blocks)};
}

struct summary *summary_of(const struct check *check, uint64_t ino)
{
    struct group *group = group_at(check, inode_group(ino));

    return group && inode_index(ino) < group_records(group) ? &group->inodes[inode_index(ino)]
                                                            : NULL;
}

struct group *admit_group(struct check *check, const struct disk_group *header)
{
    uint64_t start = inode_group(get64(header->header.owner));
    unsigned records = get16(header->records);
    uint64_t blocks =
        group_dir_blocks_start(&check->geometry, 0, records) + get16(header->dir_blocks);

    if (!claim_rigid(check, (struct run){start, blocks}))
        return NULL;
    struct group *group = xalloc(sizeof(*group) + records * sizeof(struct summary));
    group->start = start;
    group->header = *header;
    hash_insert(&check->groups, &group->link, start);
    return group;
}

/* One command reads the inodes and the directory blocks. */
static void scan(struct check *check, struct group *group)
{
    const struct disk_group *header = &group->header;
    uint64_t records = bits_end(header->used, GROUP_RECORDS);
    uint64_t dir_blocks = bits_end(header->dir_blocks_used, GROUP_MAX_DIR_BLOCKS);
    uint64_t blocks = dir_blocks ? dir_blocks_of(check, group).start + dir_blocks - group->start
                                 : div_round_up(records * check->geometry.inode_size, BLOCK_BYTES);

    if (records < 2)
        return;
    volume_read(check, group->start * BLOCK_BYTES, check->buffer, blocks * BLOCK_BYTES);
    check->buffered = (struct run){group->start, blocks};
    for (unsigned index = 1; index < records && !check->err; index++)
        if (bit_test(header->used, index))
            examine_inode(check, group, index);
    check->buffered = (struct run){0};
}

static const char *read_header(struct check *check, uint64_t start, struct disk_group *header)
{
    struct record_id id = group_id(start);

    volume_read(check, id.address, check->buffer, check->geometry.inode_size);
    *header = *(struct disk_group *)check->buffer;
    const char *fault = record_verify(&check->geometry, check->buffer, &id);
    return fault ? fault : get16(header->records) ? NULL : "it says that the group was freed";
}

struct group *discover_group(struct check *check, uint64_t start)
{
    struct disk_group header;
    struct group *group;

    if (blockset_touches(&check->rigid, (struct run){start, 1}) ||
        read_header(check, start, &header) || !(group = admit_group(check, &header)))
        return NULL;
    problem(check, "group %" PRIu64 " is listed by no slot", start);
    scan(check, group);
    return group;
}

/* Whether any inode verifies under the generation that the list gives. */
static bool list_is_borne_out(struct check *check, const struct listing *listing)
{
    const struct geometry *geometry = &check->geometry;
    unsigned records = get16(listing->item.records);

    volume_read(check, listing->start * BLOCK_BYTES, check->buffer,
                (size_t)records * geometry->inode_size);
    for (unsigned index = 1; index < records; index++) {
        struct record_id id = inode_id(geometry, inode_number(listing->start, index),
                                       get32(listing->item.generation));
        if (!record_verify(geometry, check->buffer + (size_t)index * geometry->inode_size, &id))
            return get32(listing->item.generation);
    }
    return false;
}

static void compare_with_list(struct check *check, struct listing *listing)
{
    struct disk_group *header = &listing->header;
    unsigned dir_blocks = MIN(get16(header->dir_blocks), get16(listing->item.dir_blocks));

    if (get16(header->slot) != listing->slot || get16(header->class) != listing->class)
        problem(check,
                "group %" PRIu64 " is listed by slot %u in class %u, but names slot %u, class %u",
                listing->start, listing->slot, listing->class, get16(header->slot),
                get16(header->class));
    if (get32(header->generation) != get32(listing->item.generation) ||
        get16(header->records) != get16(listing->item.records) ||
        get16(header->dir_blocks) != get16(listing->item.dir_blocks))
        problem(check, "group %" PRIu64 " is listed with another generation or size",
                listing->start);

    /* The smaller count of directory blocks cannot run into a neighbour. Tree nodes beyond it are
     * then accounted for like any outside a group. */
    header->dir_blocks = to_le16(dir_blocks);
    bits_assign(header->dir_blocks_used, dir_blocks, GROUP_MAX_DIR_BLOCKS, false);
}

static void choose_header(struct check *check, struct listing *listing)
{
    struct disk_group *header = &listing->header;
    const char *fault = read_header(check, listing->start, header);
    bool same_generation = !fault && get32(header->generation) == get32(listing->item.generation);

    listing->headless = !same_generation && list_is_borne_out(check, listing);
    if (listing->headless) {
        problem(check, "group %" PRIu64 ": the header is damaged: %s", listing->start,
                fault ? fault : "wrong generation");
        blank_group(&check->geometry, (void *)check->buffer, listing->start, listing->slot,
                    &listing->item);
        *header = *(struct disk_group *)check->buffer;
    } else if (fault) {
        problem(check, "group %" PRIu64 " has no sound inode, and its header is damaged: %s",
                listing->start, fault);
        header->records = to_le16(0);
        check->groups_lost = check->names_lost = true;
    } else {
        compare_with_list(check, listing);
    }
}

static void take_in(struct check *check, const struct listing *listing)
{
    if (group_at(check, listing->start)) {
        problem(check, "group %" PRIu64 " is listed twice", listing->start);
        return;
    }
    struct group *group = admit_group(check, &listing->header);
    if (group) {
        group->headless = listing->headless;
    } else {
        problem(check, "group %" PRIu64 " overlaps other metadata", listing->start);
        check->names_lost = true;
    }
}

static void claim_lists(struct check *check)
{
    char what[32];

    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++) {
        snprintf(what, sizeof(what), "slot %u", slot);
        flat_claim(check, &check->slots[slot].groups, what);
        flat_claim(check, &check->slots[slot].orphans, what);
        flat_claim(check, &check->slots[slot].quotas, what);
    }
}

void check_groups(struct check *check)
{
    VECTOR(struct listing) listings = {0};

    for (unsigned slot = 0; slot < check->geometry.slot_count; slot++) {
        flat_for_each (item, &check->slots[slot].groups, KEY_GROUP)
            vector_add(&listings, (struct listing){
                                      .start = group_key_start(item->key),
                                      .slot = slot,
                                      .class = key_number(item->key) >> GROUP_CLASS_SHIFT,
                                      .item = *(const struct disk_group_item *)item->value,
                                  });
    }
    vector_sort(&listings, by_first_field);
    for (size_t i = 0; i < listings.count && !check->err; i++) {
        progress(check, "groups", i, listings.count);
        choose_header(check, &listings.at[i]);
    }
    for (unsigned headless = 0; headless < 2; headless++)
        for (size_t i = 0; i < listings.count; i++)
            if (get16(listings.at[i].header.records) && listings.at[i].headless == headless)
                take_in(check, &listings.at[i]);
    claim_journals(check);
    claim_lists(check);

    for (size_t i = 0; i < listings.count; i++) {
        struct group *group = group_at(check, listings.at[i].start);
        progress(check, "inodes", i, listings.count);
        if (group && (!i || listings.at[i - 1].start != group->start))
            scan(check, group);
    }
    free(listings.at);
}

void check_dir_blocks(struct check *check)
{
    hash_for_each (group, &check->groups, struct group, link)
        if (!group->headless && memcmp(group->dir_blocks_seen, group->header.dir_blocks_used,
                                       sizeof(group->dir_blocks_seen)) != 0)
            problem(check,
                    "group %" PRIu64 ": its directory blocks are not marked as they are used",
                    group->start);
}
