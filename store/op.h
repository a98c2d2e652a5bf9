/* Operations: work that reads like synchronous code and never blocks.
 *
 * An operation's `run` is a transaction. If it needs a lock or a block that is not here, the
 * callee starts the fetch and returns OP_WAIT; everything is rolled back, and `run` is called
 * again from the top when the wait is over. So operations never interleave, and one that fails
 * has changed nothing. Long work is a chain: OP_MORE keeps what was done and runs it again.
 * prefetch.h says how a long walk avoids doing its work again and again.
 *
 * Hence `run` may have no effect outside its transaction before the last thing that can fail.
 */
#pragma once

#include "dlm/dlm.h"
#include "store/prefetch.h"

/* Results of `run`, beside 0 and a negative errno. TRY passes them on like errors. */
enum {
    OP_WAIT = 1,
    OP_MORE,
};

struct store;
struct txn;

struct op {
    int (*run)(struct op *op, struct txn *txn);

    /* Follows the last run at once, with nothing in between. May free the operation. */
    void (*done)(struct op *op, int err);

    bool leaseless;    /* answers from no cache, so it may run while the lease has lapsed */
    bool background;   /* as in struct locker */
    bool unprivileged; /* may not take the space that is reserved for root */

    /* The rest is the store's, and starts out zero. */
    struct store *store;
    struct list link;       /* on a wait queue or the ready list */
    struct list store_link; /* among the unfinished operations */
    struct locker locker;
    struct op_local *locals;
    uint64_t steps;        /* that have been committed */
    uint32_t reading_tick; /* nonzero: what it has used since then stays cached */
    uint64_t wasted;       /* work of the runs that a read has cut short since its last commit */
    struct prefetch prefetch;
};
