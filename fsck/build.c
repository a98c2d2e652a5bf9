/* Building a tree from its items: full leaves, then each level above, until one fits the root. */
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "base/log.h"
#include "fsck/check.h"

void flat_release(struct check *check, struct flat_tree *tree)
{
    unsigned index;

    for (size_t i = 0; i < tree->node_count; i++) {
        struct run node = {tree->nodes[i], 1};
        if (flat_dir_block_index(check, tree, node.start, &index))
            bit_assign(tree->group->dir_blocks_seen, index, false);
        else if (!blockset_touches(&check->rigid, node))
            blockset_assign(&check->used, node, false);
        blockset_assign(&check->held, node, true);
    }
    tree->node_count = 0;
}

/* Returns 0 if no block is spare. */
static uint64_t find_node_block(struct check *check, const struct flat_tree *tree)
{
    struct run dir_blocks = tree->group ? dir_blocks_of(check, tree->group) : (struct run){0};

    for (unsigned i = 0; i < dir_blocks.blocks; i++) {
        if (!bit_test(tree->group->dir_blocks_seen, i) &&
            !blockset_touches(&check->held, (struct run){dir_blocks.start + i, 1})) {
            bit_assign(tree->group->dir_blocks_seen, i, true);
            return dir_blocks.start + i;
        }
    }
    struct run run = take_spare_run(check, check->cursor, 1, 1);
    check->cursor = run_end(run);
    return run.blocks ? run.start : 0;
}

uint64_t flat_take_node(struct check *check, struct flat_tree *tree)
{
    uint64_t block = find_node_block(check, tree);

    if (!block && check->held.count) {
        blockset_assign(&check->held, (struct run){0, check->geometry.blocks}, false);
        check->cursor = 0;
        block = find_node_block(check, tree);
    }
    if (!block && !check->err)
        check->err = fail(-ENOSPC, "the volume is too full to be repaired");
    flat_add_node(tree, block);
    return block;
}

/* Returns how many of the items the node took. */
static size_t fill(struct node *node, unsigned size, unsigned level, const struct item *items,
                   size_t count)
{
    size_t taken = 0;

    memset(node, 0, size);
    node->level = to_le16(level);
    for (; taken < count && item_bytes(items[taken].length) <= node_free_bytes(node, size); taken++)
        node_insert(node, size, taken, items[taken]);
    if (level)
        node->slots[0].key = to_le64(0); /* so that any separator can follow it */
    return taken;
}

/* Writes the items of `below` as one level, and adds to `above` an item for each node. */
static void write_level(struct check *check, struct flat_tree *tree, unsigned level,
                        const struct flat_tree *below, struct flat_tree *above)
{
    void *record = xalloc_io(BLOCK_BYTES);

    for (size_t done = 0; done < below->count && !check->err;) {
        le64 block = to_le64(flat_take_node(check, tree));
        struct record_id id = node_id(get64(block), tree->owner, tree->seed);
        flat_append(above, below->items[done].key, &block, sizeof(block));
        record_init(&check->geometry, record, &id);
        done += fill(record_node(record), record_node_size(record, BLOCK_BYTES), level,
                     &below->items[done], below->count - done);
        volume_write_record(check, record, tree->seed);
        volume_run(check);
    }
    free(record);
}

static void build_from(struct check *check, struct flat_tree *tree, unsigned level,
                       const struct flat_tree *items, struct node *root, unsigned size)
{
    struct flat_tree above = {0};

    if (check->err || fill(root, size, level, items->items, items->count) == items->count)
        return;
    write_level(check, tree, level, items, &above);
    build_from(check, tree, level + 1, &above, root, size);
    flat_destroy(&above);
}

void flat_build(struct check *check, struct flat_tree *tree, void *root, unsigned size)
{
    unsigned node_size = record_node_size(root, size);
    struct node *node = xalloc(node_size); /* values may still point into the old root */

    flat_tidy(tree);
    build_from(check, tree, 0, tree, node, node_size);
    memcpy(record_node(root), node, node_size);
    free(node);
}
