/* The mount options that can change while the volume is mounted. */
#include "fs/options.h"

#include <sys/mount.h>

#include "daemon/fuse/rejoin.h"
#include "daemon/mount/volume.h"

void volume_apply_options(struct volume *volume)
{
    const struct mount_options *options = volume->options;
    unsigned long flags = options->flags;

    fs_set_options(volume->fs, &(struct fs_options){
                                   .read_only = flags & MS_RDONLY,
                                   .noatime = flags & MS_NOATIME,
                                   .nodiratime = flags & MS_NODIRATIME,
                                   .strictatime = flags & MS_STRICTATIME,
                                   .discard = options->discard,
                                   .errors_read_only = options->errors_read_only,
                                   .commit_interval = options->commit * SECOND,
                               });
    front_set_sync(volume->front, flags & MS_SYNCHRONOUS, flags & MS_DIRSYNC);

    struct saved_mount *saved = &front_saved_state(volume->front)->header->mount;
    saved->options.flags = flags;
    saved->options.commit = options->commit;
    saved->options.discard = options->discard;
    saved->options.errors_read_only = options->errors_read_only;
}

void volume_inherit(struct volume *volume, struct mount_options *options)
{
    const struct saved_mount *saved = &front_saved_state(volume->front)->header->mount;

    options->flags = saved->options.flags;
    options->commit = MAX(saved->options.commit, 1);
    options->discard = saved->options.discard;
    options->errors_read_only = saved->options.errors_read_only;
    front_set_sync(volume->front, options->flags & MS_SYNCHRONOUS, options->flags & MS_DIRSYNC);
    volume->options = options;
    volume->state = VOLUME_AWAY;
}
