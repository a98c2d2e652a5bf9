/* Programs that take fcntl and flock locks while the faults strike, and the model that judges the
 * answers that they get. */
#pragma once

#include "tests/sim/world.h"

void locking_begin(struct world *world);
void locking_after_step(struct world *world);

/* The host's mount is about to be destroyed. Its programs keep their locks unless they lose them.
 */
void locking_end_mount(struct host *host);
void locking_lose(struct host *host);
void locking_resume(struct host *host); /* it has mounted */

/* Whether each of the host's calls has ended, or waits for a lock that a living program holds. */
bool locking_is_settled(const struct host *host);

/* Has every program give up its wait and close its files. */
void locking_close_all(struct world *world);

/* Whether the host's lock manager has no request, range or waiter left, and has freed the locks
 * of every dead mount. Until then such a mount's orphans cannot be freed either. */
bool locking_is_over(const struct host *host);

void locking_end(void); /* once the cluster is destroyed */
