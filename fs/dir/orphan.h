/* Orphans, and the reaper that frees them.
 *
 * An inode that loses its last name goes on the orphan list of the slot that took the name. It
 * is freed once no node uses it: this node's front end is asked, and other nodes have taken an
 * open lock when they gave up the inode's lock. Groups that want review go on the same list.
 *
 * The lists on disk are the truth. The reaper's candidates are only reminders of what to try.
 */
#pragma once

#include "fs/state.h"
#include "volume/slots.h"

void reaper_init(struct fs *fs);
void reaper_destroy(struct fs *fs);

int orphan_add(struct txn *txn, uint64_t ino);
int orphan_remove(struct txn *txn, uint64_t ino); /* from this slot's list */

/* Keeps an orphan that the front end knows nothing of, such as a tree that is being built. */
struct orphan_use {
    struct list link;
    uint64_t ino;
};

void orphan_use_begin(struct fs *fs, struct orphan_use *use, uint64_t ino);
void orphan_use_end(struct fs *fs, struct orphan_use *use); /* takes one that has not begun */

/* Whether the inode must outlive its last name, for this node's sake. */
bool orphan_is_wanted(const struct fs *fs, uint64_t ino);

/* Goes through a slot's orphans; of another's, also gives its window and free log back. */
void reaper_sweep(struct fs *fs, unsigned slot);

/* Sweeps the slots that have newly been left in need of cleanup. */
void reaper_look_at_slots(struct fs *fs, const struct slot_table *table);
void reaper_open_locks_dropped(void *context);
void reaper_checkpointed(struct fs *fs); /* which is when freed blocks come back */

/* reaper_hurry has the reaper start on its candidates now. reaper_await_idle also waits until it
 * has tried them all. */
void reaper_hurry(struct fs *fs);
int reaper_await_idle(struct txn *txn);

/* For unmounting. reaper_release_all says that no inode is in use any more, and after reaper_close
 * the reaper starts nothing. */
void reaper_release_all(struct fs *fs);
void reaper_close(struct fs *fs);
