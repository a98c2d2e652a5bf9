/* Control calls that any user makes on the mount, by an attribute or an ioctl (control/protocol.h).
 */
#include "daemon/fuse/handlers/calls.h"

#include <stdlib.h>
#include <string.h>

#include "control/ioctl.h"
#include "daemon/fuse/callers/procfs.h"
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/handlers/ioctls.h"
#include "daemon/fuse/request/permissions.h"

/* To a command, root without its capabilities is no more than any other user. */
void request_start_call(struct request *request, const char *command)
{
    const struct handlers *handlers = handlers_of(request);

    handlers->asked(handlers->asked_context, request, command,
                    caller_is_administrator(request) ? 0 : (uid_t)-1);
}

bool front_caller_is(const struct request *request, bool group, uint32_t id)
{
    if (!group)
        return request->header.uid == id;
    return request->header.gid == id || thread_in_group((pid_t)request->header.pid, id);
}

static uint64_t handle_of(const struct request *request)
{
    const struct fuse_ioctl_in *arguments = request_arguments(request);
    return arguments->fh;
}

static struct kept_answer *kept_for(const struct request *request)
{
    return &handlers_of(request)->answers.kept[handle_of(request) % KEPT_ANSWERS];
}

static void send_piece(struct request *request, const char *text)
{
    struct control_call *call = ioctl_payload(request);

    call->length = strlen(text);
    if (call->offset > call->length) {
        request_fail(request, -EINVAL);
        return;
    }
    memcpy(call->piece, text + call->offset, MIN(call->length - call->offset, sizeof(call->piece)));
    ioctl_send_payload(request);
}

void front_answer(struct request *request, char *text)
{
    if (request->header.opcode == FUSE_GETXATTR) {
        request_reply_xattr(request, text, strlen(text));
        return;
    }
    if (strlen(text) > CONTROL_PIECE_BYTES) {
        struct kept_answer *kept = kept_for(request);
        free(kept->text);
        *kept = (struct kept_answer){handle_of(request), xstrdup(text)};
    }
    send_piece(request, text);
}

void on_control_call(struct request *request)
{
    const struct control_call *call = ioctl_payload(request);
    const struct kept_answer *kept = kept_for(request);

    if (!memchr(call->command, '\0', sizeof(call->command)))
        request_fail(request, -EINVAL);
    else if (!call->offset)
        request_start_call(request, call->command);
    else if (kept->text && kept->handle == handle_of(request))
        send_piece(request, kept->text);
    else
        request_fail(request, -EAGAIN);
}

void kept_answers_close(struct kept_answers *answers)
{
    for (unsigned i = 0; i < KEPT_ANSWERS; i++)
        free(answers->kept[i].text);
    *answers = (struct kept_answers){0};
}
