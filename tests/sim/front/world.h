/* One run of the daemon's real FUSE front, on each node of a simulated cluster.
 *
 *   world.c       draws the cluster and its faults from the seed, and runs it
 *   daemon.c      a node's daemon: it mounts, parks, fails, dies and has successors
 *   connection.c  the kernel's end of the FUSE connection, which caches nothing
 *   programs.c    the calls that programs make
 *   judge.c       what the programs must be told, and what they must be spared
 *   workers.c     base/workers.h without threads
 *   binds.c       daemon/kcache/binds.h without /proc
 */
#pragma once

#include <inttypes.h>
#include <linux/fuse.h>

#include "base/loop.h"
#include "tests/support/sim_cluster.h"

enum {
    MOST_HOSTS = 3,
    PROGRAMS = 4,        /* on each host */
    CELLS = 4,           /* that each program has in each inode */
    INODES_PER_HOST = 3, /* that its programs mostly use. The first is a directory */
    MOST_INODES = MOST_HOSTS * INODES_PER_HOST,
};

/* A number that one program alone stores, and that only grows. In a file it has a block to itself,
 * and in a directory each value is a name. */
struct cell {
    uint64_t sent, acknowledged;
    uint64_t promised; /* a program has been given to understand that this is safe */

    /* Of the acknowledged value. */
    uint64_t acknowledged_at;
    unsigned mount, failures; /* the host's counts then */
    uint64_t descriptor;      /* when that was opened */
    bool missed;              /* somebody has read an older value since */
    bool told, volume_told;   /* an fsync of the inode has failed since, or a syncfs */
};

struct inode {
    struct fs_ref ref;
    char name[8];
    bool is_directory;
    struct cell cells[MOST_HOSTS * PROGRAMS * CELLS];
    struct program *lock_holder;
    uint64_t endangered_at[MOST_HOSTS]; /* by a failure that no fsync has got past; or 0 */
    bool has_lost[MOST_HOSTS];
};

static inline struct cell *cells_of(struct inode *inode, unsigned host, unsigned program)
{
    return &inode->cells[((size_t)host * PROGRAMS + program) * CELLS];
}

enum action {
    LOOK_UP,
    OPEN,
    STORE,
    LOAD,
    SYNC,
    SYNC_VOLUME,
    LOCK,
    UNLOCK,
    RELEASE,
};

/* A process with one descriptor. Times are of the world's `events`. */
struct program {
    struct host *host;
    unsigned index;
    struct timer timer;

    /* The call that is under way, if `unique` is not 0. */
    uint64_t unique, sent_at;
    bool cut_short; /* by a failure or a death */
    enum action call;
    struct cell *cell, expected; /* of a load or a store, and how it was when that was sent */
    unsigned cell_host;

    /* The descriptor, if `opened_at` is not 0. */
    struct inode *inode;
    uint64_t node_id, handle, opened_at;
    unsigned opened_in; /* the host's count of mounts */
    int flags;
    bool locks;         /* from asking for the lock until it is refused or given up */
    uint64_t robbed_at; /* another program has been granted its lock; or 0 */
    bool endangered;    /* it may have lost something */
};

enum daemon_state {
    DAEMON_AWAY,
    DAEMON_JOINING,
    DAEMON_SERVING,
    DAEMON_DRAINING, /* for a restart */
    DAEMON_PARKING,  /* likewise */
    DAEMON_ENDED,    /* its mount has, in this very step */
};

struct host {
    struct world *world;
    unsigned index;
    struct sim_node *node;
    struct program programs[PROGRAMS];

    /* connection.c */
    int kernel_fd, daemon_fd;
    uint64_t last_unique;

    /* daemon.c */
    struct process *process;
    enum daemon_state state;
    bool bound, restarts;
    struct timer wake, join;
    uint64_t frozen_until;
    bool has_lost_path;
    unsigned mounts, failures;

    /* judge.c */
    unsigned failures_needed; /* to explain the values that have been missed */
    uint64_t endangered_at;   /* as in struct inode, for a syncfs */

    /* world.c */
    struct timer revival, reconnection;
};

struct world {
    struct sim_cluster *cluster;
    struct sim_clock clock;
    struct random random;
    uint64_t events;
    uint64_t longest_pause; /* between a program's calls */
    bool dirsync;           /* the mount option */
    bool working;
    unsigned host_count, inode_count;
    struct host hosts[MOST_HOSTS];
    struct inode inodes[MOST_INODES];
};

static inline uint64_t draw(struct world *world, uint64_t limit)
{
    return random_below(&world->random, limit);
}

/* ---- world.c */

/* Prints a line if SHOAL_TRACE is set. */
void trace(const struct host *host, const char *format, ...) __attribute__((format(printf, 2, 3)));
_Noreturn void violation(const struct host *host, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

#define REQUIRE(host, condition, ...) ((condition) ? (void)0 : violation(host, __VA_ARGS__))

/* ---- daemon.c */

void daemon_start(struct host *host);

/* Call after each step of the host's mount. */
void daemon_review(struct host *host);

/* Has the daemon look for requests. */
void daemon_wake(struct host *host);

void daemon_restart(struct host *host);
void daemon_freeze(struct host *host, uint64_t duration);

/* The daemon dies in the middle of a step, at that many readings of its clock from now. */
void daemon_doom(struct host *host, unsigned readings);

bool daemon_is_calm(const struct host *host);
bool daemon_names_loss(const struct host *host, uint64_t ino);
void daemon_stop(struct host *host);

/* ---- connection.c */

/* Also sends INIT. */
void connection_open(struct host *host);
void connection_close(struct host *host);

/* Returns the request's number. */
uint64_t connection_send(struct host *host, uint32_t opcode, uint64_t node_id,
                         const void *arguments, size_t size, const void *data, size_t length);

/* Passes the replies that have come to their programs. */
void connection_receive(struct host *host);

/* ---- programs.c */

void programs_start(struct host *host);
void program_answered(struct program *program, int err, const void *reply, size_t size);
bool programs_have_ended(const struct host *host);

/* Reads a cell past the front. */
uint64_t cell_read(struct sim_node *node, const struct inode *inode, const struct cell *cell);

/* ---- judge.c */

/* `value` is what a load has found. */
void judge_call(struct program *program, int err, uint64_t value);

/* The host's mount has ended without parking; or its file locks have not come back. */
void judge_failure(struct host *host);
void judge_lost_locks(struct host *host);

/* Its calls are cut short, as they also are by the death of a daemon that has parked. */
void judge_interruption(struct host *host);

/* Once all is calm. */
void judge_outcome(struct world *world);
