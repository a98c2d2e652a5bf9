/* shoald: the life of one mount, from the command line to the freeing of its slot. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"
#include "base/workers.h"
#include "daemon/control/channels/channels.h"
#include "daemon/life/joining.h"
#include "daemon/life/succession.h"
#include "daemon/process/logging.h"
#include "daemon/process/successor.h"

static const char usage[] = "Usage: shoald [-f] DEVICE DIR [-o OPTIONS]\n"
                            "Mount a shoal volume, and serve it until it is unmounted.\n"
                            "\n"
                            "  -f      stay in the foreground\n";

/* How long a daemon that was told to stop waits for what programs stored to their mappings. */
#define FLUSH_TIMEOUT (30 * SECOND)

/* How long a daemon that is leaving waits for a cluster that has given it no lease. */
#define CLUSTER_TIMEOUT (6 * SECOND)

#define LEAVING_POLL (100 * MILLISECOND)

/* ---- Starting */

static int create_parts(struct daemon *daemon)
{
    TRY(front_create(&daemon->process.loop, control_attribute_read, &daemon->calls,
                     &daemon->front));
    daemon->saved = &front_saved_state(daemon->front)->header->mount;
    daemon->volume.loop = &daemon->process.loop;
    daemon->volume.front = daemon->front;
    front_watch_lease(daemon->front, daemon->watchdog.open_table);
    return control_socket_start(daemon->entry.name, &daemon->calls);
}

/* Takes NULL. */
static bool is_covered(const char *path, const char *directory)
{
    return path && has_prefix(path, directory) && path[strlen(directory)] == '/';
}

/* The daemon would wait for itself if it opened a file in its own mount. */
static void check_paths(struct daemon *daemon)
{
    const char *paths[] = {daemon->device, daemon->log, daemon->trace, daemon->credentials};

    daemon->reaches_paths = true;
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
        char *resolved = paths[i] ? realpath(paths[i], NULL) : NULL;
        if (is_covered(paths[i], daemon->place.path) || is_covered(resolved, daemon->place.path)) {
            log_line(LOG_INFO, "the mount covers %s, and so cannot rejoin", paths[i]);
            daemon->reaches_paths = daemon->command.options.rejoin = false;
        }
        free(resolved);
    }
}

/* Mounts the filesystem layer. The kernel learns of the mount later, in attach. */
static int mount_volume(struct daemon *daemon, const char *working_directory)
{
    char *device = daemon_resolve_device(daemon);
    int err = mountpoint_prepare(daemon->command.directory, device, &daemon->command.options,
                                 &daemon->place);

    free(device);
    TRY(err);
    check_paths(daemon);
    TRY(create_parts(daemon));

    struct saved_mount *saved = daemon->saved;
    snprintf(saved->directory, sizeof(saved->directory), "%s", daemon->place.path);
    snprintf(saved->working_directory, sizeof(saved->working_directory), "%s", working_directory);
    if (readlink("/proc/self/exe", saved->program, sizeof(saved->program) - 1) < 0)
        return fail(-errno, "cannot tell where this program is: %m");
    return daemon_join(daemon);
}

static int announce(struct daemon *daemon)
{
    daemon_arm_watchdog(daemon);
    TRY(daemon_publish(daemon));
    TRY(front_connect(daemon->front, daemon->place.dev));
    daemon_allow_successor(daemon);
    if (daemon->command.options.syncfs && !front_receives_syncfs(daemon->front))
        log_warning("this kernel keeps syncfs from the daemon: use 'shoalctl sync %s'",
                    daemon->place.path);
    mountpoint_raise_readahead(&daemon->place);
    if (chdir("/"))
        return fail(-errno, "cannot change to /: %m");
    log_line(daemon->command.verbose ? LOG_NOTICE : LOG_INFO, "mounted %s on %s, in slot %u",
             daemon->volume.device->name, daemon->place.path, fs_stats(daemon->volume.fs).slot);
    process_release_parent(&daemon->process);
    return 0;
}

/* ---- Ending */

struct detachment {
    struct job job;
    const struct place *place;
    bool done;
};

static void run_detachment(struct job *job)
{
    mountpoint_detach(container_of(job, struct detachment, job)->place);
}

static void detachment_done(struct job *job)
{
    container_of(job, struct detachment, job)->done = true;
}

static void detach(struct daemon *daemon)
{
    struct detachment detachment = {{.run = run_detachment, .done = detachment_done},
                                    .place = &daemon->place};
    struct workers *worker = workers_create(&daemon->process.loop, 1);

    if (!worker) {
        log_warning("cannot unmount %s: %m", daemon->place.path);
        return;
    }
    workers_submit(worker, &detachment.job);
    while (!detachment.done)
        daemon_step(daemon, NEVER);
    workers_destroy(worker);
}

static bool has_lost_cluster(struct daemon *daemon)
{
    uint64_t now = daemon_now(daemon);

    return daemon->volume.bound && fs_lease_end(daemon->volume.fs) < now &&
           now >= daemon->leaving_since + CLUSTER_TIMEOUT;
}

/* Unmounts a mount that is still in use, and has the kernel write back its mapped pages. */
static void force_unmount(struct daemon *daemon)
{
    detach(daemon);
    front_drop_pages(daemon->front);
    while (front_dropping_pages(daemon->front) && !has_lost_cluster(daemon) &&
           daemon_now(daemon) < daemon->leaving_since + FLUSH_TIMEOUT)
        daemon_step(daemon, LEAVING_POLL);
}

static int unmount_volume(struct daemon *daemon)
{
    front_refuse(daemon->front);
    daemon->calls.stopped = true;
    if (daemon->calls.restart)
        daemon_restart(daemon); /* which is called off */
    while (front_busy(daemon->front) || daemon->calls.running) {
        if (has_lost_cluster(daemon))
            front_abandon_waits(daemon->front);
        daemon_step(daemon, LEAVING_POLL);
    }
    front_close(daemon->front);

    if (daemon->volume.state == VOLUME_MOUNTED)
        volume_unmount(&daemon->volume);
    while (!daemon->concluded)
        daemon_step(daemon, NEVER);
    if (!daemon->volume.err)
        log_line(LOG_INFO, "unmounted %s", daemon->place.path);
    return daemon->volume.err;
}

/* ---- Serving */

/* `delay` is for a volume that starts out away. Returns once the volume has been unmounted. */
static int serve(struct daemon *daemon, uint64_t delay)
{
    for (;; delay = 0) {
        if (daemon->volume.state == VOLUME_AWAY)
            daemon_rejoin(daemon, delay);
        else if (!front_connected(daemon->front) || daemon->process.told_to_stop)
            break;
        else if (daemon->calls.restart)
            daemon_restart(daemon);
        else
            daemon_step(daemon, NEVER);
    }
    daemon_begin_leaving(daemon);
    if (front_connected(daemon->front))
        force_unmount(daemon);
    return unmount_volume(daemon);
}

static int run_first(struct daemon *daemon, const char *working_directory)
{
    int err = mount_volume(daemon, working_directory);

    if (err == MOUNTPOINT_SERVED) {
        process_release_parent(&daemon->process);
        return 0;
    }
    TRY(err);
    err = mountpoint_attach(&daemon->place, daemon->volume.device->name, front_fd(daemon->front),
                            &daemon->command.options);
    bool attached = !err;
    if (attached && !(err = announce(daemon)))
        return serve(daemon, 0);

    daemon_begin_leaving(daemon);
    if (attached)
        force_unmount(daemon);

    int unmount_err = unmount_volume(daemon);
    return unmount_err ? unmount_err : err;
}

static int run_successor(struct daemon *daemon)
{
    uint64_t delay;
    int err = create_parts(daemon);

    if (!err)
        err = process_listen_for_stop(&daemon->process);
    if (!err)
        err = daemon_take_over(daemon, &delay);
    if (!err)
        return serve(daemon, delay);

    /* The connection is still the predecessor's, so nothing that is under way may be ended. */
    predecessor_report(err);
    control_socket_stop();
    registry_remove(daemon->entry.name);
    watchdog_stop(&daemon->watchdog);
    _exit(MOUNT_FAILED);
}

static enum mount_status run_process(struct daemon *daemon, bool is_successor)
{
    char *name = daemon->entry.name, working_directory[PATH_MAX] = "/";

    if (is_successor) {
        if (process_succeed(&daemon->process) || daemon_read_inheritance(daemon))
            return predecessor_report(MOUNT_SYSTEM_ERROR);
    } else {
        if (process_start(&daemon->process, daemon->command.dash_f))
            return MOUNT_SYSTEM_ERROR;
        if (!getcwd(working_directory, sizeof(working_directory)))
            strcpy(working_directory, "/proc/self/cwd");
        daemon_anchor_paths(daemon, working_directory);
    }
    snprintf(name, sizeof(daemon->entry.name), "shoal-%016" PRIx64,
             clock_random(&daemon->process.loop.clock));
    if (watchdog_start(&daemon->watchdog, name, daemon->arguments, &daemon->command.options))
        return MOUNT_SYSTEM_ERROR;

    int err = logging_start(daemon->command.options.log);
    if (!err)
        err = is_successor ? run_successor(daemon) : run_first(daemon, working_directory);
    else if (is_successor)
        predecessor_report(err);
    daemon_conclude(daemon);
    timer_stop(&daemon->wait_logger.timer);
    control_socket_stop();
    front_destroy(daemon->front);
    registry_remove(name);
    watchdog_stop(&daemon->watchdog);
    logging_stop();
    loop_destroy(&daemon->process.loop);
    return err ? MOUNT_FAILED : MOUNT_OK;
}

int main(int argc, char **argv)
{
    /* The registry entry is never closed: its locks tell when the process has gone. */
    static struct daemon daemon = {.entry.fd = -1, .calls.volume = &daemon.volume};
    bool is_successor = argc > 1 && !strcmp(argv[1], TAKE_OVER_FLAG);

    if (is_successor) {
        argv[1] = argv[0];
        argv++;
        argc--;
    }
    daemon.arguments = argv + 1;
    if (mount_command_parse(&daemon.command, argc, argv, usage))
        return is_successor ? predecessor_report(MOUNT_MISUSE) : MOUNT_MISUSE;

    enum mount_status status =
        geteuid() ? fail(MOUNT_MISUSE, "only root can mount") : run_process(&daemon, is_successor);
    daemon_free_paths(&daemon);
    mount_command_free(&daemon.command);
    return status;
}
