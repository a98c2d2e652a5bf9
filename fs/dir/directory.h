/* A directory's entries.
 *
 * They are items of its tree under cookies that count up, so a listing is in creation order,
 * a new entry goes at the end without a search, and removals give blocks back as nodes merge. A
 * small directory is searched in order; a large one also has an item for each name's hash.
 */
#pragma once

#include "fs/inode/inode.h"

struct dir_entry {
    uint64_t cookie;
    uint64_t ino;
    unsigned char type;
};

/* -ENOTDIR, or -ENOENT for a directory that has been removed. */
int directory_get(struct txn *txn, struct fs_ref ref, enum lock_mode mode, struct inode *directory);

/* The same for a directory that an earlier step has found (see fs_confirm_inode). */
int directory_get_again(struct txn *txn, struct fs_ref ref, enum lock_mode mode,
                        struct inode *directory);

int directory_find(struct inode *directory, const char *name, struct dir_entry *entry);

/* Moves on to the next entry, from one that starts out zero. -ENOENT after the last. */
int directory_next(struct inode *directory, struct dir_entry *entry, char name[MAX_NAME_BYTES + 1]);

/* Reads the inode that an entry names. */
int directory_child(struct inode *directory, const struct dir_entry *entry, enum lock_mode mode,
                    struct inode *child);

/* These keep the directory's times and its count of subdirectories, but not the child's links.
 * A child that was not made in the directory needs project_admit first. */
int directory_add(struct inode *directory, const char *name, const struct inode *child);
int directory_remove(struct inode *directory, const char *name, const struct dir_entry *entry);
int directory_replace(struct inode *directory, const char *name, const struct dir_entry *entry,
                      const struct inode *child);

/* Takes a link from an inode whose entry has gone; with the last, it becomes an orphan. */
int drop_link(struct inode *inode, uint64_t *orphan);
