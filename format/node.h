/* One B+tree node, as format.h lays it out. `size` is the number of bytes that the node has in its
 * record. */
#pragma once

#include "format/record.h"

struct item {
    uint64_t key;
    const void *value;
    unsigned length;
};

static inline bool record_is_root(enum record_magic magic)
{
    return magic == MAGIC_INODE || magic == MAGIC_ROOT || magic == MAGIC_SLOT_STATE;
}

/* The node within an inode, a slot's state, a tree root or a tree block. */
static inline struct node *record_node(const void *record)
{
    uint32_t magic = get32(((const struct record_header *)record)->magic);
    size_t offset = magic == MAGIC_INODE        ? INODE_NODE_OFFSET
                    : magic == MAGIC_SLOT_STATE ? STATE_NODE_OFFSET
                                                : BLOCK_NODE_OFFSET;

    return (struct node *)((const char *)record + offset);
}

static inline unsigned record_node_size(const void *record, unsigned record_bytes)
{
    return record_bytes - ((const char *)record_node(record) - (const char *)record);
}

static inline unsigned node_count(const struct node *node)
{
    return get16(node->count);
}

static inline unsigned node_level(const struct node *node)
{
    return get16(node->level);
}

static inline uint64_t node_key(const struct node *node, unsigned index)
{
    return get64(node->slots[index].key);
}

static inline struct item node_item(const struct node *node, unsigned index)
{
    const struct node_slot *slot = &node->slots[index];
    return (struct item){get64(slot->key), (const char *)node + get16(slot->offset),
                         get16(slot->length)};
}

static inline uint64_t node_child(const struct node *node, unsigned index)
{
    return get64(*(const le64 *)node_item(node, index).value);
}

/* What an item of that length takes, its slot included. */
static inline unsigned item_bytes(unsigned length)
{
    return sizeof(struct node_slot) + length;
}

unsigned node_free_bytes(const struct node *node, unsigned size);

/* How many keys are less than `key`. */
unsigned node_rank(const struct node *node, uint64_t key);

/* The item must fit, and its value must not lie within the node. */
void node_insert(struct node *node, unsigned size, unsigned index, struct item item);
void node_remove(struct node *node, unsigned size, unsigned index, unsigned count);
