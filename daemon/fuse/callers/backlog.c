#include "daemon/fuse/callers/backlog.h"

#include <stdlib.h>

struct backlog {
    struct hash_link link;
    size_t bytes;
};

static struct backlog *backlog_of(const struct backlogs *backlogs, uint32_t account)
{
    return hash_find(&backlogs->by_account, account, struct backlog, link);
}

static struct backlog *obtain_backlog(struct backlogs *backlogs, uint32_t account)
{
    struct backlog *backlog = backlog_of(backlogs, account);

    if (!backlog) {
        backlog = xalloc(sizeof(*backlog));
        hash_insert(&backlogs->by_account, &backlog->link, account);
    }
    return backlog;
}

bool backlog_is_full(struct backlogs *backlogs, uid_t user, size_t allowance)
{
    const struct backlog *backlog = user && backlogs->by_account.count
                                        ? backlog_of(backlogs, account_of(backlogs->accounts, user))
                                        : NULL;

    return backlog && backlog->bytes >= LARGEST_BACKLOG + allowance;
}

void backlog_charge(struct backlogs *backlogs, struct backlog_charge *charge, uid_t user,
                    size_t bytes)
{
    if (bytes == charge->bytes)
        return;

    struct backlog *backlog = charge->bytes
                                  ? charge->backlog
                                  : obtain_backlog(backlogs, account_of(backlogs->accounts, user));
    backlog->bytes += bytes - charge->bytes;
    *charge = (struct backlog_charge){backlog, bytes};
    if (!backlog->bytes) {
        hash_remove(&backlogs->by_account, &backlog->link);
        free(backlog);
    }
}
