/* What handovers cost, in counts and in virtual time. */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/support/sim_tree.h"
#include "tests/support/unit.h"

static struct sim_cluster *cluster;
static struct sim_node *a, *b;
static struct fs_ref dir;

static void start(struct sim_cluster_options options)
{
    options.disk_bytes = 16 * GIB;
    cluster = sim_cluster_create(&options);
    cluster->config.cache_bytes = 256 * MIB;
    for (unsigned i = 0; i < cluster->node_count; i++)
        CHECK_EQUAL(sim_mount(&cluster->nodes[i]), 0);
    a = &cluster->nodes[0];
    b = &cluster->nodes[1];
    dir = sim_mkdir(a, fs_root(a->fs), "shared");
}

static uint64_t revocations(void)
{
    return dlm_stats(fs_dlm(a->fs)).revocations + dlm_stats(fs_dlm(b->fs)).revocations;
}

static void write_version(struct sim_node *node, struct fs_ref file, uint64_t version)
{
    const uint64_t block[BLOCK_BYTES / sizeof(version)] = {version};

    CHECK_EQUAL(sim_write(node, file, 0, block, sizeof(block)), 0);
}

static uint64_t read_version(struct sim_node *node, struct fs_ref file)
{
    uint64_t version;

    CHECK_EQUAL(sim_read(node, file, 0, &version, sizeof(version)), sizeof(version));
    return version;
}

/* ---- Many files at once */

#define CALL_INTERVAL (100 * MILLISECOND)

/* A process that makes one call regularly, and leaves out those that are due meanwhile. */
struct caller {
    struct sim_node *node;
    struct call model, call;
    struct timer timer;
    uint64_t began, end, calls, slowest;
};

static void call_has_ended(struct call *call)
{
    struct caller *caller = container_of(call, struct caller, call);
    uint64_t took = cluster->time.now - caller->began;

    CHECK_EQUAL(call->result, 0);
    caller->calls++;
    caller->slowest = MAX(caller->slowest, took);
    timer_start(&caller->node->clock.clock, &caller->timer, CALL_INTERVAL - took % CALL_INTERVAL);
}

static void call_is_due(struct timer *timer)
{
    struct caller *caller = container_of(timer, struct caller, timer);

    caller->began = cluster->time.now;
    caller->call = caller->model;
    caller->call.done = call_has_ended;
    if (caller->began < caller->end)
        call_start(caller->node, &caller->call);
}

static void start_caller(struct caller *caller, struct sim_node *node, struct call model,
                         uint64_t delay, uint64_t calls)
{
    *caller = (struct caller){node, model, .timer.fire = call_is_due,
                              .end = cluster->time.now + delay + calls * CALL_INTERVAL};
    timer_start(&node->clock.clock, &caller->timer, delay);
}

static void one_demotion_serves_all_who_wait(void)
{
    enum {
        FILES = 200,
        CALLS = 20,
    };
    static char block[BLOCK_BYTES];
    struct caller(*callers)[FILES] = xalloc(2 * sizeof(*callers));
    struct fs_ref files[FILES];

    start((struct sim_cluster_options){.nodes = 2, .disk_latency = MILLISECOND});
    for (unsigned i = 0; i < FILES; i++)
        write_version(a, files[i] = sim_create(a, dir, numbered(i).name), 0);
    for (unsigned i = 0; i < FILES; i++) {
        uint64_t delay = i * CALL_INTERVAL / FILES;
        struct call write = {CALL_WRITE, files[i], .write = {.data = block, .length = BLOCK_BYTES}};
        struct call read = {CALL_READ, files[i], .buffer = block, .read.length = BLOCK_BYTES};
        start_caller(&callers[0][i], a, write, delay, CALLS);
        start_caller(&callers[1][i], b, read, delay + CALL_INTERVAL / 2, CALLS);
    }
    sim_time_run(&cluster->time, CALLS * CALL_INTERVAL + 10 * SECOND);
    for (unsigned side = 0; side < 2; side++) {
        uint64_t calls = 0, slowest = 0;
        for (unsigned i = 0; i < FILES; i++) {
            calls += callers[side][i].calls;
            slowest = MAX(slowest, callers[side][i].slowest);
        }
        printf("\n%" PRIu64 " of %d %s, the slowest in %" PRIu64 " ms", calls, FILES * CALLS,
               side ? "reads" : "writes", slowest / MILLISECOND);
        CHECK(calls >= FILES * CALLS / 5 * 4 && slowest < SECOND / 2);
    }
    sim_cluster_finish(cluster);
    free(callers);
}

/* ---- One file among others */

static void only_the_demoted_files_are_written_back(void)
{
    start((struct sim_cluster_options){.nodes = 2});
    struct fs_ref large = sim_create(a, dir, "large"), small = sim_create(a, dir, "small");
    CHECK_EQUAL(sim_fill(a, large, 0, 2 * MIB), 0);
    write_version(a, small, 1);

    CHECK_EQUAL(read_version(b, small), 1);
    CHECK_EQUAL(a->port->device.counts[IO_DATA].bytes_written, BLOCK_BYTES);
    sim_cluster_finish(cluster);
}

static void stall_after_writing_home(void *context, const struct io *io)
{
    if (io->type == IO_FLUSH && io->purpose == IO_METADATA)
        a->port->stalled_until = cluster->time.now + SECOND;
}

/* Leaves A with a checkpoint that has written a file home and is stuck, and B having read it. */
static struct fs_ref share_before_the_tail_moves(void)
{
    start((struct sim_cluster_options){.nodes = 3});
    struct fs_ref file = sim_create(a, dir, "file");
    write_version(a, file, 1);
    a->port->device.trace = stall_after_writing_home;

    CHECK_EQUAL(read_version(b, file), 1);
    CHECK(cluster->time.now < a->port->stalled_until);
    a->port->device.trace = NULL;
    return file;
}

static void only_a_writer_waits_for_the_tail(void)
{
    write_version(b, share_before_the_tail_moves(), 2);
    CHECK(cluster->time.now >= a->port->stalled_until);
    sim_cluster_finish(cluster);
}

static void what_a_reader_saw_survives_a_power_cut(void)
{
    struct fs_ref file = share_before_the_tail_moves();

    sim_power_cut(cluster);
    CHECK_EQUAL(sim_mount(b), 0);
    CHECK_EQUAL(read_version(b, file), 1);
    sim_cluster_finish(cluster);
}

/* ---- A stream */

/* File data that has been submitted since the last flush was. */
struct backlog {
    uint64_t bytes, most;
};

static void count_backlog(void *context, const struct io *io)
{
    struct backlog *backlog = context;

    if (io->type == IO_FLUSH)
        backlog->bytes = 0;
    if (io->type == IO_WRITE && io->purpose == IO_DATA)
        backlog->bytes += io->length;
    backlog->most = MAX(backlog->most, backlog->bytes);
}

/* Returns the greatest backlog. */
static uint64_t stream(struct fs_ref file, uint64_t bytes)
{
    struct backlog backlog = {0};

    a->port->device.trace = count_backlog;
    a->port->device.trace_context = &backlog;
    CHECK_EQUAL(sim_fill(a, file, 0, bytes), 0);
    a->port->device.trace = NULL;
    return backlog.most;
}

static void a_stream_leaves_little_to_flush(void)
{
    start((struct sim_cluster_options){.nodes = 2});
    struct fs_ref large = sim_create(a, dir, "large"), small = sim_create(a, dir, "small");
    CHECK(stream(large, 48 * MIB) <= 17 * MIB);

    write_version(a, small, 1);
    CHECK_EQUAL(read_version(b, small), 1);
    CHECK(stream(large, 16 * MIB) <= 2 * MIB);

    /* Once the handovers are over, the stream no longer pays for them. */
    sim_time_run(&cluster->time, 10 * SECOND);
    CHECK(stream(large, 24 * MIB) >= 12 * MIB);
    CHECK_EQUAL(sim_unmount(b), 0);
    CHECK(stream(large, 48 * MIB) >= 32 * MIB);
    sim_cluster_finish(cluster);
}

/* ---- Taking turns */

/* A turn reads and replaces a file, makes another, and removes the one that the last turn made. */
static void take_turn(struct sim_node *node, uint64_t turn)
{
    struct fs_ref file;

    if (turn) {
        CHECK_EQUAL(sim_lookup(node, dir, "token", &file), 0);
        CHECK_EQUAL(read_version(node, file), turn - 1);
    }
    write_version(node, sim_create(node, dir, "next"), turn);
    CHECK_EQUAL(call_run(node, &(struct call){CALL_RENAME, .name = {dir, "next"},
                                              .new_name = {dir, "token"}}),
                0);
    sim_create(node, dir, numbered(turn).name);
    if (turn) {
        CHECK_EQUAL(sim_lookup(node, dir, numbered(turn - 1).name, &file), 0);
        CHECK_EQUAL(sim_unlink(node, dir, numbered(turn - 1).name), 0);
    }
}

static void a_turn_takes_one_exchange(void)
{
    const uint64_t turns = 400;

    start((struct sim_cluster_options){
        .nodes = 2, .disk_latency = 100 * MICROSECOND, .network_latency = 100 * MICROSECOND});

    uint64_t began = cluster->time.now;
    for (uint64_t turn = 0; turn < turns; turn++)
        take_turn(turn % 2 ? b : a, turn);

    uint64_t each = (cluster->time.now - began) / turns;
    printf("\n%" PRIu64 " demotions for %" PRIu64 " turns of %" PRIu64 " us", revocations(), turns,
           each / MICROSECOND);
    CHECK(revocations() <= 3 * turns); /* one for each node's group, and a few for freeing */
    CHECK(each < SECOND / 300);
    sim_cluster_finish(cluster);
}

/* Turns make a lock migratory, which must not keep neighbours from settling afterwards. */
static void a_writer_leaves_the_directories_shared(void)
{
    struct fs_ref found;

    start((struct sim_cluster_options){.nodes = 2});
    struct fs_ref file = sim_create(a, dir, "file");
    CHECK_EQUAL(sim_lookup(b, fs_root(b->fs), "shared", &found), 0);
    CHECK_EQUAL(sim_lookup(b, dir, "file", &found), 0);
    write_version(b, file, 1);

    uint64_t before = revocations();
    CHECK_EQUAL(sim_lookup(a, fs_root(a->fs), "shared", &found), 0);
    CHECK_EQUAL(revocations(), before);
    sim_cluster_finish(cluster);
}

static void neighbours_settle_after_turns(void)
{
    start((struct sim_cluster_options){.nodes = 2});
    struct fs_ref files[] = {sim_create(a, dir, "a"), sim_create(a, dir, "b")};
    for (uint64_t turn = 0; turn < 20; turn++)
        for (unsigned i = 0; i < 2; i++)
            write_version(turn % 2 ? b : a, files[i], turn);

    uint64_t before = 0;
    for (uint64_t round = 0; round < 400; round++) {
        before = round == 200 ? revocations() : before;
        write_version(a, files[0], round);
        write_version(b, files[1], round);
        sim_time_run(&cluster->time, 10 * MILLISECOND);
    }
    CHECK_EQUAL(revocations(), before);
    sim_cluster_finish(cluster);
}

/* ---- One directory */

enum phase {
    CREATE,
    STAT,
    REMOVE,
    PHASES,
};

/* A process that goes through its names, and like the kernel looks each up before it uses it. */
struct namer {
    struct sim_node *node;
    enum phase phase;
    unsigned next, end;
    bool looked_up, finished;
    struct numbered name;
    struct call call;
    struct timer pause;
};

static void name_call_has_ended(struct call *call)
{
    struct namer *namer = container_of(call, struct namer, call);

    CHECK_EQUAL(call->result, namer->phase == CREATE && call->kind == CALL_LOOKUP ? -ENOENT : 0);
    namer->looked_up = call->kind == CALL_LOOKUP && namer->phase != STAT;
    namer->next += !namer->looked_up;
    namer->finished = namer->next == namer->end;
    if (!namer->finished)
        timer_start(&namer->node->clock.clock, &namer->pause, 25 * MICROSECOND);
}

static void make_name_call(struct timer *timer)
{
    static const enum call_kind kinds[PHASES] = {CALL_CREATE, CALL_LOOKUP, CALL_UNLINK};
    struct namer *namer = container_of(timer, struct namer, pause);

    namer->name = numbered(namer->next);
    namer->call = (struct call){namer->looked_up ? kinds[namer->phase] : CALL_LOOKUP,
                                .name = {dir, namer->name.name}, .new.mode = S_IFREG | 0644,
                                .done = name_call_has_ended};
    call_start(namer->node, &namer->call);
}

/* The nodes share the same number of files among them. */
static void time_phases(unsigned nodes, uint64_t times[PHASES])
{
    const unsigned each = 24000 / nodes;
    struct namer namers[SIM_MAX_NODES];

    start((struct sim_cluster_options){.nodes = nodes, .network_latency = 200 * MICROSECOND});
    for (enum phase phase = 0; phase < PHASES; phase++) {
        uint64_t began = cluster->time.now;
        for (unsigned i = 0; i < nodes; i++) {
            namers[i] = (struct namer){&cluster->nodes[i], phase, i * each, (i + 1) * each,
                                       .pause.fire = make_name_call};
            make_name_call(&namers[i].pause);
        }
        for (unsigned i = 0; i < nodes; i++)
            CHECK(sim_time_await(&cluster->time, &namers[i].finished, 60 * SECOND));
        times[phase] = cluster->time.now - began;
        sim_time_run(&cluster->time, SECOND);
    }
    sim_cluster_finish(cluster);
}

static void a_shared_directory_keeps_most_of_its_rate(void)
{
    uint64_t alone[PHASES], shared[PHASES];

    time_phases(1, alone);
    time_phases(3, shared);
    for (enum phase phase = 0; phase < PHASES; phase++)
        printf("\n%" PRIu64 " ms for three nodes, %" PRIu64 " for one", shared[phase] / MILLISECOND,
               alone[phase] / MILLISECOND);
    for (enum phase phase = 0; phase < PHASES; phase++)
        CHECK(3 * shared[phase] <= 4 * alone[phase]);
}

UNIT_MAIN(TEST(one_demotion_serves_all_who_wait), TEST(only_the_demoted_files_are_written_back),
          TEST(only_a_writer_waits_for_the_tail), TEST(what_a_reader_saw_survives_a_power_cut),
          TEST(a_stream_leaves_little_to_flush), TEST(a_turn_takes_one_exchange),
          TEST(a_writer_leaves_the_directories_shared), TEST(neighbours_settle_after_turns),
          TEST(a_shared_directory_keeps_most_of_its_rate))
