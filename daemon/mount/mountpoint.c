#include "daemon/mount/mountpoint.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "control/registry.h"
#include "daemon/mount/loop_device.h"

/* How long a daemon that was just unmounted, signalled or killed may take to show it. */
#define NOTICE_TIMEOUT SECOND

/* How long to wait for a daemon that is leaving. After that, multi-mount protection decides. */
#define LEAVE_TIMEOUT (120 * SECOND)

enum {
    READAHEAD_KIB = 2048
};

struct new_mount {
    const struct place *place;
    char *device; /* as the registry has it */
};

static bool holds_shoal_mount(const struct place *place)
{
    return place->on_shoal && place->is_mount_root;
}

static void await_leaving_daemon(struct registry_entry *other, void *context)
{
    const struct new_mount *new_mount = context;
    bool same_place = holds_shoal_mount(new_mount->place) && other->dev == new_mount->place->dev;

    if (!registry_in_stage(other, STAGE_HOLDING)) {
        if (kill(other->pid, 0) && errno == ESRCH)
            registry_remove(other->name); /* it was killed together with its watchdog */
        return;
    }
    if (!other->dev || (!same_place && strcmp(other->device, new_mount->device) != 0))
        return;

    /* Another mount of a cluster volume is in nobody's way. */
    bool may_be_leaving = same_place || other->local || !mounts_of(other->dev);
    if (registry_await_stage_end(other, STAGE_SERVING, may_be_leaving ? NOTICE_TIMEOUT : 0))
        registry_await_stage_end(other, STAGE_HOLDING, LEAVE_TIMEOUT);
}

static bool is_broken(const struct place *place)
{
    struct registry_entry daemon;
    struct statvfs unused;
    bool serving = registry_find(place->dev, &daemon) && registry_in_stage(&daemon, STAGE_SERVING);

    registry_close(&daemon);
    return !serving && statvfs(place->path, &unused);
}

int mountpoint_prepare(const char *directory, const char *device, struct place *place)
{
    TRY(place_identify(directory, place));
    if (!place->is_directory)
        return fail(-ENOTDIR, "%s is not a directory", directory);

    struct new_mount new_mount = {place, text_escape(device)};
    registry_scan(await_leaving_daemon, &new_mount);
    free(new_mount.device);

    TRY(place_identify(directory, place));
    if (!holds_shoal_mount(place))
        return 0;
    if (!is_broken(place))
        return fail(-EBUSY, "a shoal volume is already mounted on %s", place->path);
    if (umount2(place->path, MNT_DETACH))
        return fail(-errno, "cannot remove the dead mount on %s: %m", place->path);
    return 0;
}

static int mount_as(const char *type, const char *source, const struct place *place, int fuse_fd,
                    const struct mount_options *options)
{
    char *more = mount_options_for_kernel(options);
    char *data = xformat("fd=%d,rootmode=%o,user_id=0,group_id=0,default_permissions,allow_other%s",
                         fuse_fd, S_IFDIR, more);
    int err = mount(source, place->path, type, options->flags, data)
                  ? fail(-errno, "cannot mount on %s: %m", place->path)
                  : 0;

    free(data);
    free(more);
    return err;
}

/* The volume's own device will not do: it may be an image or a URL, and the kernel would open it
 * exclusively and treat two mounts of it as one. */
static int mount_as_fuseblk(const struct place *place, int fuse_fd,
                            const struct mount_options *options)
{
    struct loop_device device;

    TRY(loop_device_create(&device));
    int err = mount_as(SYNCFS_MOUNT_TYPE, device.path, place, fuse_fd, options);
    close(device.fd);
    return err;
}

/* Before Linux 6.18 a fuseblk mount gets no SYNCFS. It also releases files synchronously there,
 * which deadlocks a daemon whose answer to asynchronous I/O drops the last reference to one. */
static bool fuseblk_gets_syncfs(void)
{
    struct utsname system;

    return !uname(&system) && strverscmp(system.release, "6.18") >= 0;
}

int mountpoint_attach(struct place *place, const char *device, int fuse_fd,
                      const struct mount_options *options)
{
    struct place mounted;

    TRY(options->syncfs && fuseblk_gets_syncfs()
            ? mount_as_fuseblk(place, fuse_fd, options)
            : mount_as(MOUNT_TYPE, device, place, fuse_fd, options));

    int err = place_identify(place->path, &mounted);
    if (err)
        umount2(place->path, MNT_DETACH);
    else
        *place = mounted;
    return err;
}

void mountpoint_raise_readahead(const struct place *place)
{
    char *folder = bdi_folder(place->dev), *path = xformat("%s/read_ahead_kb", folder);
    FILE *setting = fopen(path, "we");

    if (setting) { /* /sys may be read-only in a container */
        fprintf(setting, "%d\n", READAHEAD_KIB);
        fclose(setting);
    }
    free(path);
    free(folder);
}

void mountpoint_detach(const struct place *place)
{
    struct place now;

    if (mounts_of(place->dev) && !place_identify(place->path, &now) && now.dev == place->dev &&
        umount2(place->path, MNT_DETACH))
        log_warning("cannot unmount %s: %m", place->path);
}
