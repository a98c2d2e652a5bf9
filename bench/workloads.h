/* What the benchmark can run. A workload is a list of phases, and a phase is a shell script that
 * the nodes run at once, with the functions of workloads.sh. Besides $NODE (from 1), $NODES, $DIR,
 * $DEVICE and $OPTIONS, a script sees:
 *
 *   $TARBALL    the tree, as a plain tarball, whose $TREE_FILES hold $TREE_BYTES
 *   $WORK       a path in the volume's root; names that start with "$WORK-" are the workload's
 *   $OWN        "$WORK-$NODE"
 *   $NEIGHBOUR  the next node's $OWN, and the first node's for the last
 *   $ROUND      from 1 to $ROUNDS
 *   $SCALE      the workload's size
 *   $SHOAL      empty on another filesystem
 *
 * It may print figures of its own, as reported.h says.
 *
 * Unless the phase before kept the volume mounted, a phase starts cold: on a fresh mount, with the
 * target's cache emptied. A volume that is not formatted for each run is left as it was found. */
#pragma once

#include "base/util.h"

struct phase {
    const char *name, *script;
    const char *options; /* for shoal's mount, if the phase starts cold; the user's prevail */
    const char *against; /* an earlier phase, with whose rate this one's is compared */
    unsigned only_node;  /* 0 for all; past the last node, the count starts again */
    bool untimed;        /* the phase only prepares or verifies */
    bool stays_mounted;  /* what the phase leaves unwritten counts against the next phase */
};

struct workload {
    const char *name, *summary;
    const char *tree; /* the default; NULL if the workload extracts none */
    unsigned rounds, scale;
    bool is_bulk; /* it times shoalctl's bulk commands, and not stock tools */
    uint64_t
        volume_bytes; /* nonzero if the workload fills the volume, which is then made this small */

    /* Each ends with a null name, or is NULL. */
    const struct phase *before, *each_round, *after;

    /* These come first, and overwrite $DEVICE while nothing is mounted. They are left out unless
     * the benchmark itself formats that device, and must stay within $SIZE bytes if that is not 0.
     */
    const struct phase *bare;
};

extern const struct workload workloads[]; /* ends with a null name */

extern const char workload_functions[]; /* workloads.sh */
