/* The evictions that the lock manager cannot decide on by itself.
 *
 * A member is *stalled* if its heartbeat does not reach the disk. Its silence counts only as this
 * node's own heartbeats do reach it, so nobody is evicted while the disk is gone for all.
 *
 * A member that an administrator evicts is *banned*: it does not park, and has no successor. A
 * broadcast tells the members, and the slot's entry tells a mount that did not hear it. */
#pragma once

#include "fs/mount/follow.h"

/* A broadcast. The first byte keeps it apart from those that are text. */
struct ban_message {
    uint8_t zero;
    uint8_t unused[7];
    le64 incarnation;
};

void evictions_init(struct fs *fs);
void evictions_destroy(struct fs *fs);
void evictions_listen(struct fs *fs); /* once there is a lock manager */

/* Takes in the table that a heartbeat has read. */
void evictions_look_at_slots(struct fs *fs, const struct slot_table *table);

bool is_banned(const struct fs *fs, uint64_t incarnation);
