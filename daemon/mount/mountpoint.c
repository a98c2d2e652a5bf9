#include "daemon/mount/mountpoint.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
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

#define REJOIN_TIMEOUT (30 * SECOND)

enum {
    READAHEAD_KIB = 2048
};

struct new_mount {
    const struct place *place;
    char *device; /* as the registry has it */
    bool snapshot;
    pid_t hidden_daemon;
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

static int refuse_mounted(const struct place *place)
{
    return fail(-EBUSY, "a shoal volume is already mounted on %s", place->path);
}

/* Returns -EAGAIN if the mount works although the daemon that was found no longer serves it. */
static int judge_daemon(const struct new_mount *new_mount)
{
    const struct place *place = new_mount->place;
    struct registry_entry daemon;
    struct statvfs unused;
    bool found = registry_find(place->dev, &daemon);
    bool is_back = found && registry_await_stage_end(&daemon, STAGE_AWAY, REJOIN_TIMEOUT);
    bool serving = found && registry_in_stage(&daemon, STAGE_SERVING);
    bool rejoined = serving && registry_in_stage(&daemon, STAGE_REJOINED) && !new_mount->snapshot &&
                    !strcmp(daemon.device, new_mount->device);

    registry_close(&daemon);
    if (found && !is_back)
        return fail(-EBUSY,
                    "the mount on %s is still waiting to rejoin: see 'shoalctl status', or "
                    "unmount it",
                    place->path);
    if (rejoined) {
        log_line(LOG_INFO, "%s has rejoined by itself", place->path);
        return MOUNTPOINT_SERVED;
    }
    return serving ? refuse_mounted(place) : statvfs(place->path, &unused) ? 0 : -EAGAIN;
}

/* Returns 0 if the mount that is there no longer works. A daemon that dies meanwhile may have a
 * successor. */
static int judge_mount(const struct new_mount *new_mount)
{
    int result = judge_daemon(new_mount);

    if (result == -EAGAIN)
        result = judge_daemon(new_mount);
    return result == -EAGAIN ? refuse_mounted(new_mount->place) : result;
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

/* ---- A volume that this host serves already, but only in other mount namespaces */

static void find_hidden_daemon(struct registry_entry *other, void *context)
{
    struct new_mount *new_mount = context;

    if (other->dev && !other->snapshot && !new_mount->snapshot &&
        !strcmp(other->device, new_mount->device) && registry_in_stage(other, STAGE_SERVING) &&
        registry_is_on_this_node(other) && !mounts_of(other->dev))
        new_mount->hidden_daemon = other->pid;
}

/* Returns a copy of the process's descriptor of the FUSE device, or -1. */
static int borrow_connection(pid_t pid)
{
    char pattern[32];
    struct stat fuse, file;
    glob_t links;
    int process = pidfd_open(pid, 0), fd = -1;

    snprintf(pattern, sizeof(pattern), "/proc/%d/fd/*", pid);
    if (process < 0)
        return -1;
    if (!stat("/dev/fuse", &fuse) && !glob(pattern, GLOB_NOSORT, NULL, &links)) {
        for (size_t i = 0; i < links.gl_pathc && fd < 0; i++)
            if (!stat(links.gl_pathv[i], &file) && S_ISCHR(file.st_mode) &&
                file.st_rdev == fuse.st_rdev)
                fd = pidfd_getfd(process, (int)strtol(basename(links.gl_pathv[i]), NULL, 10), 0);
        globfree(&links);
    }
    close(process);
    return fd;
}

/* Given a connection that is mounted already, the kernel makes another mount of it. */
static int attach_to_daemon(pid_t pid, const char *device, const struct place *place,
                            const struct mount_options *options)
{
    int fd = borrow_connection(pid);
    int err = fd < 0 ? -EBUSY : mount_as(MOUNT_TYPE, device, place, fd, options);

    if (fd >= 0)
        close(fd);
    if (err)
        return fail(-EBUSY,
                    "%s is still mounted in another mount namespace, or in use after a lazy "
                    "unmount: its daemon (process %d) leaves with that mount, or on SIGTERM",
                    device, pid);
    log_notice("process %d still serves %s, so %s is attached to it and has its options", pid,
               device, place->path);
    return MOUNTPOINT_SERVED;
}

/* ---- Mounting */

static int make_way(const char *directory, struct new_mount *new_mount, struct place *place)
{
    struct registry_entry daemon;

    if (holds_shoal_mount(place) && registry_find(place->dev, &daemon)) /* awaits any successor */
        registry_close(&daemon);
    registry_scan(await_leaving_daemon, new_mount);
    TRY(place_identify(directory, place));
    if (holds_shoal_mount(place)) {
        TRY(judge_mount(new_mount));
        if (umount2(place->path, MNT_DETACH))
            return fail(-errno, "cannot remove the dead mount on %s: %m", place->path);
    }
    registry_scan(find_hidden_daemon, new_mount);
    return 0;
}

int mountpoint_prepare(const char *directory, const char *device,
                       const struct mount_options *options, struct place *place)
{
    TRY(place_identify(directory, place));
    if (!place->is_directory)
        return fail(-ENOTDIR, "%s is not a directory", directory);

    struct new_mount new_mount = {
        .place = place, .device = text_escape(device), .snapshot = options->snapshot};
    int err = make_way(directory, &new_mount, place);

    free(new_mount.device);
    if (err || !new_mount.hidden_daemon)
        return err;
    return attach_to_daemon(new_mount.hidden_daemon, device, place, options);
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
