/* Seeded runs of busy programs that lock a few files, while rounds cut the messages short and
 * mounts of either protocol version come and go. tests/sim/locking.c has the harder faults, but far
 * fewer calls. No grant may conflict with what a program has been told, and at each rest every
 * refusal, wait and test must agree with that too.
 *
 * $SHOAL_RUNS sets how many seeds are tried, counting from $SHOAL_SEED. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "dlm/posix/filelocks.h"
#include "tests/support/lock_users.h"
#include "tests/support/unit.h"

enum {
    NODES = 3, /* and one more, which only comes and goes */
    PROGRAMS = 3 * NODES,
    FILES = 3, /* the last is for flock, and has one byte */
    BYTES = 3,
    DEFAULT_RUNS = 150,
};

struct program {
    struct user *user;
    struct filelock_request request;
    struct filelock asked;
    bool calling, testing;
    int answer;
    enum lock_mode held[FILES][BYTES];
};

static struct run {
    struct user_cluster cluster;
    struct user *visitor;
    struct program programs[PROGRAMS];
    unsigned strays_one_in, writes_one_in;
} run;

static uint64_t draw(uint64_t limit)
{
    return random_below(&run.cluster.random, limit);
}

static bool is_flock(const struct filelock *lock)
{
    return lock->family == FILELOCK_FLOCK;
}

/* With `surely`, what the holder's own call may be giving up does not count. */
static bool blocks(const struct program *holder, const struct program *caller, bool surely)
{
    const struct filelock *lock = &caller->asked, *other = &holder->asked;

    for (uint64_t at = lock->first; holder != caller && at <= lock->last; at++) {
        enum lock_mode mode = holder->held[lock->file][at];
        if (surely && holder->calling && !holder->testing && other->file == lock->file &&
            other->first <= at && at <= other->last)
            mode = is_flock(other) ? LOCK_NONE : MIN(mode, other->mode);
        if (mode && lock->mode && MAX(mode, lock->mode) == LOCK_EXCLUSIVE)
            return true;
    }
    return false;
}

static bool is_blocked(const struct program *caller, bool surely)
{
    for (unsigned i = 0; i < PROGRAMS; i++)
        if (blocks(&run.programs[i], caller, surely))
            return true;
    return false;
}

static void on_done(struct filelock_request *request, int err)
{
    struct program *program = container_of(request, struct program, request);
    const struct filelock *lock = &program->asked;

    program->calling = false;
    program->answer = program->testing && request->lock.mode ? -EAGAIN : err;
    CHECK(!err || (err == -EAGAIN && !request->wait) || (err == -EINTR && request->cancelled) ||
          (err == -EDEADLK && request->wait && !is_flock(lock)));
    if (program->testing)
        return;
    CHECK(err || !is_blocked(program, true));
    for (uint64_t at = lock->first; at <= lock->last && !err; at++)
        program->held[lock->file][at] = lock->mode;
    if (err && is_flock(lock) && !filelock_holds(program->user->dlm, lock))
        program->held[lock->file][0] = LOCK_NONE;
}

static void call(struct program *program, struct filelock lock, bool wait, bool testing)
{
    lock.owner = program - run.programs;
    if (lock.file == FILES - 1) {
        lock.family = FILELOCK_FLOCK;
        lock.first = lock.last = 0;
    }
    program->asked = lock;
    program->calling = true;
    program->testing = testing && lock.mode && !is_flock(&lock);
    program->request = (struct filelock_request){
        .lock = lock, .wait = wait && lock.mode && !program->testing, .done = on_done};
    (program->testing ? filelock_test : filelock_set)(program->user->dlm, &program->request);
}

static struct filelock random_lock(const struct program *program)
{
    struct filelock lock = {.first = draw(BYTES), .mode = draw(2) ? LOCK_SHARED : LOCK_NONE};

    lock.file = draw(run.strays_one_in) ? program->user->node % FILES : draw(FILES);
    lock.last = lock.first + (draw(2) ? 0 : draw(BYTES - lock.first));
    if (!draw(run.writes_one_in))
        lock.mode = LOCK_EXCLUSIVE;
    return lock;
}

static void act(void)
{
    struct program *program = &run.programs[draw(PROGRAMS)];
    struct filelock lock = random_lock(program);
    bool wait = draw(2);

    if (!program->calling)
        call(program, lock, wait, !draw(4));
    else if (!draw(8))
        filelock_cancel(program->user->dlm, &program->request);
}

static void disturb(void)
{
    if (draw(4)) {
        peers_request_round(run.programs[draw(PROGRAMS)].user->dlm->peers, NULL);
    } else if (!run.visitor || run.visitor->ended) {
        run.cluster.protocol = DLM_PROTOCOL_1 + draw(2);
        run.visitor = user_mount(&run.cluster, NODES + 1);
    } else if (run.visitor->working) {
        user_unmount(run.visitor);
    }
}

/* ---- At rest */

static bool waits_in_a_cycle(const struct program *start, const struct program *at, unsigned depth)
{
    if (depth == PROGRAMS || !at->calling || is_flock(&at->asked))
        return false;
    for (const struct program *next = run.programs; next < run.programs + PROGRAMS; next++)
        if (blocks(next, at, false) && (next == start || waits_in_a_cycle(start, next, depth + 1)))
            return true;
    return false;
}

static void rest(void)
{
    sim_time_run(&run.cluster.time, SECOND / 2);
    for (struct program *program = run.programs; program < run.programs + PROGRAMS; program++) {
        if (program->calling && is_flock(&program->asked))
            program->held[FILES - 1][0] = LOCK_NONE;
    }
    for (struct program *program = run.programs; program < run.programs + PROGRAMS; program++) {
        CHECK(!program->calling || (program->request.wait && is_blocked(program, false)));
        CHECK(!waits_in_a_cycle(program, program, 0));
    }
}

static void probe(void)
{
    struct program *program = &run.programs[draw(PROGRAMS)];
    struct filelock lock = random_lock(program);

    if (program->calling)
        return;
    lock.file = draw(FILES);
    call(program, lock, false, draw(2));

    bool blocked = is_blocked(program, false);
    rest();
    CHECK_EQUAL(program->answer, blocked ? -EAGAIN : 0);
}

static void close_all(void)
{
    for (struct program *program = run.programs; program < run.programs + PROGRAMS; program++)
        if (program->calling)
            filelock_cancel(program->user->dlm, &program->request);
    for (unsigned file = 0; file < FILES; file++) {
        rest();
        for (struct program *program = run.programs; program < run.programs + PROGRAMS; program++)
            call(program, (struct filelock){.file = file, .last = BYTES - 1}, false, false);
    }
    rest();
    for (unsigned i = 0; i < NODES; i++) {
        const struct filelocks *files = run.programs[i].user->dlm->filelocks;
        CHECK(!files->table.files.root && !files->own.files.root && !files->users.usages.root);
        CHECK(!files->local_wait_count && list_empty(&files->sent_waits));
    }
}

static void run_seed(uint64_t seed)
{
    memset(&run, 0, sizeof(run));
    user_cluster_init(&run.cluster, seed, &(struct sim_network_config){.nodes = NODES + 1});
    run.strays_one_in = 1 << draw(7);
    run.writes_one_in = 2 << draw(5);
    for (unsigned i = 0; i < PROGRAMS; i++) {
        struct user *user =
            i < NODES ? user_mount(&run.cluster, i + 1) : run.programs[i % NODES].user;
        CHECK(user && sim_time_await(&run.cluster.time, &user->working, SECOND));
        user->dlm->filelocks->cache.most = draw(4) ? FILES : draw(FILES);
        run.programs[i].user = user;
    }
    for (unsigned phase = 0; phase < 20; phase++) {
        uint64_t pause = 50 * MICROSECOND << draw(8);
        for (unsigned actions = draw(100); actions--;) {
            (draw(30) ? act : disturb)();
            sim_time_run(&run.cluster.time, draw(pause));
        }
        rest();
        probe();
    }
    close_all();
    user_cluster_destroy(&run.cluster);
}

static void programs_agree_through_rounds_and_versions(void)
{
    unit_try_seeds(DEFAULT_RUNS, run_seed);
}

UNIT_MAIN(TEST(programs_agree_through_rounds_and_versions))
