/* Where each of this node's requests is answered: here, under a delegation, or by the replicated
 * table. This part also takes delegations into use, and returns them. */
#pragma once

#include "dlm/posix/filestate.h"

/* Whether a stable delegation of ours covers the request. */
bool route_is_local(const struct filelocks *files, const struct filelock_request *request);

/* Sends a request that is no test, or runs it here, or holds it until a delegation is stable. */
void route_request(struct filelocks *files, struct filelock_request *request);

/* Passes a request's `cancelled` or `ofd` on to the table that has it. */
void route_cancel(struct filelocks *files, struct filelock_request *request);
void route_ofd(struct filelocks *files, struct filelock_request *request);

/* Has the replicated table answer a test once no delegation is in its way. */
void route_recheck(struct filelocks *files, struct filelock_request *request);

/* Routes each request of a list of `stage_link`s again, and empties the list. */
void route_again(struct filelocks *files, struct list *requests);

/* The replicated table has granted us a delegation, or has blocked a request on a file. */
void route_note_grant(struct filelocks *files, const struct delegated_file *granted);
void route_note_recall(struct filelocks *files, const struct member_request *blocked);

/* An epoch has begun. Returns false if its table lacks a delegation that we have relied on. */
bool route_resume(struct filelocks *files);

/* Every stable answer of the replicated table must have been entered in `own` by now. */
void route_settle(struct filelocks *files);
