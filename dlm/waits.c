#include "dlm/locks/cache.h"
#include "dlm/posix/filelocks.h"

static void add_holder(const struct dlm *dlm, struct wait *wait, unsigned index,
                       struct wait_holder holder)
{
    const struct member *member = membership_at(&dlm->epoch->membership, index);

    holder.node_id = member ? member->address.node : 0;
    if (wait->holder_count < WAIT_HOLDERS)
        wait->holders[wait->holder_count++] = holder;
}

/* Adds the other members that are in the wait's way. `lock` may be NULL. */
static void add_holders(const struct dlm *dlm, struct wait *wait, const struct table_lock *lock,
                        uint64_t now)
{
    if (!lock)
        return;
    list_for_each (holder, &lock->holders, struct table_holder, link) {
        enum lock_mode mode = holding_mode(&holder->holding, wait->sublock);
        if (holder->member != dlm->epoch->self && mode > mode_tolerates(wait->mode))
            add_holder(dlm, wait, holder->member,
                       (struct wait_holder){.mode = mode, .held = now - holder->since});
    }
}

static struct wait describe_request(const struct dlm *dlm, const struct lock_request *request,
                                    uint64_t now)
{
    const struct table_request *asked = &request->asked;
    const struct table_lock *lock = table_find(&dlm->locks->table, asked->name);
    struct wait wait = {
        .name = asked->name,
        .sublock = table_first_obstacle(lock, dlm->epoch->self, asked),
        .mode = asked->mode,
        .waited = now - request->made_at,
    };

    add_holders(dlm, &wait, lock, now);
    return wait;
}

static struct wait describe_file_request(const struct dlm *dlm,
                                         const struct filelock_request *request, uint64_t now)
{
    const struct filelock *lock = &request->lock;
    struct file_entry held;
    struct wait wait = {.file = lock, .mode = lock->mode, .waited = now - request->made_at};

    if (filelocks_find_blocker(dlm->filelocks, lock, &held))
        add_holder(dlm, &wait, held.member,
                   (struct wait_holder){
                       .pid = held.lock.pid, .mode = held.lock.mode, .held = now - held.since});
    return wait;
}

bool dlm_find_other_writer(const struct dlm *dlm, uint64_t name, unsigned sublock,
                           uint32_t *node_id)
{
    struct wait wait = {.sublock = sublock, .mode = LOCK_SHARED};

    add_holders(dlm, &wait, table_find(&dlm->locks->table, name), 0);
    *node_id = wait.holders[0].node_id;
    return wait.holder_count;
}

size_t dlm_waits(const struct dlm *dlm, size_t most,
                 void (*visit)(const struct wait *wait, void *context), void *context)
{
    uint64_t now = endpoint_now(dlm->endpoint);
    size_t cluster = 0, files = 0;

    list_for_each (request, &dlm->locks->requests, struct lock_request, cache_link) {
        if (cluster++ < most) {
            struct wait wait = describe_request(dlm, request, now);
            visit(&wait, context);
        }
    }
    list_for_each (request, &dlm->filelocks->requests, struct filelock_request, link) {
        if (!request->is_test && request->lock.mode != LOCK_NONE && files++ < most) {
            struct wait wait = describe_file_request(dlm, request, now);
            visit(&wait, context);
        }
    }
    return cluster + files;
}
