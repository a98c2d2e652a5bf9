/* Fencing by SCSI-3 persistent reservations.
 *
 * Every mount registers a key, and one of them holds a reservation that lets only registrants
 * write. To expel a mount is to preempt its key; a mount whose key is gone can preempt nobody, so
 * of two that expel each other one wins. Other mounts act at the same time, and any answer may be
 * lost. So the protocol is a loop: look at the keys and the reservation, take one step, look again.
 *
 * Keys. A mount's first key is its incarnation. A registration belongs to one session, so after
 * losing one the mount registers a candidate, which differs in the top byte, and preempts its own
 * old key. That succeeds only if nobody else has: it is the proof of not being fenced. An expel
 * removes all keys that match in the lower bytes, so it cannot fall between the two.
 *
 * Draining. Writes that the target accepted before a preemption may land after it. An expel shuts
 * out all who are condemned, and notes when each will have drained, so that wait is paid once.
 *
 * Leaving. A reservation goes with its holder's registration, which would let fenced mounts
 * write. So a mount first trades its key for a spare one, which stands for nobody, and only then
 * looks. If other mounts remain, a holder leaves its spare key behind to keep the reservation up.
 * If none do, it removes all spare keys, its own last. A mount that enrolls meanwhile is either
 * seen by that look, or finds the reservation spare or gone and takes it. A fenced mount that may
 * still be running counts as one that remains.
 */
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "disk/fences.h"
#include "disk/lun.h"

#define SESSION_UNIT (UINT64_C(1) << 56)
#define SPARE_MARK UINT32_C(0x73686f6c) /* a spare key's lower half */

enum {
    MOST_STEPS = 500 /* in a row, without reaching a goal */
};

enum goal {
    STAND_BY,
    ENROLL,
    EXPEL,
    WITHDRAW,
    CLEAR,
};

struct condemned {
    uint64_t incarnation;
    uint64_t drained_at; /* when its last write will have landed: NEVER if unknown, 0 if aborted */
};

struct reservation {
    struct fence_base base;
    struct lun_guard guard;
    struct lun *lun;
    struct timer timer;
    bool cannot_abort;

    /* Our registrations, each 0 if there is none, and the sessions that they belong to. */
    uint64_t key, candidate;
    unsigned key_session, candidate_session;
    uint64_t newest_key;

    enum goal goal;
    uint64_t subject; /* the incarnation to enroll or expel */
    bool flushed;     /* since the subject drained */
    struct condemned *condemned, *preempted;
    size_t condemned_count, condemned_capacity;

    /* The step in progress. */
    void (*on_success)(struct reservation *pr);
    unsigned session, steps;
    bool outdated; /* something has happened since the look began */
};

static bool is_spare(uint64_t key)
{
    return (uint32_t)key == SPARE_MARK;
}

static bool same_mount(uint64_t key, uint64_t other)
{
    return key % SESSION_UNIT == other % SESSION_UNIT;
}

static uint64_t make_spare(struct reservation *pr)
{
    return clock_random(pr->base.clock) << 32 | SPARE_MARK;
}

/* What the last look saw. */

static size_t key_count(const struct reservation *pr)
{
    return scsi_number(pr->lun->keys + 4, 4) / 8;
}

static uint64_t key_at(const struct reservation *pr, size_t index)
{
    return scsi_number(pr->lun->keys + 8 + 8 * index, 8);
}

static bool is_listed(const struct reservation *pr, uint64_t key)
{
    for (size_t i = 0; i < key_count(pr); i++)
        if (key_at(pr, i) == key)
            return true;
    return false;
}

/* A key of that mount other than our current one, or 0. */
static uint64_t find_key_of(const struct reservation *pr, uint64_t incarnation)
{
    for (size_t i = 0; i < key_count(pr); i++)
        if (same_mount(key_at(pr, i), incarnation) && key_at(pr, i) != pr->key)
            return key_at(pr, i);
    return 0;
}

/* Another's key that is spare, or that is not; or 0. */
static uint64_t find_other_key(const struct reservation *pr, bool spare)
{
    for (size_t i = 0; i < key_count(pr); i++)
        if (is_spare(key_at(pr, i)) == spare && key_at(pr, i) != pr->key)
            return key_at(pr, i);
    return 0;
}

static bool is_reserved(const struct reservation *pr)
{
    return scsi_number(pr->lun->reservation + 4, 4) != 0;
}

static uint64_t holder(const struct reservation *pr)
{
    return scsi_number(pr->lun->reservation + 8, 8);
}

static unsigned reservation_type(const struct reservation *pr)
{
    return pr->lun->reservation[21] & 0xf;
}

/* Steps. */

static void look(struct reservation *pr);

static void set_key(struct reservation *pr, uint64_t key)
{
    pr->key = key;
    pr->key_session = pr->session;
    pr->lun->enrolled = key && !is_spare(key);
}

static void finish(struct reservation *pr, int err)
{
    pr->steps = 0;
    if (pr->goal != STAND_BY)
        fence_reply(&pr->base, err);
    pr->goal = STAND_BY;
}

/* Fails the call in progress. Reads and writes may be waiting for a verdict, so looking goes on. */
static void give_up(struct reservation *pr, int err)
{
    finish(pr, err);
    timer_start(pr->base.clock, &pr->timer, SECOND);
}

static void find_fenced(struct reservation *pr)
{
    pr->lun->ops->admit(pr->lun, -ENOLINK);
    finish(pr, -ENOLINK);
}

static void send(struct reservation *pr, void (*on_success)(struct reservation *pr))
{
    pr->on_success = on_success;
    pr->lun->busy = true;
    pr->lun->ops->send(pr->lun);
}

static void change(struct reservation *pr, uint8_t action, uint64_t key, uint64_t action_key,
                   void (*on_success)(struct reservation *pr))
{
    pr->lun->parameters =
        (struct pr_parameters){.key = htobe64(key), .action_key = htobe64(action_key)};
    scsi_pr_out(&pr->lun->command, action, &pr->lun->parameters);
    send(pr, on_success);
}

static void preempt(struct reservation *pr, uint64_t key, uint64_t victim,
                    void (*on_success)(struct reservation *pr))
{
    change(pr, pr->cannot_abort ? PR_PREEMPT : PR_PREEMPT_AND_ABORT, key, victim, on_success);
}

/* Unlike any that a lost session may have registered. */
static uint64_t fresh_key(struct reservation *pr)
{
    do
        pr->newest_key += SESSION_UNIT;
    while (pr->newest_key == pr->key);
    return pr->newest_key;
}

static void key_registered(struct reservation *pr)
{
    set_key(pr, be64toh(pr->lun->parameters.action_key));
    look(pr);
}

static void candidate_registered(struct reservation *pr)
{
    pr->candidate = be64toh(pr->lun->parameters.action_key);
    pr->candidate_session = pr->session;
    look(pr);
}

static void candidate_proved(struct reservation *pr)
{
    set_key(pr, pr->candidate);
    pr->candidate = 0;
    look(pr);
}

static void step_to_prove(struct reservation *pr)
{
    bool has_candidate = pr->candidate && pr->candidate_session == pr->session;

    if (!has_candidate && is_listed(pr, pr->key))
        change(pr, PR_REGISTER_ANEW, 0, fresh_key(pr), candidate_registered);
    else if (!has_candidate || !is_listed(pr, pr->candidate))
        find_fenced(pr);
    else if (is_listed(pr, pr->key))
        preempt(pr, pr->candidate, pr->key, candidate_proved);
    else
        change(pr, PR_REGISTER, pr->candidate, 0, candidate_registered);
}

static struct condemned *condemn(struct reservation *pr, uint64_t incarnation)
{
    for (size_t i = 0; i < pr->condemned_count; i++)
        if (pr->condemned[i].incarnation == incarnation)
            return &pr->condemned[i];
    pr->condemned =
        xgrow(pr->condemned, pr->condemned_count, &pr->condemned_capacity, sizeof(*pr->condemned));
    pr->condemned[pr->condemned_count] = (struct condemned){incarnation, NEVER};
    return &pr->condemned[pr->condemned_count++];
}

static void victim_preempted(struct reservation *pr)
{
    if (!pr->cannot_abort)
        pr->preempted->drained_at = 0;
    look(pr);
}

static void victim_flushed(struct reservation *pr)
{
    pr->flushed = true;
    look(pr);
}

/* Returns false if none has a key left. One that was gone already may have gone a moment ago, so
 * it too needs the drain time. */
static bool preempt_condemned(struct reservation *pr, uint64_t now)
{
    for (size_t i = 0; i < pr->condemned_count; i++) {
        struct condemned *mount = &pr->condemned[i];
        uint64_t key = find_key_of(pr, mount->incarnation);
        if (key) {
            mount->drained_at = NEVER;
            pr->flushed = false;
            pr->preempted = mount;
            preempt(pr, pr->key, key, victim_preempted);
            return true;
        }
        if (mount->drained_at == NEVER)
            mount->drained_at = now + SCSI_DRAIN_TIME;
    }
    return false;
}

static void step_to_expel(struct reservation *pr)
{
    struct condemned *subject = condemn(pr, pr->subject);
    uint64_t now = clock_now(pr->base.clock);

    if (preempt_condemned(pr, now))
        return;
    if (now < subject->drained_at) {
        timer_start(pr->base.clock, &pr->timer, subject->drained_at - now);
    } else if (subject->drained_at && !pr->flushed) {
        scsi_flush(&pr->lun->command);
        send(pr, victim_flushed);
    } else {
        *subject = pr->condemned[--pr->condemned_count];
        finish(pr, 0);
    }
}

static void step_while_enrolled(struct reservation *pr)
{
    uint64_t leftover = is_spare(holder(pr)) ? holder(pr) : find_key_of(pr, pr->key);

    if (pr->key_session != pr->session) {
        step_to_prove(pr);
    } else if (!is_listed(pr, pr->key)) {
        find_fenced(pr);
    } else if (!is_reserved(pr)) {
        for (size_t i = 0; i < pr->condemned_count; i++)
            pr->condemned[i].drained_at = NEVER; /* until now, anyone could write */
        pr->flushed = false;
        change(pr, PR_RESERVE, pr->key, 0, look);
    } else if (leftover) {
        change(pr, PR_PREEMPT, pr->key, leftover, look);
    } else {
        pr->lun->ops->admit(pr->lun, 0);
        if (pr->goal == EXPEL)
            step_to_expel(pr);
        else if (pr->goal == WITHDRAW)
            change(pr, PR_REGISTER, pr->key, make_spare(pr), key_registered);
        else
            finish(pr, 0);
    }
}

static void step_while_spare(struct reservation *pr)
{
    bool mounts_remain = find_other_key(pr, false) || pr->base.fence.stays_up;
    uint64_t other_spare = find_other_key(pr, true);

    if (pr->key_session != pr->session || !is_listed(pr, pr->key) ||
        (mounts_remain && holder(pr) == pr->key && pr->goal != CLEAR)) {
        set_key(pr, 0);
        look(pr);
    } else if (pr->goal == CLEAR) {
        change(pr, PR_CLEAR, pr->key, 0, key_registered);
    } else if (other_spare && !mounts_remain) {
        change(pr, PR_PREEMPT, pr->key, other_spare, look);
    } else {
        change(pr, PR_REGISTER, pr->key, 0, key_registered);
    }
}

static void step_while_unregistered(struct reservation *pr)
{
    pr->lun->ops->admit(pr->lun, 0);
    if (pr->goal == ENROLL)
        change(pr, PR_REGISTER_ANEW, 0, is_listed(pr, pr->subject) ? fresh_key(pr) : pr->subject,
               key_registered);
    else if (pr->goal == CLEAR && key_count(pr))
        change(pr, PR_REGISTER_ANEW, 0, make_spare(pr), key_registered);
    else if (pr->goal == EXPEL)
        finish(pr, fail(-EINVAL, "%s: only an enrolled mount can fence another", pr->lun->name));
    else
        finish(pr, 0);
}

static void take_step(struct reservation *pr)
{
    const char *name = pr->lun->name;

    if (pr->outdated)
        look(pr);
    else if (key_count(pr) > LUN_MOST_KEYS)
        give_up(pr, fail(-E2BIG, "%s has more than %d reservation keys", name, LUN_MOST_KEYS));
    else if (pr->steps++ > MOST_STEPS)
        give_up(pr, fail(-EAGAIN, "%s: the reservations do not settle", name));
    else if (is_reserved(pr) && reservation_type(pr) != PR_TYPE && (pr->key || pr->goal))
        give_up(pr, fail(-EBUSY,
                         "%s is reserved by other software (type %u, key %#" PRIx64
                         "): stop that, or clear the reservation with sg_persist",
                         name, reservation_type(pr), holder(pr)));
    else if (!pr->key)
        step_while_unregistered(pr);
    else if (is_spare(pr->key))
        step_while_spare(pr);
    else
        step_while_enrolled(pr);
}

static void read_reservation(struct reservation *pr)
{
    struct lun *lun = pr->lun;

    scsi_pr_in(&lun->command, PR_READ_RESERVATION, lun->reservation, sizeof(lun->reservation));
    send(pr, take_step);
}

static void look(struct reservation *pr)
{
    struct lun *lun = pr->lun;

    timer_stop(&pr->timer);
    pr->outdated = lun->busy;
    if (lun->err) {
        finish(pr, lun->err);
    } else if (!lun->busy) {
        pr->session = lun->session;
        scsi_pr_in(&lun->command, PR_READ_KEYS, lun->keys, sizeof(lun->keys));
        send(pr, read_reservation);
    }
}

static void look_later(struct timer *timer)
{
    look(container_of(timer, struct reservation, timer));
}

static void alarmed(struct lun_guard *guard)
{
    look(container_of(guard, struct reservation, guard));
}

static void answered(struct lun_guard *guard)
{
    struct reservation *pr = container_of(guard, struct reservation, guard);
    const struct scsi_command *command = &pr->lun->command;
    bool aborts = command->cdb[0] == PR_OUT && command->cdb[1] == PR_PREEMPT_AND_ABORT;

    if (pr->lun->err) {
        finish(pr, pr->lun->err);
    } else if (command->outcome == SCSI_DONE ||
               (pr->on_success == victim_flushed && scsi_flushed(command))) {
        pr->on_success(pr);
    } else if (command->outcome == SCSI_REFUSED && aborts) {
        pr->cannot_abort = true;
        look(pr);
    } else if (command->outcome == SCSI_REFUSED || command->outcome == SCSI_FAILED ||
               pr->steps++ > MOST_STEPS) {
        give_up(pr, fail(-EIO, "%s: a reservation command (%02x/%x) failed: %s", pr->lun->name,
                         command->cdb[0], command->cdb[1], scsi_explain(command).text));
    } else {
        timer_start(pr->base.clock, &pr->timer,
                    command->outcome == SCSI_BUSY ? SCSI_BUSY_DELAY : 0);
    }
}

/* The fence. */

static void pursue(struct fence *fence, enum goal goal, uint64_t subject, fence_done *done,
                   void *context)
{
    struct reservation *pr = container_of(fence, struct reservation, base.fence);

    fence_begin(&pr->base, done, context);
    pr->goal = goal;
    pr->subject = subject;
    pr->flushed = false;
    pr->steps = 0;
    if (goal == ENROLL)
        pr->newest_key = subject;
    if (goal == ENROLL && (is_spare(subject) || same_mount(subject, 0)))
        finish(pr, fail(-EAGAIN, "this mount's random number cannot be a key: mount again"));
    else
        look(pr);
}

static void enroll(struct fence *fence, uint64_t incarnation, fence_done *done, void *context)
{
    pursue(fence, ENROLL, incarnation, done, context);
}

static void expel(struct fence *fence, const struct fence_target *target, fence_done *done,
                  void *context)
{
    for (size_t i = 0; i < target->other_count; i++)
        condemn(container_of(fence, struct reservation, base.fence), target->others[i]);
    pursue(fence, EXPEL, target->incarnation, done, context);
}

static void withdraw(struct fence *fence, fence_done *done, void *context)
{
    pursue(fence, WITHDRAW, 0, done, context);
}

static void close_fence(struct fence *fence)
{
    struct reservation *pr = container_of(fence, struct reservation, base.fence);

    pr->lun->ops->release(pr->lun);
    timer_stop(&pr->timer);
    timer_stop(&pr->base.reply);
    free(pr->condemned);
    free(pr);
}

struct fence *reservation_fence_open(struct loop *loop, struct lun *lun)
{
    static const struct fence_ops ops = {enroll, expel, withdraw, NULL, close_fence};
    struct reservation *pr = xalloc(sizeof(*pr));

    assert(!lun->guard);
    fence_base_init(&pr->base, loop, &ops, FENCE_RESERVATIONS);
    pr->guard = (struct lun_guard){answered, alarmed};
    pr->lun = lun;
    pr->timer.fire = look_later;
    pr->on_success = look; /* for a command that an earlier guard abandoned */
    lun->guard = &pr->guard;
    return &pr->base.fence;
}

static void store_result(void *context, int err)
{
    *(int *)context = err;
}

int reservation_clear(struct loop *loop, struct lun *lun)
{
    struct fence *fence = reservation_fence_open(loop, lun);
    int result = 1;

    pursue(fence, CLEAR, 0, store_result, &result);
    while (result > 0)
        loop_step(loop, NEVER);
    close_fence(fence);
    return result;
}
