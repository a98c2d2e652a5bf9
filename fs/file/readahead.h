/* Guessing what will be read next: more of a large file, or the small files that follow this
 * one on the disk. */
#pragma once

#include "fs/file/page.h"

void readahead_init(struct fs *fs);
void readahead_destroy(struct fs *fs);

/* Called for each read of the pages from `first` up to `end`, before its I/O batch is submitted.
 * Adds to the I/O batch, or submits batches of its own. Uses only what is cached and held. */
void read_ahead(struct inode *inode, struct page_io *io, uint64_t first, uint64_t end);

/* For a reader that knows what it will read, and reads it once. The first adds to the I/O batch
 * what it can of those pages, and the second makes room again once they have been read. */
void read_ahead_pages(struct inode *inode, struct page_io *io, uint64_t first, uint64_t end);
void drop_behind(struct fs *fs, uint64_t ino, uint64_t first, uint64_t end);
