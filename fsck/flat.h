/* A whole B+tree in memory, flattened to its items in key order. The checker edits that list, and
 * repair builds a new tree from it. */
#pragma once

#include "format/node.h"

struct check;
struct group;

struct flat_tree {
    struct item *items; /* a dropped item has a NULL value */
    size_t count, capacity;
    uint64_t *nodes; /* its blocks */
    size_t node_count, node_capacity;
    void **memory; /* that the values point into */
    size_t memory_count, memory_capacity;

    uint64_t owner;
    uint32_t seed;
    struct group *group; /* whose directory blocks the tree may use, or NULL */
    bool damaged;        /* a node was damaged, so items may be missing or wrong */
    bool changed;        /* the tree must be built anew */
};

void flat_destroy(struct flat_tree *tree);

/* Memory that lasts as long as the tree. */
void *flat_alloc(struct flat_tree *tree, size_t size);

/* Adds an item at the end, with a copy of its value. */
void flat_append(struct flat_tree *tree, uint64_t key, const void *value, unsigned length);

static inline void flat_drop(struct flat_tree *tree, struct item *item)
{
    item->value = NULL;
    tree->changed = true;
}

/* Forgets the dropped items, and puts the rest in order with no key twice. */
void flat_tidy(struct flat_tree *tree);

struct item *flat_find(const struct flat_tree *tree, uint64_t key);

/* The index of the first item of a type, or of a later one. */
size_t flat_first(const struct flat_tree *tree, enum key_type type);

/* Skips dropped items. The body may not append. */
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared, not evaluated
#define flat_for_each(item_, tree, type)                                                           \
    for (struct item *item_ = (tree)->count ? (tree)->items + flat_first(tree, type) : NULL;       \
         item_ && item_ < (tree)->items + (tree)->count && key_type(item_->key) == (type);         \
         item_++)                                                                                  \
        if (item_->value)
// NOLINTEND(bugprone-macro-parentheses)

/* Reads all below `root`, a verified record that must outlive the tree. Reports damage under the
 * name `what`, and keeps what it can. `owner` and `seed` are set. */
void flat_load(struct check *check, struct flat_tree *tree, const void *root, const char *what);

/* Adds the tree's leaves that nothing points to any more. Comes after the sweep. */
void flat_salvage(struct check *check, struct flat_tree *tree);

/* Counts the tree's nodes as used. A node that has another use is given up. */
void flat_claim(struct check *check, struct flat_tree *tree, const char *what);

void flat_add_node(struct flat_tree *tree, uint64_t block);

/* Whether the block is one of the directory blocks that the tree may use, and which. */
bool flat_dir_block_index(const struct check *check, const struct flat_tree *tree, uint64_t block,
                          unsigned *index);

/* ---- Repair */

/* Gives up the nodes, which are not overwritten while there is other space. */
void flat_release(struct check *check, struct flat_tree *tree);

/* Claims a block for a new node. If there is none, the check has failed. */
uint64_t flat_take_node(struct check *check, struct flat_tree *tree);

/* Writes new nodes for the items, and fills in the node of `root`, a record of `size` bytes. */
void flat_build(struct check *check, struct flat_tree *tree, void *root, unsigned size);
