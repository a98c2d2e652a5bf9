/* One run of the simulator: a cluster, its users, its faults and the model that judges it.
 *
 *   world.c     draws the cluster from the seed, runs it, and checks how it ends
 *   host.c      a node's front end and administrator: mounts, unmounts and mounts again
 *   parking.c   what a front end keeps when its mount parks or fails, and what it may have lost
 *   faults.c    what goes wrong, and when
 *   client.c    a process that makes calls
 *   workload.c  which calls
 *   walks.c     long walks, and the bound on the work that restarts repeat
 *   batches.c   batches, which stand for many calls
 *   judge.c     compares each step of a call with the model, and applies it
 *   losses.c    what the model allows and demands once the disk has refused file data
 */
#pragma once

#include "fs/bulk/bulk.h"
#include "fs/durable.h"
#include "tests/sim/model.h"
#include "tests/sim/report.h"
#include "tests/support/sim_call.h"

enum fault {
    FAULT_KILL,
    FAULT_NO_MEMORY, /* a crash in mid-step, at an allocation */
    FAULT_NODE_DIES, /* with its corosync */
    FAULT_POWER_CUT,
    FAULT_FREEZE,
    FAULT_FREEZE_NODE, /* with its corosync */
    FAULT_COROSYNC_DIES,
    FAULT_COROSYNC_FREEZES,
    FAULT_ISOLATE,
    FAULT_SPLIT,
    FAULT_PATH_STALLS,
    FAULT_DISK_STALLS,
    FAULT_PATH_LOST,
    FAULT_WRITE_ERROR,
    FAULT_DATA_ERRORS,
    FAULT_DISK_FULL, /* for file data; to metadata a full disk is a stalled one */
    FAULT_UNMOUNT,
    FAULT_RESTART, /* in place */
    FAULT_COROSYNC_DIES_EVERYWHERE,
    FAULT_EVICT,
    FAULTS,
};

enum activity {
    WHILE_WORKING,
    WHILE_RECOVERING,
    WHILE_MOUNTING,
    WHILE_UNMOUNTING,
    ACTIVITIES,
};

struct tally {
    uint64_t runs, calls, steps, seconds;
    uint64_t crashes[ACTIVITIES]; /* a power cut is one */
    uint64_t power_cuts, other_faults, evictions;
    uint64_t parkings, resumptions;
    uint64_t digest; /* of the time of every step and the result of every call */
};

enum {
    MOST_CLIENTS = 4, /* on a node */
    MOST_NAMES = 400, /* enough for an index */
};

/* A call, in the model's terms and in the filesystem's. */
struct request {
    struct call call;
    struct object *object; /* that `call.ref` names */
    struct object *source; /* of a share */
    struct place {
        struct object *directory;
        unsigned name;
    } place, new_place; /* for an attribute, `place.name` says which */
    uint64_t pattern;
    bool opens;
    bool walks;   /* it is about the ballast */
    bool batches; /* it stands for a step of the client's batch */

    /* The judge's notes between steps. */
    size_t written;
    bool applied, disturbed;
    uint64_t version, sequence;
};

struct client_batch {
    struct bulk_batch run;
    struct bulk_caller caller;
    struct bulk_cursors cursors;
    char *buffer;
    struct object *directory, *file;

    /* Of the last step. */
    bool stepped;
    int result;
    uint64_t reported[BULK_BYTES_CHANGED + 1];
};

struct client {
    struct host *host;
    struct op op;
    struct timer timer;
    struct request request;
    struct client_batch batch;
    struct version synced; /* what its fsync covers */
    struct object *directory, *open_file;
    uint64_t error_cursor;
    bool owed_error; /* its next fsync of the open file must fail */
    unsigned burst;  /* calls until it rests */

    /* Its last change of the open file's data that was acknowledged. */
    struct version acknowledged;
    struct fs_mark acknowledged_mark;
    struct object *acknowledged_file;

    uint64_t successes;
    uint8_t *buffer;
    size_t buffer_capacity;
};

enum host_state {
    HOST_DOWN,
    HOST_MOUNTING,
    HOST_UP,
    HOST_DRAINING, /* its clients finish, and then it unmounts */
    HOST_UNMOUNTING,
    HOST_PARKING, /* or about to fail */
    HOST_STOPPED, /* its mount has ended, and its process has yet to */
};

struct host {
    struct world *world;
    struct sim_node *node;
    enum host_state state;
    struct life *life;
    bool read_only;
    struct timer timer; /* the administrator's next move */
    struct list invalidations;
    struct client clients[MOST_CLIENTS];

    /* parking.c */
    bool restarts;       /* it is draining in order to park */
    bool has_successor;  /* its front end goes on from one mount to the next */
    bool has_lost_locks; /* since it last served */
    struct fs_mark acknowledged_mark;
    uint64_t acknowledged_sequence; /* of the commit with the last change that the mark covers */

    /* faults.c */
    struct timer thaw, restart_corosync, reconnect;
    uint64_t refuses_data_until;
    int data_error;
    bool has_refused_data; /* or may have */
    bool corosync_dead;
    bool dead;                 /* it ran out of memory earlier in this step */
    bool wronged;              /* its disk path has been made to fail */
    unsigned allocations_left; /* if not 0, until one fails */
};

/* How this run differs from others. */
struct temper {
    unsigned clients, burst;
    uint64_t rest;          /* between bursts */
    unsigned roaming;       /* odds against leaving one's own directories */
    uint64_t file_bytes;    /* about the largest */
    bool sparse_images;     /* files are written a block at a time, anywhere */
    unsigned name_bytes;    /* the longest */
    uint64_t cache_bytes;   /* for metadata; 0 for as much as the mount takes */
    size_t cached_locks;    /* likewise */
    bool tight;             /* the volume is nearly full */
    bool long_walks;        /* and the ballast has very many extents and attributes */
    bool always_prefetches; /* however short a walk is */
    bool read_only_mounts;
    bool old_mounts; /* some speak only the first lock protocol */
    bool gentle;     /* no fault may stop a mount that it leaves alone */
    uint64_t grace;
    bool only_blips; /* gentle, and no fault may cost a file lock either */
    unsigned call_weights[32], fault_weights[FAULTS];
};

struct world {
    struct sim_cluster *cluster;
    struct sim_clock clock;
    struct random random;
    struct temper temper;
    struct model model;
    struct tally *tally;
    struct fs_ref ballast;
    char names[MOST_NAMES][MAX_NAME_BYTES + 1];

    struct host hosts[SIM_MAX_NODES];
    unsigned host_count;
    bool calm;    /* the faults are over */
    bool working; /* clients make calls */
    bool wanted;  /* nodes are to be mounted */
    struct fs_events events;

    /* faults.c */
    struct ambush {
        struct timer timer;
        bool set;
        bool follows; /* on the heels of the last fault */
        enum fault fault;
        enum activity activity;
        unsigned odds; /* against striking at a step */
    } ambush;
    unsigned crashes_left;
};

#define BALLAST                                                                                    \
    "ballast" /* a file in the root that takes up room, and that the model leaves out              \
               */

static inline uint64_t draw(struct world *world, uint64_t limit)
{
    return random_below(&world->random, limit);
}

static inline bool one_in(struct world *world, uint64_t odds)
{
    return random_one_in(&world->random, odds);
}

/* ---- world.c */

/* Adds to the tally, or stops the process with the reason. */
void simulate(uint64_t seed, struct tally *tally);

/* Below `limit`, and as often in each of the `octaves` below it as in any other. */
uint64_t draw_scaled(struct world *world, uint64_t limit, unsigned octaves);
unsigned draw_weighted(struct world *world, const unsigned *weights, size_t count);
void digest(struct world *world, uint64_t value);

/* The host whose step is running, or has just run; else NULL. */
struct host *running_host(const struct world *world);

/* Runs the simulation until the client's call is over. */
void await_client(struct client *client);

/* ---- host.c */

void hosts_init(struct world *world);

/* Has the administrator mount, unmount or clear away, as the state calls for. */
void host_attend(struct host *host, uint64_t delay);
void host_unmount(struct host *host);
void host_restart(struct host *host);

/* Ends its process. Not within one of its steps. */
void host_kill(struct host *host);

/* Whether its disk commands may fail. */
bool host_is_impaired(const struct host *host);

/* ---- parking.c */

void parking_draw_temper(struct world *world);

/* A call of the client has succeeded. */
void parking_note_call(struct client *client);

/* The mount is about to be destroyed. Whatever its front end takes for durable has to be. */
void parking_judge_losses(struct host *host);

/* The mount has reported `mounted` or `parked`, and had not been mounted before. */
void parking_judge_successor(struct host *host);

/* ---- faults.c */

void faults_begin(struct world *world);
void faults_after_step(struct world *world);
void faults_end(struct world *world);

/* ---- client.c */

void client_init(struct client *client, struct host *host);
void client_destroy(struct client *client);

/* Cuts its rest short. */
void client_rouse(struct client *client);
void client_submit(struct client *client);
void client_close(struct client *client);

/* ---- workload.c */

void workload_init(struct world *world);

/* Sets the client's request. */
void workload_choose(struct client *client);

/* Reads all that the model has, through one client. Returns the number of inodes. */
uint64_t workload_audit(struct client *client);

/* ---- losses.c */

/* Tells the model of the losses that the mount has recorded since the last call. */
void losses_note(struct host *host);

/* The client has opened a file. */
void losses_open(struct client *client);

/* Returns true if the step's result rightly reports a loss. */
bool losses_judge(struct client *client, int result);

/* ---- walks.c */

/* Gives the ballast what the walks go through, from `offset` on. */
void walks_prepare(struct sim_node *node, struct fs_ref ballast, uint64_t offset);

/* Sets the client's request to a search of the ballast that finds nothing. */
void walks_choose(struct client *client);
int walks_judge_step(struct client *client, struct txn *txn);

/* After each step of the simulation. */
void walks_check(const struct world *world);

/* ---- batches.c */

/* Sets the client's request to a batch in its directory. */
void batches_choose(struct client *client);
int batches_judge_step(struct client *client, struct txn *txn);

/* ---- judge.c */

/* Runs a step of the client's call, and returns what that does. */
int judge_step(struct client *client, struct txn *txn);

/* What a pattern stands for. Each returns the length. */
size_t xattr_value(uint64_t pattern, uint8_t *value);
size_t symlink_target(uint64_t pattern, char *target);

enum {
    LONGEST_XATTR = 9000
};
