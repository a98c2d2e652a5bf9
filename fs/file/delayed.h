/* What the dirty pages will add to a quota. Both functions serve struct quota_ops. */
#pragma once

#include "fs/state.h"

uint64_t delayed_blocks(struct fs *fs, uint64_t id, uint64_t enough);
int delayed_blocks_await(struct txn *txn);
