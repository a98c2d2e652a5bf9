/* A client's memfd, which a worker copies from and to. The client may change, shrink or seal it at
 * any time. That can make a copy fail, but cannot hold the worker up for good or raise a signal. */
#pragma once

#include <sys/types.h>

/* Returns a descriptor, or -EBADF unless the thread's descriptor is a memfd of that owner. */
int memfd_open(pid_t thread, int descriptor, uid_t owner);

/* Each returns 0 or -EFAULT. */
int memfd_read(int fd, size_t offset, void *buffer, size_t bytes);
int memfd_write(int fd, size_t offset, const void *buffer, size_t bytes);
