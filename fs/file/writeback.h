/* Writing dirty pages back.
 *
 * Blocks are chosen only now, file after file in the order in which they were dirtied, so small
 * files land back to back and leave in large commands. The transaction that maps the pages also
 * submits them, and no commit begins until they have been written.
 */
#pragma once

#include "fs/file/page.h"

void writeback_init(struct fs *fs);
void writeback_destroy(struct fs *fs);

/* Called when a file has gained dirty pages. */
void writeback_consider(struct fs *fs, struct file *file);

/* Starts on every file that is dirty now. The result is a ticket for writeback_await, which waits
 * until the pages of those files have been given blocks and submitted. */
uint64_t writeback_all(struct fs *fs);
int writeback_await(struct txn *txn, uint64_t ticket);

/* Starts on some inodes of a group, ahead of all other files, and waits in the same way. */
int writeback_inodes(struct txn *txn, uint64_t group, const struct lock_set *inodes);

/* Does a step of the same for one file, as all of a transaction, and returns OP_MORE; or returns
 * 0 if there is nothing to do. */
int file_write_back(struct inode *inode);

/* Submits a clean page that extent_move has given a new block. The transaction has passed
 * journal_admit_data, and nothing that can fail may follow. */
void page_write_moved(const struct inode *inode, struct page *page, struct extent former,
                      struct extent moved);
