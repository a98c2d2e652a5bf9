/* Adding and removing items.
 *
 * The root never moves: when it overflows, its items go down into a new block, and they come
 * back when they fill no more than half of it. A node splits in the middle, except at the
 * tree's right edge, where appended keys leave full nodes behind. One that falls below a quarter
 * merges with a neighbour that has room. Above the leaves, the key of slot 0 is kept at 0.
 */
#include <string.h>

#include "store/tree.h"

#define BLOCK_NODE_BYTES (BLOCK_BYTES - BLOCK_NODE_OFFSET)

static struct node *node_of(const struct record *record)
{
    return record_node(record_data(record));
}

static unsigned size_of(const struct record *record)
{
    return record_node_size(record_data(record), record->size);
}

static unsigned free_bytes(const struct record *record)
{
    return node_free_bytes(node_of(record), size_of(record));
}

static unsigned used_bytes(const struct record *record)
{
    return size_of(record) - sizeof(struct node) - free_bytes(record);
}

static void append(struct record *record, struct item item)
{
    struct node *node = node_of(record);

    if (node_level(node) && !node_count(node))
        item.key = 0;
    node_insert(node, size_of(record), node_count(node), item);
}

static void append_all(struct record *to, const struct record *from, uint64_t from_low)
{
    const struct node *node = node_of(from);

    for (unsigned i = 0; i < node_count(node); i++) {
        struct item item = node_item(node, i);
        if (!i && node_level(node))
            item.key = from_low;
        append(to, item);
    }
}

static void reset(struct record *record, unsigned level)
{
    memset(node_of(record), 0, size_of(record));
    node_of(record)->level = to_le16(level);
}

static int new_node(struct tree *tree, unsigned level, struct record **record)
{
    const struct record *root = tree->root;
    uint64_t block;

    TRY(tree->ops->allocate(tree, &block));
    struct record_id id = node_id(block, record_owner(root), root->seed);
    TRY(txn_create(tree->txn, record_lock(root), root->sublock, &id, record));
    node_of(*record)->level = to_le16(level);
    return 0;
}

static int free_node(struct tree *tree, struct record *record)
{
    TRY(tree->ops->release(tree, record_address(record) / BLOCK_BYTES));
    txn_forget(tree->txn, record);
    return 0;
}

static le64 pointer_to(const struct record *record)
{
    return to_le64(record_address(record) / BLOCK_BYTES);
}

/* Moves the root's items into a new only child, which takes the root's place on the path. */
static int push_down(struct tree_cursor *cursor)
{
    struct record *root = cursor->tree->root, *child;
    unsigned level = node_level(node_of(root));

    if (level == MAX_TREE_LEVEL)
        return -EFBIG;
    TRY(new_node(cursor->tree, level, &child));
    append_all(child, root, 0);
    reset(root, level + 1);
    le64 pointer = pointer_to(child);
    append(root, (struct item){0, &pointer, sizeof(pointer)});

    cursor->path[1] = cursor->path[0];
    cursor->path[1].record = child;
    cursor->path[0].index = 0;
    return 0;
}

/* Shares a node's items and a new one between it and `right`. Returns the first key there. */
static uint64_t share(const struct tree_step *step, unsigned index, struct item new,
                      struct record *right)
{
    struct record *left = step->record;
    char copy[BLOCK_NODE_BYTES];
    const struct node *old = memcpy(copy, node_of(left), sizeof(copy));
    unsigned count = node_count(old);
    bool appending = index == count && step->high == UINT64_MAX;
    unsigned left_share =
        appending ? used_bytes(left) : (used_bytes(left) + item_bytes(new.length)) / 2;
    uint64_t separator = 0;

    reset(left, node_level(old));
    for (unsigned i = 0; i <= count; i++) {
        struct item item = i == index ? new : node_item(old, i - (i > index));
        bool goes_left = used_bytes(left) < left_share;
        if (!goes_left && !node_count(node_of(right)))
            separator = item.key;
        append(goes_left ? left : right, item);
    }
    return separator;
}

static int insert(struct tree_cursor *cursor, unsigned depth, unsigned index, struct item item)
{
    const struct tree_step *step = &cursor->path[depth];
    struct record *record = step->record, *right;

    TRY(txn_modify(cursor->tree->txn, record));
    if (item_bytes(item.length) <= free_bytes(record)) {
        node_insert(node_of(record), size_of(record), index, item);
        return 0;
    }
    if (!depth) {
        TRY(push_down(cursor));
        return insert(cursor, 1, index, item);
    }
    TRY(new_node(cursor->tree, node_level(node_of(record)), &right));
    le64 pointer = pointer_to(right);
    struct item child = {share(step, index, item, right), &pointer, sizeof(pointer)};
    return insert(cursor, depth - 1, step[-1].index + 1, child);
}

static bool is_at(const struct tree_step *leaf, uint64_t key)
{
    const struct node *node = step_node(leaf);
    return leaf->index < node_count(node) && node_key(node, leaf->index) == key;
}

int tree_put(struct tree *tree, uint64_t key, const void *value, unsigned length)
{
    struct tree_cursor cursor;

    assert(length <= MAX_VALUE_BYTES);
    TRY(tree_descend(tree, key, &cursor));
    const struct tree_step *leaf = &cursor.path[cursor.depth];
    if (is_at(leaf, key)) {
        TRY(txn_modify(tree->txn, leaf->record));
        node_remove(step_node(leaf), size_of(leaf->record), leaf->index, 1);
    }
    return insert(&cursor, cursor.depth, leaf->index, (struct item){key, value, length});
}

int tree_raise_key(struct tree *tree, uint64_t key, uint64_t new_key)
{
    struct tree_cursor cursor;
    struct item passed;
    int err = tree_first(tree, key + 1, new_key, &passed);

    TRY(err ? tree_end(err) : corrupt(tree->root, "two items of its tree overlap"));
    TRY(tree_descend(tree, key, &cursor));
    const struct tree_step *step = &cursor.path[cursor.depth];
    if (!is_at(step, key))
        return -ENOENT;
    TRY(txn_modify(tree->txn, step->record));
    step_node(step)->slots[step->index].key = to_le64(new_key);
    if (new_key <= step->high)
        return 0;

    /* The leaf's range ends at a key in the lowest ancestor that has a later child. */
    do
        step--;
    while (step->index + 1 == node_count(step_node(step)));
    TRY(txn_modify(tree->txn, step->record));
    step_node(step)->slots[step->index + 1].key = to_le64(new_key + 1);
    return 0;
}

static int relocate_leaf(struct tree_cursor *cursor)
{
    const struct tree_step *parent = &cursor->path[cursor->depth - 1];
    struct record *leaf = parent[1].record, *copy;

    TRY(new_node(cursor->tree, 0, &copy));
    memcpy(node_of(copy), node_of(leaf), BLOCK_NODE_BYTES);
    TRY(txn_modify(cursor->tree->txn, parent->record));
    *(le64 *)node_item(step_node(parent), parent->index).value = pointer_to(copy);
    return free_node(cursor->tree, leaf);
}

int tree_relocate(struct tree *tree, uint64_t from, uint64_t to)
{
    for (struct tree_cursor cursor;; from = cursor.path[cursor.depth].high + 1) {
        TRY(tree_descend(tree, from, &cursor));
        if (cursor.depth && cursor.path[cursor.depth].record->state != RECORD_DIRTY)
            TRY(relocate_leaf(&cursor));
        if (cursor.path[cursor.depth].high >= to)
            return 0;
    }
}

static int pull_up(struct tree_cursor *cursor)
{
    struct record *root = cursor->tree->root;

    while (node_level(node_of(root)) && node_count(node_of(root)) == 1) {
        struct tree_step child;
        TRY(tree_read_child(cursor, 0, 0, &child));
        if (used_bytes(child.record) > size_of(root) / 2)
            break;
        TRY(txn_modify(cursor->tree->txn, root));
        reset(root, node_level(step_node(&child)));
        append_all(root, child.record, 0);
        TRY(free_node(cursor->tree, child.record));
    }
    return 0;
}

static int remove_slot(struct tree_cursor *cursor, unsigned depth, unsigned index);

static int merge_with_neighbour(struct tree_cursor *cursor, unsigned depth)
{
    const struct tree_step *parent = &cursor->path[depth - 1];
    unsigned right_index = MAX(parent->index, 1);
    struct tree_step left, right;

    if (right_index == node_count(step_node(parent)))
        return 0;
    TRY(tree_read_child(cursor, depth - 1, right_index - 1, &left));
    TRY(tree_read_child(cursor, depth - 1, right_index, &right));
    if (used_bytes(left.record) + used_bytes(right.record) > BLOCK_NODE_BYTES / 8 * 7)
        return 0; /* it would soon split again */
    TRY(txn_modify(cursor->tree->txn, left.record));
    append_all(left.record, right.record, right.low);
    TRY(free_node(cursor->tree, right.record));
    return remove_slot(cursor, depth - 1, right_index);
}

static int remove_slot(struct tree_cursor *cursor, unsigned depth, unsigned index)
{
    struct record *record = cursor->path[depth].record;
    struct node *node = node_of(record);

    if (depth && node_count(node) == 1) {
        TRY(free_node(cursor->tree, record));
        return remove_slot(cursor, depth - 1, cursor->path[depth - 1].index);
    }
    TRY(txn_modify(cursor->tree->txn, record));
    node_remove(node, size_of(record), index, 1);
    if (!node_count(node))
        node->level = to_le16(0);
    else if (node_level(node))
        node->slots[0].key = to_le64(0);
    if (depth && used_bytes(record) < BLOCK_NODE_BYTES / 4)
        return merge_with_neighbour(cursor, depth);
    return 0;
}

int tree_delete(struct tree *tree, uint64_t key)
{
    struct tree_cursor cursor;

    TRY(tree_descend(tree, key, &cursor));
    const struct tree_step *leaf = &cursor.path[cursor.depth];
    if (!is_at(leaf, key))
        return -ENOENT;
    TRY(remove_slot(&cursor, cursor.depth, leaf->index));
    return pull_up(&cursor);
}
