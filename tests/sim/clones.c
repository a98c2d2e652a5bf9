#include "tests/sim/clones.h"

#include <stdio.h>
#include <string.h>

#include "fs/state.h"
#include "tests/sim/quotas.h"
#include "tests/support/sim_clone.h"
#include "tests/support/stamps.h"

enum {
    FILES = 4, /* the odd ones are in the subdirectory */
    CELLS = 8,
    TREE_INODES = 2 + FILES + 1,
    MOST_CLONES = 12,
};

static const char *const file_names[FILES] = {"a", "b", "c", "d"};

struct tree_refs {
    struct fs_ref dirs[2], files[FILES];
};

struct attempt {
    struct sim_clone clone;
    struct host *host;
    char name[8];
    uint64_t earliest, latest; /* stamps */
    bool reported;
};

static struct {
    bool enabled, roused;
    struct world *world;
    struct fs_ref home;
    struct tree_refs source;
    struct attempt attempts[MOST_CLONES];
    unsigned attempt_count;

    /* The chain of changes. */
    uint64_t block[BLOCK_BYTES / sizeof(uint64_t)]; /* starts with the stamp that is due */
    uint64_t synced, error_cursor;
    struct host *writer; /* NULL between changes */
    struct life *life;   /* of the writer, when the change began */
    struct call call;
    struct timer timer;
    enum {
        WRITING,
        SYNCING,
        MOVING,
    } stage;
} state;

static bool can_work(const struct host *host)
{
    return host->state == HOST_UP && !host->read_only && !host->dead && !host->node->clock.frozen;
}

static uint64_t offset_of(size_t cell)
{
    return cell / FILES * 2 * BLOCK_BYTES;
}

/* ---- The chain of changes. One that fails is made again, so the files miss no stamp. */

static void called(struct call *call)
{
    bool succeeded = !call->result && !state.writer->dead;

    if (state.stage == SYNCING && succeeded)
        state.synced++;
    if (state.stage == MOVING || !succeeded) {
        state.stage = WRITING;
        state.writer = NULL;
    } else {
        state.stage++;
        timer_start(&state.world->clock.clock, &state.timer, 0);
    }
}

static void make_call(struct timer *timer)
{
    size_t cell = stamp_cell(state.block[0] = state.synced + 1, CELLS);
    const struct fs_ref *dirs = state.source.dirs;
    struct call *call = &state.call;
    unsigned from = draw(state.world, 2);

    if (!can_work(state.writer) || (state.stage != WRITING && state.life != state.writer->life)) {
        state.stage = WRITING;
        state.writer = NULL;
        return;
    }
    *call = (struct call){.ref = state.source.files[cell % FILES], .done = called};
    if (state.stage == WRITING) {
        state.life = state.writer->life;
        state.error_cursor = fs_error_cursor(state.writer->node->fs);
        call->kind = CALL_WRITE;
        call->write = (struct fs_write){offset_of(cell), state.block, .length = BLOCK_BYTES};
    } else if (state.stage == SYNCING) {
        call->kind = CALL_SYNC;
        call->sync.errors.cursor = &state.error_cursor;
    } else {
        call->kind = CALL_RENAME;
        call->name = (struct fs_name){dirs[from], "token"};
        call->new_name = (struct fs_name){dirs[!from], "token"};
    }
    call_start(state.writer->node, call);
}

/* ---- Clones */

static void cloned(struct sim_clone *clone)
{
    struct attempt *attempt = container_of(clone, struct attempt, clone);
    const struct host *host = attempt->host;
    int err = clone->err;

    trace("node %u: clone %s: %s", host->node->id, attempt->name, strerror(-err));
    digest(host->world, err);
    attempt->latest = state.synced + 1;
    attempt->reported = !err && !host->dead;
    REQUIRE(!err || err == -ETIMEDOUT || err == -EAGAIN ||
                (err == -ENOSPC && host->world->temper.tight) ||
                (err == -EXDEV && quotas_make_trees()) || host->dead || host_is_impaired(host) ||
                host->state > HOST_DRAINING || host->state == HOST_DOWN,
            "clones: node %u cannot clone: %s", host->node->id, strerror(-err));
}

static void start_clone(struct host *host)
{
    struct attempt *attempt = &state.attempts[state.attempt_count];

    snprintf(attempt->name, sizeof(attempt->name), "%u", (uint8_t)state.attempt_count++);
    attempt->host = host;
    attempt->earliest = state.synced;
    attempt->clone.done = cloned;
    attempt->clone.request = (struct clone_request){
        .source = state.source.dirs[0],
        .name = {state.home, attempt->name},
        .consistent_pause = MILLISECOND + draw_scaled(host->world, 10 * SECOND, 8),
    };
    trace("node %u: is told to make clone %s", host->node->id, attempt->name);
    sim_clone_start(host->node, &attempt->clone);
}

static bool is_cloning(const struct host *host)
{
    for (unsigned i = 0; i < state.attempt_count; i++)
        if (state.attempts[i].clone.running && (!host || state.attempts[i].host == host))
            return true;
    return false;
}

/* A clone starts only while a fault is about to strike, and the chain runs only beside a clone. */
void clones_after_step(struct world *world)
{
    if (!state.enabled || world->calm)
        return;
    if (world->ambush.set && !state.roused && state.attempt_count < MOST_CLONES) {
        struct host *host = &world->hosts[draw(world, world->host_count)];
        if (can_work(host))
            start_clone(host);
    }
    state.roused = world->ambush.set;
    if (!state.writer && is_cloning(NULL)) {
        state.writer = &world->hosts[draw(world, world->host_count)];
        timer_start(&world->clock.clock, &state.timer,
                    MICROSECOND + draw_scaled(world, 20 * MILLISECOND, 10));
    }
}

bool clones_are_enabled(void)
{
    return state.enabled;
}

bool clones_are_idle(const struct host *host)
{
    return !state.enabled || (state.writer != host && !is_cloning(host));
}

void clones_begin(struct world *world)
{
    struct sim_node *node = world->cluster->nodes;
    struct tree_refs *source = &state.source;

    memset(&state, 0, sizeof(state));
    if (!(get64(world->cluster->config.super.incompat) & FEATURE_REFLINK) || !one_in(world, 3))
        return;
    REQUIRE(!sim_mount(node), "cannot mount a new volume");
    state.home = sim_mkdir(node, fs_root(node->fs), CLONES_DIRECTORY);
    source->dirs[0] = sim_mkdir(node, state.home, "source");
    source->dirs[1] = sim_mkdir(node, source->dirs[0], "below");
    for (unsigned i = 0; i < FILES; i++)
        source->files[i] = sim_create(node, source->dirs[i % 2], file_names[i]);
    sim_create(node, source->dirs[0], "token");
    for (size_t cell = 0; cell < CELLS; cell++)
        REQUIRE(!sim_write(node, source->files[cell % FILES], offset_of(cell), state.block,
                           BLOCK_BYTES),
                "cannot make the tree to clone");
    REQUIRE(!sim_unmount(node), "cannot make the tree to clone");
    state.world = world;
    state.timer.fire = make_call;
    state.enabled = true;
}

/* ---- The audit */

static void audit_clone(struct sim_node *node, const struct attempt *attempt, struct fs_ref top)
{
    struct tree_refs tree = {.dirs = {top}};
    uint64_t stamps[CELLS];
    bool whole = !sim_lookup(node, top, "below", &tree.dirs[1]);

    for (unsigned i = 0; i < FILES && whole; i++)
        whole = !sim_lookup(node, tree.dirs[i % 2], file_names[i], &tree.files[i]);
    for (size_t cell = 0; cell < CELLS && whole; cell++)
        whole = sim_read(node, tree.files[cell % FILES], offset_of(cell), &stamps[cell],
                         sizeof(*stamps)) == sizeof(*stamps);
    REQUIRE(whole, "clones: clone %s is there in part", attempt->name);

    int64_t instant = stamps_instant(stamps, CELLS);
    size_t inodes = 1 + sim_list(node, top, NULL, NULL) + sim_list(node, tree.dirs[1], NULL, NULL);
    REQUIRE(instant >= (int64_t)attempt->earliest && instant <= (int64_t)attempt->latest &&
                inodes == TREE_INODES,
            "clones: clone %s shows no instant of its time", attempt->name);
}

uint64_t clones_audit(struct world *world)
{
    struct sim_node *node = world->cluster->nodes;
    uint64_t inodes = 1 + TREE_INODES;

    if (!state.enabled)
        return 0;
    for (const struct attempt *attempt = state.attempts;
         attempt < state.attempts + state.attempt_count; attempt++) {
        struct fs_ref top;
        bool exists = !sim_lookup(node, state.home, attempt->name, &top);
        REQUIRE(exists ? attempt->clone.result.named : !attempt->reported,
                "clones: clone %s is not as it was reported", attempt->name);
        if (exists)
            audit_clone(node, attempt, top);
        inodes += exists ? TREE_INODES : 0;
    }
    return inodes;
}
