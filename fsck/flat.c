/* Reading a tree into memory, and keeping its list of items. */
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "fsck/check.h"

void flat_destroy(struct flat_tree *tree)
{
    for (size_t i = 0; i < tree->memory_count; i++)
        free(tree->memory[i]);
    free(tree->memory);
    free(tree->items);
    free(tree->nodes);
}

void *flat_alloc(struct flat_tree *tree, size_t size)
{
    tree->memory = xgrow(tree->memory, tree->memory_count, &tree->memory_capacity, sizeof(void *));
    return tree->memory[tree->memory_count++] = xalloc_raw(size);
}

static void add_item(struct flat_tree *tree, struct item item)
{
    tree->items = xgrow(tree->items, tree->count, &tree->capacity, sizeof(item));
    tree->items[tree->count++] = item;
}

void flat_add_node(struct flat_tree *tree, uint64_t block)
{
    tree->nodes = xgrow(tree->nodes, tree->node_count, &tree->node_capacity, sizeof(block));
    tree->nodes[tree->node_count++] = block;
}

void flat_append(struct flat_tree *tree, uint64_t key, const void *value, unsigned length)
{
    add_item(tree, (struct item){key, memcpy(flat_alloc(tree, length), value, length), length});
    tree->changed = true;
}

void flat_tidy(struct flat_tree *tree)
{
    size_t kept = 0;

    sort(tree->items, tree->count, sizeof(struct item), by_first_field);
    for (size_t i = 0; i < tree->count; i++)
        if (tree->items[i].value && (!kept || tree->items[kept - 1].key != tree->items[i].key))
            tree->items[kept++] = tree->items[i];
    tree->count = kept;
}

static struct item *find_among(struct item *items, size_t count, uint64_t key)
{
    size_t i = rank_by_first_field(items, count, sizeof(*items), key);
    return i < count && items[i].key == key && items[i].value ? &items[i] : NULL;
}

struct item *flat_find(const struct flat_tree *tree, uint64_t key)
{
    return find_among(tree->items, tree->count, key);
}

size_t flat_first(const struct flat_tree *tree, enum key_type type)
{
    return rank_by_first_field(tree->items, tree->count, sizeof(struct item), make_key(type, 0));
}

/* ---- Loading
 *
 * Siblings are given key ranges that do not meet, so however the pointers are crossed, no node
 * that branches and no leaf is taken twice. */

struct place {
    unsigned level;
    uint64_t low, high; /* both included */
};

static bool fits_place(const struct node *node, struct place place)
{
    unsigned count = node_count(node), first = place.level ? 1 : 0; /* whose key counts */

    return node_level(node) == place.level &&
           (first == count ||
            (node_key(node, first) >= place.low && node_key(node, count - 1) <= place.high));
}

static bool accept_child(struct check *check, struct flat_tree *tree, void *record, uint64_t block,
                         struct place place, const char *what)
{
    const struct geometry *geometry = &check->geometry;
    struct record_id id = node_id(block, tree->owner, tree->seed);
    const char *fault = record_verify(geometry, record, &id);
    bool legible = !fault || (record_recognise(geometry, record, &id) &&
                              !record_verify_content(geometry, record));
    bool fits = legible && fits_place(record_node(record), place);

    if (fault || !fits) {
        problem(check, "%s: tree node %" PRIu64 " is damaged: %s", what, block,
                fault ? fault : "its level or keys do not fit its parent");
        tree->damaged = tree->changed = true;
    }
    return fits;
}

static const struct node *keep_leaf(struct flat_tree *tree, const void *record)
{
    return record_node(memcpy(flat_alloc(tree, BLOCK_BYTES), record, BLOCK_BYTES));
}

static void load_node(struct check *check, struct flat_tree *tree, const struct node *node,
                      struct place place, const char *what)
{
    unsigned count = node_count(node);

    if (!place.level) {
        for (unsigned i = 0; i < count; i++)
            add_item(tree, node_item(node, i));
        return;
    }
    uint64_t *blocks = xalloc(count * sizeof(*blocks));
    char *children = xalloc_io(count * BLOCK_BYTES);
    for (unsigned i = 0; i < count; i++)
        blocks[i] = node_child(node, i);
    volume_read_blocks(check, blocks, count, children);
    for (unsigned i = 0; i < count; i++) {
        void *child = children + i * BLOCK_BYTES;
        struct place below = {place.level - 1, i ? node_key(node, i) : place.low,
                              i + 1 < count ? node_key(node, i + 1) - 1 : place.high};
        if (!accept_child(check, tree, child, blocks[i], below, what))
            continue;
        flat_add_node(tree, blocks[i]);
        load_node(check, tree, below.level ? record_node(child) : keep_leaf(tree, child), below,
                  what);
    }
    free(children);
    free(blocks);
}

void flat_load(struct check *check, struct flat_tree *tree, const void *root, const char *what)
{
    const struct node *node = record_node(root);
    load_node(check, tree, node, (struct place){node_level(node), 0, UINT64_MAX}, what);
}

void flat_salvage(struct check *check, struct flat_tree *tree)
{
    size_t items = tree->count, nodes = tree->node_count;
    void *record = xalloc_io(BLOCK_BYTES);

    sort(tree->nodes, nodes, sizeof(uint64_t), by_first_field);
    for (size_t i = vector_rank(&check->strays, tree->owner);
         i < check->strays.count && check->strays.at[i].owner == tree->owner; i++) {
        uint64_t block = check->strays.at[i].block;
        struct record_id id = node_id(block, tree->owner, tree->seed);
        size_t rank = rank_by_first_field(tree->nodes, nodes, sizeof(block), block);
        if (rank < nodes && tree->nodes[rank] == block)
            continue;
        volume_read(check, id.address, record, BLOCK_BYTES);
        if (record_verify(&check->geometry, record, &id))
            continue;
        const struct node *leaf = keep_leaf(tree, record);
        for (unsigned slot = 0; slot < node_count(leaf); slot++)
            if (!find_among(tree->items, items, node_key(leaf, slot)))
                add_item(tree, node_item(leaf, slot));
        flat_add_node(tree, block);
        tree->changed = true;
    }
    flat_tidy(tree);
    free(record);
}

bool flat_room_index(const struct check *check, const struct flat_tree *tree, uint64_t block,
                     unsigned *index)
{
    struct run room = tree->room ? room_of(check, tree->room) : (struct run){0};

    *index = block - room.start;
    return block >= room.start && block < run_end(room);
}

static bool claim_node(struct check *check, const struct flat_tree *tree, uint64_t block)
{
    unsigned index;

    if (!flat_room_index(check, tree, block, &index))
        return !blockset_assign(&check->used, (struct run){block, 1}, true);
    bool seen = bit_test(tree->room->room_seen, index);
    bit_assign(tree->room->room_seen, index, true);
    return !seen;
}

void flat_claim(struct check *check, struct flat_tree *tree, const char *what)
{
    size_t kept = 0;

    for (size_t i = 0; i < tree->node_count; i++) {
        if (claim_node(check, tree, tree->nodes[i])) {
            tree->nodes[kept++] = tree->nodes[i];
        } else {
            problem(check, "%s: tree node %" PRIu64 " has another use too", what, tree->nodes[i]);
            tree->changed = true;
        }
    }
    tree->node_count = kept;
}
