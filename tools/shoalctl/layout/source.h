/* Where a layout is learnt from: a mount, with the caller's own rights, or a device.
 *
 * Neither takes a snapshot, so what changes meanwhile may be missed or counted twice. A function
 * that fails has logged why, unless it says otherwise. */
#pragma once

#include "control/ioctl.h"
#include "device/open.h"
#include "format/node.h"

struct source_entry {
    char *name;
    uint64_t ino;
    unsigned char type; /* DT_REG and the like */
};

struct entries {
    struct source_entry *at; /* in the order of a listing */
    size_t count, capacity;
};

struct extents {
    struct layout_extent *at;
    size_t count, capacity;
};

/* An inode that is being looked at. */
struct source_object {
    uint64_t ino, bytes, shared_bytes;
    unsigned char type;
    unsigned slot;
    struct entries entries;
    struct extents extents;
    int fd; /* of a mount's directory; otherwise -1 */
};

struct source {
    /* Both fill in a blank object. `load` logs nothing for -EACCES, for -ENOENT (it has just
     * gone) or for -EXDEV (something is mounted there). */
    int (*find)(struct source *source, const char *path, struct source_object *object);
    int (*load)(struct source *source, const struct source_object *parent,
                const struct source_entry *entry, struct source_object *object);

    /* Within one block. NULL if the caller may not see the whole volume. */
    int (*read)(struct source *source, uint64_t address, void *bytes, size_t length);
    void (*close)(struct source *source);

    struct geometry geometry; /* without `read`, only `blocks` is known */
    struct disk_super super;  /* only with `read` */
};

int source_open_mount(const char *directory, struct source **source);
int source_open_device(const char *name, const struct device_options *options,
                       struct source **source);

/* ---- source.c */

#define BLANK_OBJECT ((struct source_object){.fd = -1})

void object_add_entry(struct source_object *object,
                      struct source_entry entry); /* takes over the name */
void object_add_extent(struct source_object *object, struct layout_extent extent);
void object_free(struct source_object *object);

/* Reads and verifies. */
int source_record(struct source *source, const struct record_id *id, void *record);

/* Visits the items of a verified root's tree in order. */
typedef void item_visitor(void *context, struct item item);
int source_walk(struct source *source, const void *root, uint32_t seed, item_visitor *visit,
                void *context);
