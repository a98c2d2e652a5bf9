/* What the tests of parking, eviction and leaving share: one cluster at a time, the work of its
 * programs, and the steps of a front end that outlives its mount. */
#pragma once

#include "tests/support/sim_call.h"
#include "tests/support/unit.h"

#define GRACE (30 * SECOND)
#define DETECTION (6600 * MILLISECOND)
#define LONG (300 * SECOND)

extern const char text[sizeof("not synced")];
extern struct sim_cluster *cluster;
extern struct sim_node *nodes;
extern struct fs_ref file, nameless;

uint64_t now(void);
void begin_cluster_with(struct sim_cluster_options options);
void begin_cluster(unsigned count);

/* ---- What programs do */

struct attempt {
    struct filelock_request request;
    bool answered;
    int answer;
};

void begin_lock(struct sim_node *node, uint64_t ino, bool wait, struct attempt *attempt);
int end_lock(struct attempt *attempt);
int set_lock(struct sim_node *node, uint64_t ino, bool wait);

/* Gives the node a file lock, an open file with no name, and a write that is only in its cache. */
void work(struct sim_node *node);
void check_write(struct sim_node *node);
void check_nothing_lost(struct sim_node *node, struct sim_node *other);

/* ---- What a front end does */

void await_end(struct sim_node *node);
void await_parked(struct sim_node *node);
int await_mount(struct sim_node *node);
void begin_mount(struct sim_node *node);
int come_back(struct sim_node *node);

/* ---- What an administrator does */

void park_all(void);
void repair(void);
