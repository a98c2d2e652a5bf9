#include "tests/sim/limits.h"
#include "dlm/posix/filelocks.h"

void limit_cached_locks(struct dlm *dlm, size_t count)
{
    dlm->endpoint->config.cached_locks = count;
}

void limit_cached_files(struct dlm *dlm, size_t count)
{
    dlm->filelocks->cache.most = count;
}

bool has_file_locks(const struct dlm *dlm)
{
    const struct filelocks *files = dlm->filelocks;

    return files->table.files.root || files->delegations.blocked_by_id.root ||
           files->own.files.root || files->users.usages.root || !list_empty(&files->requests);
}

bool has_absent_members(const struct dlm *dlm)
{
    return dlm->epoch->membership.count > dlm_stats(dlm).members;
}
