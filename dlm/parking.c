#include "dlm/parking.h"

#include <stdlib.h>

#include "dlm/locks/cache.h"
#include "dlm/parking_changes.h"
#include "dlm/posix/filelocks.h"

static struct member *find_member(const struct dlm *dlm, uint64_t incarnation)
{
    return membership_find(&dlm->epoch->membership, incarnation);
}

bool dlm_may_park(const struct dlm *dlm, uint64_t incarnation)
{
    const struct member *member = find_member(dlm, incarnation);

    return dlm_protocol(dlm) >= DLM_PROTOCOL_2 && member && !member->diverged;
}

bool dlm_is_parked(const struct dlm *dlm, uint64_t incarnation)
{
    const struct member *member = find_member(dlm, incarnation);

    return member && member->parked_at && member->parked_at <= epoch_stable(dlm->epoch);
}

/* ---- Sending */

static void announce(struct dlm *dlm, uint64_t incarnation, const struct filelock_summary *summary)
{
    struct writer *change = epoch_change(dlm->epoch, CHANGE_PARK);

    put_number(change, incarnation);
    for (size_t i = 0; i < sizeof(summary->bits); i++)
        put_number(change, summary->bits[i]);
}

void dlm_park(struct dlm *dlm)
{
    dlm->endpoint->parks = true;
    dlm_leave(dlm);
}

/* If an older mount has joined meanwhile, the others must recover this one as a dead member. */
void parking_announce_self(struct dlm *dlm)
{
    struct filelock_summary summary;

    filelock_summarize(dlm, &summary);
    if (dlm_protocol(dlm) >= DLM_PROTOCOL_2)
        announce(dlm, dlm->endpoint->config.incarnation, &summary);
    else
        endpoint_drop_out(dlm->endpoint, 0);
}

void dlm_parked(struct dlm *dlm, uint64_t incarnation, const struct filelock_summary *summary)
{
    assert(dlm_may_park(dlm, incarnation));
    dlm->failover->recovering = 0;
    find_member(dlm, incarnation)->parking = true;
    announce(dlm, incarnation, summary);
    settle_soon(dlm->endpoint);
}

void dlm_succeed(struct dlm *dlm, uint64_t incarnation)
{
    if (dlm_protocol(dlm) >= DLM_PROTOCOL_2 && find_member(dlm, incarnation))
        put_number(epoch_change(dlm->epoch, CHANGE_SUCCEED), incarnation);
}

void dlm_remove_parked(struct dlm *dlm, uint64_t incarnation)
{
    struct member *member = find_member(dlm, incarnation);

    if (!member || !member->parked_at || member->removing)
        return;
    member->removing = true;
    put_number(epoch_change(dlm->epoch, CHANGE_REMOVE), incarnation);
}

/* ---- Applying */

/* A node publishes an open lock only as it releases the sub-lock, so any that it held may be open.
 */
static void keep_only_open_locks(struct lock_cache *cache, unsigned member)
{
    struct kept {
        uint64_t name;
        struct lock_set open_locks;
    } *kept = NULL;
    size_t count = 0, capacity = 0;

    hash_for_each (lock, &cache->table.locks, struct table_lock, link) {
        const struct table_holder *holder = table_holder(lock, member);
        if (!holder)
            continue;
        kept = xgrow(kept, count, &capacity, sizeof(*kept));
        kept[count] = (struct kept){lock->link.key, holder->open_locks};
        lock_set_unite(&kept[count++].open_locks, &holder->holding.shared);
    }
    lock_cache_remove_member(cache, member);
    for (size_t i = 0; i < count; i++)
        table_set_open_locks(&cache->table, kept[i].name, member, &kept[i].open_locks);
    free(kept);
}

void parking_apply(struct dlm *dlm, unsigned sender, struct reader *reader)
{
    struct member *member = find_member(dlm, take_number(reader, UINT64_MAX));
    struct filelock_summary summary;

    for (size_t i = 0; i < sizeof(summary.bits); i++)
        summary.bits[i] = take_number(reader, UINT8_MAX);
    if (!member || member->parked_at ||
        !reader_expect(reader, member->present ? member->index == sender && !reader->left : true))
        return;
    if (member->index == dlm->epoch->self) {
        endpoint_drop_out(dlm->endpoint, -ESHUTDOWN);
        return;
    }
    log_notice("node %u has parked: only its file locks are kept for it", member->address.node);
    member->present = member->diverged = false;
    member->state = MAX(member->state, MEMBER_STOPPED);
    member->parked_at = dlm->epoch->position;
    keep_only_open_locks(dlm->locks, member->index);
    filelocks_park_member(dlm->filelocks, member->index, &summary);
    epoch_owe_batch(dlm->epoch);
}
