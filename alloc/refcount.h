/* Reference counts of shared blocks.
 *
 * A reference is an extent that is flagged as shared, or such an extent's entry in a free log. Each
 * chunk counts the references to its blocks beyond the first, in bit planes under the chunk's
 * sub-lock (see format.h). Only a rising count can need a new plane, so dropping a reference never
 * needs space, however the blocks are scattered. */
#pragma once

#include "alloc/alloc.h"

/* Shortens the run to the blocks of its first chunk that have as many references as its first. A
 * reference that a file has given up counts until the free log is drained, after a checkpoint. */
int refcount_get(struct txn *txn, struct run *run, uint64_t *references);

/* Each of these takes a run within one chunk. Raising a count past its limit is -EMLINK. */
int refcount_raise(struct txn *txn, struct run run);

/* For the free log. Blocks that lose their last reference go back to the global bitmap. */
int refcount_drop(struct txn *txn, struct run run);

/* Reads the planes of a chunk, and says how many are good. After -EUCLEAN, `last` is the damaged
 * record. */
int refcount_verify(struct txn *txn, uint64_t chunk, unsigned *good, struct record_id *last);
