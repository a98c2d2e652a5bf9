#include "daemon/kcache/vnodes.h"

#include <stdlib.h>

#include "format/format.h"

#define INO_LIMIT (UINT64_C(1) << NODE_ID_INO_BITS)

static_assert(sizeof(struct vnode) == 24, "the table's size is part of the memory budget");
static_assert(sizeof(struct vnode) == sizeof(struct saved_vnode) &&
                  offsetof(struct vnode, references) == offsetof(struct saved_vnode, references),
              "a vnode is its own saved record");
static_assert(MAX_VOLUME_BLOCKS << GROUP_RECORD_BITS <= INO_LIMIT, "inode numbers fit");

enum {
    FIRST_ORDER = 12,
    VNODES_PER_BUCKET = 2,
    MOST_ID_PROBES = 256,
};

struct listed_id {
    struct hash_link by_id, by_vnode;
    struct saved_node_id *saved;
};

/* ---- By inode number */

/* A group's inodes fall in adjacent buckets, so going through a group stays in the CPU's cache. */
static uint32_t *bucket_of(const struct vnode_table *table, uint64_t ino)
{
    uint64_t start = inode_group(ino) * UINT64_C(0x9e3779b97f4a7c15) >> (64 - table->order);
    return &table->buckets[(start + inode_index(ino)) & ((UINT64_C(1) << table->order) - 1)];
}

static void link_vnode(struct vnode_table *table, uint32_t index)
{
    struct vnode *vnode = vnode_at(table, index);
    uint32_t *bucket = bucket_of(table, vnode->ino);

    vnode->next = *bucket;
    *bucket = index;
}

/* Returns the vnode's index, or 0 if it is of an earlier generation and so in no bucket. */
static uint32_t unlink_vnode(struct vnode_table *table, const struct vnode *vnode)
{
    uint32_t *link = bucket_of(table, vnode->ino);

    while (*link && vnode_at(table, *link) != vnode)
        link = &vnode_at(table, *link)->next;

    uint32_t index = *link;
    if (index)
        *link = vnode->next;
    return index;
}

static void grow_buckets(struct vnode_table *table)
{
    uint32_t *old = table->buckets;
    size_t old_count = old ? (size_t)1 << table->order : 0;

    table->order = old ? table->order + 1 : FIRST_ORDER;
    table->buckets = xalloc(sizeof(*old) << table->order);
    for (size_t i = 0; i < old_count; i++) {
        for (uint32_t index = old[i], next; index; index = next) {
            next = vnode_at(table, index)->next;
            link_vnode(table, index);
        }
    }
    free(old);
}

static struct vnode *search(const struct vnode_table *table, uint32_t index, uint64_t ino)
{
    for (; index; index = vnode_at(table, index)->next)
        if (vnode_at(table, index)->ino == ino)
            return vnode_at(table, index);
    return NULL;
}

struct vnode *vnode_find(const struct vnode_table *table, uint64_t ino)
{
    return table->buckets ? search(table, *bucket_of(table, ino), ino) : NULL;
}

struct vnode *vnode_next_alias(const struct vnode_table *table, const struct vnode *vnode)
{
    return search(table, vnode->next, vnode->ino);
}

/* ---- By node id */

static uint64_t usual_id(uint64_t ino, uint32_t generation)
{
    return (uint64_t)generation << NODE_ID_INO_BITS | ino;
}

static struct listed_id *listing_of(const struct vnode_table *table, const struct vnode *vnode)
{
    return vnode->flags & VNODE_LISTED
               ? hash_find(&table->listed_vnodes, (uintptr_t)vnode, struct listed_id, by_vnode)
               : NULL;
}

static void list_id(struct vnode_table *table, uint32_t index, uint64_t id)
{
    struct vnode *vnode = vnode_at(table, index);
    struct listed_id *listed = xalloc(sizeof(*listed));

    listed->saved = saved_add(&table->saved->tables[SAVED_NODE_IDS]);
    *listed->saved = (struct saved_node_id){.index = index};
    saved_publish(&listed->saved->id, id);
    vnode->flags |= VNODE_LISTED;
    hash_insert(&table->listed_ids, &listed->by_id, id);
    hash_insert(&table->listed_vnodes, &listed->by_vnode, (uintptr_t)vnode);
}

uint64_t vnode_node_id(const struct vnode_table *table, const struct vnode *vnode)
{
    const struct listed_id *listed = listing_of(table, vnode);

    return listed ? listed->by_id.key : usual_id(vnode->ino, vnode->generation);
}

struct vnode *vnode_by_node_id(const struct vnode_table *table, uint64_t id)
{
    vnode_for_each (vnode, table, node_id_ino(id))
        if (!(vnode->flags & VNODE_LISTED) && usual_id(vnode->ino, vnode->generation) == id)
            return vnode;

    const struct listed_id *listed = hash_find(&table->listed_ids, id, struct listed_id, by_id);
    return listed ? vnode_at(table, listed->saved->index) : NULL;
}

/* The kernel may remember more generations of one number than 16 bits can count. The last resort
 * is therefore the number of a group's header, which no inode has. */
static uint64_t unused_id(struct vnode_table *table, uint64_t ino, uint32_t generation)
{
    for (unsigned probe = 0; probe < MOST_ID_PROBES; probe++)
        if (!vnode_by_node_id(table, usual_id(ino, generation + probe)))
            return usual_id(ino, generation + probe);
    return inode_number(++table->spare_ids, 0);
}

/* ---- Adding and removing */

static uint32_t take_index(struct vnode_table *table)
{
    uint32_t index = table->free;

    if (index) {
        table->free = vnode_at(table, index)->next;
        return index;
    }
    saved_add(&table->saved->tables[SAVED_VNODES]);
    return ++table->last;
}

static struct vnode *add_vnode(struct vnode_table *table, uint64_t ino, uint32_t generation,
                               uint64_t id)
{
    if (!table->buckets || table->count / VNODES_PER_BUCKET >> table->order)
        grow_buckets(table);

    uint32_t index = take_index(table);
    *vnode_at(table, index) = (struct vnode){.ino = ino, .generation = generation};
    link_vnode(table, index);
    if (id != usual_id(ino, generation))
        list_id(table, index, id);
    table->count++;
    return vnode_at(table, index);
}

static void supersede(struct vnode_table *table, struct vnode *vnode)
{
    uint32_t index = unlink_vnode(table, vnode);

    if (!(vnode->flags & VNODE_LISTED))
        list_id(table, index, usual_id(vnode->ino, vnode->generation));
    listing_of(table, vnode)->saved->superseded = true;
}

static struct vnode *find_generation(struct vnode_table *table, uint64_t ino, uint32_t generation)
{
    struct vnode *vnode;

    while ((vnode = vnode_find(table, ino)) && vnode->generation != generation)
        supersede(table, vnode);
    return vnode;
}

/* The usual id is preferred, so that an alias from a handle does not take over the inode's names.
 */
struct vnode *vnode_obtain(struct vnode_table *table, uint64_t ino, uint32_t generation)
{
    struct vnode *any = find_generation(table, ino, generation);

    for (struct vnode *vnode = any; vnode; vnode = vnode_next_alias(table, vnode))
        if (!(vnode->flags & VNODE_LISTED))
            return vnode;
    return any ? any : add_vnode(table, ino, generation, unused_id(table, ino, generation));
}

struct vnode *vnode_obtain_as(struct vnode_table *table, uint64_t id, uint32_t generation)
{
    uint64_t ino = node_id_ino(id);

    if ((uint16_t)((id >> NODE_ID_INO_BITS) - generation) >= MOST_ID_PROBES)
        return NULL;
    for (struct vnode *vnode = find_generation(table, ino, generation); vnode;
         vnode = vnode_next_alias(table, vnode))
        if (vnode_node_id(table, vnode) == id)
            return vnode;
    return vnode_by_node_id(table, id) ? NULL : add_vnode(table, ino, generation, id);
}

struct vnode *vnode_add_root(struct vnode_table *table, uint64_t ino, uint32_t generation)
{
    return add_vnode(table, ino, generation, ROOT_NODE_ID);
}

struct vnode *vnode_add_alias(struct vnode_table *table, const struct vnode *vnode)
{
    return add_vnode(table, vnode->ino, vnode->generation,
                     unused_id(table, vnode->ino, vnode->generation));
}

struct vnode *vnode_inherit(struct vnode_table *table, const struct saved_vnode *saved,
                            const struct saved_node_id *listed)
{
    uint64_t id = listed ? listed->id : usual_id(saved->ino, saved->generation);
    const struct vnode *latest = vnode_find(table, saved->ino);
    bool superseded = listed && listed->superseded;

    if (vnode_by_node_id(table, id) ||
        (!superseded && latest && latest->generation != saved->generation))
        return NULL;
    if (id < INO_LIMIT && !inode_index(id))
        table->spare_ids = MAX(table->spare_ids, inode_group(id));

    struct vnode *vnode = add_vnode(table, saved->ino, saved->generation, id);
    if (superseded)
        supersede(table, vnode);
    return vnode;
}

void vnode_remove(struct vnode_table *table, struct vnode *vnode)
{
    struct listed_id *listed = listing_of(table, vnode);
    uint32_t index = unlink_vnode(table, vnode);

    if (listed) {
        index = listed->saved->index;
        saved_remove(&table->saved->tables[SAVED_NODE_IDS], listed->saved);
        hash_remove(&table->listed_ids, &listed->by_id);
        hash_remove(&table->listed_vnodes, &listed->by_vnode);
        free(listed);
    }
    *vnode = (struct vnode){.next = table->free};
    table->free = index;
    table->count--;
}

void vnode_table_init(struct vnode_table *table, struct saved_state *saved)
{
    *table =
        (struct vnode_table){.saved = saved, .array = saved_at(&saved->tables[SAVED_VNODES], 0)};
}

void vnode_table_destroy(struct vnode_table *table)
{
    hash_for_each (listed, &table->listed_ids, struct listed_id, by_id)
        free(listed);
    hash_destroy(&table->listed_ids);
    hash_destroy(&table->listed_vnodes);
    free(table->buckets);
    *table = (struct vnode_table){0};
}
