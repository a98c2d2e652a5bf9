#include "fs/file/direct_queue.h"

#include <stdlib.h>

#define MOST_BYTES (16 * MIB)

/* Buffers are kept for reuse, since fresh memory costs a fault for each page. */
#define MOST_SPARE_BYTES (2 * MOST_BYTES)

enum {
    LEAST_DEPTH = 48,
    BUFFER_ORDERS = 10, /* the largest holds FS_MAX_IO and a sector at each end */
};

static_assert(BLOCK_BYTES << (BUFFER_ORDERS - 1) >= FS_MAX_IO + 2 * BLOCK_BYTES, "too few orders");

struct direct_queue {
    unsigned transfers, depth;
    size_t bytes, spare_bytes;
    struct list turns; /* of the files that have operations queued */
    struct list spares[BUFFER_ORDERS];
};

static bool has_room(const struct direct_queue *queue)
{
    return queue->transfers < queue->depth && queue->bytes < MOST_BYTES;
}

int direct_queue_admit(struct txn *txn, struct direct_file *file)
{
    struct direct_queue *queue = file->fs->direct_queue;

    if (has_room(queue))
        return 0;
    if (!list_linked(&file->turn))
        list_append(&queue->turns, &file->turn);
    return txn_sleep(txn, &file->queued);
}

void direct_queue_advance(struct fs *fs)
{
    struct direct_queue *queue = fs->direct_queue;

    for (struct direct_file *file;
         has_room(queue) && (file = list_pop(&queue->turns, struct direct_file, turn));) {
        struct op *op = list_pop(&file->queued, struct op, link);
        if (!list_empty(&file->queued))
            list_append(&queue->turns, &file->turn);
        if (op)
            op_resume(op);
    }
}

static unsigned order_of(size_t bytes)
{
    unsigned order = 0;

    while ((size_t)BLOCK_BYTES << order < bytes)
        order++;
    return order;
}

void *direct_queue_enter(struct fs *fs, size_t bytes)
{
    struct direct_queue *queue = fs->direct_queue;
    unsigned order = order_of(bytes);
    struct list *spares = &queue->spares[order], *spare = spares->prev;

    queue->transfers++;
    queue->bytes += bytes;
    if (list_empty(spares))
        return xalloc_io((size_t)BLOCK_BYTES << order);
    list_remove(spare);
    queue->spare_bytes -= (size_t)BLOCK_BYTES << order;
    return spare;
}

void direct_queue_leave(struct fs *fs, void *buffer, size_t bytes)
{
    struct direct_queue *queue = fs->direct_queue;
    unsigned order = order_of(bytes);
    struct list *spare = buffer;

    queue->transfers--;
    queue->bytes -= bytes;
    if (queue->spare_bytes >= MOST_SPARE_BYTES) {
        free(buffer);
        return;
    }
    *spare = (struct list){0};
    list_append(&queue->spares[order], spare);
    queue->spare_bytes += (size_t)BLOCK_BYTES << order;
}

void direct_queue_init(struct fs *fs)
{
    struct direct_queue *queue = fs->direct_queue = xalloc(sizeof(*queue));

    queue->depth = MAX(fs->config.device->queue_depth / 4 * 3, LEAST_DEPTH);
    list_init(&queue->turns);
    for (unsigned order = 0; order < BUFFER_ORDERS; order++)
        list_init(&queue->spares[order]);
}

void direct_queue_destroy(struct fs *fs)
{
    for (unsigned order = 0; order < BUFFER_ORDERS; order++)
        for (void *spare; (spare = list_pop_at(&fs->direct_queue->spares[order], 0));)
            free(spare);
    free(fs->direct_queue);
}
