/* What the benchmark can run. A workload is a list of phases, and a phase is a shell script that
 * the nodes run at once. Besides $NODE (from 1), $NODES and $DIR, a script sees:
 *
 *   $TARBALL    the tree, as a plain tarball
 *   $WORK       a path in the volume's root; names that start with "$WORK-" are the workload's
 *   $OWN        "$WORK-$NODE"
 *   $NEIGHBOUR  the next node's $OWN, and the first node's for the last
 *
 * Unless the phase before kept the volume mounted, a phase starts cold: on a fresh mount, with the
 * target's cache emptied. A workload leaves the volume as it found it. */
#pragma once

#include "base/util.h"

struct phase {
    const char *name, *script;
    unsigned only_node; /* 0 for all; past the last node, the count starts again */
    bool untimed;       /* it prepares or verifies */
    bool stays_mounted; /* so what it leaves unwritten counts against the next phase */
};

struct workload {
    const char *name, *summary;
    unsigned rounds;
    const struct phase *phases; /* ends with a null name */
};

extern const struct workload workloads[]; /* likewise */
