/* What this node waits for and has waited for, to explain a stall. Looking changes nothing and
 * needs neither a lock nor a lease. */
#pragma once

#include "dlm/filelock.h"

enum {
    WAIT_HOLDERS = 8,   /* the most that are named */
    CONTENDED_MAX = 512 /* sub-locks that are remembered: those contended last */
};

struct wait {
    const struct filelock *file; /* an application's lock; if NULL, `name` and `sublock` apply */
    uint64_t name;
    unsigned sublock; /* the first needed sub-lock that is in the way */
    enum lock_mode mode;
    uint64_t waited;

    /* With no holder, the request waits for its turn, or for the cluster to agree. */
    unsigned holder_count;
    struct wait_holder {
        uint32_t node_id, pid; /* the process, for an application's lock */
        enum lock_mode mode;
        uint64_t held; /* since its latest grant on that lock */
    } holders[WAIT_HOLDERS];
};

/* Visits the first `most` waits for cluster locks, oldest first, and then as many for
 * applications' locks. Returns how many there are in all. */
size_t dlm_waits(const struct dlm *dlm, size_t most,
                 void (*visit)(const struct wait *wait, void *context), void *context);

/* Whether another member, even a dead one, holds the sub-lock exclusively, and on which node. */
bool dlm_find_other_writer(const struct dlm *dlm, uint64_t name, unsigned sublock,
                           uint32_t *node_id);

/* A sub-lock that this node could not have at once because of another node. */
struct contended {
    uint64_t name;
    unsigned sublock;
    uint64_t waits, waited; /* all zero in an unused entry */
    uint64_t last;          /* when the latest wait ended */
};

const struct contended *dlm_contended(const struct dlm *dlm); /* CONTENDED_MAX of them */
