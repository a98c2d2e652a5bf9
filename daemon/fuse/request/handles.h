/* File handles: one for each open(2).
 *
 * The kernel and the lock manager know a handle by its number, which counts the mount's opens. A
 * number is never reused, and means the same to any process that inherits this table.
 */
#pragma once

#include <linux/fuse.h>

#include "daemon/kcache/files.h"

struct handles {
    struct open_files *files;
    struct saved_state *saved;
    struct hash by_number;
};

struct handle {
    struct hash_link link;
    struct saved_handle *saved;
    struct open_file *file;
    unsigned lock_holders; /* owners that hold fcntl locks through it */
    int access;            /* O_RDONLY, O_WRONLY or O_RDWR */
    bool marks_access;     /* its reads update the access time */
    bool direct;           /* its reads and writes bypass the page cache */
    bool writes_directly;  /* it has made a write with O_DIRECT */
    bool sync;             /* it was opened with O_SYNC or O_DSYNC */
    uint64_t horizon;      /* of a directory's listing */

    uint64_t sync_cursor, write_cursor; /* fs_error_cursor, for syncs and for direct writes */
};

static inline uint64_t handle_number(const struct handle *handle)
{
    return handle->link.key;
}

/* Returns the reply to an open with these flags. */
struct fuse_open_out handle_open(struct handles *handles, struct vnode *vnode, unsigned flags,
                                 const struct fs_attr *attr);

/* The number must be that of an open handle, as any from the kernel is. */
struct handle *handle_find(const struct handles *handles, uint64_t number);

void handle_close(struct handles *handles, struct handle *handle);

/* A write with O_DIRECT is being made through the handle. */
void handle_note_direct_write(struct handle *handle);

/* The handle has lost writes or file locks, and gives EIO from now on. */
void handle_lose(struct handle *handle);

static inline bool handle_is_lost(const struct handle *handle)
{
    return handle->saved->flags & HANDLE_LOST;
}

static inline bool handle_holds_locks(const struct handle *handle)
{
    return handle->lock_holders || handle->saved->flags & HANDLE_FLOCKED;
}

/* Takes over a predecessor's handles, after its vnodes. Logs what is wrong. */
int handles_inherit(struct handles *handles, const struct saved_view *view);
