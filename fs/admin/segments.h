/* Making long free runs out of short ones, as a log-structured filesystem cleans its segments.
 *
 * The volume is divided into *segments* of about 10 MiB. Those with the most free blocks are
 * chosen, as many as the holes elsewhere can take the data of, and that data is then moved to the
 * holes. All that is kept here is a hint. */
#pragma once

#include "alloc/alloc.h"

struct segments {
    struct segment *all;
    uint64_t count;
    uint64_t next_chunk;                    /* to be surveyed */
    uint64_t free_blocks, scattered_blocks; /* the second are those in runs of under 1 MiB */
    uint64_t next_hole;                     /* where to look for one */
};

void segments_destroy(struct segments *segments);

/* Reads the global bitmap, in steps. */
int segments_survey(struct txn *txn, struct segments *segments);

/* Goes by the last survey, and chooses no segment twice. Returns false if it finds none. */
bool segments_choose(struct segments *segments);
bool segments_are_chosen(const struct segments *segments, struct run run); /* any part of it */

/* Moves the next hole outside the chosen segments into the window, or that much of it. The hole is
 * empty if the step has found none yet. -ENOSPC means that there are no more. */
int segments_take_hole(struct txn *txn, struct segments *segments, uint64_t most, struct run *hole);
