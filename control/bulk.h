/* Batches (fs/bulk/entry.h), as a client runs them.
 *
 * A batch is an ioctl on a directory, and its entries are in a memfd. A thread runs one batch while
 * the caller works on another. The directory may be on any filesystem, and must stay open.
 */
#pragma once

#include <sys/ioctl.h>

#include "fs/bulk/entry.h"

/* ---- The request. It fails as a whole with EOPNOTSUPP if the daemon is unsure of the caller. */

struct bulk_call {
    int32_t directory; /* the descriptor that the ioctl is made on */
    int32_t memfd;
    uint32_t offset, bytes; /* of the changes; or of the room for cursors and then for entries */
    uint32_t cursors;       /* where a walk's last batch has left them; they stay as they are */
    uint32_t walk_flags;
    uint32_t done_bytes; /* returned: of the changes that were made, or of the entries yielded */
    int32_t error;       /* returned: why the next change was declined, or 0 */
    uint32_t begun;      /* returned: that change has made its file, which is incomplete */
};

#define BULK_WALK_IOCTL _IOWR(0xe7, 16, struct bulk_call)
#define BULK_CHANGE_IOCTL _IOWR(0xe7, 17, struct bulk_call)

/* ---- Walking */

struct bulk_walk;

/* NULL if the caller has to walk by ordinary calls. The directory itself is not yielded. */
struct bulk_walk *bulk_walk_open(int directory, unsigned flags);

/* The entry lasts until the next call, and is NULL at the end. An error also ends the walk. */
int bulk_walk_next(struct bulk_walk *walk, const struct bulk_entry **entry);

void bulk_walk_close(struct bulk_walk *walk);

/* ---- Changing */

struct bulk_queue;

/* Makes a change that the daemon has not made, by ordinary calls. All earlier changes have been
 * made, and no later one. With `begun`, a BULK_MAKE has left an incomplete file. This is called
 * from within bulk_queue_reserve and bulk_queue_flush, and may not use the queue. */
typedef void bulk_fallback(const struct bulk_entry *entry, bool begun, void *context);

struct bulk_queue *bulk_queue_open(int directory, bulk_fallback *fallback, void *context);

/* Returns a copy of `head` and the path, for the caller to fill in the xattrs and the data. It may
 * lower `data_bytes` too. NULL if the entry is larger than a batch. */
struct bulk_entry *bulk_queue_reserve(struct bulk_queue *queue, const struct bulk_entry *head,
                                      const char *path);

/* Queues the entry that was last reserved. Without this call it is dropped. */
void bulk_queue_commit(struct bulk_queue *queue);

/* Returns once every queued change has been made, by the daemon or by the fallback. */
void bulk_queue_flush(struct bulk_queue *queue);

/* Drops the changes that have not been sent. Returns -EIO if the volume has failed under the queue,
 * and may have lost changes that had been made. */
int bulk_queue_close(struct bulk_queue *queue);
