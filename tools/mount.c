/* mount.shoal: checks the command line, and then remounts, or becomes the shoald that lies beside
 * it. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/log.h"
#include "control/client.h"
#include "control/ioctl.h"
#include "control/mount_options.h"
#include "control/mounts.h"
#include "control/values.h"
#include "device/open.h"

static const char usage[] = "Usage: mount.shoal DEVICE DIR [-o OPTIONS]\n"
                            "Mount a shoal volume, and return once it can be used.\n"
                            "\n"
                            "  -f      only check the command line\n";

static void exec_daemon(char **argv)
{
    char *self = realpath("/proc/self/exe", NULL);
    if (!self) {
        log_error("cannot tell where this program is: %m");
        return;
    }
    *strrchr(self, '/') = '\0';
    argv[0] = xformat("%s/shoald", self);
    execv(argv[0], argv);
    log_error("cannot run %s: %m", argv[0]);
    free(argv[0]);
    free(self);
}

/* ---- Remounting */

static int ask_to_remount(const struct mount_command *command, bool apply, unsigned long *flags)
{
    struct question question = {
        .path = command->directory,
        .command = "remount",
        .arguments = json_pack("{ss sb sb}", "options", command->given, "sloppy", command->sloppy,
                               "apply", apply),
    };
    json_t *answer;

    if (!question.arguments)
        return fail(-EINVAL, "the options of a remount must be UTF-8 text");
    TRY(control_ask(&question, &answer));
    *flags = number_at(answer, "flags");
    json_decref(answer);
    return 0;
}

static int sync_mount(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int err =
        fd < 0 || ioctl(fd, CONTROL_SYNC_IOCTL) ? fail(-errno, "cannot sync %s: %m", path) : 0;

    if (fd >= 0)
        close(fd);
    return err;
}

/* Either the daemon or the kernel may refuse, so the daemon is asked first and changes last. */
static int remount(const struct mount_command *command)
{
    struct place place;
    unsigned long flags;

    TRY(place_identify(command->directory, &place));
    if (!place.on_shoal || !place.is_mount_root)
        return fail(-EINVAL, "no shoal volume is mounted on %s", place.path);
    TRY(ask_to_remount(command, false, &flags));

    /* Without any flag for access times, the kernel would keep the old one. */
    unsigned long relatime = flags & (MS_NOATIME | MS_STRICTATIME) ? 0 : MS_RELATIME;
    if (mount(NULL, place.path, NULL, MS_REMOUNT | flags | relatime, NULL))
        return errno == EBUSY
                   ? fail(-EBUSY,
                          "%s is busy: a file is open for writing, or was removed while open",
                          place.path)
                   : fail(-errno, "cannot remount %s: %m", place.path);

    int err = flags & (MS_RDONLY | MS_SYNCHRONOUS) ? sync_mount(place.path) : 0;
    TRY(ask_to_remount(command, true, &flags));
    return err;
}

/* ---- The program */

/* With wait=, the daemon waits for the device. */
static bool may_skip(const struct mount_command *command)
{
    return command->options.nofail && !command->options.wait && !device_is_url(command->device) &&
           access(command->device, F_OK) && errno == ENOENT;
}

static enum mount_status run(const struct mount_command *command, char **argv)
{
    if (command->dash_f)
        return MOUNT_OK;
    if (command->options.remount && geteuid())
        return fail(MOUNT_MISUSE, "only root can mount");
    if (command->options.remount)
        return remount(command) ? MOUNT_FAILED : MOUNT_OK;
    if (may_skip(command)) {
        if (command->verbose)
            log_notice("%s does not exist, and nofail lets that pass", command->device);
        return MOUNT_OK;
    }
    exec_daemon(argv);
    return MOUNT_SYSTEM_ERROR;
}

int main(int argc, char **argv)
{
    struct mount_command command;

    if (mount_command_parse(&command, argc, argv, usage))
        return MOUNT_MISUSE;

    enum mount_status status = run(&command, argv);
    mount_command_free(&command);
    return status;
}
