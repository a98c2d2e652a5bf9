#include "fs/mount/key_check.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "dlm/broadcast.h"
#include "dlm/members.h"
#include "dlm/transport/transport.h"
#include "fs/mount/heartbeat.h"
#include "volume/key_owners.h"

#define TICK SECOND
#define CHECK_INTERVAL (3 * SECOND)
#define STRAY_KEY_TIMEOUT (60 * SECOND) /* longer than any mount takes to join */

enum {
    /* A key may be missing, or unaccounted for, just as its mount comes or goes. */
    TRIES_BEFORE_REFUSAL = 3,
    CONFIRMATION_SECONDS = 30,
};

#define ONE_TARGET_ADVICE                                                                          \
    "Reach the LUN through one target, or through gateways that share their reservations"

struct key_check {
    struct fs *fs;
    struct checked_member {
        uint64_t incarnation;
        uint32_t node_id;
        bool older, running; /* `older`: it joined before this mount */
        bool in_listing;     /* it was running when the listing in progress began */
        bool asks, asked_in_time;
        bool sees_us, seen, writes_without_key;
        unsigned misses;       /* listings in a row that lacked its key */
        uint64_t missed_at;    /* the first of those */
        uint64_t beat_at_miss; /* from the first read of the slot table after that; or 0 */
    } members[DLM_MEMBERS_MAX];
    size_t member_count;

    struct task *mount; /* while it waits for the owners' check or for the proof */
    struct slot_reader *reader;
    task_step *after_owners;
    bool refused; /* the proof has failed */
    unsigned tries;
    bool listing;
    uint64_t listed_at;
    uint64_t foreign_key;
    unsigned foreign_listings; /* in a row that have shown it */
    struct {
        uint64_t key, since;
    } stray;       /* shoal's, but no member's */
    char *trouble; /* for the status; NULL if there is none */
    struct timer timer;
    struct broadcast_listener listener;
};

static fence_keys_done keys_were_listed;

static void conclude(struct fs *fs, int err)
{
    struct task *mount = fs->key_check->mount;

    fs->key_check->mount = NULL;
    fs->key_check->refused = err != 0;
    task_resume(mount, err);
}

/* ---- Other programs' keys */

static task_step list_owners;

/* The list lasts only for this call. `tries` stays nonzero while a foreign key is in doubt. */
static void owners_were_listed(void *context, int err, const struct key_list *keys)
{
    struct fs *fs = context;
    struct key_check *check = fs->key_check;
    const struct slot_view *slots = check->reader->table.slots;
    unsigned count = fs_store(fs)->geometry.slot_count;

    if (!err)
        err = key_list_check_host(keys, slots, count, fs->config.transport->self.node,
                                  fs->config.host, fs->config.device->name);
    if (!err && key_list_find_owned(keys, KEY_DOUBTFUL, slots, count))
        fs->incarnation = lenient_incarnation(fs->incarnation);
    if (!err && (!key_list_find_owned(keys, KEY_FOREIGN, slots, count) ||
                 ++check->tries == TRIES_BEFORE_REFUSAL)) {
        check->tries = 0;
        err = key_list_check_owners(keys, slots, count, fs->config.device->name);
    }
    conclude(fs, err);
}

static int read_slots_again(struct task *task, struct txn *txn)
{
    return task_after_read(task, fs_of(txn)->key_check->reader, list_owners);
}

static int review_owners(struct task *task, struct txn *txn)
{
    const struct key_check *check = fs_of(txn)->key_check;

    return check->tries ? task_after_pause(task, TICK, read_slots_again)
                        : task_next(task, check->after_owners);
}

static int list_owners(struct task *task, struct txn *txn)
{
    struct fs *fs = fs_of(txn);

    fs->config.fence->key_ops->list_keys(fs->config.fence, owners_were_listed, fs);
    return task_after_call(fs->key_check->mount = task, review_owners);
}

int key_check_owners(struct task *task, struct slot_reader *reader, task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);

    fs->key_check->reader = reader;
    fs->key_check->after_owners = next;
    return task_next(task, fs->config.fence->key_ops ? list_owners : next);
}

/* ---- Members */

static struct checked_member *find_member(struct key_check *check, uint64_t incarnation)
{
    for (size_t i = 0; i < check->member_count; i++)
        if (check->members[i].incarnation == incarnation)
            return &check->members[i];
    return NULL;
}

/* Returns true if a member has joined. */
static bool follow_membership(struct fs *fs)
{
    struct key_check *check = fs->key_check;
    struct dlm_members membership;
    bool older = true, joined = false;

    for (size_t i = check->member_count; i--;)
        if (!dlm_knows(dlm_of(fs), check->members[i].incarnation))
            check->members[i] = check->members[--check->member_count];
    dlm_members(dlm_of(fs), &membership);
    for (const struct dlm_member *listed = membership.members;
         listed < membership.members + membership.count; listed++) {
        struct checked_member *member = find_member(check, listed->incarnation);
        if (listed->incarnation == fs->incarnation) {
            older = false;
            continue;
        }
        if (!member) {
            member = &check->members[check->member_count++];
            *member = (struct checked_member){listed->incarnation, .node_id = listed->node_id};
            joined = true;
        }
        member->older = older;
        member->running = listed->state <= DLM_NODE_SILENT;
    }
    return joined;
}

static void say(struct fs *fs, uint8_t kind, uint64_t subject)
{
    struct key_message message = {.kind = kind,
                                  .subject = to_le64(subject),
                                  .witness = to_le64(kind == KEY_ASKED ? 0 : fs->incarnation)};

    dlm_broadcast(dlm_of(fs), &message, sizeof(message));
}

static void note_trouble(struct key_check *check)
{
    free(check->trouble);
    check->trouble = xstrdup(log_last_error());
}

/* One more beat may have been on its way when the key went. */
static bool beats_without_key(struct fs *fs, struct checked_member *member)
{
    const struct slot_table *table = newest_slot_table(fs);
    int slot = slot_table_find(table, member->incarnation);

    if (slot < 0 || table->read_at < member->missed_at + CHECK_INTERVAL / 2)
        return false;
    uint64_t beat = get64(table->slots[slot].entry.beat);
    if (!member->beat_at_miss)
        member->beat_at_miss = beat;
    return beat > member->beat_at_miss + 1;
}

static void judge_member(struct fs *fs, struct checked_member *member, const struct key_list *keys)
{
    const struct listed_key *key = key_list_find(keys, member->incarnation);

    if (key && key->on_every_path && !keys_match(keys->host_key, member->incarnation)) {
        member->seen = true;
        member->writes_without_key = false;
        member->misses = member->beat_at_miss = 0;
        return;
    }
    if (!member->misses++)
        member->missed_at = clock_now(fs->config.clock);
    if (member->writes_without_key || !beats_without_key(fs, member))
        return;
    member->writes_without_key = true;
    log_error("node %u writes to %s without a reservation key that this node can see, so it cannot "
              "be fenced: unmount it there. " ONE_TARGET_ADVICE,
              member->node_id, fs->config.device->name);
    note_trouble(fs->key_check);
}

bool key_check_can_fence(struct fs *fs, uint64_t incarnation)
{
    const struct checked_member *member = find_member(fs->key_check, incarnation);

    return !member || !(member->writes_without_key || (member->misses && !member->seen));
}

/* ---- Listing the keys */

static void list_keys(struct fs *fs)
{
    struct key_check *check = fs->key_check;

    if (check->listing)
        return;
    follow_membership(fs);
    for (size_t i = 0; i < check->member_count; i++) {
        check->members[i].in_listing = check->members[i].running;
        check->members[i].asked_in_time = check->members[i].asks;
    }
    check->listing = true;
    fs->config.fence->key_ops->list_keys(fs->config.fence, keys_were_listed, fs);
}

/* Only a mount that has been proved itself is a witness. */
static void answer_members(struct fs *fs)
{
    struct key_check *check = fs->key_check;
    bool more = false;

    for (size_t i = 0; i < check->member_count; i++) {
        struct checked_member *member = &check->members[i];
        bool answers = member->asked_in_time && member->in_listing;
        if (answers || (member->running && member->writes_without_key))
            say(fs, member->misses ? KEY_UNSEEN : KEY_SEEN, member->incarnation);
        member->asks &= member->running && !answers;
        more |= member->asks;
    }
    if (more)
        list_keys(fs);
}

/* An older member that holds up the proof, or NULL. A member whose key is missing comes first. */
static const struct checked_member *unproved_member(struct fs *fs)
{
    const struct key_check *check = fs->key_check;
    const struct checked_member *found = NULL;
    bool can_ask = dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2;

    for (const struct checked_member *member = check->members;
         member < check->members + check->member_count; member++)
        if (member->older && member->running &&
            (member->misses || (!found && (!member->seen || (can_ask && !member->sees_us)))))
            found = member;
    return found;
}

static void review_proof(struct fs *fs)
{
    struct key_check *check = fs->key_check;
    const struct checked_member *member = unproved_member(fs);
    const char *device = fs->config.device->name;

    if (!member) {
        conclude(fs, 0);
        if (fs->phase == FS_MOUNTING && !check->listing)
            answer_members(fs);
    } else if (member->misses >= TRIES_BEFORE_REFUSAL) {
        conclude(fs, fail(-EXDEV,
                          "node %u has the volume mounted, but %s does not show its reservation "
                          "key, so neither node could fence the other. " ONE_TARGET_ADVICE
                          ". If this is a copy, give it an identity of its own with 'shoalctl "
                          "tune --new-uuid DEVICE'",
                          member->node_id, device));
    } else if (check->tries * TICK >
               transport_timeout(fs->config.transport, CONFIRMATION_SECONDS * SECOND)) {
        conclude(fs, fail(-ETIMEDOUT,
                          "timeout: node %u has not confirmed that it sees this node's reservation "
                          "key on %s. Restore its path to the disk, or evict it",
                          member->node_id, device));
    } else if (check->mount->cancelled) {
        conclude(fs, -EINTR);
    }
}

static void watch_owners(struct fs *fs, const struct key_list *keys)
{
    struct key_check *check = fs->key_check;
    uint64_t key = key_list_find_owned(keys, KEY_FOREIGN, newest_slot_table(fs)->slots,
                                       fs_store(fs)->geometry.slot_count);

    /* A mount of version 0.1 has a key that nothing accounts for until it has a slot. */
    check->foreign_listings = key == check->foreign_key ? check->foreign_listings + 1 : 1;
    bool troubled = key && check->foreign_listings > 1;
    if (key && check->foreign_listings == 2) {
        log_error("another program has registered the key %#" PRIx64 " on %s. It can let a fenced "
                  "node write again: take the LUN out of that program's configuration",
                  key, fs->config.device->name);
        note_trouble(check);
    }
    check->foreign_key = key;
    for (size_t i = 0; i < check->member_count; i++)
        troubled |= check->members[i].writes_without_key;
    if (!troubled) {
        free(check->trouble);
        check->trouble = NULL;
    }
}

static bool is_stray(struct fs *fs, uint64_t key)
{
    for (size_t i = 0; i < fs->key_check->member_count; i++) {
        const struct checked_member *member = &fs->key_check->members[i];
        if (keys_match(key, member->incarnation) || (member->older && member->running))
            return false;
    }
    return (key_is_marked(key) || key_is_spare(key)) && !keys_match(key, fs->incarnation);
}

static void watch_stray_keys(struct fs *fs, const struct key_list *keys)
{
    struct key_check *check = fs->key_check;
    uint64_t now = clock_now(fs->config.clock), key = 0;

    for (size_t i = 0; i < keys->count && !key; i++)
        key = is_stray(fs, keys->keys[i].key) ? keys->keys[i].key : 0;
    if (key != check->stray.key)
        check->stray.since = now;
    check->stray.key = key;
    bool abandoned =
        now > check->stray.since + transport_timeout(fs->config.transport, STRAY_KEY_TIMEOUT);
    fs->config.fence->abandoned_key = abandoned ? key : 0;
}

static bool is_over(const struct fs *fs)
{
    return fs->phase >= FS_DEPARTING || fs->key_check->refused;
}

static void keys_were_listed(void *context, int err, const struct key_list *keys)
{
    struct fs *fs = context;
    struct key_check *check = fs->key_check;

    check->listing = false;
    check->listed_at = clock_now(fs->config.clock);
    if (is_over(fs))
        return;
    if (err == -ENOLINK || err == -EXDEV) {
        fs_fail(fs, err == -EXDEV ? err
                                  : fail(err, "%s: this mount has been fenced; mount again",
                                         fs->config.device->name));
        return;
    }
    if (err) {
        note_trouble(check);
        if (check->mount)
            conclude(fs, err);
        return;
    }
    follow_membership(fs);
    for (size_t i = 0; i < check->member_count; i++) {
        struct checked_member *member = &check->members[i];
        member->in_listing &= member->running;
        if (member->in_listing)
            judge_member(fs, member, keys);
    }
    if (fs->phase == FS_MOUNTED) {
        watch_owners(fs, keys);
        watch_stray_keys(fs, keys);
    }
    if (check->mount)
        review_proof(fs);
    else
        answer_members(fs);
}

static void tick(struct timer *timer)
{
    struct fs *fs = container_of(timer, struct key_check, timer)->fs;
    struct key_check *check = fs->key_check;

    if (is_over(fs))
        return;
    timer_start(fs->config.clock, timer, TICK);
    if (check->mount && dlm_protocol(dlm_of(fs)) >= DLM_PROTOCOL_2)
        say(fs, KEY_ASKED, fs->incarnation);
    check->tries += check->mount && !check->listing;
    if (follow_membership(fs) || check->mount ||
        clock_now(fs->config.clock) >= check->listed_at + CHECK_INTERVAL - TICK / 2)
        list_keys(fs);
}

/* ---- Broadcasts */

static void was_not_seen(struct fs *fs, const struct checked_member *witness)
{
    int err = fail(-EXDEV,
                   "node %u does not see this node's reservation key on %s, so it could not fence "
                   "this node. " ONE_TARGET_ADVICE
                   ". If this is a copy, give it an identity of its own with 'shoalctl tune "
                   "--new-uuid DEVICE'",
                   witness->node_id, fs->config.device->name);

    if (fs->key_check->mount)
        conclude(fs, err);
    else
        fs_fail(fs, err);
}

static void heard(struct broadcast_listener *listener, uint32_t node_id, const void *text,
                  size_t length)
{
    struct fs *fs = container_of(listener, struct key_check, listener)->fs;
    struct key_check *check = fs->key_check;
    struct key_message message;

    if (length != sizeof(message) || is_over(fs))
        return;
    memcpy(&message, text, length);
    follow_membership(fs);

    bool asks = message.kind == KEY_ASKED;
    struct checked_member *sender =
        find_member(check, get64(asks ? message.subject : message.witness));
    if (message.zero || !sender || sender->node_id != node_id || !sender->running)
        return;
    if (asks) {
        sender->asks = !sender->older;
        if (sender->asks)
            list_keys(fs);
    } else if (get64(message.subject) == fs->incarnation && message.kind == KEY_UNSEEN) {
        was_not_seen(fs, sender);
    } else if (get64(message.subject) == fs->incarnation && message.kind == KEY_SEEN) {
        sender->sees_us = true;
        if (check->mount && !check->listing)
            review_proof(fs);
    }
}

int key_check_prove(struct task *task, task_step *next)
{
    struct fs *fs = fs_of_store(task->op.store);
    struct key_check *check = fs->key_check;

    if (!fs->config.fence->key_ops)
        return task_next(task, next);
    check->mount = task;
    dlm_listen(dlm_of(fs), &check->listener);
    tick(&check->timer);
    return task_after_call(task, next);
}

const char *key_check_trouble(const struct fs *fs)
{
    return fs->key_check->trouble;
}

void key_check_init(struct fs *fs)
{
    fs->key_check = xalloc(sizeof(*fs->key_check));
    *fs->key_check = (struct key_check){.fs = fs, .timer.fire = tick, .listener.heard = heard};
}

void key_check_destroy(struct fs *fs)
{
    timer_stop(&fs->key_check->timer);
    free(fs->key_check->trouble);
    free(fs->key_check);
}
