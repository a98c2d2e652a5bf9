/* Apart from the rest, because the lock manager's insides clash with the store's by name. */
#pragma once

#include "dlm/dlm.h"

/* Far fewer than any mount would keep, so that a small volume sees evictions. */
void limit_cached_locks(struct dlm *dlm, size_t count);
void limit_cached_files(struct dlm *dlm, size_t count); /* those with delegations */

/* Whether anything is left of any node's file locks, or of this node's requests for them. */
bool has_file_locks(const struct dlm *dlm);

bool has_absent_members(const struct dlm *dlm);
