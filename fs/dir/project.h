/* Trees that have limits. Each is a project of its own, whose limit names the tree's *top*.
 *
 * Every entry of such a tree has its directory's project, unless
 * - it is the top of another tree;
 * - it is a file that had another name, outside the tree, when the limit was set; or
 * - a slot's quota tree has a KEY_SPREAD item for the directory.
 *
 * The limit of an inner tree likewise names the project of its top's directory as `outer`.
 *
 * So a tree gets its project one directory at a time, while programs move files within it. A move
 * keeps the rule by giving the inode the project of its new directory.
 */
#pragma once

#include "fs/inode/inode.h"
#include "fs/quota/charge.h"

/* The projects that trees are given. */
#define FIRST_TREE_PROJECT (UINT32_C(1) << 30)
#define TREE_PROJECTS (UINT32_C(1) << 30)

/* The project that a directory gives its entries. */
static inline uint32_t project_inherited(const struct inode *directory)
{
    return inode_has_flag(directory, INODE_PROJECT_INHERIT) ? get32(directory->disk->project) : 0;
}

/* What the limit of a tree whose top is in that directory should have as `outer`. */
uint32_t project_outer_for(const struct inode *directory);

/* Of the tree whose project the inode has; zero if there is none. */
int project_limit(struct inode *inode, struct disk_limit *limit);
int project_is_top(struct inode *inode, bool *is_top);

/* Counts the trees that a directory would lie in if `new_top` were a top too. It goes by the
 * directory's parents, so it is right while projects are still spreading. */
int project_nesting(const struct inode *directory, uint64_t new_top, unsigned *trees);

/* Comes before an inode is freed. If it is a top, lifts its tree's limit, which would go on binding
 * the files that have names elsewhere, and returns OP_MORE. It needs no space. */
int project_retire(struct inode *inode);

/* Gives an inode the project and moves its charge. A directory passes the project on from now on,
 * and its entries get it in the background. */
int project_assign(struct inode *inode, uint32_t project, enum quota_rule rule);

/* Comes before an inode gets a name in a directory. `source` is the directory that it leaves, or
 * NULL. -EXDEV if a directory, or a file with other names, would pass into another tree. */
int project_admit(struct inode *source, struct inode *directory, struct inode *child);
