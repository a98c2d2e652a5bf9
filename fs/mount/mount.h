/* Mounting: see that the other mounts fence as this one does, register with the fence, join the
 * cluster, prove that fencing works (key_check.h), pass multi-mount protection (mmp.h), and then,
 * holding the mount lock:
 *
 *   1. Read the slot table. Refuse if it lacks a beat that a member has written, for the device
 *      is then a copy.
 *   2. Refuse if the heartbeat of a foreign mount (foreign.h) goes on. Otherwise recover each.
 *   3. Wait until every mount knows the superblock as this one does (follow.h). Take a free slot,
 *      and read the table again in case another cluster did so too.
 *   4. Make this mount the owner of the slot's journal.
 *
 * reclaim.h adds the steps that concern parked mounts.
 *
 * A mount asks for no other lock before that. So after a total outage nothing is granted until
 * every journal has been replayed.
 */
#pragma once

#include "fs/state.h"

/* These also set up and destroy the other parts of this folder. */
void mount_begin(struct fs *fs);
void mount_destroy(struct fs *fs);

bool mount_has_slot(const struct fs *fs);
bool mount_owns_journal(const struct fs *fs);

/* Takes a mount that has no slot out of the cluster, and fails it. Not within a run. */
void mount_give_way(struct fs *fs, int err);

/* Has a mount that has a slot park, or finish its unmount, as soon as it can. Not within a run. */
void mount_lose_cluster(struct fs *fs);
