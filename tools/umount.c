/* umount.shoal: unmounts, and then waits for the daemon to finish, as the kernel does not. */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "control/client.h"
#include "control/mount_options.h"
#include "control/mounts.h"
#include "control/registry.h"

static const char usage[] =
    "Usage: umount.shoal [OPTION]... DIR\n"
    "       umount.shoal --shutdown [DIR]\n"
    "Unmount a shoal volume, and return once everything is on disk and the slot is free.\n"
    "\n"
    "  -l       detach it even if it is busy; the daemon then leaves with the last user\n"
    "  -f       first make every call on the mount fail, those under way included\n"
    "  -v       say what was unmounted\n"
    "  -n, -r, -t TYPE  accepted for umount(8)\n"
    "      --stats      print the mount's final statistics, as JSON\n"
    "      --shutdown   end every shoal mount of this host, or DIR's, in all mount namespaces and\n"
    "                   busy or not, and wait for that\n"
    "      --help, --version\n";

/* How long a daemon may take to notice that its mount has gone. */
#define NOTICE_TIMEOUT (3 * SECOND)

struct umount_command {
    const char *directory;
    int stats, shutdown;
    bool lazy, force, verbose;
};

static int parse(struct umount_command *command, int argc, char **argv)
{
    const struct option names[] = {
        {"stats", no_argument, &command->stats, true},
        {"shutdown", no_argument, &command->shutdown, true},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };

    for (int flag; (flag = getopt_long(argc, argv, "lfvnrt:hV", names, NULL)) != -1;) {
        if (flag == '?')
            return -EINVAL;
        if (flag == 'h' || flag == 'V') {
            fputs(flag == 'h' ? usage : "umount.shoal " SHOAL_VERSION "\n", stdout);
            exit(MOUNT_OK);
        }
        command->lazy |= flag == 'l';
        command->force |= flag == 'f';
        command->verbose |= flag == 'v';
    }
    if (argc - optind > 1 || (argc == optind && !command->shutdown))
        return fail(-EINVAL, "give one directory, or --shutdown");
    command->directory = argv[optind];
    return geteuid() ? fail(-EPERM, "only root can unmount") : 0;
}

static int detach(const struct place *place, int flags)
{
    if (!umount2(place->path, flags | UMOUNT_NOFOLLOW))
        return 0;
    if (errno == EBUSY)
        return fail(-EBUSY, "%s is busy", place->path);
    return fail(-errno, "cannot unmount %s: %m", place->path);
}

static bool filesystem_exists(dev_t dev)
{
    char *folder = bdi_folder(dev);
    bool exists = !access(folder, F_OK);

    free(folder);
    return exists;
}

static int lack_stats(const struct umount_command *command)
{
    return command->stats ? fail(-ENODATA, "there are no final statistics") : 0;
}

static int report_outcome(const struct umount_command *command, const struct registry_entry *daemon)
{
    json_t *stats;
    int err = registry_outcome(daemon, &stats);
    int print_err = stats && command->stats ? print_json(stats) : 0;

    json_decref(stats);
    if (err)
        return fail(err, "%s is unmounted, but %s: recent changes may be lost; see its log",
                    command->directory,
                    err == -ESRCH ? "its daemon died" : "the volume stopped after an error");
    return print_err;
}

static int unmount_live(const struct umount_command *command, const struct place *place,
                        const struct registry_entry *daemon)
{
    bool lazy = command->lazy && !command->force;
    bool had_others = mounts_of(place->dev) > 1;

    TRY(detach(place, command->force ? MNT_FORCE | MNT_DETACH : lazy ? MNT_DETACH : 0));
    if (had_others && mounts_of(place->dev) && registry_in_stage(daemon, STAGE_SERVING))
        return lack_stats(command); /* a bind mount remains */

    if (!registry_await_stage_end(daemon, STAGE_SERVING, lazy ? 0 : NOTICE_TIMEOUT) &&
        filesystem_exists(place->dev)) {
        if (lazy)
            return lack_stats(command);
        return fail(-EBUSY,
                    "%s is unmounted here, but not in another mount namespace; its daemon "
                    "(process %d) leaves with that mount, or on SIGTERM",
                    place->path, daemon->pid);
    }
    registry_await_stage_end(daemon, STAGE_HOLDING, NEVER);
    return report_outcome(command, daemon);
}

static int unmount_dead(const struct umount_command *command, const struct place *place)
{
    TRY(detach(place, MNT_DETACH));
    log_warning("the daemon of %s had died; the next mount recovers what it had committed",
                place->path);
    return lack_stats(command);
}

static int unmount(const struct umount_command *command)
{
    struct registry_entry daemon;
    struct place place;

    TRY(place_identify(command->directory, &place));
    if (!place.on_shoal || !place.is_mount_root)
        return fail(-EINVAL, "no shoal volume is mounted on %s", command->directory);

    int err = registry_find(place.dev, &daemon) && !registry_has_died(&daemon)
                  ? unmount_live(command, &place, &daemon)
                  : unmount_dead(command, &place);
    registry_close(&daemon);
    if (!err && command->verbose)
        log_notice("unmounted %s", place.path);
    return err;
}

/* The daemons to be ended. */
struct shutdown {
    char *directory; /* as the registry has it; NULL for all daemons */
    dev_t dev;       /* of the mount that is there, or 0 */
    bool found;
};

static bool is_meant(const struct shutdown *shutdown, const struct registry_entry *daemon)
{
    return !shutdown->directory || !strcmp(daemon->directory, shutdown->directory) ||
           (shutdown->dev && daemon->dev == shutdown->dev);
}

/* The entry's lock shows that the process is still the daemon. */
static void tell_to_stop(struct registry_entry *daemon, void *context)
{
    struct shutdown *shutdown = context;

    if (is_meant(shutdown, daemon) && registry_in_stage(daemon, STAGE_SERVING))
        shutdown->found |= !kill(daemon->pid, SIGTERM);
}

static void await_exit(struct registry_entry *daemon, void *context)
{
    if (is_meant(context, daemon))
        registry_await_stage_end(daemon, STAGE_HOLDING, NEVER);
}

/* Each daemon logs its own outcome. One that was being restarted may have left a successor. */
static int shut_down(const char *directory)
{
    struct shutdown shutdown = {0};
    struct place place;

    if (directory) {
        TRY(place_identify(directory, &place));
        shutdown.directory = text_escape(place.path);
        shutdown.dev = place.on_shoal && place.is_mount_root ? place.dev : 0;
    }
    do {
        shutdown.found = false;
        registry_scan(tell_to_stop, &shutdown);
        registry_scan(await_exit, &shutdown);
    } while (shutdown.found);
    free(shutdown.directory);
    return 0;
}

int main(int argc, char **argv)
{
    struct umount_command command = {0};

    if (parse(&command, argc, argv))
        return MOUNT_MISUSE;
    return (command.shutdown ? shut_down(command.directory) : unmount(&command)) ? MOUNT_FAILED
                                                                                 : MOUNT_OK;
}
