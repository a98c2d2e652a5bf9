/* Visits a tree, each directory before its entries, without following symlinks.
 *
 * On shoal the daemon yields the entries in batches. Whatever it declines, and every other
 * filesystem, is walked by ordinary calls. The visitor sees no difference. */
#pragma once

#include "fs/bulk/entry.h"
#include "tools/shoalctl/bulk/entry.h"

struct walk_plan {
    int directory; /* where `name` is: a descriptor, or AT_FDCWD */
    const char *name;
    const char *top; /* what messages call it */

    unsigned flags;    /* enum bulk_walk_flag */
    dev_t sharing_dev; /* with BULK_SMALL_DATA, the large files there can be shared */
    bool wants_steady; /* a file that changes while it is read is a failure */

    entry_visitor *visit;
    void *context;
};

/* What cannot be read is a failure in the tally, and is passed over. Returns the visitor's result
 * if that ended the walk. */
int walk_tree(const struct walk_plan *plan);
