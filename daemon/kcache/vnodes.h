/* The table of the inodes that the kernel knows, by FUSE node id and by inode number.
 *
 * A node id is the inode number with the generation's low 16 bits above it. Every process on every
 * node therefore gives an inode the same id, and can read the number from an id that it never gave
 * out. There are two exceptions. The root's id is 1, as FUSE demands. And an id is not reused
 * before the kernel has forgotten it, so a vnode whose id is taken, by an alias (aliases.h) or by
 * an earlier generation, gets other high bits. Such an id is still near the usual one, so that a
 * file handle which holds it opens on any node.
 *
 * The kernel decides how many vnodes there are, and may keep millions, so each is 24 bytes. It lies
 * in the saved state, and never moves.
 */
#pragma once

#include "base/hash.h"
#include "daemon/saved/state.h"

enum {
    ROOT_NODE_ID = 1,
    NODE_ID_INO_BITS = 48,
};

/* The flags, each with the part that sets it. Their values are part of the saved state. */
enum vnode_flag {
    VNODE_LISTED = 1 << 0, /* vnodes.c: its id is in `listed_ids` */

    /* inodes.c */
    VNODE_DIRECTORY = 1 << 1,
    VNODE_REGULAR = 1 << 2,
    VNODE_SPECIAL = 1 << 3, /* a FIFO or device, which the kernel opens without a request */
    VNODE_UNNAMED = 1 << 4, /* made with O_TMPFILE, and not linked yet */
    VNODE_STICKY = 1 << 5,  /* it has been described with the sticky bit */
    VNODE_ATTRS = 1 << 6,   /* the kernel may trust its attributes or ACLs; notify.c clears this */

    VNODE_INVALIDATED = 1 << 7, /* notify.c: it may once have changed behind the kernel's back */
    VNODE_DEMOTED = 1 << 8,     /* demote.c: a regular file that other nodes may have changed */

    /* files.c */
    VNODE_OPEN = 1 << 9,         /* it has an open_file */
    VNODE_PAGES = 1 << 10,       /* the kernel may have pages that nothing is about to drop */
    VNODE_STALE_PAGES = 1 << 11, /* the next open is to drop the pages */

    /* open_locks.c */
    VNODE_ORPHAN = 1 << 12,    /* this node removed its last name */
    VNODE_OPEN_LOCK = 1 << 13, /* fs_unused is owed */
    VNODE_EXPIRING = 1 << 14,  /* it is in the array `expiring` */

    VNODE_UNCONFIRMED = 1 << 15, /* inodes.c: it may have lost its last name since a reply */
};

/* A count of references that gets here stays, since it can no longer come back to 0. */
#define VNODE_IMMORTAL UINT32_MAX

struct vnode {
    uint64_t ino : NODE_ID_INO_BITS;
    uint64_t flags : 16;
    uint32_t generation;
    uint32_t references; /* the kernel's lookups, and our own holds */
    uint32_t handed_out; /* when it was last in a reply: see vnode_time */
    uint32_t next;       /* the index of the next in its bucket, or of the next free one; or 0 */
};

struct vnode_table {
    struct saved_state *saved;
    struct vnode *array;
    uint32_t last, free; /* the highest index so far, and that of the first free vnode */
    uint32_t count;
    uint32_t *buckets; /* the latest generations, by inode number */
    unsigned order;    /* there are 2^order buckets */

    /* The few ids that the buckets cannot answer for: the exceptions, and earlier generations. */
    struct hash listed_ids, listed_vnodes;
    uint64_t spare_ids; /* given out so far */
};

/* For any index from 1 to `last`. A free vnode is all zero but for `next`. */
static inline struct vnode *vnode_at(const struct vnode_table *table, uint32_t index)
{
    assert(index && index <= table->last);
    return &table->array[index - 1];
}

static inline void vnode_hold(struct vnode *vnode)
{
    vnode->references += vnode->references != VNODE_IMMORTAL;
}

static inline uint64_t node_id_ino(uint64_t id)
{
    return id % (UINT64_C(1) << NODE_ID_INO_BITS);
}

void vnode_table_init(struct vnode_table *table, struct saved_state *saved);

uint64_t vnode_node_id(const struct vnode_table *table, const struct vnode *vnode);
struct vnode *vnode_by_node_id(const struct vnode_table *table, uint64_t id); /* or NULL */

/* A vnode of the latest generation with that number, and the next of its aliases; or NULL. */
struct vnode *vnode_find(const struct vnode_table *table, uint64_t ino);
struct vnode *vnode_next_alias(const struct vnode_table *table, const struct vnode *vnode);

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared, not evaluated
#define vnode_for_each(each, table, ino)                                                           \
    for (struct vnode *each = vnode_find(table, ino); each; each = vnode_next_alias(table, each))
// NOLINTEND(bugprone-macro-parentheses)

/* Finds or adds a vnode. Those of another generation are from then on found only by node id. */
struct vnode *vnode_obtain(struct vnode_table *table, uint64_t ino, uint32_t generation);

/* The same, for the id in a file handle. The vnode may be an alias, even of a file. Returns NULL if
 * no node would give that id to that generation, or if an earlier generation still has it. */
struct vnode *vnode_obtain_as(struct vnode_table *table, uint64_t id, uint32_t generation);

struct vnode *vnode_add_root(struct vnode_table *table, uint64_t ino, uint32_t generation);
struct vnode *vnode_add_alias(struct vnode_table *table, const struct vnode *vnode);

/* Adds a predecessor's vnode, with no references or flags. Returns NULL if it clashes with one that
 * is there. */
struct vnode *vnode_inherit(struct vnode_table *table, const struct saved_vnode *saved,
                            const struct saved_node_id *listed);

void vnode_remove(struct vnode_table *table, struct vnode *vnode);
void vnode_table_destroy(struct vnode_table *table);
