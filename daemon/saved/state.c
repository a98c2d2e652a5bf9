#include "daemon/saved/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

#define ALIGNMENT (64 * KIB) /* the largest page size */

enum {
    REQUEST_RECORD_BYTES = sizeof(struct saved_message) + SAVED_REQUEST_BYTES
};

/* The daemon would run out of memory long before a table did. */
static const struct {
    uint32_t record_bytes, capacity;
} shapes[SAVED_KINDS] = {
    [SAVED_VNODES] = {sizeof(struct saved_vnode), 1 << 30},
    [SAVED_NODE_IDS] = {sizeof(struct saved_node_id), 1 << 28},
    [SAVED_SHORT_NAMES] = {64, 1 << 28},
    [SAVED_LONG_NAMES] = {sizeof(struct saved_name) + MAX_NAME_BYTES + 1, 1 << 26},
    [SAVED_HANDLES] = {sizeof(struct saved_handle), 1 << 28},
    [SAVED_CHANGES] = {sizeof(struct saved_change), 1 << 28},
    [SAVED_LOSSES] = {sizeof(struct saved_loss), 1 << 10},
    [SAVED_LOCK_OWNERS] = {sizeof(struct saved_lock_owner), 1 << 28},
    [SAVED_LOCKS] = {sizeof(struct saved_lock), 1 << 26},
    [SAVED_REQUESTS] = {REQUEST_RECORD_BYTES, 1 << 20},
    [SAVED_LOCK_CALLS] = {sizeof(struct saved_message) + SAVED_LOCK_CALL_BYTES, 1 << 26},
};

/* ---- Writing */

/* Returns the size of the file. */
static size_t lay_out(struct saved_extent tables[SAVED_KINDS])
{
    size_t end = round_up(sizeof(struct saved_header), ALIGNMENT);

    for (unsigned kind = 0; kind < SAVED_KINDS; kind++) {
        tables[kind] = (struct saved_extent){.offset = end, .stride = shapes[kind].record_bytes};
        if (kind == SAVED_REQUESTS) {
            tables[kind].offset += SAVED_REQUEST_ROOM;
            tables[kind].stride = round_up(SAVED_REQUEST_ROOM + REQUEST_RECORD_BYTES, ALIGNMENT);
        }
        end += round_up((size_t)tables[kind].stride * shapes[kind].capacity, ALIGNMENT);
    }
    return end;
}

int saved_state_create(struct saved_state *state)
{
    struct saved_header header = {.magic = SAVED_MAGIC, .version = SAVED_VERSION};
    size_t bytes = lay_out(header.tables);
    int fd = memfd_create("shoald-state", MFD_CLOEXEC);
    char *base = MAP_FAILED;

    if (fd >= 0 && !ftruncate(fd, (off_t)bytes))
        base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (base == MAP_FAILED) {
        int err = fail(-errno, "cannot set up the daemon's saved state: %m");
        if (fd >= 0)
            close(fd);
        return err;
    }
    madvise(base, bytes, MADV_DONTDUMP);
    madvise(base, bytes, MADV_NOHUGEPAGE);
    *state = (struct saved_state){.fd = fd, .bytes = bytes, .header = (void *)base};
    *state->header = header;
    for (unsigned kind = 0; kind < SAVED_KINDS; kind++)
        state->tables[kind] = (struct saved_table){.records = base + header.tables[kind].offset,
                                                   .capacity = shapes[kind].capacity,
                                                   .extent = &state->header->tables[kind]};
    return 0;
}

void saved_state_destroy(struct saved_state *state)
{
    for (unsigned kind = 0; kind < SAVED_KINDS; kind++)
        free(state->tables[kind].free);
    munmap(state->header, state->bytes);
    close(state->fd);
}

void *saved_add(struct saved_table *table)
{
    if (table->free_count)
        return saved_at(table, table->free[--table->free_count]);
    if (table->extent->count == table->capacity) {
        log_error("the daemon's saved state is full");
        abort();
    }
    return saved_at(table, table->extent->count++);
}

void saved_remove(struct saved_table *table, void *record)
{
    saved_publish(record, 0);
    table->free = xgrow(table->free, table->free_count, &table->free_capacity, sizeof(uint32_t));
    table->free[table->free_count++] = ((char *)record - table->records) / table->extent->stride;
}

void saved_discard(struct saved_table *table, void *record)
{
    saved_remove(table, record);
    madvise((char *)record - SAVED_REQUEST_ROOM, table->extent->stride, MADV_REMOVE);
}

void saved_clear(struct saved_table *table)
{
    size_t bytes = (size_t)table->extent->count * table->extent->stride;

    table->extent->count = table->free_count = 0;
    saved_barrier();
    memset(table->records, 0, bytes);
}

/* ---- Reading */

int saved_damage(const char *what)
{
    return fail(-EBADMSG, "the last daemon's saved state is damaged: %s", what);
}

static bool is_within(const struct saved_extent *extent, size_t record_bytes, size_t size)
{
    return !extent->count ||
           (extent->offset % sizeof(uint64_t) == 0 && extent->stride % sizeof(uint64_t) == 0 &&
            extent->stride >= record_bytes && extent->offset <= size &&
            (uint64_t)extent->stride * (extent->count - 1) + record_bytes <= size - extent->offset);
}

int saved_view_init(struct saved_view *view, const void *bytes, size_t size)
{
    const struct saved_header *header = &view->header;
    const struct saved_mount *mount = &header->mount;

    *view = (struct saved_view){.bytes = bytes, .size = size};
    if (size < sizeof(*header))
        return saved_damage("it is too short");
    memcpy(&view->header, bytes, sizeof(*header));
    if (memcmp(header->magic, SAVED_MAGIC, sizeof(header->magic)) != 0)
        return saved_damage("its magic number is wrong");
    if (header->version != SAVED_VERSION)
        return fail(-EPROTO,
                    "the last daemon's saved state has version %" PRIu64
                    ", and this daemon reads only version %d",
                    header->version, SAVED_VERSION);
    for (unsigned kind = 0; kind < SAVED_KINDS; kind++)
        if (!is_within(&header->tables[kind], shapes[kind].record_bytes, size) ||
            header->tables[kind].count > shapes[kind].capacity)
            return saved_damage("a table lies outside it");
    if (mount->directory[PATH_MAX - 1] || mount->working_directory[PATH_MAX - 1] ||
        mount->program[PATH_MAX - 1])
        return saved_damage("a path has no end");
    return 0;
}

int saved_view_open(struct saved_view *view, int fd)
{
    struct stat st;
    void *bytes =
        fstat(fd, &st) ? MAP_FAILED : mmap(NULL, st.st_size, PROT_READ, MAP_SHARED, fd, 0);

    if (bytes == MAP_FAILED)
        return fail(-errno, "cannot read the last daemon's saved state: %m");
    madvise(bytes, st.st_size, MADV_DONTDUMP);

    int err = saved_view_init(view, bytes, st.st_size);
    if (err)
        saved_view_close(view);
    return err;
}

void saved_view_close(struct saved_view *view)
{
    munmap((void *)view->bytes, view->size);
}

const void *saved_view_next(const struct saved_view *view, enum saved_kind kind, uint32_t *index)
{
    const struct saved_extent *extent = &view->header.tables[kind];

    while (*index < extent->count) {
        const void *record = view->bytes + extent->offset + (size_t)extent->stride * (*index)++;
        if (kind == SAVED_REQUESTS || kind == SAVED_LOCK_CALLS || *(const uint64_t *)record)
            return record;
    }
    return NULL;
}
