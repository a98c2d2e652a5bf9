/* Requests that list a directory. The kernel caches no listing. */
#include <dirent.h>
#include <string.h>

#include "daemon/fuse/handlers/handlers.h"

enum {
    LONGEST_REPLY = 64 * 1024,
    /* With a typical name. Entries that turn out not to fit are read again by the next call. */
    PLAIN_ENTRY_BYTES = FUSE_NAME_OFFSET + 16,
    PLUS_ENTRY_BYTES = FUSE_NAME_OFFSET_DIRENTPLUS + 16,
};

static_assert(LONGEST_REPLY / PLAIN_ENTRY_BYTES * sizeof(struct fs_dirent) + LONGEST_REPLY <
                  FS_MAX_IO,
              "the entries and the reply fit in a request's scratch room");

static size_t reply_room(const struct request *request)
{
    const struct fuse_read_in *arguments = request_arguments(request);
    return MIN(arguments->size, LONGEST_REPLY);
}

/* An entry that may not be cached would have to be looked up anyway, so it gets only its name. So
 * does a directory that has moved, since nobody would hear whether the kernel followed, and one
 * that is being reconnected. */
static void hand_out(struct request *request, const struct fs_dirent *dirent,
                     struct fuse_entry_out *out)
{
    struct kcache *kcache = request->kcache;
    const struct fs_attr *attr = &dirent->attr;
    struct vnode *dir = NULL;

    if (dirent->type == DT_DIR && directory_has_disconnected_alias(&kcache->aliases, dirent->ino))
        return;
    if (!dentry_add(&kcache->dentries, (struct kernel_name){request->vnode, dirent->name}, attr))
        return;
    if (dirent->type == DT_DIR &&
        !(dir = directory_if_unmoved(&kcache->aliases, request->vnode, attr)))
        return;
    path_note(&kcache->paths, dirent->ino, (struct fs_name){request->ref, dirent->name});

    struct kernel_entry entry = vnode_hand_out(kcache, dir, attr, true);
    entry.name_timeout = KERNEL_TIMEOUT;
    *out = wire_entry(entry, attr);
}

/* Returns the entry's size, or 0 if it does not fit. */
static size_t add_entry(struct request *request, const struct fs_dirent *dirent, char *at,
                        size_t room)
{
    size_t prefix = request->listing.with_attrs ? sizeof(struct fuse_entry_out) : 0;
    size_t length = strlen(dirent->name);
    size_t size = FUSE_DIRENT_ALIGN(prefix + FUSE_NAME_OFFSET + length);
    struct fuse_dirent *out = (void *)(at + prefix);

    if (size > room)
        return 0;
    memset(at, 0, size);
    *out = (struct fuse_dirent){dirent->ino, dirent->cookie, length, dirent->type};
    memcpy(out->name, dirent->name, length);
    if (prefix && dirent->has_attr)
        hand_out(request, dirent, (void *)at);
    return size;
}

static void send_listing(struct request *request)
{
    const struct fs_listing *listing = &request->listing;
    char *reply = (char *)&listing->entries[listing->capacity];
    size_t room = reply_room(request), filled = 0;

    request->handle->horizon = listing->horizon;
    for (size_t i = 0; i < listing->count; i++) {
        size_t size = add_entry(request, &listing->entries[i], reply + filled, room - filled);
        if (!size)
            break;
        filled += size;
    }
    request_reply(request, reply, filled);
}

static int run_readdir(struct request *request, struct txn *txn)
{
    const struct fs_listing *listing = &request->listing;
    int result = fs_readdir(txn, request->ref, &request->listing);

    /* A report of this wait needs the paths of the entries. */
    for (size_t i = 0; result == OP_WAIT && listing->with_attrs && i < listing->count; i++) {
        const struct fs_dirent *dirent = &listing->entries[i];
        if (strcmp(dirent->name, ".") != 0 && strcmp(dirent->name, "..") != 0)
            path_note(&request->kcache->paths, dirent->ino,
                      (struct fs_name){request->ref, dirent->name});
    }
    return result;
}

void on_readdir(struct request *request)
{
    const struct fuse_read_in *arguments = request_arguments(request);
    bool plus = request->header.opcode == FUSE_READDIRPLUS;
    size_t room = reply_room(request);
    size_t capacity = MAX(room / (plus ? PLUS_ENTRY_BYTES : PLAIN_ENTRY_BYTES), 1);

    request->listing = (struct fs_listing){
        .cookie = arguments->offset,
        .horizon = request_use_handle(request, arguments->fh)->horizon,
        .with_attrs = plus,
        .entries = request_scratch(request, capacity * sizeof(struct fs_dirent) + room),
        .capacity = capacity,
    };
    request_submit(request, run_readdir, send_listing);
}
