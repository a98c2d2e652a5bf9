/* An administrator who sets and removes limits while the cluster works and fails.
 *
 * The checker verifies the counts after the run. Before that, quotas_check sees that every count
 * has been finished, and that writers on all nodes still stop at each tree's limit. */
#pragma once

#include "tests/sim/world.h"

/* Decides what the run does with quotas, and returns the features that this needs. */
uint64_t quotas_choose(uint64_t seed);

void quotas_begin(struct world *world);
void quotas_after_step(struct world *world);
bool quotas_are_idle(const struct host *host);

/* Whether directories get projects, which the model leaves out. */
bool quotas_make_trees(void);

/* Whether a quota can explain that result of a call which needs space. */
bool quotas_explain(const struct call *call, int result);

/* After the audit, while no client works. */
void quotas_check(struct world *world);
