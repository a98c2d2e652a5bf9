/* Parked members.
 *
 * A mount that has parked acts on nothing more, has an empty journal, and answers from no cache.
 * Its user has learnt that from the disk. So the member needs no fence, and loses its filesystem
 * locks at once. But it stays a member, absent, with its file locks. It also keeps an open lock on
 * every sub-lock that it had open or held. The user decides when to remove it.
 *
 * Protocol 1 cannot describe such a member, so a mount of that version waits to join while there
 * is one (round.h).
 */
#pragma once

#include "dlm/filelock.h"

/* False under protocol 1, and for a member whose tables have differed from ours. */
bool dlm_may_park(const struct dlm *dlm, uint64_t incarnation);

/* Like dlm_leave, for a mount that has parked. */
void dlm_park(struct dlm *dlm);

/* In place of dlm_recovered, if the mount has parked and dlm_may_park. */
void dlm_parked(struct dlm *dlm, uint64_t incarnation, const struct filelock_summary *summary);

/* This mount is the successor of that one, which therefore answers nothing any more. If that is a
 * dead member, the others need wait only for its kernel's caches, and not for its lease. */
void dlm_succeed(struct dlm *dlm, uint64_t incarnation);

/* Whether every running member knows that one to be parked. Nobody will then try to recover it. */
bool dlm_is_parked(const struct dlm *dlm, uint64_t incarnation);

/* Frees what a parked member has kept. A round may lose this: repeat it while dlm_knows. */
void dlm_remove_parked(struct dlm *dlm, uint64_t incarnation);

/* Publishes an open lock without holding the sub-lock. The other members know of it by the time
 * that a later request of this node is granted. */
void open_lock_publish(struct lock *lock, unsigned sublock);
