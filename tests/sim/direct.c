/* Each block of the file has one program that writes it, with rising versions, and any program
 * reads it or punches it out. A hole is version 0.
 *
 * A read must find no sector older than the last write that had returned when the read began. A
 * power cut may take a block back to the last write that a sync on any node has followed.
 */
#include "tests/sim/direct.h"

#include <fcntl.h>
#include <string.h>

#include "fs/direct.h"
#include "fs/state.h"

/* All programs wake together, so that they contend. */
#define PERIOD (10 * SECOND)

enum {
    HOSTS = 3,
    PROGRAMS = 2, /* on each */
    BLOCKS = HOSTS * PROGRAMS,
    BURST = 40,
    SECTOR = 512,
};

enum action {
    ACTION_WRITE,
    ACTION_READ,
    ACTION_CACHED_READ,
    ACTION_BUFFERED_WRITE,
    ACTION_SYNC,
    ACTION_PUNCH,
    ACTION_CLOSE,
    ACTIONS,
};

struct block {
    uint64_t begun, written, synced; /* versions */
    uint64_t resets;                 /* punches and power cuts, as they begin and as they end */
    unsigned punches;                /* under way */
    bool unsettled;                  /* a crash may undo its mapping, or a buffered write */
};

struct program {
    struct host *host; /* NULL while it does not run */
    struct timer timer;
    struct op op;
    unsigned own, target, burst;
    enum action action;
    uint64_t error_cursor;

    struct block before[BLOCKS]; /* as the call began */
    uint64_t words[BLOCK_BYTES / sizeof(uint64_t)];
    struct fs_direct direct;
    struct fs_read read;
    struct fs_write write;
    struct fs_sync sync;
    struct fs_fallocate punch;
    bool with_times;
};

static struct {
    bool enabled;
    struct fs_ref ref;
    struct block blocks[BLOCKS];
    struct program programs[BLOCKS];
    bool cached[HOSTS]; /* its kernel may have pages */
} state;

static bool is_serving(const struct host *host)
{
    return host && (host->state == HOST_UP || host->state == HOST_DRAINING) && !host->dead &&
           !host_is_impaired(host);
}

static uint64_t word_for(unsigned block, uint64_t version)
{
    return version ? UINT64_C(0xd1ec7) << 40 | (uint64_t)block << 32 | version : 0;
}

/* ---- Checks */

static bool is_undisturbed(const struct program *program, unsigned block)
{
    return program->before[block].resets == state.blocks[block].resets &&
           !state.blocks[block].punches;
}

static void check_read(const struct program *program)
{
    unsigned block = program->target;
    uint64_t least = is_undisturbed(program, block) ? program->before[block].written : 0, word;

    REQUIRE(program->read.segment_count == 1 && program->read.segments->iov_len == BLOCK_BYTES,
            "direct I/O: node %u reads too little", program->host->node->id);
    for (size_t at = 0; at < BLOCK_BYTES; at += SECTOR) {
        memcpy(&word, (const char *)program->read.segments->iov_base + at, sizeof(word));
        uint32_t version = word;
        REQUIRE(word == word_for(block, version) && version >= least &&
                    version <= state.blocks[block].begun,
                "direct I/O: node %u finds %#" PRIx64 " in block %u, not version %" PRIu64,
                program->host->node->id, word, block, least);
    }
}

static bool has_write_in_flight(const struct program *program)
{
    return is_serving(program->host) && op_under_way(&program->op) && program->direct.submitted &&
           !program->direct.finished_by;
}

static bool holds_exclusively(const struct host *host)
{
    const struct lock *lock =
        dlm_find_lock(fs_dlm(host->node->fs), lock_name_of(LOCK_GROUP, inode_group(state.ref.ino)));

    return lock && lock_set_has(lock_held(lock, LOCK_EXCLUSIVE), inode_index(state.ref.ino));
}

/* The simulator's old mounts run this code, but real ones would cache as they please. */
static void check_bystanders(const struct program *writer)
{
    const struct world *world = writer->host->world;

    for (const struct host *host = world->hosts; host < world->hosts + world->host_count; host++) {
        if (host == writer->host || !is_serving(host) || !dlm_lease_valid(fs_dlm(host->node->fs)))
            continue;
        REQUIRE(host->node->id > HOSTS || !state.cached[host->node->id - 1],
                "direct I/O: node %u has pages of what node %u overwrites", host->node->id,
                writer->host->node->id);
        REQUIRE(host->node->fs->config.protocol > DLM_PROTOCOL_1 || holds_exclusively(writer->host),
                "direct I/O: node %u overwrites under the shared lock beside an old mount",
                writer->host->node->id);
    }
}

/* ---- Steps */

static int run_write(struct program *program, struct txn *txn)
{
    if (program->action == ACTION_WRITE) {
        int result = fs_direct_write(txn, state.ref, &program->write, &program->direct);
        if (has_write_in_flight(program))
            check_bystanders(program);
        if (!program->direct.declined)
            return result;
    }
    state.blocks[program->own].unsettled = true;
    return fs_write(txn, state.ref, &program->write);
}

static int run_read(struct program *program, struct txn *txn)
{
    if (program->action == ACTION_READ)
        TRY(fs_direct_read(txn, state.ref, &program->read, &program->direct));
    if (program->action != ACTION_READ || program->direct.declined)
        TRY(fs_read(txn, state.ref, &program->read));
    state.cached[program->host->node->id - 1] |= program->action == ACTION_CACHED_READ;
    if (is_serving(program->host))
        check_read(program);
    return 0;
}

static int run_punch(struct program *program, struct txn *txn)
{
    int result = fs_fallocate(txn, state.ref, &program->punch);

    for (unsigned i = 0; i < BLOCKS && (!result || result == OP_MORE); i++)
        REQUIRE(!has_write_in_flight(&state.programs[i]) || !is_serving(program->host),
                "direct I/O: node %u frees blocks under a write", program->host->node->id);
    return result;
}

static int run(struct op *op, struct txn *txn)
{
    struct program *program = container_of(op, struct program, op);

    if (program->host->dead)
        return -EIO;
    switch (program->action) {
    case ACTION_WRITE:
    case ACTION_BUFFERED_WRITE:
        return run_write(program, txn);
    case ACTION_SYNC:
        return (program->with_times ? fs_sync : fs_sync_data)(txn, state.ref, &program->sync);
    case ACTION_PUNCH:
        return run_punch(program, txn);
    case ACTION_CLOSE:
        return fs_record_times(txn, state.ref.ino);
    default:
        return run_read(program, txn);
    }
}

/* ---- Programs */

static void rest(struct program *program)
{
    struct host *host = program->host;
    struct clock *clock = &host->node->clock.clock;
    uint64_t pause = draw_scaled(host->world, 20 * MILLISECOND, 10);

    if (!program->burst) {
        program->burst = 1 + draw(host->world, BURST);
        pause += PERIOD - clock_now(clock) % PERIOD;
    }
    program->burst--;
    timer_start(clock, &program->timer, pause);
}

static void note_sync(const struct program *program)
{
    struct block *own = &state.blocks[program->own];

    own->unsettled &= program->host->has_refused_data || program->host->read_only;
    for (unsigned i = 0; i < BLOCKS; i++)
        if (is_undisturbed(program, i))
            state.blocks[i].synced = MAX(state.blocks[i].synced, program->before[i].written);
}

static void done(struct op *op, int err)
{
    struct program *program = container_of(op, struct program, op);
    struct block *target = &state.blocks[program->target];

    if (program->action == ACTION_PUNCH) {
        target->punches--;
        target->resets++;
    }
    if (op->store->stopped || !program->host || program->host->dead)
        return;
    trace("node %u: direct I/O: action %u on block %u: %s", program->host->node->id,
          program->action, program->target, strerror(-err));
    if (!err && program->action == ACTION_WRITE && !target->unsettled &&
        is_undisturbed(program, program->own))
        target->written = target->begun;
    if (!err && program->action == ACTION_SYNC && is_serving(program->host))
        note_sync(program);
    if (program->action == ACTION_CLOSE)
        fs_direct_close(program->host->node->fs, state.ref.ino);
    rest(program);
}

static void prepare_write(struct program *program)
{
    uint64_t word = word_for(program->own, ++state.blocks[program->own].begun);

    program->target = program->own;
    for (size_t i = 0; i < ARRAY_SIZE(program->words); i++)
        program->words[i] = word;
    program->write = (struct fs_write){
        .offset = (uint64_t)program->own * BLOCK_BYTES,
        .data = program->words,
        .length = BLOCK_BYTES,
        .flags = program->action == ACTION_WRITE ? FS_IO_DIRECT : 0,
    };
}

static void prepare_punch(struct program *program)
{
    struct block *block = &state.blocks[program->target];

    block->written = block->synced = 0;
    block->punches++;
    block->resets++;
    program->punch = (struct fs_fallocate){.mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                           .offset = program->read.offset,
                                           .length = BLOCK_BYTES};
}

static void act(struct timer *timer)
{
    static const unsigned writers[ACTIONS] = {40, 20, 6, 1, 10, 1, 1},
                          readers[ACTIONS] = {0, 20, 6, 0, 6};
    struct program *program = container_of(timer, struct program, timer);
    struct host *host = program->host;
    struct world *world = host->world;

    if (host->state != HOST_UP || host->dead)
        return;
    program->action = draw_weighted(world, host->read_only ? readers : writers, ACTIONS);
    program->target = draw(world, BLOCKS);
    program->with_times = one_in(world, 4);
    program->direct = (struct fs_direct){.buffer = program->words};
    program->sync = (struct fs_sync){.errors.cursor = &program->error_cursor};
    program->read = (struct fs_read){.offset = (uint64_t)program->target * BLOCK_BYTES,
                                     .length = BLOCK_BYTES,
                                     .flags = program->action == ACTION_READ ? FS_IO_DIRECT : 0};
    if (program->action == ACTION_WRITE || program->action == ACTION_BUFFERED_WRITE)
        prepare_write(program);
    if (program->action == ACTION_PUNCH)
        prepare_punch(program);
    memcpy(program->before, state.blocks, sizeof(state.blocks));
    program->op = (struct op){.run = run, .done = done};
    fs_submit(host->node->fs, &program->op);
}

/* ---- The host's life */

void direct_begin(struct world *world, uint64_t seed)
{
    static const uint8_t zeros[BLOCKS * BLOCK_BYTES];
    struct sim_node *node = &world->cluster->nodes[0];

    memset(&state, 0, sizeof(state));
    if (seed % 5 != 2)
        return;
    REQUIRE(!sim_mount(node), "cannot mount a new volume");
    state.ref = sim_create(node, fs_root(node->fs), DIRECT_FILE);
    REQUIRE(!sim_write(node, state.ref, 0, zeros, sizeof(zeros)) && !sim_unmount(node),
            "cannot make the file for direct I/O");
    state.enabled = true;
}

bool direct_is_enabled(void)
{
    return state.enabled;
}

void direct_start(struct host *host)
{
    unsigned index = host->node->id - 1;

    if (index < HOSTS)
        state.cached[index] = false;
    for (unsigned i = 0; i < BLOCKS && state.enabled; i++) {
        if (i / PROGRAMS == index) {
            state.programs[i] = (struct program){.host = host,
                                                 .timer.fire = act,
                                                 .own = i,
                                                 .error_cursor = fs_error_cursor(host->node->fs)};
            rest(&state.programs[i]);
        } else if (has_write_in_flight(&state.programs[i])) {
            check_bystanders(&state.programs[i]);
        }
    }
}

void direct_end(struct host *host)
{
    for (struct program *program = state.programs; program < state.programs + BLOCKS; program++) {
        if (program->host == host) {
            timer_stop(&program->timer);
            program->host = NULL;
        }
    }
}

bool direct_let_go(struct host *host)
{
    for (struct program *program = state.programs; program < state.programs + BLOCKS; program++)
        if (program->host == host && op_under_way(&program->op))
            return false;
    direct_end(host);
    return true;
}

void direct_invalidate(struct host *host, const struct fs_invalidation *invalidation)
{
    if (host->node->id <= HOSTS && invalidation->group == inode_group(state.ref.ino) &&
        lock_set_has(&invalidation->inodes, inode_index(state.ref.ino)))
        state.cached[host->node->id - 1] = false;
}

void direct_note_power_cut(void)
{
    for (struct block *block = state.blocks; block < state.blocks + BLOCKS; block++) {
        block->written = block->synced;
        block->resets++;
    }
}
