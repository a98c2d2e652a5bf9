/* Where a new inode goes. */
#pragma once

#include "alloc/alloc.h"

/* Allocates an inode for a child of `parent`, which is held exclusively, and remembers its group
 * there. The record is blank but for its header. May return OP_MORE, so it must come before
 * other changes. */
int place_inode(struct txn *txn, struct record *parent, bool directory, struct record **inode);
