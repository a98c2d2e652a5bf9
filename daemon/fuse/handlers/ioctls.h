/* The ioctls that Linux defines for all filesystems. ioctl.c says which command goes to which. */
#pragma once

#include "daemon/fuse/request/steps.h"

/* The structure that came with the request, which is also its answer. */
static inline void *ioctl_payload(struct request *request)
{
    return (struct fuse_ioctl_in *)request_arguments(request) + 1;
}

/* Sends as much of the payload as the kernel has asked for. */
request_step ioctl_send_payload;

/* fileattr.c and trim.c */
request_step on_get_fileattr, on_set_fileattr, on_fitrim;
