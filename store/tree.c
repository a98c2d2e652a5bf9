/* Finding items. */
#include "store/tree.h"

#include "store/store.h"

/* Siblings are read along with a node if they lie within so many blocks. */
#define READ_AHEAD_BLOCKS 64

/* After so many misses since a handover, this mount probably needs much of the tree again. */
#define MISSES_OF_A_BUSY_NODE 8

static void unpack_siblings(struct fetch *fetch)
{
    for (unsigned i = 0; i < READ_AHEAD_BLOCKS; i++) {
        struct record_id id = fetch->id;
        id.address = fetch->range.from + i * BLOCK_BYTES;
        if (fetch->range.detail >> i & 1)
            fetch_offer(fetch, fetch->sublock, &id);
    }
}

/* The child at `index`, and the uncached children from `from` on that lie in the READ_AHEAD_BLOCKS
 * from `base` on. */
static struct read_ahead siblings_of(const struct store *store, const struct node *parent,
                                     unsigned index, unsigned from, uint64_t base)
{
    uint64_t first = node_child(parent, index), last = first, siblings = 0;

    for (unsigned i = from; i < node_count(parent); i++) {
        uint64_t block = node_child(parent, i);
        if (block - base < READ_AHEAD_BLOCKS && !cache_find(store, block * BLOCK_BYTES)) {
            siblings |= UINT64_C(1) << (block - base);
            first = MIN(first, block);
            last = MAX(last, block);
        }
    }
    return (struct read_ahead){first * BLOCK_BYTES, (last + 1) * BLOCK_BYTES, unpack_siblings,
                               siblings >> (first - base)};
}

/* A scan also reads the child's later siblings. A mount that has just got a busy directory back
 * reads the earlier ones too, or it would spend its whole turn on single blocks of the index. */
static int read_child(const struct tree_cursor *cursor, const struct node *parent, unsigned index,
                      const struct record_id *id, struct record **child)
{
    const struct record *root = cursor->tree->root;
    struct txn *txn = cursor->tree->txn;
    uint64_t block = node_child(parent, index);
    bool refills = root->lock_cache->misses >= MISSES_OF_A_BUSY_NODE &&
                   sublock_contended(record_lock(root), root->sublock);
    struct read_ahead ahead =
        refills ? siblings_of(txn->store, parent, index, 0, block - block % READ_AHEAD_BLOCKS)
                : siblings_of(txn->store, parent, index, index + 1, block);

    return txn_read(txn, record_lock(root), root->sublock, id,
                    refills || cursor->reads_ahead ? &ahead : NULL, child);
}

/* These checks are what keeps a damaged tree from making a walk go round for ever. */
static int check_child(const struct node *parent, const struct tree_step *child)
{
    const struct node *node = step_node(child);
    unsigned count = node_count(node), level = node_level(node);

    if (level + 1 != node_level(parent))
        return corrupt(child->record, "it is at the wrong level");
    bool too_low = level ? count > 1 && node_key(node, 1) <= child->low
                         : count && node_key(node, 0) < child->low;
    if (too_low || (count > !!level && node_key(node, count - 1) > child->high))
        return corrupt(child->record, "its keys belong elsewhere in the tree");
    return 0;
}

int tree_read_child(struct tree_cursor *cursor, unsigned depth, unsigned index,
                    struct tree_step *child)
{
    const struct tree_step *step = &cursor->path[depth];
    const struct node *parent = step_node(step);
    const struct record *root = cursor->tree->root;
    struct txn *txn = cursor->tree->txn;
    struct record_id id = node_id(node_child(parent, index), record_owner(root), root->seed);

    *child = (struct tree_step){
        .record = txn_cached(txn, &id),
        .low = index ? node_key(parent, index) : step->low,
        .high = index + 1 < node_count(parent) ? node_key(parent, index + 1) - 1 : step->high,
    };
    if (!child->record)
        TRY(read_child(cursor, parent, index, &id, &child->record));
    return check_child(parent, child);
}

/* Leaves the leaf's index at the first key that is not less than `key`, perhaps past its end. */
static int descend_from(struct tree_cursor *cursor, unsigned depth, uint64_t key)
{
    for (;; depth++) {
        struct tree_step *step = &cursor->path[depth];
        const struct node *node = step_node(step);

        step->index = node_rank(node, key);
        if (depth == cursor->depth)
            return 0;
        if (step->index && (step->index == node_count(node) || node_key(node, step->index) > key))
            step->index--;
        TRY(tree_read_child(cursor, depth, step->index, step + 1));
    }
}

static int start(struct tree *tree, uint64_t key, bool reads_ahead, struct tree_cursor *cursor)
{
    cursor->tree = tree;
    cursor->reads_ahead = reads_ahead;
    cursor->path[0] = (struct tree_step){.record = tree->root, .high = UINT64_MAX};
    cursor->depth = node_level(step_node(cursor->path));
    return descend_from(cursor, 0, key);
}

int tree_descend(struct tree *tree, uint64_t key, struct tree_cursor *cursor)
{
    return start(tree, key, false, cursor);
}

/* Moves on to the next leaf if the index is past this one's end. */
static int settle(struct tree_cursor *cursor, struct item *item)
{
    const struct tree_step *leaf = &cursor->path[cursor->depth];

    while (leaf->index == node_count(step_node(leaf))) {
        if (leaf->high >= cursor->to)
            return -ENOENT;
        TRY(descend_from(cursor, 0, leaf->high + 1));
    }
    *item = node_item(step_node(leaf), leaf->index);
    return item->key <= cursor->to ? 0 : -ENOENT;
}

int tree_first(struct tree *tree, uint64_t from, uint64_t to, struct item *item)
{
    struct tree_cursor cursor;

    cursor.to = to;
    TRY(start(tree, from, false, &cursor));
    return settle(&cursor, item);
}

int tree_get(struct tree *tree, uint64_t key, struct item *item)
{
    return tree_first(tree, key, key, item);
}

int tree_last(struct tree *tree, uint64_t from, uint64_t to, struct item *item)
{
    struct tree_cursor cursor;

    for (;;) {
        TRY(start(tree, to, false, &cursor));
        const struct tree_step *leaf = &cursor.path[cursor.depth];
        const struct node *node = step_node(leaf);
        bool exact = leaf->index < node_count(node) && node_key(node, leaf->index) == to;
        if (exact || leaf->index) {
            *item = node_item(node, leaf->index - !exact);
            return item->key >= from ? 0 : -ENOENT;
        }
        if (leaf->low <= from)
            return -ENOENT;
        to = leaf->low - 1;
    }
}

int tree_scan(struct tree *tree, uint64_t from, uint64_t to, struct tree_cursor *cursor,
              struct item *item)
{
    cursor->to = to;
    TRY(start(tree, from, true, cursor));
    return settle(cursor, item);
}

int tree_next(struct tree_cursor *cursor, struct item *item)
{
    cursor->path[cursor->depth].index++;
    return settle(cursor, item);
}

void tree_prefetch_leaves(const struct tree_cursor *cursor, unsigned count)
{
    const struct record *root = cursor->tree->root;
    struct store *store = cursor->tree->txn->store;

    if (!cursor->depth)
        return;

    const struct tree_step *step = &cursor->path[cursor->depth - 1];
    const struct node *parent = step_node(step);
    for (unsigned i = step->index + 1; i < node_count(parent) && i <= step->index + count; i++) {
        uint64_t block = node_child(parent, i);
        if (cache_find(store, block * BLOCK_BYTES))
            continue;
        struct record_id id = node_id(block, record_owner(root), root->seed);
        struct read_ahead ahead = siblings_of(store, parent, i, i + 1, block);
        fetch_start(store, record_lock(root), root->sublock, &id, &ahead);
    }
}
