#include "daemon/control/commands/handlers.h"

#include <string.h>

static const struct handler {
    const char *command;
    call_handler *start;
    bool public;   /* any user may call it: without arguments, for an answer of under 64 KiB */
    bool any_time; /* also while the volume is being mounted or unmounted, and after it failed */
} handlers[] = {
    {"defrag", .start = handle_defrag},
    {"evict", .start = handle_evict},
    {"fence", .start = handle_fence, .any_time = true},
    {"freeze", .start = handle_freeze},
    {"grow", .start = handle_tune},
    {"locks", .start = handle_locks, .public = true},
    {"quota", .start = handle_quota},
    {"quotas", .start = handle_quotas, .public = true},
    {"remount", .start = handle_remount},
    {"restart", .start = handle_restart},
    {"scrub", .start = handle_scrub},
    {"stats", .start = handle_stats, .public = true, .any_time = true},
    {"status", .start = handle_status, .public = true, .any_time = true},
    {"thaw", .start = handle_thaw},
    {"top", .start = handle_top, .public = true, .any_time = true},
    {"trim", .start = handle_trim},
    {"tune", .start = handle_tune},
};

static const struct handler *find_handler(const char *command)
{
    for (size_t i = 0; i < ARRAY_SIZE(handlers); i++)
        if (!strcmp(command, handlers[i].command))
            return &handlers[i];
    return NULL;
}

void handlers_dispatch(struct calls *calls, struct call_client *client, const char *command,
                       json_t *arguments)
{
    const struct handler *handler = find_handler(command);
    const struct volume *volume = calls->volume;
    struct call *call = call_create(calls, client, arguments);

    if (!handler)
        call_fail(call, -ENOSYS, "the daemon does not know the command '%s'", command);
    else if (client->public_only && !handler->public)
        call_fail(call, -EPERM, "only root may do that");
    else if (handler->any_time || (volume->state == VOLUME_MOUNTED && !calls->stopped))
        handler->start(call);
    else if (volume_is_rejoining(volume))
        call_fail(call, -EAGAIN, "the mount is waiting to rejoin: see 'shoalctl status'");
    else if (volume->err)
        call_fail(call, -EIO, "the volume has stopped: its daemon's log says why");
    else
        call_fail(call, -EBUSY, "the volume is being mounted or unmounted");
}
