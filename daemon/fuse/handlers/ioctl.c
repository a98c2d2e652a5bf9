/* ioctl requests. The kernel copies in and out as much as a command's number says. */
#include "control/ioctl.h"

#include <linux/fs.h>
#include <string.h>

#include "control/clone.h"
#include "daemon/fuse/bulk/batches.h"
#include "daemon/fuse/bulk/clones.h"
#include "daemon/fuse/handlers/handlers.h"
#include "daemon/fuse/handlers/ioctls.h"
#include "daemon/fuse/request/permissions.h"
#include "fs/shared_space.h"

void ioctl_send_payload(struct request *request)
{
    const struct fuse_ioctl_in *arguments = request_arguments(request);
    struct fuse_ioctl_out *reply = request_scratch(request, sizeof(*reply) + arguments->out_size);

    /* Without input, the payload lies where the reply goes. */
    memmove(reply + 1, ioctl_payload(request), arguments->out_size);
    *reply = (struct fuse_ioctl_out){0};
    request_reply(request, reply, sizeof(*reply) + arguments->out_size);
}

static int run_get_extents(struct request *request, struct txn *txn)
{
    struct layout_extents *answer = ioctl_payload(request);
    struct fs_extent found[LAYOUT_EXTENTS_AT_ONCE];
    struct fs_map map = {.from = answer->from, .extents = found, .capacity = ARRAY_SIZE(found)};

    TRY(fs_map(txn, request->ref, &map));
    answer->volume_blocks = map.volume_blocks;
    answer->slot = map.slot;
    answer->count = map.count;
    for (size_t i = 0; i < map.count; i++)
        answer->extents[i] =
            (struct layout_extent){found[i].index, found[i].start, found[i].blocks};
    return 0;
}

static int run_count_shared(struct request *request, struct txn *txn)
{
    struct layout_sharing *answer = ioctl_payload(request);
    struct fs_sharing sharing = {answer->next, answer->blocks};
    int result = fs_count_shared(txn, request->ref, &sharing);

    *answer = (struct layout_sharing){sharing.next, sharing.blocks};
    return result;
}

static int run_peek(struct request *request, struct txn *txn)
{
    struct layout_block *block = ioctl_payload(request);

    return fs_peek(txn, block->number, block->bytes);
}

void on_ioctl(struct request *request)
{
    const struct fuse_ioctl_in *arguments = request_arguments(request);
    uint32_t command = arguments->cmd;
    request_run *run = command == LAYOUT_GET_EXTENTS    ? run_get_extents
                       : command == LAYOUT_COUNT_SHARED ? run_count_shared
                       : command == LAYOUT_PEEK         ? run_peek
                                                        : NULL;

    if (command == FS_IOC_GETFLAGS || command == FS_IOC_FSGETXATTR)
        on_get_fileattr(request);
    else if (command == FS_IOC_SETFLAGS || command == FS_IOC_FSSETXATTR)
        on_set_fileattr(request);
    else if (command == FITRIM)
        on_fitrim(request);
    else if (command == CONTROL_CALL_IOCTL)
        on_control_call(request);
    else if (command == CONTROL_SYNC_IOCTL)
        request_sync_all(request, ioctl_send_payload);
    else if (command == CLONE_IOCTL)
        on_clone(request);
    else if (request_is_batch(request))
        on_batch(request);
    else if (command == LAYOUT_PEEK && !caller_is_administrator(request))
        request_fail(request, -EPERM);
    else if (run && arguments->in_size == _IOC_SIZE(command) &&
             arguments->out_size == arguments->in_size)
        request_submit(request, run, ioctl_send_payload);
    else
        request_fail(request, -ENOTTY);
}
