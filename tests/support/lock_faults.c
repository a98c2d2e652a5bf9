#include "tests/support/lock_faults.h"

#include "dlm/locks/cache.h"
#include "dlm/posix/filelocks.h"

void forget_locks(struct dlm *dlm, const struct dlm *holder)
{
    hash_for_each (lock, &dlm->locks->table.locks, struct table_lock, link) {
        struct table_holder *entry = table_holder(lock, holder->epoch->self);
        if (entry)
            entry->holding = (struct holding){0};
    }
}

static void ignore_answer(struct filetable *table, unsigned member, uint64_t id, int err)
{
}

void forget_file_locks(struct dlm *dlm, const struct dlm *holder)
{
    struct filetable *table = &dlm->filelocks->table;
    void (*answered)(struct filetable *, unsigned, uint64_t, int) = table->answered;

    table->answered = ignore_answer;
    delegations_remove_member(&dlm->filelocks->delegations, holder->epoch->self);
    table->answered = answered;
}
