/* The daemon's side of `mount -o remount`. tools/mount.c gives the order of the steps. */
#include <stdlib.h>
#include <sys/mount.h>

#include "daemon/control/commands/handlers.h"
#include "fs/maintenance.h"

static int check_writable(const struct volume *volume, const struct mount_options *options)
{
    if (get64(fs_super(volume->fs)->ro_compat) & ~KNOWN_RO_COMPAT && !(options->flags & MS_RDONLY))
        return fail(-EROFS, "%s has features that this version can only read",
                    volume->device->name);
    return 0;
}

void handle_remount(struct call *call)
{
    struct volume *volume = call->volume;
    struct mount_options options = *volume->options;
    char *text = xstrdup(text_at(call->arguments, "options"));
    int err = mount_options_change(&options, text,
                                   json_is_true(json_object_get(call->arguments, "sloppy")));

    free(text); /* no option that points into it can have changed */
    if (err || (err = check_writable(volume, &options))) {
        call_fail(call, err, "%s", log_last_error());
        return;
    }
    if (json_is_true(json_object_get(call->arguments, "apply"))) {
        *volume->options = options;
        volume_apply_options(volume);
        log_line(LOG_INFO, "remounted %s %s", volume->device->name,
                 options.flags & MS_RDONLY ? "read-only" : "read-write");
    }
    call_answer(call, json_pack("{sI}", "flags", (json_int_t)options.flags));
}
