#include "daemon/kcache/notify.h"

#include <linux/fuse.h>
#include <string.h>
#include <sys/uio.h>

/* Older headers have neither this code nor its arguments. */
enum {
    NOTIFY_PRUNE = 9
};

struct prune_arguments {
    uint32_t count, padding;
    uint64_t spare;
};

static int notify(int fd, int code, const void *arguments, size_t size, const void *data,
                  size_t length)
{
    struct fuse_out_header header = {.len = sizeof(header) + size + length, .error = code};
    struct iovec parts[] = {
        {&header, sizeof(header)}, {(void *)arguments, size}, {(void *)data, length}};

    return writev(fd, parts, ARRAY_SIZE(parts)) < 0 ? -errno : 0;
}

/* A negative offset spares the pages. */
static int invalidate_inode(int fd, uint64_t node_id, int64_t offset, int64_t length)
{
    struct fuse_notify_inval_inode_out inode = {.ino = node_id, .off = offset, .len = length};

    return notify(fd, FUSE_NOTIFY_INVAL_INODE, &inode, sizeof(inode), NULL, 0);
}

void notify_drop_pages(int fd, uint64_t node_id, uint64_t offset, uint64_t length)
{
    invalidate_inode(fd, node_id, (int64_t)offset, (int64_t)length);
}

void notify_drop_name(int fd, uint64_t dir_node_id, const char *name)
{
    struct fuse_notify_inval_entry_out entry = {.parent = dir_node_id, .namelen = strlen(name)};

    notify(fd, FUSE_NOTIFY_INVAL_ENTRY, &entry, sizeof(entry), name, entry.namelen + 1);
}

void notify_store_byte(int fd, uint64_t node_id, uint64_t offset, char byte)
{
    struct fuse_notify_store_out store = {.nodeid = node_id, .offset = offset, .size = 1};

    notify(fd, FUSE_NOTIFY_STORE, &store, sizeof(store), &byte, 1);
}

int notify_prune(int fd, const uint64_t *node_ids, uint32_t count)
{
    struct prune_arguments prune = {.count = count};

    return notify(fd, NOTIFY_PRUNE, &prune, sizeof(prune), node_ids, count * sizeof(*node_ids));
}

/* If the kernel does not know the inode, either its FORGET is on the way, or the reply that
 * introduced it has not been applied yet. */
bool vnode_invalidate_attrs(const struct kcache_env *env, struct vnode *vnode)
{
    vnode->flags |= VNODE_INVALIDATED | VNODE_UNCONFIRMED;
    if (vnode->flags & VNODE_ATTRS && env->connected &&
        invalidate_inode(env->fd, vnode_node_id(env->vnodes, vnode), -1, 0) == -ENOENT &&
        handed_out_within(env, vnode, REPLY_LIFE))
        return false;
    vnode->flags &= ~VNODE_ATTRS;
    return true;
}
