/* Keeping a large write from holding up other nodes.
 *
 * A handover needs a commit. That waits for the writes in flight, and its flush for all that the
 * disk has cached, which after some seconds of streaming is gigabytes. So while other nodes have
 * the volume mounted, a file's data is committed in portions, and the file's writer stays at most
 * one portion ahead of the disk. The portions are small for a while after a handover has met such a
 * stream, and a checkpoint goes before the next portion.
 */
#pragma once

#include "fs/file/page.h"

void throttle_init(struct fs *fs);

/* Comes before a write to the inode, which may have to wait for the disk. OP_MORE is possible. */
int throttle_write(struct inode *inode);

/* A demotion of inodes is waiting for the journal. */
void throttle_note_handover(struct fs *fs);
