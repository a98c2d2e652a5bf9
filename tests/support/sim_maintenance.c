#include "tests/support/sim_maintenance.h"

#include <string.h>

#include "tests/support/unit.h"

#define PATIENCE (600 * SECOND)
#define DIARY_PAUSE (100 * MILLISECOND)
#define ENTRY_BYTES (3 * BLOCK_BYTES)

static void ended(struct fs_request *ended_request, int err)
{
    struct sim_request *request = container_of(ended_request, struct sim_request, request);

    request->finished = true;
    request->result = err;
}

void sim_start_tune(struct sim_node *node, struct sim_request *request)
{
    request->request.done = ended;
    fs_tune(node->fs, &request->tuning);
}

void sim_start_trim(struct sim_node *node, struct sim_request *request)
{
    request->request.done = ended;
    fs_trim(node->fs, &request->trimming);
}

static void found(struct fs_scrubbing *scrubbing, const struct fs_damage *damage)
{
    container_of(scrubbing, struct sim_request, scrubbing)->last_damage = *damage;
}

void sim_start_scrub(struct sim_node *node, struct sim_request *request)
{
    request->request.done = ended;
    request->scrubbing.found = found;
    fs_scrub(node->fs, &request->scrubbing);
}

void sim_start_defrag(struct sim_node *node, struct sim_request *request)
{
    request->request.done = ended;
    fs_defragment(node->fs, &request->defragmenting);
}

int sim_await(struct sim_node *node, struct sim_request *request)
{
    CHECK(sim_time_await(&node->cluster->time, &request->finished, PATIENCE));
    return request->result;
}

int sim_tune(struct sim_node *node, struct fs_tuning tuning)
{
    struct sim_request request = {.tuning = tuning};

    sim_start_tune(node, &request);
    return sim_await(node, &request);
}

struct sim_cluster *sim_cluster_mounted(const struct sim_cluster_options *options, unsigned count)
{
    struct sim_cluster *cluster = sim_cluster_create(options);

    for (unsigned i = 0; i < count; i++)
        CHECK_EQUAL(sim_mount(&cluster->nodes[i]), 0);
    return cluster;
}

/* ---- Diaries */

struct sim_diary sim_diary_begin(struct sim_node *node, const char *name)
{
    struct fs_ref dir = sim_mkdir(node, fs_root(node->fs), name);

    sim_sync(node, dir);
    return (struct sim_diary){.dir = dir};
}

static bool survives(struct sim_node *node, struct call *call)
{
    if (!node->fs)
        return false;
    call_start(node, call);
    CHECK(sim_time_await(&node->cluster->time, &call->finished, PATIENCE));
    if (node->fs)
        CHECK_EQUAL(call->result, 0);
    return node->fs;
}

bool sim_diary_add(struct sim_node *node, struct sim_diary *diary)
{
    struct numbered name = numbered(diary->begun++);
    struct call create = {
        .kind = CALL_CREATE, .name = {diary->dir, name.name}, .new.mode = S_IFREG};
    char data[ENTRY_BYTES];

    if (!survives(node, &create))
        return false;
    struct fs_ref file = ref_of(&create.attr);
    memset(data, 1 + diary->synced % 255, sizeof(data));
    struct call write = {
        .kind = CALL_WRITE, .ref = file, .write = {.data = data, .length = sizeof(data)}};
    if (!survives(node, &write) || !survives(node, &(struct call){.kind = CALL_SYNC, .ref = file}))
        return false;
    diary->synced++;
    return true;
}

void sim_diary_check(struct sim_node *node, const struct sim_diary *diary)
{
    char data[ENTRY_BYTES], expected[ENTRY_BYTES];

    for (unsigned i = 0; i < diary->synced; i++) {
        struct fs_ref file;
        CHECK_EQUAL(sim_lookup(node, diary->dir, numbered(i).name, &file), 0);
        CHECK_EQUAL(sim_read(node, file, 0, data, sizeof(data)), sizeof(data));
        CHECK(!memcmp(data, memset(expected, 1 + i % 255, sizeof(expected)), sizeof(data)));
    }
}

/* ---- Mishaps */

struct trap {
    struct sim_cluster *cluster;
    enum sim_mishap mishap;
    unsigned commands_left;
    bool sprung;
    struct sim_clock clock;
    struct timer timer;
};

static void spring(struct timer *timer)
{
    struct trap *trap = container_of(timer, struct trap, timer);

    trap->sprung = true;
    if (trap->mishap == SIM_POWER_FAILS)
        sim_power_cut(trap->cluster);
    else
        sim_kill(&trap->cluster->nodes[0]);
}

static void count_command(void *context, const struct io *io)
{
    struct trap *trap = context;

    if (io->type != IO_READ && !--trap->commands_left)
        timer_start(&trap->clock.clock, &trap->timer,
                    random_below(&trap->clock.random, 200 * MICROSECOND));
}

bool sim_interrupt(struct sim_cluster *cluster, sim_starter *start, struct sim_request *request,
                   enum sim_mishap mishap, unsigned command)
{
    struct sim_node *worker = &cluster->nodes[0], *writer = &cluster->nodes[1];
    struct sim_diary diary = sim_diary_begin(writer, "diary");
    struct trap trap = {cluster, mishap, command, .timer.fire = spring};
    struct device *device = &worker->port->device;

    sim_clock_init(&trap.clock, &cluster->time);
    device->trace = count_command;
    device->trace_context = &trap;
    start(worker, request);
    while (!request->finished && sim_diary_add(writer, &diary))
        sim_time_await(&cluster->time, &request->finished, DIARY_PAUSE);
    device->trace = NULL;
    sim_clock_destroy(&trap.clock);

    if (!trap.sprung)
        CHECK_EQUAL(request->result, 0);
    else if (mishap == SIM_POWER_FAILS)
        CHECK_EQUAL(sim_fsck(&cluster->time, cluster->disk), 0);
    for (unsigned i = 0; i < 2; i++)
        if (!cluster->nodes[i].fs)
            CHECK_EQUAL(sim_mount(&cluster->nodes[i]), 0);
    sim_diary_check(worker, &diary);
    return trap.sprung;
}
