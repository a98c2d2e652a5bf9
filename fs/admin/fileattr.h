#pragma once

#include "fs/state.h"

/* -EOPNOTSUPP if the volume lacks the feature, and -EAGAIN while a mount has yet to hear of it.
 * `table_read` starts at 0. */
int feature_await_agreement(struct txn *txn, uint64_t feature, uint64_t *table_read);
