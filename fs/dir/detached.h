/* Detached trees, which need FEATURE_REFLINK.
 *
 * A tree is built under no name, so that it appears whole or not at all. Its top is an orphan that
 * keeps its links and its entries, and is its own parent. All below the top is as in any tree.
 */
#pragma once

#include "fs/inode/inode.h"

static inline bool directory_is_detached(const struct inode *inode)
{
    return S_ISDIR(inode_mode(inode)) && get32(inode->disk->nlink) &&
           get64(inode->disk->directory.parent) == inode->ino &&
           inode->ino != get64(inode->fs->config.super.root);
}

/* No entry names the directory. */
int directory_detach(struct inode *directory);

/* Gives a directory that this slot has detached its name, which is vacant. */
int directory_attach(struct inode *parent, const char *name, struct inode *directory);

/* Removes an entry of a detached directory, or makes an empty one an ordinary orphan. A
 * subdirectory becomes a detached tree of its own. Returns OP_MORE. */
int detached_dismantle(struct inode *directory);
