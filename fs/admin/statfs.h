/* Keeping other nodes' df close to the truth.
 *
 * A slot's usage reaches them with its heartbeat, and a small volume can fill between two beats. So
 * a large change is published at the checkpoint that follows it. A node that runs out of space
 * makes every other one checkpoint, by taking its window.
 */
#pragma once

#include "fs/state.h"

/* Returns a beat for heartbeat_has_written, which is 0 if the change was too small to matter, or
 * no other node is there to read it. */
uint64_t usage_publish(struct fs *fs);

/* Keeps root's reserve although nodes know each other's usage only from the slot table. Whenever
 * this node's usage, with `wanted`, has changed by a large share of the volume, this publishes it
 * and waits for a read of the table. */
int usage_exchange(struct txn *txn, uint64_t wanted);
