/* The table of applications' locks, against a model that knows one byte at a time. */
#include <string.h>

#include "dlm/filetable.h"
#include "tests/support/random.h"
#include "tests/support/unit.h"

enum {
    OWNERS = 6, /* two to a seat, so that owners of different seats share a number */
    FILES = 2,  /* two generations of one number */
    BYTES = 12, /* the last stands for all up to the largest offset */
    PENDING = 1,
};

struct wait {
    unsigned owner, file, first, last;
    enum lock_mode mode;
};

struct model {
    struct filetable table;
    struct random random;
    enum lock_mode held[FILES][OWNERS][BYTES];
    struct wait waits[OWNERS]; /* in order of arrival */
    size_t wait_count;
    int answers[OWNERS], expected[OWNERS];
    unsigned deadlocks;
};

static void on_answer(struct filetable *table, unsigned seat, uint64_t id, int err)
{
    struct model *model = container_of(table, struct model, table);

    CHECK(seat == (id - 1) / 2 && model->answers[id - 1] == PENDING);
    model->answers[id - 1] = err;
}

static void model_init(struct model *model)
{
    *model = (struct model){.table.answered = on_answer, .random = {unit_seed()}};
    filetable_init(&model->table);
}

static int set(struct model *model, unsigned owner, struct filelock lock, bool wait)
{
    lock.owner = owner % 2;
    model->answers[owner] = PENDING;
    filetable_set(&model->table, owner / 2, owner + 1, &lock, wait);
    return model->answers[owner];
}

static struct filelock lock_of(const struct wait *wait)
{
    return (struct filelock){.generation = wait->file,
                             .owner = wait->owner % 2,
                             .first = wait->first,
                             .last = wait->last == BYTES - 1 ? UINT64_MAX : wait->last,
                             .mode = wait->mode};
}

/* A mask of owners. */
static unsigned blockers(const struct model *model, const struct wait *wait)
{
    unsigned mask = 0;

    for (unsigned owner = 0; owner < OWNERS; owner++) {
        for (unsigned byte = wait->first; byte <= wait->last; byte++) {
            enum lock_mode held = model->held[wait->file][owner][byte];
            if (owner != wait->owner && held && wait->mode && MAX(held, wait->mode) > LOCK_SHARED)
                mask |= 1U << owner;
        }
    }
    return mask;
}

static bool closes_cycle(const struct model *model, const struct wait *wait)
{
    unsigned reached = blockers(model, wait);

    for (unsigned pass = 0; pass < OWNERS; pass++)
        for (size_t i = 0; i < model->wait_count; i++)
            if (reached >> model->waits[i].owner & 1)
                reached |= blockers(model, &model->waits[i]);
    return reached >> wait->owner & 1;
}

static void grant(struct model *model, const struct wait *wait)
{
    for (unsigned byte = wait->first; byte <= wait->last; byte++)
        model->held[wait->file][wait->owner][byte] = wait->mode;
    model->expected[wait->owner] = 0;
}

static void stop_waiting(struct model *model, unsigned owner)
{
    size_t kept = 0;

    for (size_t i = 0; i < model->wait_count; i++)
        if (model->waits[i].owner != owner)
            model->waits[kept++] = model->waits[i];
    model->wait_count = kept;
}

static void serve(struct model *model)
{
    for (size_t i = 0; i < model->wait_count; i++) {
        if (!blockers(model, &model->waits[i])) {
            grant(model, &model->waits[i]);
            stop_waiting(model, model->waits[i].owner);
            serve(model);
        }
    }
}

static void request(struct model *model, unsigned owner)
{
    struct wait wait = {.owner = owner, .file = random_below(&model->random, FILES)};
    bool waits = random_one_in(&model->random, 2);

    wait.first = random_below(&model->random, BYTES);
    wait.last = wait.first + random_below(&model->random, BYTES - wait.first);
    wait.mode = random_below(&model->random, 4) % 3;
    if (!blockers(model, &wait)) {
        grant(model, &wait);
    } else if (!waits) {
        model->expected[owner] = -EAGAIN;
    } else if (closes_cycle(model, &wait)) {
        model->expected[owner] = -EDEADLK;
        model->deadlocks++;
    } else {
        model->expected[owner] = PENDING;
        model->waits[model->wait_count++] = wait;
    }
    if (set(model, owner, lock_of(&wait), waits) == PENDING)
        set(model, owner, lock_of(&wait), waits); /* as after a round */
}

static void vacate(struct model *model, unsigned seat)
{
    for (unsigned owner = 2 * seat; owner < 2 * seat + 2; owner++) {
        for (unsigned file = 0; file < FILES; file++)
            memset(model->held[file][owner], 0, sizeof(model->held[file][owner]));
        stop_waiting(model, owner);
        model->answers[owner] = model->expected[owner] = 0;
    }
    filetable_vacate(&model->table, seat);
}

static void pass_through_snapshot(struct model *model)
{
    struct roster roster = {.count = OWNERS / 2};
    struct writer writer = {0};

    for (unsigned seat = 0; seat < OWNERS / 2; seat++)
        roster.members[seat] = (struct member){.seat = seat, .present = true};
    filetable_write(&model->table, &roster, &writer);
    filetable_clear(&model->table);
    struct reader reader = {writer.data, writer.length, false};
    filetable_read(&model->table, &roster, &reader);
    CHECK(!reader.bad && !reader.left);
    writer_free(&writer);
}

/* Returns how many ranges the owner must have, if neighbours are merged. */
static unsigned check_owner(struct model *model, unsigned owner, unsigned file)
{
    const enum lock_mode *held = model->held[file][owner];
    struct wait probe = {.owner = owner, .file = file};
    struct filelock lock = {0};
    unsigned ranges = 0;

    for (unsigned byte = 0; byte < BYTES; byte++) {
        probe.first = probe.last = byte;
        probe.mode = LOCK_SHARED + random_below(&model->random, 2);
        lock = lock_of(&probe);
        CHECK_EQUAL(!filetable_conflict(&model->table, owner / 2, &lock), !blockers(model, &probe));
        ranges += held[byte] && (!byte || held[byte] != held[byte - 1]);
    }
    CHECK_EQUAL(filetable_holds(&model->table, owner / 2, &lock), ranges > 0);
    return ranges;
}

static void check(struct model *model)
{
    unsigned entries[OWNERS / 2] = {0};

    for (unsigned owner = 0; owner < OWNERS; owner++) {
        CHECK_EQUAL(model->answers[owner], model->expected[owner]);
        entries[owner / 2] += model->answers[owner] == PENDING;
        for (unsigned file = 0; file < FILES; file++)
            entries[owner / 2] += check_owner(model, owner, file);
    }
    CHECK(!memcmp(entries, model->table.entries, sizeof(entries)));
}

static void ranges_behave_like_their_bytes(void)
{
    struct model model;

    model_init(&model);
    for (int step = 0; step < 20000; step++) {
        unsigned owner = random_below(&model.random, OWNERS);
        if (random_one_in(&model.random, 100)) {
            vacate(&model, owner / 2);
        } else if (random_one_in(&model.random, 50)) {
            pass_through_snapshot(&model);
        } else if (model.expected[owner] != PENDING) {
            request(&model, owner);
        } else if (random_one_in(&model.random, 4)) {
            stop_waiting(&model, owner);
            model.expected[owner] = -EINTR;
            filetable_cancel(&model.table, owner / 2, owner + 1);
        }
        serve(&model);
        check(&model);
    }
    CHECK(model.deadlocks > 10);
    filetable_clear(&model.table);
}

static int flock_file(struct model *model, unsigned owner, enum lock_mode mode, bool wait)
{
    return set(model, owner,
               (struct filelock){.family = FILELOCK_FLOCK, .last = UINT64_MAX, .mode = mode}, wait);
}

static void flock_converts_by_letting_go(void)
{
    struct model model;

    model_init(&model);
    CHECK_EQUAL(set(&model, 4, (struct filelock){.last = 9, .mode = LOCK_EXCLUSIVE}, false), 0);
    CHECK_EQUAL(flock_file(&model, 0, LOCK_SHARED, false), 0);
    CHECK_EQUAL(flock_file(&model, 2, LOCK_SHARED, false), 0);
    CHECK_EQUAL(flock_file(&model, 0, LOCK_EXCLUSIVE, true), PENDING);
    CHECK_EQUAL(flock_file(&model, 2, LOCK_EXCLUSIVE, true), 0);
    CHECK_EQUAL(flock_file(&model, 3, LOCK_EXCLUSIVE, true), PENDING);
    CHECK_EQUAL(flock_file(&model, 2, LOCK_NONE, false), 0);
    CHECK(model.answers[0] == 0 && model.answers[3] == PENDING);
    filetable_clear(&model.table);
}

static void a_seat_has_a_limit(void)
{
    struct model model;
    struct filelock lock = {.last = 9, .mode = LOCK_SHARED};

    model_init(&model);
    for (; lock.file < FILELOCKS_PER_SEAT; lock.file++)
        CHECK_EQUAL(set(&model, 0, lock, false), 0);
    CHECK_EQUAL(set(&model, 1, lock, false), -ENOLCK);
    CHECK_EQUAL(set(&model, 2, lock, false), 0);
    CHECK_EQUAL(set(&model, 0, (struct filelock){.first = 4, .last = 5}, false), -ENOLCK);
    CHECK_EQUAL(set(&model, 0, (struct filelock){.last = UINT64_MAX}, false), 0);
    CHECK_EQUAL(set(&model, 1, lock, false), 0);
    filetable_clear(&model.table);
}

UNIT_MAIN(TEST(ranges_behave_like_their_bytes), TEST(flock_converts_by_letting_go),
          TEST(a_seat_has_a_limit))
