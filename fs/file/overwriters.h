/* Overwriting a file under the shared lock: when a node begins and ends that, and what becomes of
 * the file's times. fs/inode/direct_file.h has the rules.
 *
 * A node that has the inode exclusively sets the times with each write. Once it has had to take the
 * lock back for a write, it shares the file, and goes on writing when the lock is next demoted.
 * When its writes pause, or the file is closed, it takes the lock once more to set the times.
 * So does a write that finds them minutes old, since a crash leaves the times that were last set.
 *
 * A mount of protocol 1 would cache what others overwrite. It cannot mount without LOCK_MOUNT, so a
 * write under the shared lock needs that lock too, and is over before that lock goes.
 */
#pragma once

#include "fs/inode/direct_file.h"
#include "fs/inode/inode.h"

void overwriters_init(struct fs *fs);
void overwriters_destroy(struct fs *fs);

/* Finds or makes the file's state, which is freed some time after its last use. */
struct direct_file *direct_file_use(struct fs *fs, struct fs_ref ref);

/* Takes the locks for an overwrite, gets the inode, and says whether it is held exclusively. */
int overwrite_lock(struct txn *txn, struct direct_file *file, struct fs_ref ref,
                   struct inode *inode, bool *exclusive);

/* Sets the times for an overwrite, under the exclusive lock. */
int overwrite_touch(struct inode *inode, struct direct_file *file);

/* An overwrite is being submitted. */
void overwrite_begin(const struct inode *inode, struct direct_file *file, bool exclusive);

/* Whether this node has overwritten the file since its times were last set. */
bool inode_is_untimed(const struct inode *inode);

/* Sets the times if so, for which it takes the exclusive lock. */
int inode_catch_up_times(struct inode *inode);

/* This node is about to give up the inode's lock, or to share it. */
void overwriters_note_demotion(struct direct_file *file);

/* For a file that an earlier mount had open, while that mount's open locks still stand. */
void overwriters_inherit(struct fs *fs, uint64_t ino);

/* Starts to set the times of all files, and says whether that is still going on. */
void overwriters_record_all(struct fs *fs);
bool overwriters_are_recording(const struct fs *fs);

/* For an unmount: does that, and waits. */
int overwriters_await_idle(struct txn *txn);
