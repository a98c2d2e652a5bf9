/* Printing records as the disk has them. The fields of a damaged one are shown too, but nothing
 * that it points to is followed unless its content, checksum apart, makes sense. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "base/log.h"
#include "base/text.h"
#include "format/superblock.h"
#include "tools/shoalctl/device.h"
#include "tools/shoalctl/records.h"
#include "volume/recognise.h"
#include "volume/replay.h"
#include "volume/tree_walk.h"

#define UNREADABLE "the disk cannot read it"

enum {
    USUAL_LIMIT = 10000,
    MOST_LIMIT = 10000000,
    SUPER_COPIES = 18, /* in the largest volume */
};

struct inspection {
    struct offline *offline;
    struct disk_super super;
    struct geometry geometry;
    uint64_t budget; /* of tree nodes and items */
    bool damaged, truncated;
    struct replay replay;
    struct tree_walk walk;
    json_t *nodes, *items; /* of the tree that is being walked */
};

static void note_fault(struct inspection *inspection, json_t *object, const char *fault)
{
    json_object_set_new(object, "fault", fault ? json_string(fault) : json_null());
    inspection->damaged |= fault != NULL;
}

static json_t *identify(enum record_magic magic, uint64_t address, uint64_t owner)
{
    return json_pack("{ss sI sI}", "record", record_kind(magic), "address", (json_int_t)address,
                     "owner", (json_int_t)owner);
}

/* `record` is NULL if it could not be read. */
static json_t *describe(struct inspection *inspection, const struct record_id *id,
                        const void *record, const char *fault)
{
    json_t *object = identify(id->magic, id->address, id->owner);

    note_fault(inspection, object, record ? fault : UNREADABLE);
    if (record)
        json_object_update_new(object, describe_record(id->magic, record));
    return object;
}

/* Reads a record into `block`, an I/O buffer, and describes it. A failed read leaves zeros. */
static json_t *look_at(struct inspection *inspection, const struct record_id *id, void *block)
{
    size_t size = record_size(&inspection->geometry, id->magic);

    if (offline_read(inspection->offline, id->address, block, size)) {
        memset(block, 0, size);
        return describe(inspection, id, NULL, NULL);
    }
    if (id->magic == MAGIC_SUPER)
        inspection->geometry = super_geometry(block);
    return describe(inspection, id, block, record_verify(&inspection->geometry, block, id));
}

static bool is_faulty(const json_t *object)
{
    return !json_is_null(json_object_get(object, "fault"));
}

static bool is_meant(const struct geometry *geometry, void *record, const struct record_id *id)
{
    const struct record_header *header = record;

    return get32(header->magic) == id->magic && get64(header->owner) == id->owner;
}

static bool spend(struct inspection *inspection)
{
    inspection->truncated |= !inspection->budget;
    return inspection->budget && inspection->budget--;
}

static int read_node(struct tree_walk *walk, const uint64_t *block, size_t count, void *buffer)
{
    return offline_read(container_of(walk, struct inspection, walk)->offline, *block * BLOCK_BYTES,
                        buffer, BLOCK_BYTES);
}

static int show_node(struct tree_walk *walk, struct walk_node *node)
{
    struct inspection *inspection = container_of(walk, struct inspection, walk);

    if (!spend(inspection))
        return -E2BIG;
    return json_array_append_new(
        inspection->nodes, describe(inspection, &node->id, node->err ? NULL : node->record,
                                    node->misplaced ? "it is at the wrong level" : node->fault));
}

static int show_item(struct tree_walk *walk, struct item item)
{
    struct inspection *inspection = container_of(walk, struct inspection, walk);

    return spend(inspection) ? json_array_append_new(inspection->items, describe_item(item))
                             : -E2BIG;
}

/* Nodes are shown whatever their keys, so only the budget ends the walk of a damaged tree. */
static json_t *look_at_tree(struct inspection *inspection, const struct record_id *id, void *block)
{
    const struct geometry *geometry = &inspection->geometry;
    json_t *object = look_at(inspection, id, block);

    json_object_set_new(object, "nodes", inspection->nodes = json_array());
    json_object_set_new(object, "items", inspection->items = json_array());
    inspection->walk =
        (struct tree_walk){geometry, read_node, show_node, show_item, is_meant, .any_keys = true};
    if (is_meant(geometry, block, id) && !record_verify_content(geometry, block))
        tree_walk(&inspection->walk, block, id->owner, id->seed);
    return object;
}

/* ---- The subjects. Each returns NULL, having said why, if there is no such thing. */

static json_t *absent(const char *what, uint64_t number)
{
    return fail(NULL, "the volume has no %s %" PRIu64, what, number);
}

static json_t *inspect_super(struct inspection *inspection, uint64_t copy, void *block)
{
    if (copy >= SUPER_COPIES ||
        super_block(copy) >= inspection->offline->device->size / BLOCK_BYTES)
        return absent("superblock copy", copy);
    struct record_id id = super_id(copy);
    return look_at(inspection, &id, block);
}

static struct record_id id_in_area(const struct inspection *inspection, unsigned slot,
                                   unsigned block)
{
    return area_id(slot, get64(inspection->super.slot_start[slot]), block);
}

static json_t *inspect_slot(struct inspection *inspection, uint64_t slot, void *block)
{
    static const char *const names[AREA_LOCAL_BITMAPS] = {"journal", "state", "groups", "orphans",
                                                          "free_ring"};

    if (slot >= inspection->geometry.slot_count)
        return absent("slot", slot);
    struct record_id id = slot_entry_id(slot);
    json_t *object = json_pack("{so}", "entry", look_at(inspection, &id, block));
    json_t *window = json_array(), *free_log = json_array();
    for (unsigned index = 0; index < AREA_BLOCKS; index++) {
        id = id_in_area(inspection, slot, index);
        json_t *part = (record_is_root(id.magic) ? look_at_tree : look_at)(inspection, &id, block);
        if (index < AREA_LOCAL_BITMAPS)
            json_object_set(object, names[index], part);
        else if (is_faulty(part) || number_at(part, "free"))
            json_array_append(id.magic == MAGIC_LOCAL_BITMAP ? window : free_log, part);
        json_decref(part);
    }
    json_object_set_new(object, "window", window);
    json_object_set_new(object, "damaged_free_log", free_log);
    return object;
}

static json_t *inspect_bitmap(struct inspection *inspection, uint64_t chunk, void *block)
{
    struct record_id id = bitmap_id(chunk);

    if (chunk >= chunk_count(&inspection->geometry))
        return absent("chunk", chunk);
    json_t *bitmap = look_at(inspection, &id, block), *planes = json_array(), *last = bitmap;
    uint64_t next = get64(((const struct disk_bitmap *)block)->refcounts);

    while (next && !is_faulty(last) && json_array_size(planes) < MAX_REFCOUNT_PLANES) {
        id = refcounts_id(next, chunk);
        json_array_append_new(planes, last = look_at(inspection, &id, block));
        next = get64(((const struct disk_refcounts *)block)->next);
    }
    json_object_set_new(bitmap, "planes", planes);
    return bitmap;
}

static json_t *inspect_group(struct inspection *inspection, uint64_t start, void *block)
{
    struct record_id id = group_id(start);

    return run_is_allocatable(&inspection->geometry, start, 1) ? look_at(inspection, &id, block)
                                                               : absent("group at block", start);
}

static json_t *inspect_inode(struct inspection *inspection, uint64_t ino, void *block)
{
    const struct geometry *geometry = &inspection->geometry;
    const struct disk_group *group = block;
    struct record_id id = inode_id(geometry, ino, 0);

    if (!inode_index(ino) || !run_is_allocatable(geometry, inode_group(ino), 1) ||
        id.address >= geometry->blocks * BLOCK_BYTES)
        return absent("inode", ino);
    json_t *header = inspect_group(inspection, inode_group(ino), block);
    bool exists =
        inode_index(ino) < get16(group->records) && bit_test(group->used, inode_index(ino));
    json_t *object = NULL;
    if (exists || is_faulty(header)) {
        id.seed = get32(group->generation);
        object = json_pack("{sI sO}", "group", (json_int_t)inode_group(ino), "group_fault",
                           json_object_get(header, "fault"));
        json_object_update_new(object, look_at_tree(inspection, &id, block));
    }
    json_decref(header);
    return object ? object : absent("inode", ino);
}

static void journal_was_read(struct replay *replay, int err)
{
    offline_finish(container_of(replay, struct inspection, replay)->offline, err);
}

static json_t *inspect_journal(struct inspection *inspection, uint64_t slot, void *block)
{
    struct replay *replay = &inspection->replay;

    if (slot >= inspection->geometry.slot_count)
        return absent("slot", slot);
    struct record_id id = id_in_area(inspection, slot, AREA_JOURNAL);
    json_t *object = look_at(inspection, &id, block);
    if (is_faulty(object))
        return object;

    replay_read(replay, inspection->offline->device, &inspection->geometry, slot,
                id.address / BLOCK_BYTES, journal_was_read);
    int err = offline_wait(inspection->offline);
    if (err)
        note_fault(inspection, object,
                   err == -EUCLEAN ? "the commit after these is damaged" : UNREADABLE);
    json_t *images = json_array();
    for (size_t i = 0; i < replay->image_count && spend(inspection); i++) {
        const struct replay_image *image = &replay->images[i];
        json_array_append_new(images, identify(image->magic, image->address, image->owner));
    }
    json_object_update_new(object, json_pack("{sI sI so}", "commits", (json_int_t)replay->commits,
                                             "live_bytes", (json_int_t)replay->live_bytes, "images",
                                             images));
    replay_destroy(replay);
    return object;
}

static const struct subject {
    const char *name;
    json_t *(*inspect)(struct inspection *inspection, uint64_t number, void *block);
} subjects[] = {
    {"super", inspect_super}, {"slot", inspect_slot},       {"group", inspect_group},
    {"inode", inspect_inode}, {"journal", inspect_journal}, {"bitmap", inspect_bitmap},
};

/* ---- For people */

static void print_value(const json_t *value)
{
    if (json_is_string(value))
        fputs(json_string_value(value), stdout);
    else if (json_is_null(value))
        fputs("none", stdout);
    else
        json_dumpf(value, stdout, JSON_ENCODE_ANY);
}

static void print_row(json_t *row, int indent)
{
    const char *key;
    json_t *value;

    printf("%*s-", indent, "");
    json_object_foreach (row, key, value) {
        printf(" %s=", key);
        print_value(value);
    }
    putchar('\n');
}

static void print_object(json_t *object, int indent)
{
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value) {
        bool has_rows = json_is_object(json_array_get(value, 0));
        if (!has_rows && !json_is_object(value)) {
            printf("%*s%-19s ", indent, "", key);
            print_value(value);
            putchar('\n');
            continue;
        }
        printf("%*s%s\n", indent, "", key);
        if (!has_rows)
            print_object(value, indent + 2);
        for (size_t i = 0; i < json_array_size(value); i++)
            print_row(json_array_get(value, i), indent + 2);
    }
}

static void print_all(json_t *object)
{
    print_object(object, 0);
}

/* ---- The command */

static json_t *inspect(struct inspection *inspection, const struct subject *subject,
                       uint64_t number)
{
    if (subject->inspect != inspect_super) {
        if (super_find(inspection->offline, &inspection->super))
            return NULL;
        inspection->geometry = super_geometry(&inspection->super);
    }
    void *block = xalloc_io(BLOCK_BYTES);
    json_t *object = subject->inspect(inspection, number, block);
    free(block);
    return object;
}

static int parse_subject(char **words, const struct subject **subject, uint64_t *number)
{
    *subject = subjects;
    *number = 0;
    if (!words[0])
        return 0;
    while (strcmp((*subject)->name, words[0]) != 0)
        if (++*subject == subjects + ARRAY_SIZE(subjects))
            return fail(MISUSE,
                        "cannot inspect '%s': give super, slot, group, inode, journal or bitmap",
                        words[0]);
    if (words[1] ? !parse_number(words[1], 0, INT64_MAX, number) : *subject != subjects)
        return fail(MISUSE, "say which %s, by its number", words[0]);
    return 0;
}

static int run(const struct invocation *invocation)
{
    const char *limit = option_value(invocation, "limit");
    struct offline_host host;
    struct inspection inspection = {.offline = &host.offline, .budget = USUAL_LIMIT};
    const struct subject *subject;
    uint64_t number;

    TRY(parse_subject(invocation->operands + 1, &subject, &number));
    if (limit && !parse_number(limit, 0, MOST_LIMIT, &inspection.budget))
        return fail(MISUSE, "--limit takes a number up to %d, not '%s'", MOST_LIMIT, limit);
    TRY(open_operand(invocation, true, &host));
    json_t *object = inspect(&inspection, subject, number);
    offline_close(&host);
    if (!object)
        return -ENOENT;
    json_object_set_new(object, "truncated", json_boolean(inspection.truncated));
    TRY(print_answer(invocation, object, print_all));
    return inspection.damaged ? fail(DAMAGED, "something shown has a fault") : 0;
}

const struct command inspect_command = {
    .name = "inspect",
    .operands = "DEVICE [WHAT] [NUMBER]",
    .summary = "print a super, slot, group, inode, journal or bitmap from the disk",
    .options = {{"limit", "N", "of tree nodes and items to show (default 10000)"}, DEVICE_OPTIONS},
    .run = run,
};
