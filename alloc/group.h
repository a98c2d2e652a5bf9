/* One inode group: its header, its inodes and its directory blocks.
 *
 * An inode is cached only while it exists, so using a cached inode needs no lock but its own. The
 * header is needed to read an inode in, and exclusively to allocate or free one.
 */
#pragma once

#include "alloc/alloc.h"
#include "format/blank.h"

/* How the caller came by a group or an inode. */
enum evidence {
    KNOWN_TO_EXIST, /* its absence is damage */
    MAY_BE_GONE,    /* its absence is -ESTALE */
};

int group_read(struct txn *txn, uint64_t start, enum lock_mode mode, enum evidence evidence,
               struct record **header);

/* Whether the header is cached, and has been read as KNOWN_TO_EXIST, which its `user` byte records.
 * Any other header may be file data that looks like one. */
bool group_is_known(const struct store *store, uint64_t start);

/* Starts to read the header of what has been a group, if the header is held and not cached. */
void group_prefetch(struct txn *txn, uint64_t start);

/* For a reader that goes from group to group. Starts the next thing that reading the groups after
 * `start` on the disk will need: a lock, a header or the rest. It never waits, so it is to be
 * called again and again. */
void group_read_ahead(struct txn *txn, uint64_t start);

/* Locks an inode, and opportunistically its whole group. Reads as much of the group as is held. */
int group_read_inode(struct txn *txn, uint64_t ino, enum lock_mode mode, enum evidence evidence,
                     struct record **inode);

static inline struct disk_group *group_data(const struct record *header)
{
    return record_data(header);
}

static inline uint64_t group_start(const struct record *header)
{
    return record_address(header) / BLOCK_BYTES;
}

uint64_t group_blocks(const struct geometry *geometry, const struct disk_group *group);
uint64_t least_group_blocks(const struct geometry *geometry);

/* The class that the group's bitmap calls for. */
enum group_class group_true_class(const struct disk_group *group);

static inline bool group_is_empty(const struct disk_group *group)
{
    return get16(group->free) + 1 == get16(group->records);
}

/* Makes the header of a group of this slot's in blocks that the caller has taken. */
int group_format(struct txn *txn, struct run run, struct record **header);

/* The group has a free inode. The new record is blank but for its header. */
int group_take_inode(struct txn *txn, struct record *header, struct record **inode);

/* The inode's tree has no blocks. `review` says whether the group now wants group_review. */
int group_free_inode(struct txn *txn, struct record *inode, bool *review);

/* Takes one of the directory blocks of a directory's own group. -ENOSPC if there is none to be had
 * without asking another node. */
int group_take_dir_block(struct txn *txn, const struct record *directory, uint64_t *block);

/* -ENOENT if the block is not among the directory blocks of that group. */
int group_free_dir_block(struct txn *txn, const struct record *directory, uint64_t block);
