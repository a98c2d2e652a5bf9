/* Dissecting a specimen. */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bits.h"
#include "format/superblock.h"
#include "tests/support/specimen.h"
#include "tests/support/unit.h"

struct sample sample_take(struct specimen *specimen, struct record_id id)
{
    struct sample sample = {.id = id};

    sim_disk_peek(specimen->disk, id.address, sample.bytes,
                  record_size(&specimen->geometry, id.magic));
    if (record_verify(&specimen->geometry, sample.bytes, &id))
        unit_fail(__FILE__, __LINE__, record_verify(&specimen->geometry, sample.bytes, &id));
    return sample;
}

struct sample sample_inode(struct specimen *specimen, uint64_t ino)
{
    uint32_t generation = get32(sample_take(specimen, group_id(inode_group(ino))).group.generation);
    return sample_take(specimen, inode_id(&specimen->geometry, ino, generation));
}

struct sample sample_area(struct specimen *specimen, unsigned slot, unsigned area_block)
{
    return sample_take(specimen,
                       area_id(slot, get64(specimen->super.slot_start[slot]), area_block));
}

struct sample sample_child(struct specimen *specimen, const struct sample *parent, unsigned index)
{
    uint64_t block = node_child(record_node(parent->bytes), index);
    return sample_take(specimen, node_id(block, parent->id.owner, parent->id.seed));
}

static bool find_leaf(struct specimen *specimen, struct sample *sample, uint64_t key,
                      unsigned *index)
{
    const struct node *node = record_node(sample->bytes);

    *index = node_rank(node, key);
    if (!node_level(node))
        return *index < node_count(node);
    for (unsigned i = MAX(*index, 1) - 1; i < node_count(node); i++) {
        struct sample child = sample_child(specimen, sample, i);
        if (find_leaf(specimen, &child, key, index)) {
            *sample = child;
            return true;
        }
    }
    return false;
}

struct sample sample_leaf(struct specimen *specimen, struct sample root, uint64_t key,
                          unsigned *index)
{
    CHECK(find_leaf(specimen, &root, key, index));
    return root;
}

void sample_return_unsealed(struct specimen *specimen, const struct sample *sample)
{
    sim_disk_poke(specimen->disk, sample->id.address, sample->bytes,
                  record_size(&specimen->geometry, sample->id.magic));
}

void sample_return(struct specimen *specimen, struct sample *sample)
{
    record_seal(&specimen->geometry, sample->bytes, sample->id.seed);
    sample_return_unsealed(specimen, sample);
}

void sample_wipe(struct specimen *specimen, struct record_id id)
{
    sample_return_unsealed(specimen, &(struct sample){.id = id});
}

/* ---- Walks */

struct walk {
    struct specimen *specimen;
    void (*visit)(struct walk *walk, struct item item); /* optional */
    bool lists_records;

    const char *name; /* that is sought */
    size_t name_length;
    uint64_t result;

    struct record_id *records;
    uint64_t *digests;
    size_t count, capacity; /* of whichever is being gathered */
};

static void list_record(struct walk *walk, struct record_id id)
{
    walk->records = xgrow(walk->records, walk->count, &walk->capacity, sizeof(id));
    walk->records[walk->count++] = id;
}

static void walk_tree(struct walk *walk, const struct sample *sample)
{
    const struct node *node = record_node(sample->bytes);

    if (walk->lists_records)
        list_record(walk, sample->id);
    for (unsigned i = 0; i < node_count(node); i++) {
        if (node_level(node)) {
            struct sample child = sample_child(walk->specimen, sample, i);
            walk_tree(walk, &child);
        } else {
            walk->visit(walk, node_item(node, i));
        }
    }
}

static void walk_inode(struct walk *walk, uint64_t ino)
{
    struct sample inode = sample_inode(walk->specimen, ino);
    walk_tree(walk, &inode);
}

/* Repair may have made a new root. */
static uint64_t root_of(struct specimen *specimen)
{
    sim_disk_peek(specimen->disk, 0, &specimen->super, sizeof(specimen->super));
    specimen->geometry = super_geometry(&specimen->super);
    return get64(specimen->super.root);
}

static void match_name(struct walk *walk, struct item item)
{
    const struct disk_entry *entry = item.value;

    if (key_type(item.key) == KEY_ENTRY && item.length == sizeof(*entry) + walk->name_length &&
        !memcmp(entry->name, walk->name, walk->name_length))
        walk->result = get64(entry->ino);
}

uint64_t specimen_lookup(struct specimen *specimen, const char *path)
{
    uint64_t ino = root_of(specimen);

    while (ino && *path && *++path) {
        struct walk walk = {specimen, match_name, .name = path, .name_length = strcspn(path, "/")};
        walk_inode(&walk, ino);
        ino = walk.result;
        path += walk.name_length;
    }
    return ino;
}

static void list_group(struct walk *walk, struct item item)
{
    if (key_type(item.key) != KEY_GROUP)
        return;
    struct sample header = sample_take(walk->specimen, group_id(group_key_start(item.key)));
    list_record(walk, header.id);
    for (unsigned index = 1; index < GROUP_RECORDS; index++)
        if (bit_test(header.group.used, index))
            walk_inode(walk, header.id.owner + index);
}

struct record_id *specimen_records(struct specimen *specimen, size_t *count)
{
    struct walk walk = {specimen, list_group, .lists_records = true};

    for (unsigned copy = 0; super_block(copy) < specimen->geometry.blocks; copy++)
        list_record(&walk, super_id(copy));
    for (uint64_t chunk = 0; chunk < chunk_count(&specimen->geometry); chunk++) {
        list_record(&walk, bitmap_id(chunk));
        for (le64 block = sample_take(specimen, bitmap_id(chunk)).bitmap.refcounts; get64(block);) {
            list_record(&walk, refcounts_id(get64(block), chunk));
            block = sample_take(specimen, refcounts_id(get64(block), chunk)).refcounts.next;
        }
    }
    for (unsigned slot = 0; slot < specimen->geometry.slot_count; slot++) {
        list_record(&walk, slot_entry_id(slot));
        for (unsigned block = 0; block < AREA_BLOCKS; block++) {
            struct sample sample = sample_area(specimen, slot, block);
            if (record_is_root(sample.id.magic))
                walk_tree(&walk, &sample);
            else
                list_record(&walk, sample.id);
        }
    }
    *count = walk.count;
    return walk.records;
}

/* ---- Digests, which do not depend on where a file's blocks are */

static void digest_item(struct walk *walk, struct item item)
{
    const struct disk_extent *extent = item.value;
    char block[BLOCK_BYTES];

    if (key_type(item.key) != KEY_EXTENT) {
        walk->result += name_hash(item.key, item.value, item.length);
        return;
    }
    for (uint64_t i = 0; i < get32(extent->blocks) && !(get32(extent->flags) & EXTENT_UNWRITTEN);
         i++) {
        sim_disk_peek(walk->specimen->disk, (get64(extent->start) + i) * BLOCK_BYTES, block,
                      sizeof(block));
        walk->result += name_hash(item.key + i, block, sizeof(block));
    }
}

static void digest_entry(struct walk *walk, struct item item)
{
    if (key_type(item.key) != KEY_ENTRY)
        return;
    struct sample inode =
        sample_inode(walk->specimen, get64(((const struct disk_entry *)item.value)->ino));
    if (S_ISDIR(get32(inode.inode.mode))) {
        walk_tree(walk, &inode);
        return;
    }
    struct walk file = {walk->specimen, digest_item, .result = get32(inode.inode.mode) & S_IFMT};
    walk_tree(&file, &inode);
    walk->digests = xgrow(walk->digests, walk->count, &walk->capacity, sizeof(uint64_t));
    walk->digests[walk->count++] = file.result;
}

static int by_value(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* The first call, as the specimen is made, takes stock. */
size_t specimen_losses(struct specimen *specimen)
{
    struct walk walk = {specimen, digest_entry, .digests = xalloc(0)};
    size_t losses = 0;

    walk_inode(&walk, root_of(specimen));
    qsort(walk.digests, walk.count, sizeof(uint64_t), by_value);
    if (!specimen->digests) {
        specimen->digests = walk.digests;
        specimen->digest_count = walk.count;
        return 0;
    }
    for (size_t i = 0; i < specimen->digest_count; i++)
        if (!i || specimen->digests[i] != specimen->digests[i - 1])
            losses += !bsearch(&specimen->digests[i], walk.digests, walk.count, sizeof(uint64_t),
                               by_value);
    free(walk.digests);
    return losses;
}
