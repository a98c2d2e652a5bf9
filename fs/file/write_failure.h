/* Going on after a write of file data has failed.
 *
 * The transaction that submitted the write has mapped its blocks, and they may still hold another
 * file's bytes. But no commit begins while an I/O batch of writes is unfinished, so the disk has
 * none of that yet, and the I/O batch is kept unfinished through these steps:
 *
 * 1. It waits until the write can no longer land. Meanwhile its blocks are neither written again
 *    nor reused, and its inodes stay on this node.
 * 2. If it has several runs of pages, each is written again alone, to learn which are at fault.
 * 3. A run that has failed is reverted: its pages are dropped, its new blocks become unwritten,
 *    and its file gets the error. Pages that were moving get their former blocks back instead.
 *
 * Like write-back, reverting asks for no lock. The mount stops if that step fails.
 */
#pragma once

#include "fs/file/page.h"

void write_failures_init(struct fs *fs);
void write_failures_destroy(struct fs *fs);

/* Finishes the I/O batch once it has been written or reverted, or else stops the mount. */
void page_io_submit_write(struct page_io *io);
