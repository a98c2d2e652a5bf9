/* Consistent clones of a tree that the nodes keep changing, among the faults.
 *
 * The tree and its clones lie in a directory that the model leaves out, and judge themselves. One
 * chain of synced changes passes from node to node: it writes stamps (stamps.h) to the tree's
 * files, and moves a token between its directories. At the end, each clone must be absent or whole,
 * must be there if it was reported done, and must show an instant between its start and its end.
 */
#pragma once

#include "tests/sim/world.h"

#define CLONES_DIRECTORY "clones"

/* Before any host is mounted. */
void clones_begin(struct world *world);
bool clones_are_enabled(void);
void clones_after_step(struct world *world);
bool clones_are_idle(const struct host *host);

/* When all hosts are up and idle. Returns the number of inodes that the directory has. */
uint64_t clones_audit(struct world *world);
