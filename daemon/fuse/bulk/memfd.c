#include "daemon/fuse/bulk/memfd.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "daemon/fuse/bulk/sender.h"

static bool identify(int fd, struct statx *status)
{
    return !statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_UID, status);
}

/* Ordinary memfds all lie on one filesystem, which no user can mount. */
static bool is_memfd_of(int fd, uid_t owner)
{
    int own = memfd_create("shoal", MFD_CLOEXEC);
    struct statx ours, theirs;

    if (own < 0)
        return false;
    bool is = identify(own, &ours) && identify(fd, &theirs) && theirs.stx_uid == owner &&
              theirs.stx_dev_major == ours.stx_dev_major &&
              theirs.stx_dev_minor == ours.stx_dev_minor;
    close(own);
    return is;
}

/* O_NONBLOCK keeps a lease from delaying the open. */
int memfd_open(pid_t thread, int descriptor, uid_t owner)
{
    int place = sender_open(thread, descriptor);
    char link[32];

    if (place < 0)
        return -EBADF;
    snprintf(link, sizeof(link), "/proc/self/fd/%d", place);
    int fd = is_memfd_of(place, owner) ? open(link, O_RDWR | O_NONBLOCK | O_CLOEXEC) : -1;
    close(place);
    return fd < 0 ? -EBADF : fd;
}

int memfd_read(int fd, size_t offset, void *buffer, size_t bytes)
{
    return pread(fd, buffer, bytes, (off_t)offset) == (ssize_t)bytes ? 0 : -EFAULT;
}

/* pwrite would need the inode's lock, which the client can hold for ever in a write from memory
 * that it never supplies. And memcpy to a mapping would get SIGBUS where this gets EFAULT. */
int memfd_write(int fd, size_t offset, const void *buffer, size_t bytes)
{
    size_t lead = offset % sysconf(_SC_PAGESIZE);
    char *mapping = mmap(NULL, lead + bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd,
                         (off_t)(offset - lead));

    if (mapping == MAP_FAILED)
        return -EFAULT;
    ssize_t copied = process_vm_readv(getpid(), &(struct iovec){mapping + lead, bytes}, 1,
                                      &(struct iovec){(void *)buffer, bytes}, 1, 0);
    munmap(mapping, lead + bytes);
    return copied == (ssize_t)bytes ? 0 : -EFAULT;
}
