/* A call takes effect at some instant between its start and its answer. So the model knows two
 * bounds for each program and byte: the mode that it surely holds, and the one that it may hold.
 * A grant must not conflict with the first, and a refusal needs a conflict with the second at some
 * time during the call. A test that finds nothing needs an instant of the call with no conflict
 * with the first. A dead mount's programs may hold their locks until all have forgotten it.
 */
#include "tests/sim/locking.h"

#include <stdlib.h>
#include <string.h>

#include "dlm/filelock.h"
#include "tests/sim/limits.h"

enum {
    PROGRAMS = 2, /* on a node */
    FILES = 3,
    RANGE_BYTES = 4,
    FLOCK_BYTE = RANGE_BYTES, /* stands for the flock, which conflicts with no range */
    FILE_BYTES,
    BYTES = FILES * FILE_BYTES,
};

struct program {
    struct list link;
    struct host *host;    /* NULL if this only stands for what an ended mount may have held */
    uint64_t incarnation; /* of that mount */
    unsigned number;
    bool ofd;
    enum lock_mode sure[BYTES], maybe[BYTES];
    enum lock_mode before[BYTES]; /* `sure`, as its last call found it */

    struct timer timer; /* its next call, or the signal that interrupts its wait */
    unsigned burst;
    struct filelock_request request;
    bool calling, testing;
    unsigned first, last; /* of the call, among BYTES */
    enum lock_mode mode;
    bool contested;  /* another program may have been in its way */
    bool overridden; /* while its mount was away, another was given a lock that conflicts */

    /* At some instant of its call, nobody was surely in its way; nobody that counts was. */
    bool was_free, was_free_of_present;
};

static struct {
    bool enabled, closing, roused;

    /* How often a program locks a file other than its node's own, and how often exclusively. Rare
     * conflicts let delegations live long, and frequent ones recall them at awkward times. */
    unsigned strays_one_in, writes_one_in;
    struct list programs;
    bool started[SIM_MAX_NODES]; /* that node's programs are running */
} state;

static struct dlm *dlm_of(const struct host *host)
{
    return fs_dlm(host->node->fs);
}

/* Whether the program can still reach the volume, so that its locks and answers matter. */
static bool counts(const struct program *program)
{
    const struct host *host = program->host;

    return host && (host->state == HOST_UP || host->state == HOST_DRAINING) && !host->dead &&
           !sim_port_is_fenced(host->node->port);
}

static bool is_flock_byte(unsigned byte)
{
    return byte % FILE_BYTES == FLOCK_BYTE;
}

static bool conflicts(const enum lock_mode *held, const struct program *caller)
{
    for (unsigned byte = caller->first; byte <= caller->last; byte++)
        if (held[byte] && caller->mode && MAX(held[byte], caller->mode) == LOCK_EXCLUSIVE)
            return true;
    return false;
}

static const struct program *sure_blocker(const struct program *caller)
{
    list_for_each (other, &state.programs, struct program, link)
        if (other != caller && counts(other) && conflicts(other->sure, caller))
            return other;
    return NULL;
}

static void override_absent_programs(const struct program *caller)
{
    list_for_each (other, &state.programs, struct program, link)
        other->overridden |= other != caller && conflicts(other->sure, caller);
}

/* Called whenever a call begins, which is when `sure` weakens. */
static void note_free_instant(struct program *caller)
{
    bool is_free = true;

    list_for_each (other, &state.programs, struct program, link)
        is_free &= other == caller || !conflicts(other->sure, caller);
    caller->was_free |= is_free;
    caller->was_free_of_present |= !sure_blocker(caller);
}

static bool is_remembered(const struct world *world, uint64_t incarnation)
{
    for (const struct host *host = world->hosts; host < world->hosts + world->host_count; host++)
        if (host->node->fs && dlm_of(host) && dlm_knows(dlm_of(host), incarnation))
            return true;
    return false;
}

static void note_contests(struct program *caller)
{
    caller->contested = false;
    list_for_each (other, &state.programs, struct program, link) {
        if (!other->host && !is_remembered(caller->host->world, other->incarnation)) {
            list_remove(&other->link);
            free(other);
        } else if (other != caller) {
            caller->contested |= conflicts(other->maybe, caller);
            other->contested |= conflicts(caller->maybe, other);
        }
    }
}

/* ---- Answers */

static bool holds_a_range(const struct program *program)
{
    for (unsigned byte = 0; byte < BYTES; byte++)
        if (!is_flock_byte(byte) && (program->sure[byte] || program->maybe[byte]))
            return true;
    return false;
}

static void judge_answer(const struct program *program, int err)
{
    const struct filelock_request *request = &program->request;
    const struct program *blocker = sure_blocker(program);
    unsigned node = program->host->node->id;
    bool refused = program->testing ? request->lock.mode != LOCK_NONE : err != 0;

    REQUIRE(!err || (err == -EAGAIN && !request->wait) || (err == -EINTR && request->cancelled) ||
                (err == -EDEADLK && request->wait && !program->ofd &&
                 !is_flock_byte(program->first) && holds_a_range(program)),
            "file locks: node %u gets \"%s\"", node, strerror(-err));
    REQUIRE(refused || !blocker || (program->testing && program->was_free_of_present),
            "file locks: node %u %s one that node %u holds", node,
            program->testing ? "does not see" : "is granted", blocker->host->node->id);
    REQUIRE(!refused || program->contested || err == -EINTR,
            "file locks: node %u is refused one that nobody holds", node);
    if (!refused && !(program->testing && program->was_free))
        override_absent_programs(program);
}

static void pause_program(struct program *program, uint64_t duration)
{
    timer_start(&program->host->node->clock.clock, &program->timer, duration);
}

/* A refusal leaves ranges as they were. A refused flock has let go of the old lock, unless it was
 * interrupted before it was sent. */
static void record_answer(struct program *program, int err)
{
    for (unsigned byte = program->first; byte <= program->last && !program->testing; byte++) {
        if (!err)
            program->sure[byte] = program->maybe[byte] = program->mode;
        else if (!is_flock_byte(byte))
            program->sure[byte] = program->maybe[byte] = program->before[byte];
    }
}

static void on_answer(struct filelock_request *request, int err)
{
    struct program *program = container_of(request, struct program, request);
    struct world *world = program->host->world;

    program->calling = false;
    timer_stop(&program->timer);
    trace("node %u: program %u: file lock: %s", program->host->node->id, program->number,
          strerror(-err));
    digest(world, err);
    if (err == -EIO) /* the mount is ending */
        return;
    if (counts(program))
        judge_answer(program, err);
    record_answer(program, err);
    world->tally->calls++;
    program->burst -= program->burst > 0;
    if (program->burst || state.closing)
        pause_program(program, draw_scaled(world, 20 * MILLISECOND, 8));
    else if (one_in(world, 2)) /* so that some calls come when the fault has been dealt with */
        pause_program(program, draw_scaled(world, 20 * SECOND, 4));
}

/* ---- Calls */

static void begin_call(struct program *program, bool wait)
{
    struct dlm *dlm = dlm_of(program->host);
    bool is_flock = is_flock_byte(program->first);
    unsigned last = program->last % FILE_BYTES;

    memcpy(program->before, program->sure, sizeof(program->before));
    for (unsigned byte = program->first; byte <= program->last && !program->testing; byte++) {
        program->sure[byte] = is_flock ? LOCK_NONE : MIN(program->sure[byte], program->mode);
        program->maybe[byte] = MAX(program->maybe[byte], program->mode);
    }
    note_contests(program);
    program->calling = true;
    program->was_free = program->was_free_of_present = false;
    list_for_each (tester, &state.programs, struct program, link)
        if (tester->calling && tester->testing)
            note_free_instant(tester);
    program->request = (struct filelock_request){
        .lock = {.file = program->first / FILE_BYTES,
                 .family = is_flock ? FILELOCK_FLOCK : FILELOCK_RANGE,
                 .owner = program->number,
                 .first = program->first % FILE_BYTES,
                 .last = last == RANGE_BYTES - 1 ? INT64_MAX : last,
                 .mode = program->mode},
        .wait = wait,
        .user = program->number,
        .done = on_answer,
    };
    trace("node %u: program %u: %s mode %u of bytes %u to %u", program->host->node->id,
          program->number,
          program->testing ? "tests"
          : wait           ? "waits for"
                           : "sets",
          program->mode, program->first, program->last);
    (program->testing ? filelock_test : filelock_set)(dlm, &program->request);
    if (wait && program->ofd && !is_flock)
        filelock_mark_ofd(dlm, &program->request);
}

static void make_random_call(struct program *program)
{
    struct world *world = program->host->world;
    unsigned file =
        one_in(world, state.strays_one_in) ? draw(world, FILES) : program->host->node->id % FILES;
    unsigned byte = draw(world, FILE_BYTES);

    program->first = program->last = file * FILE_BYTES + byte;
    if (byte != FLOCK_BYTE && one_in(world, 2))
        program->last += draw(world, RANGE_BYTES - byte);
    program->testing = byte != FLOCK_BYTE && one_in(world, 6);
    if (one_in(world, program->testing ? 2 : state.writes_one_in))
        program->mode = LOCK_EXCLUSIVE;
    else
        program->mode = program->testing || one_in(world, 2) ? LOCK_SHARED : LOCK_NONE;

    bool wait = program->mode && !program->testing && one_in(world, 2);
    begin_call(program, wait);
    if (wait)
        pause_program(program, draw_scaled(world, 20 * SECOND, 16));
}

static void close_next_family(struct program *program)
{
    unsigned byte = 0;

    while (byte < BYTES && !program->maybe[byte])
        byte++;
    if (byte == BYTES)
        return;
    program->first = is_flock_byte(byte) ? byte : byte - byte % FILE_BYTES;
    program->last = is_flock_byte(byte) ? byte : program->first + RANGE_BYTES - 1;
    program->mode = LOCK_NONE;
    program->testing = false;
    begin_call(program, false);
}

static void act(struct timer *timer)
{
    struct program *program = container_of(timer, struct program, timer);
    struct host *host = program->host;

    if (host->state != HOST_UP || !(host->world->working || state.closing))
        return;
    if (program->calling)
        filelock_cancel(dlm_of(host), &program->request);
    else if (state.closing)
        close_next_family(program);
    else
        make_random_call(program);
}

/* ---- The programs' lives */

void locking_end_mount(struct host *host)
{
    list_for_each (program, &state.programs, struct program, link) {
        if (program->host != host)
            continue;
        timer_stop(&program->timer);
        program->calling = false;

        struct program *remains = xalloc(sizeof(*remains));
        remains->incarnation = fs_incarnation(host->node->fs);
        memcpy(remains->maybe, program->maybe, sizeof(remains->maybe));
        list_insert_before(&program->link, &remains->link);
    }
}

void locking_lose(struct host *host)
{
    state.started[host->node->id - 1] = false;
    list_for_each (program, &state.programs, struct program, link) {
        if (program->host == host) {
            list_remove(&program->link);
            free(program);
        }
    }
}

static enum lock_mode reclaimed_mode(const struct program *program, unsigned byte)
{
    const struct sim_node *node = program->host->node;

    for (size_t i = 0; i < node->lock_count; i++) {
        const struct filelock *lock = &node->locks[i].lock;
        if (lock->owner == program->number && lock->file == byte / FILE_BYTES &&
            (lock->family == FILELOCK_FLOCK) == is_flock_byte(byte) &&
            lock->first <= byte % FILE_BYTES && byte % FILE_BYTES <= lock->last)
            return lock->mode;
    }
    return LOCK_NONE;
}

static void resume_program(struct program *program)
{
    unsigned node = program->host->node->id;

    REQUIRE(!program->overridden,
            "parking: node %u takes back a file lock that another has had meanwhile", node);
    for (unsigned byte = 0; byte < BYTES; byte++) {
        enum lock_mode mode = reclaimed_mode(program, byte);
        REQUIRE(program->sure[byte] <= mode && mode <= program->maybe[byte],
                "parking: node %u takes back other file locks than it had", node);
        program->sure[byte] = program->maybe[byte] = mode;
    }
}

void locking_resume(struct host *host)
{
    bool *started = &state.started[host->node->id - 1];

    if (!state.enabled)
        return;
    if (one_in(host->world, 4))
        limit_cached_files(dlm_of(host), 1 + draw(host->world, FILES));
    list_for_each (program, &state.programs, struct program, link)
        if (program->host == host)
            resume_program(program);
    for (unsigned number = 0; number < PROGRAMS && !*started; number++) {
        struct program *program = xalloc(sizeof(*program));
        *program = (struct program){
            .host = host, .number = number, .ofd = one_in(host->world, 3), .timer.fire = act};
        list_append(&state.programs, &program->link);
    }
    *started = true;
}

static void rouse_programs(struct world *world)
{
    list_for_each (program, &state.programs, struct program, link) {
        if (program->host && program->host->state == HOST_UP && !program->calling &&
            draw(world, world->host_count) < 2) {
            program->burst = 1 + draw(world, 12);
            pause_program(program, draw_scaled(world, 100 * MILLISECOND, 8));
        }
    }
}

void locking_begin(struct world *world)
{
    memset(&state, 0, sizeof(state));
    list_init(&state.programs);
    state.enabled = one_in(world, 3);
    if (state.enabled) {
        state.strays_one_in = 1 << draw(world, 4);
        state.writes_one_in = 2 << draw(world, 4);
    }
}

/* Programs work only while a fault is about to strike, which keeps their cost low. */
void locking_after_step(struct world *world)
{
    if (!state.enabled)
        return;
    if (world->ambush.set && !state.roused)
        rouse_programs(world);
    state.roused = world->ambush.set;
}

/* A program that waits to weaken its own range has the old mode until it is granted. */
static bool must_wait(const struct program *caller)
{
    list_for_each (other, &state.programs, struct program, link)
        if (other != caller && counts(other) &&
            conflicts(other->calling && !is_flock_byte(other->first) ? other->before : other->sure,
                      caller))
            return true;
    return false;
}

bool locking_is_settled(const struct host *host)
{
    list_for_each (program, &state.programs, struct program, link)
        if (program->host == host && program->calling &&
            !(program->request.wait && must_wait(program)))
            return false;
    return true;
}

void locking_close_all(struct world *world)
{
    state.closing = true;
    list_for_each (program, &state.programs, struct program, link)
        if (program->host)
            pause_program(program, 0);
}

bool locking_is_over(const struct host *host)
{
    return !has_file_locks(dlm_of(host)) && !has_absent_members(dlm_of(host));
}

void locking_end(void)
{
    for (struct program *program; (program = list_pop(&state.programs, struct program, link));)
        free(program);
}
