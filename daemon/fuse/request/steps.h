/* The steps of a request: operations on the volume, and waits. Each goes on with `next`. */
#pragma once

#include "daemon/fuse/request/replies.h"

/* Runs an operation. A failure goes to the kernel, or with request_try to `failed`. While the
 * volume is away the request is held, as daemon/fuse/rejoin.h says. */
void request_submit(struct request *request, request_run *run, request_step *next);
void request_try(struct request *request, request_run *run, request_step *next,
                 request_failed *failed);

/* Returns a waiter for the caller to put on a list. */
struct waiter *request_waiter(struct request *request, request_step *next);

/* Call once that waiter is on its list, if the wait may depend on the cluster and so never end. */
void request_stay_killable(struct request *request);

/* Returns false, having done nothing, unless the file's pages are being dropped. */
bool request_await_pages(struct request *request, struct open_file *file, request_step *next);

/* Lets the loop run first. */
void request_pause(struct request *request, request_step *next);

/* ---- All requests */

bool requests_all_held(const struct requests *requests);

/* Ends with EIO the held requests that have all those flags, of enum saved_message_flag. */
void requests_fail_held(struct requests *requests, unsigned flags);

/* Cancels each operation that is waiting. */
void requests_cancel(struct requests *requests);

/* For a run that has changed the volume other than through its transaction. */
void request_note_change(struct request *request);
