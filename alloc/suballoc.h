/* A slot's inode suballocator: the list of its groups, by class and then by place.
 *
 * Allocating and freeing inodes changes only the group's header. The list catches up later: a
 * search moves the groups that it finds fuller than listed, and a node whose frees leave a group
 * emptier than listed reviews it.
 */
#pragma once

#include "alloc/group.h"

/* Makes a group for this slot, as large as it can of at least `least` blocks, from the global
 * bitmap near `goal` or (with goal 0) from the window. -ENOENT if there is no such run. */
int suballoc_make_group(struct txn *txn, uint64_t goal, uint64_t least, struct record **header);

/* -ESTALE unless a group begins at that block. It reads nothing there, where file data may lie. */
int suballoc_confirm_group(struct txn *txn, uint64_t start);

/* Does that, and reads the group's header under the shared lock. */
int suballoc_find_group(struct txn *txn, uint64_t start, struct record **header);

/* Follows a hint: locks and reads the group if it is this slot's, else -ENOENT. */
int suballoc_own_group(struct txn *txn, uint64_t start, struct record **header);

/* A slot's first group from block `from` on that is listed in that class and has `needed` free
 * inodes, else -ENOENT. May return OP_MORE, so it must come before other changes. */
int suballoc_find(struct txn *txn, unsigned slot, enum group_class class, uint64_t from,
                  unsigned needed, struct record **header);

/* A slot's first group after that block, or 0. Going by place, a walk misses none that changes
 * class. It passes over damage to the list. */
int suballoc_next_group(struct txn *txn, unsigned slot, uint64_t after, uint64_t *start);

/* This slot's group with the most free inodes, else -ENOENT. Reads every header. */
int suballoc_emptiest(struct txn *txn, struct record **header);

/* Lists a group of any slot under its true class, or frees it if it is empty. This slot's
 * current group is spared unless the slot is `leaving`. */
int group_review(struct txn *txn, uint64_t start, bool leaving);
