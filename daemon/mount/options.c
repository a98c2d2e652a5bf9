/* The mount options that can change while the volume is mounted. */
#include "fs/options.h"

#include <sys/mount.h>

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
}
