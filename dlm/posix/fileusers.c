#include "dlm/posix/fileusers.h"

#include <stdlib.h>

#define TOLERATED_DEBT SECOND

enum {
    FREE_STEPS = 2000 /* more than a request takes that wakes no crowd */
};

static struct treap_key usage_key(const struct filelock *lock)
{
    return TREAP_KEY(lock->file, (uint64_t)lock->generation << 1 | lock->family, lock->owner);
}

struct file_usage *usage_find(const struct file_users *users, const struct filelock *lock)
{
    return treap_find(&users->usages, TREAP_EQUAL, usage_key(lock), struct file_usage, node);
}

static struct file_user *find_user(const struct file_users *users, uint32_t id)
{
    return treap_find(&users->users, TREAP_EQUAL, TREAP_KEY(id), struct file_user, node);
}

static void count(struct file_users *users, struct file_user *user, int64_t change)
{
    user->locks += change;
    users->all_locks += change;
    if (user->id)
        users->locks += change;
}

static void attach(struct file_users *users, struct file_usage *usage, uint32_t id)
{
    struct file_user *user = find_user(users, id);

    if (!user) {
        user = xalloc(sizeof(*user));
        user->id = id;
        list_init(&user->backlog);
        treap_insert(&users->users, &user->node, TREAP_KEY(id));
    }
    user->usages++;
    usage->user = user;
    count(users, user, usage->ranges);
}

static void detach(struct file_users *users, struct file_usage *usage)
{
    struct file_user *user = usage->user;

    count(users, user, -(int64_t)usage->ranges);
    if (--user->usages)
        return;
    list_remove(&user->link);
    treap_remove(&users->users, &user->node);
    free(user);
}

static void free_usage(struct file_users *users, struct file_usage *usage)
{
    detach(users, usage);
    treap_remove(&users->usages, &usage->node);
    free(usage);
}

/* A lock adds its own range, and one more if it splits another. What it will split when its turn
 * comes is unknown while the owner holds or asks for anything else. */
static uint32_t most_added(const struct file_usage *usage, const struct filelock *lock, bool splits)
{
    bool may_split = usage && !filelock_is_whole(lock);

    if (lock->mode != LOCK_NONE)
        return 1 + may_split;
    return may_split && (splits || usage->locking);
}

static bool has_room(const struct file_users *users, uint32_t id, uint32_t added)
{
    const struct file_user *user = find_user(users, id);
    uint32_t own = added + (user ? user->locks : 0), all = added + users->locks;

    if (!id || !added)
        return true;
    return own <= USER_FIRST_FILELOCKS ? all <= USERS_FILELOCKS : all + own <= USERS_BULK_FILELOCKS;
}

bool usage_begin(struct file_users *users, struct filelock_request *request, bool splits)
{
    const struct filelock *lock = &request->lock;
    struct file_usage *usage = usage_find(users, lock);
    uint32_t reserved = most_added(usage, lock, splits);

    /* A process may have changed its user, or passed its descriptor on. */
    bool keeps_user = usage && (usage->requests || !reserved || usage->user->id == request->user);
    uint32_t id = keeps_user ? usage->user->id : request->user;
    bool fits = (!reserved || users->all_locks + reserved <= FILELOCKS_PER_MEMBER) &&
                has_room(users, id, reserved + (usage && !keeps_user ? usage->ranges : 0));
    if (!fits && !request->reclaims)
        return false;

    if (!usage) {
        usage = xalloc(sizeof(*usage));
        treap_insert(&users->usages, &usage->node, usage_key(lock));
    } else if (!keeps_user) {
        detach(users, usage);
    }
    if (!keeps_user)
        attach(users, usage, id);
    usage->requests++;
    usage->locking += lock->mode != LOCK_NONE;
    count(users, usage->user, reserved);
    request->usage = usage;
    request->reserved = reserved;
    return true;
}

void usage_end(struct file_users *users, struct filelock_request *request, uint32_t ranges)
{
    struct file_usage *usage = request->usage;

    count(users, usage->user, (int64_t)ranges - usage->ranges - request->reserved);
    usage->ranges = ranges;
    usage->locking -= request->lock.mode != LOCK_NONE;
    if (!--usage->requests && !ranges)
        free_usage(users, usage);
    request->usage = NULL;
}

void user_charge(struct file_user *user, uint64_t steps, uint64_t now)
{
    if (steps > FREE_STEPS)
        user->paid_at = MAX(user->paid_at, now) + pause_for_steps(steps - FREE_STEPS);
}

uint64_t user_next_local_turn(const struct file_user *user)
{
    return MAX(user->paid_at, TOLERATED_DEBT) - TOLERATED_DEBT;
}

uint64_t user_next_turn(const struct file_user *user)
{
    return user->in_flight >= USER_REQUESTS_IN_FLIGHT ? NEVER : user_next_local_turn(user);
}

void file_users_clear(struct file_users *users)
{
    for (struct file_usage *usage; (usage = treap_first(&users->usages, struct file_usage, node));)
        free_usage(users, usage);
}
