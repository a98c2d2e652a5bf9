/* The ioctls of control/bulk.h.
 *
 * A worker finds out who has sent the batch, and copies it into the request. The batch then runs on
 * that copy. A worker copies out what a walk yields, and the kernel is shown what has changed
 * before the reply. Nothing outlasts the request.
 */
#pragma once

#include "daemon/fuse/request/steps.h"

bool request_is_batch(const struct request *request);
request_step on_batch;
