/* A model of one node's kernel, with its pages of one open file, over the daemon's shipped code for
 * keeping those true (daemon/kcache/pagecache.h). It locks pages where Linux 6.1 does. */
#pragma once

#include "daemon/kcache/pagecache.h"
#include "tests/sim/world.h"

enum {
    KERNEL_PAGES = 4
};

struct kernel_page {
    bool valid, locked, dirty, in_writeback;
    uint8_t bytes[BLOCK_BYTES];
};

/* A thread that tries again when any page has changed. */
struct sleeper {
    struct list link;
    struct timer timer;
};

struct kernel {
    struct host *host;
    struct kernel_page pages[KERNEL_PAGES];
    struct list sleepers, droppers;
    struct list queued, served; /* requests */
    struct timer delivery;
    struct waiter *writer; /* that is inside write(2), which excludes others */

    /* The daemon's. */
    struct pagecache cache;
    struct file_pages file;
    unsigned holds;
    bool cached;
    bool write_failed; /* a program has been told so */
    struct timer lease_timer;
    uint64_t expired_lease, excused_until;
};

struct kernel *kernel_create(struct host *host, const struct fs_attr *attr);
void kernel_destroy(struct kernel *kernel); /* idle, or of a node that has been killed */
bool kernel_is_idle(const struct kernel *kernel);

/* Whether its daemon is frozen, or has only just resumed. The watchdog is not modelled. */
bool kernel_is_excused(const struct kernel *kernel);

/* Returns the page's bytes, or NULL if the thread has been put to sleep. */
uint8_t *kernel_fault(struct kernel *kernel, unsigned index, bool to_store, struct sleeper *thread);

/* Writes within a page, and then resumes `done`. Returns false if the thread sleeps instead. */
bool kernel_write(struct kernel *kernel, uint64_t offset, uint32_t value, struct sleeper *thread,
                  struct waiter *done);

/* Starts to write back the dirty pages, as the flusher threads do. */
void kernel_write_back(struct kernel *kernel);

/* What the daemon does before an unlock, and for a demotion. */
void kernel_flush(struct kernel *kernel, struct waiter *done);
void kernel_revoke(struct kernel *kernel);
