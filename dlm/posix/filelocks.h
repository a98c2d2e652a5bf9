/* This node's requests for applications' locks.
 *
 *   filelocks.c    the user's calls, and the ending of requests
 *   filechanges.c  applying batches and snapshots
 *   filereclaim.c  what a later mount needs to take our locks over
 *   fileroute.c    whether a request is sent or run here; using and returning delegations
 *   filecache.c    which delegations we hold, and when to ask for one
 *   fileusers.c    each user's share
 *   delegations.c  the replicated table of delegations, in front of filetable.c's table of locks
 *
 * A request that is sent is done when its answer is stable, and until then is sent again after
 * every round. One that a stable delegation covers is run on this node's own table, and is done
 * as soon as the node has a lease: no other node can have taken the delegation over then.
 *
 * A test that meets no conflict and no delegation needs no message once the other members have
 * confirmed our table, for it has every lock that any node has granted.
 *
 * A conflict may be with a lock that a close has freed, unknown to its daemon. So every node
 * catches up before it acknowledges a refusal, and the request is then tried once more.
 */
#pragma once

#include "dlm/posix/filestate.h"

void filelocks_init(struct filelocks *files, const struct net_heartbeat *heartbeat);
void filelocks_destroy(struct filelocks *files);

void filelocks_resume(struct filelocks *files);
void filelocks_catch_up(struct filelocks *files);
void filelocks_settle(struct filelocks *files);

/* Finds a lock or a delegation that stands in a request's way. A delegation has pid 0. */
bool filelocks_find_blocker(const struct filelocks *files, const struct filelock *lock,
                            struct file_entry *blocker);

/* ---- filechanges.c */

void filelocks_on_answer(struct filetable *table, unsigned member, uint64_t id, int err);
void filelocks_apply(struct filelocks *files, unsigned member, enum change change,
                     struct reader *reader);
void filelocks_remove_member(struct filelocks *files, unsigned member);
void filelocks_end_batch(struct filelocks *files);

/* Protocol version 1 cannot take over tables that have any. */
bool filelocks_have_delegations(const struct filelocks *files);

void filelocks_write_table(struct filelocks *files, const struct membership *next,
                           struct writer *snapshot);
void filelocks_check_table(const struct membership *next, struct reader *snapshot); /* only reads */
void filelocks_adopt_table(struct filelocks *files, const struct membership *next,
                           struct reader *snapshot);

/* ---- filereclaim.c */

/* A member has stopped, but keeps its locks. Drops its waiters, and each delegation for which its
 * summary gives the locks or shows none. Every node must call this at the same point of a batch. */
void filelocks_park_member(struct filelocks *files, unsigned member,
                           const struct filelock_summary *summary);

/* Takes from a table of our own locks whatever an unanswered request may have given up. */
void filelocks_presume_granted(struct filetable *own, const struct filelock_request *request);
