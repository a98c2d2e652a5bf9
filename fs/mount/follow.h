/* Following the superblock as other nodes change it (fs/admin/tune.c).
 *
 * Every change adds to the volume, so a node that has yet to hear of one works on safely. But it
 * must never meet a record that points past the end or the slots that it knows.
 *
 * 1. Each mount's slot entry gives the revision that it knows. One that sees a later revision
 *    there reads the superblock again.
 * 2. Nobody uses new blocks, slots or features until every mounted slot's entry has that revision.
 *    Each node sees this for itself, so nothing depends on the node that made the change.
 * 3. Mounting and recovery read the superblock before the slot table.
 * 4. Each entry gives the features that its mount supports, and none is enabled that one lacks.
 */
#pragma once

#include "fs/state.h"
#include "store/task.h"
#include "volume/slots.h"

/* Long enough for a node that dies meanwhile to be recovered. */
#define FOLLOW_TIMEOUT (60 * SECOND)

/* A copy of the slot table, or of the mount intents, with the means to read it. */
struct slot_reader {
    struct slot_table table;
    struct task follow;
    unsigned rereads;
    int super_err;
    slot_table_done *done;
    struct task *waiter;
};

void follower_init(struct fs *fs);

void slot_reader_init(struct slot_reader *reader, struct fs *fs, bool of_intents);
void slot_reader_destroy(struct slot_reader *reader);

/* slot_table_read, after reading the superblock and adopting it. A mount whose entry counts for
 * rule 2 knows all that is in use, so for it a failed read is no error. A superblock that it
 * rejects stops it, because the device no longer holds the volume that it mounted. */
void follow_and_read(struct slot_reader *reader, slot_table_done *done);

/* For a step to return: follow_and_read, slot_table_read or slot_table_watch, and then `next`. */
int task_after_follow(struct task *task, struct slot_reader *reader, task_step *next);
int task_after_read(struct task *task, struct slot_reader *reader, task_step *next);
int task_after_watch(struct task *task, struct slot_reader *reader, task_step *next);

/* For a primary superblock, as read or as made durable. Returns NULL, or why it will not do. */
const char *follow_adopt(struct fs *fs, const struct disk_super *super);

/* No superblock is adopted while this node writes one, since a read may show an unflushed one. */
void follow_pause(struct fs *fs, bool paused);

/* This mount is giving up its slot, so its entry no longer counts for rule 2. */
void follow_leave(struct fs *fs);

/* A slot that is mounted by a node which does not know our revision yet, or -1. */
int follow_lagging_slot(const struct fs *fs, const struct slot_table *table);

/* Whether that heartbeat should use follow_and_read. */
bool follow_is_due(const struct fs *fs, uint64_t beat);

/* Takes in the table that a heartbeat has read. Returns true if the next read should not wait. */
bool follow_look_at_slots(struct fs *fs, const struct slot_table *table);

/* Brings an entry up to date. Returns whether that changed it. */
bool follow_describe(const struct fs *fs, struct disk_slot_entry *entry);
