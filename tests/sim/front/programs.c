/* Each program opens an inode, stores and loads cells, syncs and locks, and closes it again. */
#include <fcntl.h>
#include <string.h>

#include "tests/sim/front/world.h"
#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

struct name {
    char text[32];
};

static uint64_t cell_offset(const struct inode *inode, const struct cell *cell)
{
    return (uint64_t)(cell - inode->cells) * BLOCK_BYTES;
}

static struct name cell_name(const struct inode *inode, const struct cell *cell, uint64_t value)
{
    struct name name;

    snprintf(name.text, sizeof(name.text), "%" PRIu64 ".%" PRIu64,
             cell_offset(inode, cell) / BLOCK_BYTES, value);
    return name;
}

uint64_t cell_read(struct sim_node *node, const struct inode *inode, const struct cell *cell)
{
    uint64_t value = cell->acknowledged;
    struct fs_ref found;

    if (inode->is_directory)
        return sim_lookup(node, inode->ref, cell_name(inode, cell, value).text, &found) ? 0 : value;
    value = 0;
    sim_read(node, inode->ref, cell_offset(inode, cell), &value, sizeof(value));
    return value;
}

/* ---- Calls */

static void send_with(struct program *program, uint32_t opcode, const void *arguments, size_t size,
                      const void *data, size_t length)
{
    program->unique =
        connection_send(program->host, opcode, program->node_id, arguments, size, data, length);
}

#define SEND(program, opcode, ...)                                                                 \
    send_with(program, opcode, &(__VA_ARGS__), sizeof(__VA_ARGS__), NULL, 0)

static void look_up(struct program *program)
{
    struct world *world = program->host->world;
    uint64_t own = (uint64_t)program->host->index * INODES_PER_HOST + draw(world, INODES_PER_HOST);

    program->inode = &world->inodes[draw(world, 8) ? own : draw(world, world->inode_count)];
    program->node_id = FUSE_ROOT_ID;
    send_with(program, FUSE_LOOKUP, NULL, 0, program->inode->name,
              strlen(program->inode->name) + 1);
}

static void open_inode(struct program *program)
{
    static const int flags[] = {O_RDONLY, O_RDWR, O_RDWR, O_RDWR | O_DIRECT, O_RDWR | O_DSYNC};
    bool is_directory = program->inode->is_directory;

    program->flags = flags[is_directory ? 0 : draw(program->host->world, ARRAY_SIZE(flags))];
    SEND(program, is_directory ? FUSE_OPENDIR : FUSE_OPEN,
         (struct fuse_open_in){.flags = program->flags});
}

static void store(struct program *program)
{
    struct host *host = program->host;
    struct inode *inode = program->inode;
    struct cell *cell = cells_of(inode, host->index, program->index) + draw(host->world, CELLS);
    uint64_t block[BLOCK_BYTES / sizeof(uint64_t)] = {++cell->sent};
    struct name name = cell_name(inode, cell, cell->sent);
    struct fuse_mknod_in node = {.mode = S_IFREG | 0600};
    struct fuse_write_in write = {
        .fh = program->handle,
        .offset = cell_offset(inode, cell),
        .size = program->flags & O_DIRECT ? sizeof(block) : sizeof(*block),
        .write_flags = FUSE_WRITE_LOCKOWNER,
        .flags = program->flags,
    };

    program->cell = cell;
    if (inode->is_directory)
        send_with(program, FUSE_MKNOD, &node, sizeof(node), name.text, strlen(name.text) + 1);
    else
        send_with(program, FUSE_WRITE, &write, sizeof(write), block, write.size);
}

static void load(struct program *program)
{
    struct world *world = program->host->world;
    struct inode *inode = program->inode;

    program->cell_host = (unsigned)(inode - world->inodes) / INODES_PER_HOST;
    if (!draw(world, 4))
        program->cell_host = draw(world, world->host_count);
    program->cell = cells_of(inode, program->cell_host, draw(world, PROGRAMS));
    program->cell += draw(world, CELLS);
    program->expected = *program->cell;

    struct name name = cell_name(inode, program->cell, program->expected.acknowledged);
    if (inode->is_directory)
        send_with(program, FUSE_LOOKUP, NULL, 0, name.text, strlen(name.text) + 1);
    else
        SEND(program, FUSE_READ,
             (struct fuse_read_in){.fh = program->handle,
                                   .offset = cell_offset(inode, program->cell),
                                   .size = BLOCK_BYTES,
                                   .read_flags = FUSE_READ_LOCKOWNER,
                                   .flags = program->flags});
}

static void sync_inode(struct program *program)
{
    SEND(program, program->inode->is_directory ? FUSE_FSYNCDIR : FUSE_FSYNC,
         (struct fuse_fsync_in){.fh = program->handle,
                                .fsync_flags = draw(program->host->world, 2)});
}

static void sync_volume(struct program *program)
{
    struct fuse_syncfs_in arguments = {0};

    program->unique = connection_send(program->host, FUSE_SYNCFS, FUSE_ROOT_ID, &arguments,
                                      sizeof(arguments), NULL, 0);
}

static void let_go_of_lock(struct program *program)
{
    if (program->inode->lock_holder == program)
        program->inode->lock_holder = NULL;
    program->robbed_at = 0;
}

static void send_flock(struct program *program, uint32_t opcode, uint32_t type)
{
    SEND(program, opcode,
         (struct fuse_lk_in){.fh = program->handle, .lk.type = type, .lk_flags = FUSE_LK_FLOCK});
}

static void lock(struct program *program)
{
    program->locks = true;
    send_flock(program, draw(program->host->world, 4) ? FUSE_SETLK : FUSE_SETLKW, F_WRLCK);
}

static void unlock(struct program *program)
{
    let_go_of_lock(program);
    send_flock(program, FUSE_SETLK, F_UNLCK);
}

static void release(struct program *program)
{
    let_go_of_lock(program);
    SEND(program, program->inode->is_directory ? FUSE_RELEASEDIR : FUSE_RELEASE,
         (struct fuse_release_in){.fh = program->handle,
                                  .release_flags = FUSE_RELEASE_FLOCK_UNLOCK});
}

static const struct {
    const char *name;
    void (*send)(struct program *program);
} calls[] = {
    [LOOK_UP] = {"lookup", look_up},  [OPEN] = {"open", open_inode},
    [STORE] = {"store", store},       [LOAD] = {"load", load},
    [SYNC] = {"fsync", sync_inode},   [SYNC_VOLUME] = {"syncfs", sync_volume},
    [LOCK] = {"lock", lock},          [UNLOCK] = {"unlock", unlock},
    [RELEASE] = {"release", release},
};

/* ---- Taking turns */

static enum action choose_call(struct program *program)
{
    struct world *world = program->host->world;
    bool is_file = program->inode && !program->inode->is_directory;
    uint64_t percentile = draw(world, 100);

    if (!program->opened_at)
        return program->inode ? OPEN : LOOK_UP;
    if (!world->working || percentile < 4)
        return RELEASE;
    if (percentile < 5)
        return SYNC_VOLUME;
    if (percentile < 10)
        return SYNC;
    if (percentile < 18 && is_file)
        return program->locks ? UNLOCK : LOCK;
    return percentile < 55 && !(is_file && program->flags == O_RDONLY) ? STORE : LOAD;
}

static void make_call(struct timer *timer)
{
    struct program *program = container_of(timer, struct program, timer);
    struct host *host = program->host;

    if (!host->world->working && !program->inode)
        return;
    program->call = choose_call(program);
    program->sent_at = ++host->world->events;
    program->cut_short = false;
    calls[program->call].send(program);
    trace(host, "program %u: %s in %s", program->index, calls[program->call].name,
          program->inode->name);
    daemon_wake(host);
}

static void pause_program(struct program *program)
{
    struct world *world = program->host->world;

    timer_start(&world->clock.clock, &program->timer,
                draw(world, draw(world, 2) ? world->longest_pause : MILLISECOND));
}

static uint64_t loaded_value(const struct program *program, const void *reply, size_t size)
{
    uint64_t value = 0;

    if (program->inode->is_directory)
        return size && ((const struct fuse_entry_out *)reply)->nodeid
                   ? program->expected.acknowledged
                   : 0;
    memcpy(&value, reply, MIN(size, sizeof(value)));
    return value;
}

/* This keeps the daemon's notifications too few to fill the socket. */
static void forget(struct host *host, uint64_t node_id)
{
    struct fuse_forget_in arguments = {.nlookup = 1};

    if (node_id)
        connection_send(host, FUSE_FORGET, node_id, &arguments, sizeof(arguments), NULL, 0);
}

void program_answered(struct program *program, int err, const void *reply, size_t size)
{
    struct host *host = program->host;
    enum action call = program->call;
    uint64_t value = call == LOAD ? loaded_value(program, reply, size) : 0;

    if (call == LOAD && program->inode->is_directory && err == -ENOENT)
        err = 0;
    trace(host, "program %u: %s in %s gives %s", program->index, calls[call].name,
          program->inode->name, strerror(-err));
    judge_call(program, err, value);
    program->unique = 0;
    if ((call == STORE || call == LOAD) && program->inode->is_directory && !err && size)
        forget(host, ((const struct fuse_entry_out *)reply)->nodeid);
    if (call == LOOK_UP && !err)
        program->node_id = ((const struct fuse_entry_out *)reply)->nodeid;
    if (call == OPEN && !err) {
        program->handle = ((const struct fuse_open_out *)reply)->fh;
        program->opened_at = ++host->world->events;
        program->opened_in = host->mounts;
    }
    if (call == UNLOCK || (call == LOCK && err))
        program->locks = false;
    if (call == RELEASE || (err && !program->opened_at))
        *program = (struct program){.host = host, .index = program->index, .timer.fire = make_call};
    pause_program(program);
}

void programs_start(struct host *host)
{
    for (unsigned i = 0; i < PROGRAMS; i++) {
        host->programs[i] = (struct program){.host = host, .index = i, .timer.fire = make_call};
        pause_program(&host->programs[i]);
    }
}

bool programs_have_ended(const struct host *host)
{
    for (unsigned i = 0; i < PROGRAMS; i++)
        if (host->programs[i].inode || timer_armed(&host->programs[i].timer))
            return false;
    return true;
}
