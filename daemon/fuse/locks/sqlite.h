/* Keeping a SQLite database in WAL mode to one node at a time.
 *
 * SQLite's connections share an index, DATABASE-shm, through mappings, and read it without a lock.
 * Between nodes that would lose commits. Each connection first tests and then locks one byte of
 * the index, and keeps that lock until it closes. So the node takes that byte exclusively, for as
 * long as it has the file open, and its own processes' locks are moved to a spare byte.
 *
 * That needs no message of its own, and SQLite on a mount of an older release sees the lock too.
 */
#pragma once

#include "daemon/fuse/locks/calls.h"

struct wal_locks {
    struct lock_calls *calls;
    struct hash by_node_id;
    struct list requested; /* those whose request to the lock manager is under way */
    uint64_t last_owner;
    uint64_t quiet_until; /* no refusal is logged before this time */
};

void wal_locks_init(struct wal_locks *locks, struct lock_calls *calls);
void wal_locks_close(struct wal_locks *locks);

/* Passes any call on, once the node has the lock that the call needs, if it needs one. */
void wal_locks_admit(struct wal_locks *locks, struct lock_call *call);

/* The file's last descriptor on this node is being closed. */
void wal_lock_release(struct wal_locks *locks, const struct open_file *file);

/* Call when the lock manager has forgotten the requests, and when there is a new one. */
void wal_locks_resume(struct wal_locks *locks);

/* The node's file locks are gone. */
void wal_locks_lose(struct wal_locks *locks);

/* Takes over a predecessor's lock, if it is the node's lock on an index. Returns whether so. */
bool wal_lock_inherit(struct wal_locks *locks, const struct open_file *file,
                      const struct filelock *held, uint32_t user);
