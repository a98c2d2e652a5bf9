/* For programs that cannot include sim_call.h, because they use the daemon's struct call. */
#pragma once

#include "tests/support/sim_cluster.h"

/* Mounts the node, leaves a file of a few scattered blocks in the root, and unmounts. */
void sim_add_scattered_file(struct sim_node *node);
