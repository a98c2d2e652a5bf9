/* Administrators who freeze and thaw the volume while the faults strike, and who give copies of the
 * disk a snapshot mount. */
#pragma once

#include "tests/sim/world.h"

void backup_begin(struct world *world);
void backup_after_step(struct world *world);
bool backup_is_idle(const struct host *host);

/* A write has become visible on the disk. */
void backup_note_write(struct world *world, uint64_t offset);

/* In world.c: takes the log back, after another cluster has been made. */
void watch_log(void);
