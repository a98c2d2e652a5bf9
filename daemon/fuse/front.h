/* The FUSE front: turns the kernel's requests into operations on a volume, and keeps the
 * kernel's caches coherent with the cluster. daemon/kcache/kcache.h explains the caches.
 *
 * A request is read by channel.c, and handlers/dispatch.c passes it to its handler. The handler
 * runs it in steps (request/), or for a file lock makes a call to the lock manager (locks/). Below
 * those lie FUSE's wire format (wire/) and what is known of the calling processes (callers/).
 */
#pragma once

#include "base/histogram.h"
#include "base/loop.h"
#include "fs/fs.h"

struct front;

struct request;

/* Someone reads a control attribute (control/protocol.h). front_answer follows, at once or later.
 */
typedef void front_asked(void *context, struct request *request, const char *command, uid_t uid);
void front_answer(struct request *request, char *text);

/* Whether the caller of such a request is that user, or is in that group. */
bool front_caller_is(const struct request *request, bool group, uint32_t id);

/* Opens the FUSE device. Logs the cause of a failure. */
int front_create(struct loop *loop, front_asked *asked, void *context, struct front **created);

/* Takes NULL. After front_close, if the front was ever connected. */
void front_destroy(struct front *front);

/* ---- Towards the volume, which may go and come back (rejoin.h) */

void front_bind(struct front *front, struct fs *fs); /* once it is mounted */
void front_unbind(struct front *front);              /* after fs_destroy */

/* The volume has stopped for good, so every request fails from now on. */
void front_fail(struct front *front);

/* As in struct fs_events. */
void front_invalidate(struct front *front, struct fs_invalidation *invalidation);
bool front_in_use(struct front *front, uint64_t ino);
void front_freezing(struct front *front);
bool front_may_freeze(const struct front *front);

/* ---- Towards the kernel, in the order of a mount's life */

int front_fd(const struct front *front);

/* Once that descriptor has been mounted, as `dev`: answers INIT, and serves from the loop. */
int front_connect(struct front *front, dev_t dev);

/* True until the kernel has unmounted, or the connection has been aborted. */
bool front_connected(const struct front *front);

/* The mount options of those names. May be called at any time. */
void front_set_sync(struct front *front, bool sync, bool dirsync);

/* Whether syncfs(2) and sync(2) reach the daemon, and so make anything durable. */
bool front_receives_syncfs(const struct front *front);

/* Call before each step of the loop. True if the step should not sleep, because work is likely
 * to come sooner than a sleeping thread wakes. */
bool front_poll(struct front *front);

/* Call before each step of the loop, too. Has the kernel's pages dropped when the lease ends, and
 * keeps the table up to date, so that the watchdog can do that instead. */
struct open_table;
void front_watch_lease(struct front *front, struct open_table *table);

/* Makes the kernel write back what was stored to mappings, and drop the pages of open files. */
void front_drop_pages(struct front *front);
bool front_dropping_pages(const struct front *front);

/* Answers each further request with an error, so that front_busy turns false. */
void front_refuse(struct front *front);
bool front_busy(const struct front *front);

/* Once the front is not busy: ends the connection. Nothing is in use afterwards. */
void front_close(struct front *front);

/* ---- Statistics */

enum {
    FRONT_OPCODES = 64 /* any beyond are counted as opcode 0 */
};

struct front_stats {
    uint64_t requests[FRONT_OPCODES];
    uint64_t inodes, leases;   /* that the kernel may be caching */
    uint64_t timeouts_awaited; /* names had to expire because the kernel would not drop them */
};

struct front_stats front_stats(const struct front *front);
const char *front_opcode_name(unsigned opcode); /* "other" if it has none */

/* From reading a request to answering it. Locks, closes and FORGETs are not timed. */
const struct histogram *front_latency(const struct front *front, unsigned opcode);

struct front_activity {
    unsigned opcode;
    uint32_t pid;
    uint64_t ino; /* for a name, its directory */
    uint64_t age;
};

/* Visits the oldest requests that are under way. */
void front_activities(const struct front *front, unsigned most,
                      void (*visit)(const struct front_activity *activity, void *context),
                      void *context);

/* From the volume's root, as last seen on this node; to be freed. NULL if it is not known. */
char *front_path(const struct front *front, uint64_t ino);
