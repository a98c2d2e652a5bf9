/* Lock messages. Three real lock managers work together, and the first is the target: what it gets
 * from the others is altered on the way, and messages are made up in their names. */
#include <stdlib.h>

#include "dlm/membership/epoch.h"
#include "dlm/parking.h"
#include "dlm/posix/delegations.h"
#include "tests/fuzz/input.h"
#include "tests/support/sim_transport.h"

enum {
    NODES = 3,
    LOCKS = 3,
    OWNERS = 2,
    MOST_MOVES = 40,
    MOST_STEPS = 1000000,
};

struct user {
    struct sim_clock clock;
    struct transport *transport;
    struct dlm *dlm;
    bool joined;
    struct locker locker;
    struct file_call {
        struct filelock_request request;
        bool open;
    } file_calls[OWNERS];
    struct timer recovery;
    uint64_t dead;
};

static struct world {
    struct input input;
    struct sim_time time;
    struct sim_network *network;
    struct user users[NODES];
    uint64_t incarnations, steps;

    const struct transport_events *true_events;
    struct transport_events events;
    unsigned patches[MESSAGE_ACK + 1]; /* for the next message of each kind */
} world;

/* ---- The users */

static void joined(void *context)
{
    ((struct user *)context)->joined = true;
}

static void failed(void *context, int err)
{
    ((struct user *)context)->joined = false;
}

static void demote(void *context, struct lock *lock, const struct lock_set *sublocks,
                   enum lock_mode keep)
{
    lock_demoted(lock, sublocks);
}

static void recovered(struct timer *timer)
{
    struct user *user = container_of(timer, struct user, recovery);

    if (user->dead % 2 && dlm_may_park(user->dlm, user->dead))
        dlm_parked(user->dlm, user->dead, &(struct filelock_summary){.bits = {user->dead}});
    else
        dlm_recovered(user->dlm, user->dead);
}

static void recover(void *context, uint64_t incarnation, uint32_t node_id)
{
    struct user *user = context;

    user->dead = incarnation;
    timer_start(&user->clock.clock, &user->recovery, MILLISECOND);
}

static void ignore(void *context)
{
}

static void ignore_lock(void *context, struct lock *lock)
{
}

static void ignore_grant(struct locker *locker)
{
}

static void file_lock_done(struct filelock_request *request, int err)
{
    container_of(request, struct file_call, request)->open = false;
}

static void deliver(struct address sender, struct writer *message)
{
    void *exact = xalloc_raw(message->length); /* so that reading past its end shows */

    if (message->length)
        memcpy(exact, message->data, message->length);
    world.true_events->message(world.users[0].dlm, sender, exact, message->length);
    free(exact);
    writer_free(message);
}

static void alter_message(void *context, struct address sender, const void *data, size_t length)
{
    struct writer message = {0};
    unsigned *patches = &world.patches[((const uint8_t *)data)[1] % ARRAY_SIZE(world.patches)];

    put_bytes(&message, data, length);
    for (; *patches && sender.node != 1; --*patches)
        input_patch(&world.input, message.data, length);
    deliver(sender, &message);
}

static void start(struct user *user, enum dlm_protocol protocol)
{
    static const struct dlm_events events = {
        .joined = joined,
        .failed = failed,
        .left = ignore,
        .demote = demote,
        .free_lock = ignore_lock,
        .open_locks_dropped = ignore,
        .recover = recover,
        .lease_renewed = ignore,
    };

    *user = (struct user){.locker.wake = ignore_grant, .recovery.fire = recovered};
    sim_clock_init(&user->clock, &world.time);
    user->transport = sim_transport_open(world.network, user - world.users + 1, &user->clock.clock);
    user->dlm = dlm_join(&(struct dlm_config){.clock = &user->clock.clock,
                                              .transport = user->transport,
                                              .incarnation = ++world.incarnations,
                                              .cached_locks = LOCKS,
                                              .events = &events,
                                              .context = user,
                                              .protocol = protocol});
    if (user == world.users) {
        world.true_events = user->transport->events;
        world.events = *world.true_events;
        world.events.message = alter_message;
        user->transport->events = &world.events;
    }
}

static void stop(struct user *user)
{
    locker_finish(&user->locker);
    dlm_destroy(user->dlm);
    transport_close(user->transport);
    sim_clock_destroy(&user->clock);
}

/* ---- The moves */

static void pass_time(uint64_t duration)
{
    for (uint64_t end = world.time.now + duration; sim_time_step(&world.time, end);)
        assert(++world.steps < MOST_STEPS);
}

static void take_lock(struct user *user, unsigned choice)
{
    if (!user->joined)
        return;
    locker_restart(&user->locker);
    if (!lock_acquire(&user->locker, dlm_lock(user->dlm, choice % LOCKS), choice / 64,
                      LOCK_SHARED + choice / 32 % 2, NULL))
        locker_park(&user->locker);
}

/* Each user has two owners, so that a delegation can stand for locks and for a waiter. */
static void take_file_lock(struct user *user, unsigned choice)
{
    unsigned more = input_below(&world.input, 256), owner = more % OWNERS;
    struct file_call *call = &user->file_calls[owner];

    if (!user->joined)
        return;
    if (call->open) {
        if (more & 128)
            filelock_cancel(user->dlm, &call->request);
        return;
    }
    call->open = true;
    call->request = (struct filelock_request){
        .lock = {.file = more / 2 % 2,
                 .family = choice % 2,
                 .owner = owner,
                 .first = choice / 64,
                 .last = choice / 64 + more / 4 % 3,
                 .mode = choice % 3},
        .wait = choice & 8,
        .done = file_lock_done,
    };
    (more >= 192 ? filelock_test : filelock_set)(user->dlm, &call->request);
}

/* Random bytes seldom name a file that is in use, so this makes the changes about delegations. */
static void put_file_change(struct writer *message)
{
    enum change change = CHANGE_FILE_RECLAIM +
                         input_below(&world.input, CHANGE_FILE_RETURN - CHANGE_FILE_RECLAIM + 1);
    unsigned choice = input_below(&world.input, 256);
    struct filelock lock = {.file = choice % 2,
                            .family = choice / 2 % 2,
                            .owner = choice / 4 % OWNERS,
                            .last = choice / 8 % 4,
                            .mode = choice % 3};

    put_number(message, false); /* not urgent */
    put_number(message, 0);     /* the piggyback */
    put_number(message, change);
    if (change == CHANGE_FILE_RECLAIM || change == CHANGE_FILE_PUBLISH) {
        put_number(message, choice / 32 % 4);                              /* the request's id */
        put_number(message, input_below(&world.input, FILE_WAIT_OFD + 1)); /* or an incarnation */
        put_filelock(message, &lock);
        return;
    }
    put_file_name(message, &lock);
    if (change == CHANGE_FILE_DELEGATE)
        put_terms(message, &(struct delegation_terms){lock.mode, 0, lock.last});
}

/* A batch gets the epoch's id, position, digest and fingerprint, without which it would be passed
 * over. */
static void make_up_message(const struct user *sender, enum message_kind kind)
{
    const struct epoch *epoch = world.users[0].dlm->epoch;
    struct writer message = message_begin(kind);
    uint8_t body[64];

    if (kind >= MESSAGE_BATCH && !epoch->id) { /* a report */
        put_number(&message, 0);
    } else if (kind >= MESSAGE_BATCH) {
        put_number(&message, epoch->id);
        put_number(&message, epoch->position);
        put_number(&message, epoch->digests[epoch->position % HISTORY]);
        if (dlm_protocol(world.users[0].dlm) > DLM_PROTOCOL_1)
            put_number(&message, epoch->fingerprints[epoch->position % HISTORY]);
    }
    if (kind == MESSAGE_BATCH && epoch->id && input_below(&world.input, 2))
        put_file_change(&message);
    else
        put_bytes(&message, body,
                  input_bytes(&world.input, body, input_below(&world.input, sizeof(body))));
    if (world.users[0].dlm->endpoint->phase == PHASE_OUT) /* its transport has stopped */
        writer_free(&message);
    else
        deliver(sender->transport->self, &message);
}

static void move(void)
{
    unsigned what = input_below(&world.input, 256), choice = input_below(&world.input, 256);
    struct user *user = &world.users[what / 8 % NODES];

    switch (what % 8) {
    case 0:
        take_lock(user, choice);
        break;
    case 1:
        take_file_lock(user, choice);
        break;
    case 2:
        pass_time(choice < 240 ? choice * MILLISECOND : 5 * SECOND);
        break;
    case 3:
        if (choice & 64 && user->joined) {
            user->joined = false;
            dlm_park(user->dlm);
            pass_time(10 * MILLISECOND);
        }
        stop(user);
        start(user, choice % 4 ? DLM_PROTOCOL_NEWEST : DLM_PROTOCOL_1);
        break;
    case 4:
    case 5:
        world.patches[choice % ARRAY_SIZE(world.patches)]++;
        break;
    default:
        make_up_message(&world.users[1 + what / 8 % (NODES - 1)],
                        choice & 128 ? MESSAGE_BATCH : choice % ARRAY_SIZE(world.patches));
    }
    pass_time(MILLISECOND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    world = (struct world){.input = {data, size}};
    fuzz_silence();
    sim_time_init(&world.time, 1);
    world.network = sim_network_create(&world.time, &(struct sim_network_config){.nodes = NODES});
    for (unsigned i = 0; i < NODES; i++)
        start(&world.users[i], DLM_PROTOCOL_NEWEST);
    pass_time(100 * MILLISECOND);
    for (unsigned moves = 0; moves < MOST_MOVES && world.input.left; moves++)
        move();
    pass_time(SECOND);
    for (unsigned i = 0; i < NODES; i++)
        stop(&world.users[i]);
    sim_network_destroy(world.network);
    return 0;
}
