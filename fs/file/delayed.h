/* What the dirty pages will add to a quota. Both functions serve struct quota_ops. */
#pragma once

#include "fs/state.h"

int delayed_blocks(struct txn *txn, uint64_t id, uint64_t enough, uint64_t *blocks);
int delayed_blocks_await(struct txn *txn);
