/* The B+tree. Its root lies within a record, whose sub-lock covers all of its nodes.
 *
 * Functions return as txn.h says, and -ENOENT where there is no such item. An item's value
 * points into the cache and lasts until the tree is next changed.
 */
#pragma once

#include "format/node.h"
#include "store/txn.h"

struct tree;

/* Where a tree's blocks come from. */
struct tree_ops {
    int (*allocate)(struct tree *tree, uint64_t *block);
    int (*release)(struct tree *tree, uint64_t block);
};

struct tree {
    struct txn *txn;
    struct record *root;
    const struct tree_ops *ops;
};

int tree_get(struct tree *tree, uint64_t key, struct item *item);

/* The first or the last item of `from` <= key <= `to`. */
int tree_first(struct tree *tree, uint64_t from, uint64_t to, struct item *item);
int tree_last(struct tree *tree, uint64_t from, uint64_t to, struct item *item);

/* Adds or replaces. The value must not point into the tree. */
int tree_put(struct tree *tree, uint64_t key, const void *value, unsigned length);
int tree_delete(struct tree *tree, uint64_t key);

/* Gives an item a greater key, which must still come before the next item's. Like deleting an item,
 * or replacing one by a value of its length, this needs no block. */
int tree_raise_key(struct tree *tree, uint64_t key, uint64_t new_key);

/* Moves the leaves for those keys to new blocks, unless an earlier transaction has dirtied them.
 * Leaves that change together then lie together, and share the commands of their checkpoint. */
int tree_relocate(struct tree *tree, uint64_t from, uint64_t to);

/* A path from the root to an item. It lasts until the tree is next changed. */
struct tree_cursor {
    struct tree *tree;
    uint64_t to;
    bool reads_ahead;
    unsigned depth; /* of the leaf */
    struct tree_step {
        struct record *record;
        unsigned index;
        uint64_t low, high; /* the keys that the node may hold, both included */
    } path[MAX_TREE_LEVEL + 1];
};

/* Goes through the items of `from` <= key <= `to`, reading ahead. */
int tree_scan(struct tree *tree, uint64_t from, uint64_t to, struct tree_cursor *cursor,
              struct item *item);
int tree_next(struct tree_cursor *cursor, struct item *item);

/* Starts to read so many of the leaves after the cursor's, as far as they have its parent. */
void tree_prefetch_leaves(const struct tree_cursor *cursor, unsigned count);

/* For a loop over items: -ENOENT is its ordinary end. */
static inline int tree_end(int err)
{
    return err == -ENOENT ? 0 : err;
}

/* The first and last key of a type. */
#define KEYS_OF(type) make_key(type, 0), make_key(type, KEY_NUMBER_MAX)

/* For tree.c and tree_change.c. */
int tree_descend(struct tree *tree, uint64_t key, struct tree_cursor *cursor);
int tree_read_child(struct tree_cursor *cursor, unsigned depth, unsigned index,
                    struct tree_step *child);

static inline struct node *step_node(const struct tree_step *step)
{
    return record_node(record_data(step->record));
}
