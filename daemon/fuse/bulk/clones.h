/* The ioctl of control/clone.h.
 *
 * A worker finds out who has sent it. The clone then runs as a task of the volume, and the
 * request's operation only waits for it. So the request can be killed, and is held while the volume
 * is away, like any other. A clone that has to make way for a rejoin or a restart begins again.
 */
#pragma once

#include "daemon/fuse/request/steps.h"

request_step on_clone;
