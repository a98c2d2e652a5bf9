#include "tests/sim/limits.h"
#include "dlm/node.h"

void limit_cached_locks(struct dlm *dlm, size_t count)
{
    dlm->config.cached_locks = count;
}
