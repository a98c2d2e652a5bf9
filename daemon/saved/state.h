/* The saved state: what a successor needs to serve the FUSE connection, in a memory file that
 * outlives the daemon.
 *
 * 1. The daemon may die between any two instructions, so the state is never written out. The parts
 *    that own its records keep them in it all along.
 * 2. A record is there before the kernel can hear of it, and until the kernel has let go of it.
 *    After a death the state may therefore have too much, but never too little.
 * 3. It holds no pointers. A successor only reads it, checks each record, and builds a state of its
 *    own. So a successor that fails leaves the state as it was.
 *
 * The file is sparse, and each table has a fixed place in it, so that records never move.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/saved/records.h"

struct saved_table {
    char *records;
    uint32_t capacity;
    struct saved_extent *extent;
    uint32_t *free; /* indices */
    size_t free_count, free_capacity;
};

struct saved_state {
    int fd;
    size_t bytes;
    struct saved_header *header;
    struct saved_table tables[SAVED_KINDS];
};

/* Logs the cause of a failure, after which there is nothing to destroy. */
int saved_state_create(struct saved_state *state);
void saved_state_destroy(struct saved_state *state);

/* Returns a record that is not in use. Its other words are whatever they last were. */
void *saved_add(struct saved_table *table);
void saved_remove(struct saved_table *table, void *record);

/* Removes a record of SAVED_REQUESTS, and gives its memory back. */
void saved_discard(struct saved_table *table, void *record);

/* Removes all records. */
void saved_clear(struct saved_table *table);

static inline void *saved_at(const struct saved_table *table, uint32_t index)
{
    return table->records + (size_t)index * table->extent->stride;
}

/* Keeps the compiler from moving a store across it. The processor's own order does not matter,
 * since nobody reads the state while its writer runs. */
static inline void saved_barrier(void)
{
    atomic_signal_fence(memory_order_seq_cst);
}

/* Puts a record to use, once the rest of it has been filled in. */
static inline void saved_publish(uint64_t *first_word, uint64_t value)
{
    saved_barrier();
    *first_word = value;
    saved_barrier();
}

/* ---- Reading a predecessor's state */

struct saved_view {
    const char *bytes;
    size_t size;
    struct saved_header header;
};

/* Checks the header, and that each table lies within the bytes. Logs what is wrong. */
int saved_view_init(struct saved_view *view, const void *bytes, size_t size);

/* The same for a file, which it maps. */
int saved_view_open(struct saved_view *view, int fd);
void saved_view_close(struct saved_view *view);

/* Returns the first record in use from `*index` on, or NULL, and moves the index past it. Messages
 * are returned whether in use or not. */
const void *saved_view_next(const struct saved_view *view, enum saved_kind kind, uint32_t *index);

// NOLINTBEGIN(bugprone-macro-parentheses): `record` is declared, not evaluated
#define saved_for_each(record, view, kind, type)                                                   \
    for (uint32_t record##_index = 0, record##_once = 1; record##_once; record##_once = 0)         \
        for (const type *record; (record = saved_view_next(view, kind, &record##_index));)
// NOLINTEND(bugprone-macro-parentheses)

/* Logs that the state is damaged in that way, and returns -EBADMSG. */
int saved_damage(const char *what);
