#include "daemon/fuse/request/handles.h"

#include <fcntl.h>
#include <stdlib.h>

#include "control/fuse_flags.h"
#include "daemon/kcache/notify.h"
#include "daemon/kcache/sizes.h"
#include "fs/direct.h"

static bool should_bypass_cache(const struct handles *handles, const struct handle *handle,
                                unsigned flags, const struct fs_attr *attr)
{
    if (!S_ISREG(attr->st.st_mode))
        return false;
    /* The kernel would cut an append up at page boundaries, and cache it at a stale offset. */
    if (flags & O_APPEND && handle->access != O_RDONLY)
        return true;
    /* Only writes that bypass can run side by side, and cached pages would have each direct write
     * wait for a drop or a handover. But older kernels cannot map such a descriptor shared. */
    if (flags & O_DIRECT || attr->has_direct_writer || handle->file->direct_writers) {
        if (handle->access == O_WRONLY ||
            handles->saved->header->front.fuse_flags & FUSE_DIRECT_IO_ALLOW_MMAP)
            return true;
    }
    /* Bypassing saves requests, unless each write has to drop what a reader has cached. It is not
     * for other readers, whose asynchronous reads would trust the cached size without a GETATTR. */
    return handle->access == O_WRONLY && (attr->contended || !handle->file->readers);
}

static void add_handle(struct handles *handles, struct handle *handle,
                       const struct saved_handle *saved, uint64_t number)
{
    handle->saved = saved_add(&handles->saved->tables[SAVED_HANDLES]);
    *handle->saved = *saved;
    saved_publish(&handle->saved->number, number);
    hash_insert(&handles->by_number, &handle->link, number);
}

struct fuse_open_out handle_open(struct handles *handles, struct vnode *vnode, unsigned flags,
                                 const struct fs_attr *attr)
{
    struct handle *handle = xalloc(sizeof(*handle));

    handle->access = (int)flags & O_ACCMODE;
    handle->file = open_file_add(handles->files, vnode, handle->access, attr);
    handle->marks_access = handle->access != O_WRONLY && !(flags & O_NOATIME);
    handle->direct = should_bypass_cache(handles, handle, flags, attr);
    handle->sync = flags & O_DSYNC;
    handle->sync_cursor = handle->write_cursor = fs_error_cursor(handles->files->env->fs);

    struct saved_handle saved = {
        .node_id = handle->file->node_id,
        .access = handle->access,
        .flags = (handle->marks_access ? HANDLE_MARKS_ACCESS : 0) |
                 (handle->direct ? HANDLE_DIRECT : 0) | (handle->sync ? HANDLE_SYNC : 0),
        .group_generation = attr->group_generation,
    };
    add_handle(handles, handle, &saved, ++handles->saved->header->front.last_handle);
    size_described(handle->file, attr->st.st_size);

    /* FOPEN_NOFLUSH is never set: any close must free the process's fcntl locks. */
    return (struct fuse_open_out){
        .fh = handle_number(handle),
        .open_flags = (handle->direct ? FOPEN_DIRECT_IO : 0) |
                      (handle->direct && flags & O_DIRECT ? FOPEN_PARALLEL_DIRECT_WRITES : 0) |
                      (open_file_keeps_pages(handle->file) ? FOPEN_KEEP_CACHE : 0),
    };
}

struct handle *handle_find(const struct handles *handles, uint64_t number)
{
    struct handle *handle = hash_find(&handles->by_number, number, struct handle, link);

    assert(handle);
    return handle;
}

void handle_note_direct_write(struct handle *handle)
{
    handle->file->direct_writers += !handle->writes_directly;
    handle->writes_directly = true;
}

void handle_close(struct handles *handles, struct handle *handle)
{
    const struct kcache_env *env = handles->files->env;

    if (handle->writes_directly && !--handle->file->direct_writers && volume_is_usable(env))
        fs_direct_close(env->fs, handle->file->vnode->ino);
    hash_remove(&handles->by_number, &handle->link);
    handle->file->lost_handles -= handle_is_lost(handle);
    saved_remove(&handles->saved->tables[SAVED_HANDLES], handle->saved);
    open_file_remove(handle->file, handle->access);
    free(handle);
}

void handle_lose(struct handle *handle)
{
    if (handle_is_lost(handle))
        return;
    handle->saved->flags |= HANDLE_LOST;
    handle->file->lost_handles++;
    vnode_invalidate_attrs(handle->file->files->env, handle->file->vnode);
}

static int inherit_handle(struct handles *handles, const struct saved_handle *saved)
{
    struct vnode *vnode = vnode_by_node_id(handles->files->env->vnodes, saved->node_id);

    if (!vnode || saved->access > O_ACCMODE ||
        saved->number > handles->saved->header->front.last_handle ||
        hash_find(&handles->by_number, saved->number, struct handle, link))
        return saved_damage("a file handle makes no sense");

    struct handle *handle = xalloc(sizeof(*handle));
    struct fs_attr attr = {.st.st_ino = vnode->ino,
                           .generation = vnode->generation,
                           .group_generation = saved->group_generation};

    handle->access = (int)saved->access;
    handle->file = open_file_add(handles->files, vnode, handle->access, &attr);
    handle->marks_access = saved->flags & HANDLE_MARKS_ACCESS;
    handle->direct = saved->flags & HANDLE_DIRECT;
    handle->sync = saved->flags & HANDLE_SYNC;
    add_handle(handles, handle, saved, saved->number);
    handle->file->lost_handles += handle_is_lost(handle);
    size_reached(handle->file,
                 UINT64_MAX); /* the kernel's size is not known, so none is repaired */
    return 0;
}

int handles_inherit(struct handles *handles, const struct saved_view *view)
{
    saved_for_each (saved, view, SAVED_HANDLES, struct saved_handle)
        TRY(inherit_handle(handles, saved));
    return 0;
}
