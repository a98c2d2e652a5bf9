#include "daemon/fuse/wire/wire.h"

#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/log.h"
#include "control/fuse_flags.h"

/* AUTO_INVAL_DATA is what makes each read check the attributes. */
#define WANTED_FLAGS                                                                               \
    (REQUIRED_FUSE_FLAGS | FUSE_INIT_EXT | FUSE_ASYNC_READ | FUSE_ASYNC_DIO | FUSE_BIG_WRITES |    \
     FUSE_MAX_PAGES | FUSE_ATOMIC_O_TRUNC | FUSE_AUTO_INVAL_DATA | FUSE_CACHE_SYMLINKS |           \
     FUSE_DONT_MASK | FUSE_POSIX_ACL | FUSE_POSIX_LOCKS | FUSE_FLOCK_LOCKS | FUSE_DO_READDIRPLUS | \
     FUSE_PARALLEL_DIROPS | FUSE_DIRECT_IO_ALLOW_MMAP | FUSE_HAS_SYNCFS | FUSE_EXPORT_SUPPORT)

enum {
    PROTOCOL_MINOR = 38, /* whichever header the daemon is built with */
    SHORT_REPLY_BYTES = 256,
};

static_assert(ROOT_NODE_ID == FUSE_ROOT_ID, "the table of vnodes knows the root's id");

/* ENOENT and ENODEV say that the request, or the whole connection, has been aborted. */
static void check_sent(ssize_t result)
{
    if (result < 0 && errno != ENOENT && errno != ENODEV)
        log_error("cannot answer the kernel: %m");
}

/* The kernel pins the pages of each part, which costs more than copying a short reply together. */
static void send_short_reply(int fd, uint64_t unique, int err, const void *data, size_t size)
{
    struct {
        struct fuse_out_header header;
        char data[SHORT_REPLY_BYTES];
    } reply;

    reply.header = (struct fuse_out_header){sizeof(reply.header) + size, err, unique};
    if (size)
        memcpy(reply.data, data, size);
    check_sent(syscall(SYS_write, fd, &reply, reply.header.len));
}

void wire_reply_parts(int fd, uint64_t unique, const struct iovec *parts, unsigned count)
{
    struct fuse_out_header header = {.len = sizeof(header), .unique = unique};
    struct iovec all[IOV_MAX];

    assert(count < ARRAY_SIZE(all));
    all[0] = (struct iovec){&header, sizeof(header)};
    for (unsigned i = 0; i < count; i++) {
        all[1 + i] = parts[i];
        header.len += parts[i].iov_len;
    }
    check_sent(writev(fd, all, (int)count + 1));
}

void wire_reply(int fd, uint64_t unique, const void *data, size_t size)
{
    if (size <= SHORT_REPLY_BYTES)
        send_short_reply(fd, unique, 0, data, size);
    else
        wire_reply_parts(fd, unique, &(struct iovec){(void *)data, size}, 1);
}

void wire_reply_error(int fd, uint64_t unique, int err)
{
    send_short_reply(fd, unique, err, NULL, 0);
}

/* An empty answer to a request's INTERRUPT, which has the next number, does nothing but look the
 * request up. */
bool wire_is_awaited(int fd, uint64_t unique)
{
    struct fuse_out_header header = {.len = sizeof(header), .unique = unique | 1};

    return write(fd, &header, sizeof(header)) == sizeof(header);
}

uint64_t wire_negotiate(int fd, const struct fuse_in_header *header)
{
    const struct fuse_init_in *init = wire_arguments(header);
    uint64_t flags = offered_fuse_flags(init) & WANTED_FLAGS;
    struct fuse_init_out reply = {
        .major = FUSE_KERNEL_VERSION,
        .minor = PROTOCOL_MINOR,
        .max_readahead = init->max_readahead,
        .flags = (uint32_t)flags,
        .flags2 = flags >> 32,
        .max_background = MOST_BACKGROUND_REQUESTS,
        .congestion_threshold = MOST_BACKGROUND_REQUESTS * 3 / 4,
        .max_write = FS_MAX_IO,
        .max_pages = FS_MAX_IO / sysconf(_SC_PAGESIZE),
        .time_gran = 1,
    };

    wire_reply(fd, header->unique, &reply, sizeof(reply));
    return flags;
}

static struct fuse_attr convert_stat(const struct stat *st)
{
    return (struct fuse_attr){
        .ino = st->st_ino,
        .size = st->st_size,
        .blocks = st->st_blocks,
        .atime = st->st_atim.tv_sec,
        .mtime = st->st_mtim.tv_sec,
        .ctime = st->st_ctim.tv_sec,
        .atimensec = st->st_atim.tv_nsec,
        .mtimensec = st->st_mtim.tv_nsec,
        .ctimensec = st->st_ctim.tv_nsec,
        .mode = st->st_mode,
        .nlink = st->st_nlink,
        .uid = st->st_uid,
        .gid = st->st_gid,
        .rdev = st->st_rdev,
        .blksize = st->st_blksize,
    };
}

struct fuse_attr_out wire_attr(const struct stat *st, uint64_t timeout)
{
    return (struct fuse_attr_out){
        .attr_valid = timeout / SECOND,
        .attr_valid_nsec = timeout % SECOND,
        .attr = convert_stat(st),
    };
}

static struct statx_timestamp convert_time(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

struct wire_statx wire_statx(const struct fs_attr *attr, uint64_t timeout)
{
    const struct stat *st = &attr->st;
    struct statx stat = {
        .stx_mask = STATX_BASIC_STATS | STATX_BTIME,
        .stx_blksize = st->st_blksize,
        .stx_nlink = st->st_nlink,
        .stx_uid = st->st_uid,
        .stx_gid = st->st_gid,
        .stx_mode = st->st_mode,
        .stx_ino = st->st_ino,
        .stx_size = st->st_size,
        .stx_blocks = st->st_blocks,
        .stx_atime = convert_time(st->st_atim),
        .stx_btime = convert_time(attr->birth),
        .stx_ctime = convert_time(st->st_ctim),
        .stx_mtime = convert_time(st->st_mtim),
        .stx_rdev_major = major(st->st_rdev),
        .stx_rdev_minor = minor(st->st_rdev),
    };

    return (struct wire_statx){
        .attr_valid = timeout / SECOND, .attr_valid_nsec = timeout % SECOND, .stat = stat};
}

/* The kernel has made the root itself, with generation 0. */
struct fuse_entry_out wire_entry(struct kernel_entry entry, const struct fs_attr *attr)
{
    return (struct fuse_entry_out){
        .nodeid = entry.node_id,
        .generation = entry.node_id == FUSE_ROOT_ID ? 0 : attr->generation,
        .entry_valid = entry.name_timeout / SECOND,
        .entry_valid_nsec = entry.name_timeout % SECOND,
        .attr_valid = entry.attr_timeout / SECOND,
        .attr_valid_nsec = entry.attr_timeout % SECOND,
        .attr = convert_stat(&attr->st),
    };
}
