/* Replies to requests. Each function also ends the request. */
#pragma once

#include "daemon/fuse/request/request.h"

void request_reply(struct request *request, const void *data, size_t size);

/* Takes 0 too, which is an empty reply. */
void request_fail(struct request *request, int err);
void request_succeed(struct request *request);

/* Fails a sync that is owed an error for a loss (changes.h), and returns whether it did. */
bool request_report_loss(struct request *request, bool syncs_volume);

/* Answers a WRITE or a copy. */
void request_reply_written(struct request *request, uint32_t bytes);

/* Answers a READ with the bytes that `io.read` has found. */
void request_reply_data(struct request *request);

/* These count those bytes, and copy them to the scratch room. The request goes on. */
size_t request_bytes_read(const struct request *request);
char *request_gather(struct request *request);
