/* The ioctls of control/bulk.h.
 *
 * A worker finds out who has sent the batch, and copies it into the request. The batch then runs as
 * one operation on that copy. Last, a worker copies out what a walk has yielded, or the kernel is
 * shown what has changed. Nothing outlasts the request.
 */
#pragma once

#include "daemon/fuse/request/steps.h"

bool request_is_batch(const struct request *request);
request_step on_batch;
