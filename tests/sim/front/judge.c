/* The rules of docs/rejoining.md, from the programs' side.
 *
 * 1. A value is promised once a program has been let go on as if it were safe: by an fsync or a
 *    syncfs that succeeds where none has failed, or by the success of any call on the descriptor
 *    that stored it, in a later mount. No load may miss a promised value.
 * 2. Only a failure of its host makes a value go missing, and the host then names the inode.
 * 3. A descriptor that stayed open for updating cannot miss a value before an fsync has failed.
 * 4. A descriptor whose lock has gone to another one never works again.
 * 5. No call takes effect twice, and none fails unless its descriptor may have lost something.
 */
#include <fcntl.h>
#include <string.h>

#include "tests/sim/front/world.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `cell` is declared, not evaluated
#define for_each_cell(cell, inode, host)                                                           \
    for (struct cell *cell = cells_of(inode, host, 0); cell < cells_of(inode, host, PROGRAMS);     \
         cell++)
// NOLINTEND(bugprone-macro-parentheses)

/* ---- Promises */

static void promise(const struct host *host, const struct inode *inode, struct cell *cell)
{
    REQUIRE(host, !cell->missed, "a program goes on without its store to %s", inode->name);
    cell->promised = cell->acknowledged;
}

static void note_store(struct program *program)
{
    struct host *host = program->host;
    struct cell *cell = program->cell;
    bool syncs = program->inode->is_directory ? host->world->dirsync : program->flags & O_DSYNC;

    *cell = (struct cell){
        .sent = cell->sent,
        .acknowledged = cell->sent,
        .promised = syncs ? cell->sent : cell->promised,
        .acknowledged_at = ++host->world->events,
        .mount = host->mounts,
        .failures = host->failures,
        .descriptor = program->inode->is_directory ? 0 : program->opened_at,
    };
}

static void note_working_descriptor(struct program *program)
{
    struct host *host = program->host;

    REQUIRE(host, !program->robbed_at || program->robbed_at > program->sent_at,
            "a program goes on without its lock on %s", program->inode->name);
    for_each_cell (cell, program->inode, host->index)
        if (cell->descriptor == program->opened_at && cell->mount < host->mounts)
            promise(host, program->inode, cell);
}

static void note_sync(struct program *program, int err)
{
    struct host *host = program->host;
    uint64_t *endangered_at = &program->inode->endangered_at[host->index];

    for_each_cell (cell, program->inode, host->index) {
        cell->told |= err != 0;
        if (!cell->told && cell->acknowledged_at < program->sent_at)
            promise(host, program->inode, cell);
    }
    if (!err && *endangered_at < program->sent_at)
        *endangered_at = 0;
}

static void note_volume_sync(struct program *program, int err)
{
    struct host *host = program->host;

    for (unsigned i = 0; i < host->world->inode_count; i++) {
        struct inode *inode = &host->world->inodes[i];
        for_each_cell (cell, inode, host->index) {
            cell->volume_told |= err != 0;
            if (!cell->volume_told && cell->acknowledged_at < program->sent_at)
                promise(host, inode, cell);
        }
    }
}

static void note_lock(struct program *program)
{
    struct program *holder = program->inode->lock_holder;

    if (holder)
        holder->robbed_at = ++program->host->world->events;
    program->inode->lock_holder = program;
}

/* ---- Loads */

/* `expected` is the cell as it was when the load began. Returns whether the load missed it. */
static bool check_value(struct host *owner, struct inode *inode, struct cell *cell,
                        const struct cell *expected, uint64_t value)
{
    REQUIRE(owner, value <= cell->sent, "%s has a value that nobody stored", inode->name);
    if (value >= expected->acknowledged)
        return false;
    REQUIRE(owner,
            inode->is_directory ? expected->promised < expected->acknowledged
                                : value >= expected->promised,
            "%s has lost a store in silence", inode->name);
    cell->missed |= cell->acknowledged == expected->acknowledged;
    REQUIRE(owner, !cell->missed || cell->promised < cell->acknowledged,
            "%s has lost a store in silence", inode->name);
    owner->failures_needed = MAX(owner->failures_needed, expected->failures + 1);
    inode->has_lost[owner->index] = true;
    return true;
}

static void check_load(struct program *program, uint64_t value)
{
    struct host *host = program->host, *owner = &host->world->hosts[program->cell_host];
    struct cell *cell = program->cell;
    bool missed = check_value(owner, program->inode, cell, &program->expected, value);
    bool updates = (program->flags & O_ACCMODE) == O_RDWR && program->opened_in <= cell->mount;

    REQUIRE(host, !(missed && cell->missed && owner == host && updates) || cell->told,
            "a program reads over a loss in %s that no fsync has reported", program->inode->name);
}

/* ---- Errors */

static bool may_fail(const struct program *program)
{
    const struct host *host = program->host;
    bool inode_endangered = program->inode->endangered_at[host->index];

    if (host->has_lost_path || program->endangered)
        return true;
    switch (program->call) {
    case STORE:
        return program->cut_short;
    case LOAD:
        return inode_endangered && (program->flags & O_ACCMODE) == O_RDWR;
    case SYNC:
        return inode_endangered;
    case SYNC_VOLUME:
        return host->failures;
    default:
        return false;
    }
}

void judge_call(struct program *program, int err, uint64_t value)
{
    enum action call = program->call;

    REQUIRE(program->host,
            !err || (call == LOCK && err == -EAGAIN) || (err == -EIO && may_fail(program)),
            "a call in %s fails without cause: %s", program->inode->name, strerror(-err));
    if (!err && (call == STORE || call == LOAD || call == SYNC || call == LOCK))
        note_working_descriptor(program);
    if (call == SYNC)
        note_sync(program, err);
    else if (call == SYNC_VOLUME)
        note_volume_sync(program, err);
    else if (call == STORE && !err)
        note_store(program);
    else if (call == LOAD && !err)
        check_load(program, value);
    else if (call == LOCK && !err)
        note_lock(program);
}

void judge_lost_locks(struct host *host)
{
    for (unsigned i = 0; i < PROGRAMS; i++)
        host->programs[i].endangered |= host->programs[i].locks;
}

/* A store that has failed may have left a change too. */
static void endanger(struct host *host, struct inode *inode)
{
    for (unsigned i = 0; i < PROGRAMS; i++) {
        struct program *program = &host->programs[i];
        for (unsigned j = 0; j < CELLS; j++) {
            const struct cell *cell = cells_of(inode, host->index, i) + j;
            if (cell->promised == cell->sent)
                continue;
            inode->endangered_at[host->index] = ++host->world->events;
            program->endangered |= program->inode == inode && !inode->is_directory;
        }
    }
}

void judge_interruption(struct host *host)
{
    for (unsigned i = 0; i < PROGRAMS; i++)
        host->programs[i].cut_short = true;
}

void judge_failure(struct host *host)
{
    judge_interruption(host);
    host->failures++;
    judge_lost_locks(host);
    for (unsigned i = 0; i < host->world->inode_count; i++)
        endanger(host, &host->world->inodes[i]);
}

/* ---- The end */

static void audit(struct host *host, struct inode *inode)
{
    for_each_cell (cell, inode, host->index) {
        struct cell expected = *cell;
        check_value(host, inode, cell, &expected, cell_read(host->node, inode, cell));
    }
    REQUIRE(host, !inode->has_lost[host->index] || daemon_names_loss(host, inode->ref.ino),
            "the loss in %s is not named", inode->name);
}

void judge_outcome(struct world *world)
{
    for (struct host *host = world->hosts; host < world->hosts + world->host_count; host++) {
        for (unsigned i = 0; i < world->inode_count; i++)
            audit(host, &world->inodes[i]);
        REQUIRE(host, host->failures >= host->failures_needed,
                "a store went missing, though the mount did not fail");
    }
}
