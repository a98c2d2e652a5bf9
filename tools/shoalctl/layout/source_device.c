/* A device. Journals are not replayed, so changes that only a journal holds are not seen. */
#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "base/log.h"
#include "format/run.h"
#include "format/superblock.h"
#include "tools/shoalctl/layout/source.h"
#include "volume/offline.h"
#include "volume/recognise.h"

/* Records that are wanted together lie together, so they are read a span at a time. */
#define SPAN_BYTES (128 * KIB)
enum {
    SPANS = 64
};

struct device_source {
    struct source source;
    struct offline_host host;
    char *spans;
    uint64_t span_ends[SPANS]; /* the address after each; 0 while it is empty */

    /* The blocks of one chunk that have more than one reference. */
    uint64_t shared_chunk;
    bool knows_shared;
    uint8_t shared[CHUNK_BLOCKS / 8];
};

static struct device_source *device_of(struct source *source)
{
    return container_of(source, struct device_source, source);
}

static int read_bytes(struct source *source, uint64_t address, void *bytes, size_t length)
{
    struct device_source *device = device_of(source);
    uint64_t index = address / SPAN_BYTES % SPANS, start = address - address % SPAN_BYTES;
    uint64_t end = MIN(start + SPAN_BYTES, source->geometry.blocks * BLOCK_BYTES);
    char *span = device->spans + index * SPAN_BYTES;

    if (address + length > end)
        return fail(-EUCLEAN, "the volume is damaged: a record lies past its end");
    if (device->span_ends[index] != end) {
        device->span_ends[index] = 0;
        TRY(offline_read(&device->host.offline, start, span, end - start));
        device->span_ends[index] = end;
    }
    memcpy(bytes, span + (address - start), length);
    return 0;
}

static int read_shared(struct device_source *device, uint64_t chunk)
{
    union {
        struct disk_bitmap bitmap;
        struct disk_refcounts plane;
    } block;
    struct record_id id = bitmap_id(chunk);

    if (device->knows_shared && device->shared_chunk == chunk)
        return 0;
    device->knows_shared = false;
    memset(device->shared, 0, sizeof(device->shared));
    TRY(source_record(&device->source, &id, &block));
    uint64_t next = get64(block.bitmap.refcounts);
    for (unsigned plane = 0; next && plane < MAX_REFCOUNT_PLANES; plane++) {
        id = refcounts_id(next, chunk);
        TRY(source_record(&device->source, &id, &block));
        for (size_t i = 0; i < sizeof(device->shared); i++)
            device->shared[i] |= block.plane.bits[i];
        next = get64(block.plane.next);
    }
    device->shared_chunk = chunk;
    device->knows_shared = true;
    return 0;
}

static int count_shared(struct device_source *device, struct run run, struct source_object *file)
{
    for (struct run part = run; part.blocks; part = run_after(run, part)) {
        part = run_in_first_chunk(part);
        TRY(read_shared(device, part.start / CHUNK_BLOCKS));
        for (uint64_t i = 0; i < part.blocks; i++)
            file->shared_bytes +=
                bit_test(device->shared, part.start % CHUNK_BLOCKS + i) * BLOCK_BYTES;
    }
    return 0;
}

struct loading {
    struct device_source *device;
    struct source_object *object;
    int err;
};

static void add_item(void *context, struct item item)
{
    struct loading *loading = context;
    struct source_object *object = loading->object;

    if (key_type(item.key) == KEY_ENTRY) {
        const struct disk_entry *entry = item.value;
        char *name = xformat("%.*s", (int)(item.length - sizeof(*entry)), entry->name);
        object_add_entry(object, (struct source_entry){name, get64(entry->ino), entry->type});
    } else if (key_type(item.key) == KEY_EXTENT) {
        const struct disk_extent *extent = item.value;
        struct run run = {get64(extent->start), get32(extent->blocks)};
        object_add_extent(object,
                          (struct layout_extent){key_number(item.key), run.start, run.blocks});
        if (get32(extent->flags) & EXTENT_SHARED && !loading->err)
            loading->err = count_shared(loading->device, run, object);
    }
}

static int load_inode(struct source *source, uint64_t ino, struct source_object *object)
{
    uint64_t record[BLOCK_BYTES / sizeof(uint64_t)];
    const struct disk_group *group = (void *)record;
    const struct disk_inode *inode = (void *)record;
    struct record_id id = group_id(inode_group(ino));

    TRY(source_record(source, &id, record));
    if (!get16(group->records) || !bit_test(group->used, inode_index(ino)))
        return fail(-EUCLEAN, "inode %" PRIu64 " is named but free", ino);
    object->slot = get16(group->slot);
    id = inode_id(&source->geometry, ino, get32(group->generation));
    TRY(source_record(source, &id, record));
    object->ino = ino;
    object->type = IFTODT(get32(inode->mode));
    object->bytes = object->type == DT_REG ? get64(inode->size) : 0;

    struct loading loading = {device_of(source), object, 0};
    TRY(source_walk(source, record, id.seed, add_item, &loading));
    return loading.err;
}

static int load(struct source *source, const struct source_object *parent,
                const struct source_entry *entry, struct source_object *object)
{
    return load_inode(source, entry->ino, object);
}

static uint64_t ino_of(const struct source_object *directory, const char *name, size_t length)
{
    for (size_t i = 0; i < directory->entries.count; i++) {
        const struct source_entry *entry = &directory->entries.at[i];
        if (strlen(entry->name) == length && !memcmp(entry->name, name, length))
            return entry->ino;
    }
    return 0;
}

static int find(struct source *source, const char *path, struct source_object *object)
{
    TRY(load_inode(source, get64(source->super.root), object));
    for (const char *name = path; *(name += strspn(name, "/"));) {
        size_t length = strcspn(name, "/");
        uint64_t ino = length == 1 && *name == '.' ? object->ino : ino_of(object, name, length);
        if (!ino)
            return fail(-ENOENT, "%s: %s", path, strerror(ENOENT));
        object_free(object);
        TRY(load_inode(source, ino, object));
        name += length;
    }
    return 0;
}

static void close_device(struct source *source)
{
    struct device_source *device = device_of(source);

    offline_close(&device->host);
    free(device->spans);
    free(device);
}

int source_open_device(const char *name, const struct device_options *options,
                       struct source **source)
{
    struct device_source *device = xalloc(sizeof(*device));
    int err = offline_open(&device->host, name, options);

    if (err) {
        free(device);
        return err;
    }
    *source = &device->source;
    **source =
        (struct source){.find = find, .load = load, .read = read_bytes, .close = close_device};
    device->spans = xalloc_io(SPANS * SPAN_BYTES);
    err = super_read(&device->host.loop, device->host.offline.device, &device->source.super);
    if (err)
        close_device(*source);
    else
        device->source.geometry = super_geometry(&device->source.super);
    return err;
}
