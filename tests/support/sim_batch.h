/* Batches on a simulated mount. */
#pragma once

#include "fs/bulk/bulk.h"
#include "tests/support/bulk_entries.h"
#include "tests/support/sim_call.h"

extern const struct bulk_caller sim_superuser;

/* The files that are open are those of sim_open. */
struct bulk_batch sim_batch(struct sim_node *node, const struct bulk_caller *caller,
                            struct fs_ref directory, void *buffer, size_t bytes);

/* For sim_transact, with the batch as context. */
int batch_changes(struct txn *txn, void *batch);
int batch_walks(struct txn *txn, void *batch);

/* Runs one batch of a walk, and calls `visit` for each entry, having checked its form. */
typedef void entry_visitor(const struct bulk_entry *entry, void *context);
int sim_walk_on(struct bulk_batch *batch, entry_visitor *visit, void *context);
