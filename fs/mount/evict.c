#include "fs/mount/evict.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/broadcast.h"
#include "dlm/members.h"
#include "fs/mount/grace.h"
#include "fs/park.h"

/* The most that one read adds to a stall. A longer gap is this node's own trouble. */
#define LONGEST_GAP (3 * HEARTBEAT_SECONDS * SECOND / 2)

struct evictions {
    struct fs *fs;
    struct broadcast_listener listener;
    uint64_t banned[DLM_MEMBERS_MAX]; /* the latest incarnations, in a ring */
    size_t bans;

    uint64_t stalled_for[MAX_SLOTS], counted_at;
};

/* ---- Stalled members */

static void evict_if_present(struct fs *fs, const struct disk_slot_entry *entry, uint64_t stall)
{
    struct dlm_members membership;

    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++) {
        const struct dlm_member *member = &membership.members[i];
        if (member->incarnation != get64(entry->incarnation) || member->state != DLM_NODE_PRESENT)
            continue;
        log_warning("evicting node %u, whose heartbeat has not reached the disk for %llu s",
                    member->node_id, (unsigned long long)(stall / SECOND));
        dlm_evict(dlm_of(fs), member->node_id);
    }
}

void evictions_look_at_slots(struct fs *fs, const struct slot_table *table)
{
    struct evictions *evictions = fs->evictions;
    uint64_t passed = MIN(table->read_at - evictions->counted_at, LONGEST_GAP);
    uint64_t timeout =
        fs->config.stall_timeout ? fs->config.stall_timeout : FS_DEFAULT_STALL_TIMEOUT;
    bool may_evict = fs->phase <= FS_UNMOUNTING && dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2 &&
                     dlm_lease_valid(dlm_of(fs));

    evictions->counted_at = table->read_at;
    for (unsigned slot = 0; slot < table->geometry->slot_count; slot++) {
        const struct slot_view *view = &table->slots[slot];
        uint64_t *stall = &evictions->stalled_for[slot];
        *stall = slot_may_write(view) && view->still_for ? *stall + passed : 0;
        if (may_evict && *stall >= timeout && slot != fs->alloc.slot)
            evict_if_present(fs, &view->entry, *stall);
    }
}

/* ---- Banned members */

bool is_banned(const struct fs *fs, uint64_t incarnation)
{
    for (size_t i = 0; i < MIN(fs->evictions->bans, DLM_MEMBERS_MAX); i++)
        if (fs->evictions->banned[i] == incarnation)
            return true;
    return false;
}

static void ban(struct fs *fs, uint64_t incarnation)
{
    if (!is_banned(fs, incarnation))
        fs->evictions->banned[fs->evictions->bans++ % DLM_MEMBERS_MAX] = incarnation;
}

static void heard(struct broadcast_listener *listener, uint32_t node_id, const void *text,
                  size_t length)
{
    struct ban_message message;

    if (length != sizeof(message))
        return;
    memcpy(&message, text, length);
    if (!message.zero)
        ban(container_of(listener, struct evictions, listener)->fs, get64(message.incarnation));
}

static void announce_ban(struct fs *fs, uint64_t incarnation)
{
    struct ban_message message = {.incarnation = to_le64(incarnation)};

    ban(fs, incarnation);
    if (dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2)
        dlm_broadcast(dlm_of(fs), &message, sizeof(message));
}

/* A successor of a parked mount is either a member already, and is banned with it, or will ask for
 * the mount lock after this node has, and find the ban in the slot. */
void fs_evict(struct fs *fs, uint64_t incarnation, uint32_t node_id)
{
    struct dlm_members membership;

    log_warning("evicting node %u, as the administrator asks", node_id);
    announce_ban(fs, incarnation);
    dlm_members(dlm_of(fs), &membership);
    for (size_t i = 0; i < membership.count; i++) {
        const struct dlm_member *member = &membership.members[i];
        if (member->node_id != node_id)
            continue;
        if (member->incarnation != incarnation)
            announce_ban(fs, member->incarnation);
        if (member->state == DLM_NODE_PARKED)
            grace_end_now(fs);
    }
    dlm_evict(dlm_of(fs), node_id);
}

/* Under protocol 1 nothing says who has asked for an eviction. */
bool fs_may_rejoin(const struct fs *fs)
{
    return !is_banned(fs, fs->incarnation) &&
           (!fs->has_mounted || dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2);
}

void evictions_listen(struct fs *fs)
{
    dlm_listen(dlm_of(fs), &fs->evictions->listener);
}

void evictions_init(struct fs *fs)
{
    fs->evictions = xalloc(sizeof(*fs->evictions));
    *fs->evictions = (struct evictions){.fs = fs, .listener.heard = heard};
}

void evictions_destroy(struct fs *fs)
{
    free(fs->evictions);
}
