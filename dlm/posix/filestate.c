#include "dlm/posix/filestate.h"

struct filelock_request *request_find(const struct filelocks *files, uint64_t id)
{
    return treap_find(&files->by_id, TREAP_EQUAL, TREAP_KEY(id), struct filelock_request, by_id);
}

static void move_wait(struct filelocks *files, struct filelock_request *request,
                      enum filelock_stage stage)
{
    files->local_wait_count -= request->stage == FILELOCK_QUEUED_HERE;
    files->local_wait_count += stage == FILELOCK_QUEUED_HERE;
    list_remove(&request->wait_link);
    if (stage == FILELOCK_QUEUED_HERE)
        list_append(&files->local_waits, &request->wait_link);
    else if (stage == FILELOCK_IN_FLIGHT || stage == FILELOCK_ASKED)
        list_append(&files->sent_waits, &request->wait_link);
}

void request_move(struct filelocks *files, struct filelock_request *request,
                  enum filelock_stage stage)
{
    if (waits_for_range(request))
        move_wait(files, request, stage);
    if (request->stage == FILELOCK_IN_FLIGHT)
        request->usage->user->in_flight--;
    request->stage = stage;
    if (request->stage == FILELOCK_IN_FLIGHT)
        request->usage->user->in_flight++;
    list_move_to_end(stage == FILELOCK_BACKLOGGED ? &request->usage->user->backlog
                                                  : &files->stages[stage],
                     &request->stage_link);
}

void request_decide(struct filelocks *files, struct filelock_request *request,
                    enum filelock_stage stage, int answer)
{
    request->answer = answer;
    request_move(files, request, stage);
    settle_soon(files->endpoint);
}
