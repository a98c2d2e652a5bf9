/* Maintenance on a simulated cluster: beside other work, and cut short by a crash. */
#pragma once

#include "fs/maintenance.h"
#include "tests/support/sim_tree.h"

/* Any one request of fs/maintenance.h, and how it has ended. */
struct sim_request {
    union {
        struct fs_request request;
        struct fs_tuning tuning;
        struct fs_trimming trimming;
        struct fs_scrubbing scrubbing;
        struct fs_defragmenting defragmenting;
    };
    bool finished;
    int result;
    struct fs_damage last_damage;
};

typedef void sim_starter(struct sim_node *node, struct sim_request *request);
sim_starter sim_start_tune, sim_start_trim, sim_start_scrub, sim_start_defrag;

/* Runs the simulation until the request has ended, and returns its result. */
int sim_await(struct sim_node *node, struct sim_request *request);
int sim_tune(struct sim_node *node, struct fs_tuning tuning);

/* Makes the cluster, and mounts the first so many nodes. */
struct sim_cluster *sim_cluster_mounted(const struct sim_cluster_options *options, unsigned count);

/* A directory to which a node keeps adding files. */
struct sim_diary {
    struct fs_ref dir;
    unsigned begun, synced;
};

struct sim_diary sim_diary_begin(struct sim_node *node, const char *name);

/* Adds one and syncs it. False if the node has died meanwhile, or before. */
bool sim_diary_add(struct sim_node *node, struct sim_diary *diary);

/* Every file that was synced must be whole. */
void sim_diary_check(struct sim_node *node, const struct sim_diary *diary);

enum sim_mishap {
    SIM_NODE_DIES,
    SIM_POWER_FAILS,
    SIM_MISHAPS,
};

/* Node 1 keeps a diary while node 0 works on the request, and the mishap comes as node 0 has just
 * submitted its write, flush or discard of that number. Afterwards both are mounted, and the diary
 * has been checked. Returns false if the request ended first. */
bool sim_interrupt(struct sim_cluster *cluster, sim_starter *start, struct sim_request *request,
                   enum sim_mishap mishap, unsigned command);
