/* This mount's entry in the slot table. Each beat reads the table, which brings the other slots'
 * usage and shows whether the slot is still ours, and then rewrites the entry.
 *
 * A mount that shares no lock manager with this one fences it once the beat has stood still for
 * HEARTBEAT_TIMEOUT. So each beat is also a lease on answering from the caches.
 *
 * The last beat that reached the disk is piggybacked on the lock manager's messages. By it a
 * newcomer tells whether its device is the same disk, or a copy. */
#pragma once

#include "fs/mount/follow.h"

/* `first_table` is the one that mounting reads, before there is a heartbeat. */
void heartbeat_init(struct fs *fs, const struct slot_table *first_table);
void heartbeat_destroy(struct fs *fs);

/* The fields that say who this mount is. */
struct disk_slot_entry heartbeat_new_entry(struct fs *fs);

/* For a step to return. It durably marks the slot mounted, with a heartbeat from then on. If this
 * or any later write fails, the mount stops. */
int heartbeat_start(struct task *task, const struct disk_slot_entry *former, task_step *next);

/* Each ends the heartbeat. The last two then durably write the entry once more, and need no store.
 */
void heartbeat_silence(struct fs *fs);
void heartbeat_free_slot(struct fs *fs, bool needs_cleanup, void (*done)(void *context, int err),
                         void *context);
void heartbeat_park_slot(struct fs *fs, void (*done)(void *context, int err), void *context);

/* Publishes the slots whose mounts should park. A mount that has no slot yet cannot ask. */
void heartbeat_ask_to_park(struct fs *fs, const uint8_t slots[MAX_SLOTS / 8]);

const struct slot_table *newest_slot_table(const struct fs *fs);
bool heartbeat_is_stalled(const struct fs *fs);

/* Notes the other slots' usage. */
void heartbeat_take_usage(struct fs *fs, const struct slot_table *table);

/* These change the entry from its next write on. */
void heartbeat_set_flag(struct fs *fs, enum slot_flag flag, bool value);
void heartbeat_set_discard_drain(struct fs *fs, unsigned seconds);

/* Has the entry written soon. The result is for heartbeat_has_written. */
uint64_t heartbeat_publish(struct fs *fs);
bool heartbeat_has_written(const struct fs *fs, uint64_t beat);

/* Each asks for a read of the table that begins after the first call. `progress` starts at 0. */
bool heartbeat_has_read(struct fs *fs, uint64_t *progress);
int heartbeat_await_read(struct txn *txn, uint64_t *progress);
