/* Clones on a simulated mount. */
#pragma once

#include "fs/clone/clone.h"
#include "tests/support/sim_call.h"

struct sim_clone {
    struct clone_request request;          /* without a caller, it is root's */
    void (*done)(struct sim_clone *clone); /* optional */
    bool stalls;                           /* at the next regular file, until fs_clone_resume */

    bool finished;
    int err;
    struct clone *running;
    struct clone_result result;
};

void sim_clone_start(struct sim_node *node, struct sim_clone *clone);

/* Runs the simulation until the clone has ended, and returns its result. */
int sim_clone_await(struct sim_node *node, struct sim_clone *clone);

/* An open file of that user's, for a file's clone to go into. */
struct fs_ref sim_create_unnamed(struct sim_node *node, uid_t owner);
