/* Replies whose sending may block, and which are therefore left to workers.
 *
 * Waking a worker costs more than a reply does, so one worker sends all the replies of a turn of
 * the loop. If it gets stuck in one, other workers take over the rest.
 */
#pragma once

#include "daemon/fuse/request/request.h"

/* Sends the request's `reply` on the calling thread, which may be any. */
void reply_send(const struct request *request);

/* Has a worker do that, and ends the request afterwards. */
void reply_send_by_worker(struct request *request);
