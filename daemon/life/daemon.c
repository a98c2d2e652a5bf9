#include "daemon/life/daemon.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "daemon/control/stats.h"

/* After a failure the mount stays, so that its users get errors and not the directory below it,
 * while other nodes recover this one. */
void daemon_conclude(struct daemon *daemon)
{
    if (daemon->concluded)
        return;
    daemon->concluded = true;
    daemon->volume.state = VOLUME_ENDED;
    if (daemon->front) {
        daemon->saved->replaceable = false;
        if (daemon->volume.err || daemon->volume.parked || front_connected(daemon->front))
            front_fail(daemon->front);
    }
    volume_close(&daemon->volume);
    if (daemon->entry.fd < 0 || !daemon->entry.dev)
        return;

    json_t *stats = stats_collect(&daemon->volume);
    registry_set_outcome(&daemon->entry, daemon->volume.err, stats);
    json_decref(stats);
    if (daemon->volume.err) {
        log_error("%s has stopped: unmount it, or mount it again", daemon->place.path);
        registry_leave_stage(&daemon->entry, STAGE_SERVING);
        registry_leave_stage(&daemon->entry, STAGE_HOLDING);
    }
    registry_leave_stage(&daemon->entry, STAGE_AWAY);
}

void daemon_poll(struct daemon *daemon, uint64_t timeout)
{
    watchdog_mark_step(&daemon->watchdog);
    front_watch_lease(daemon->front, daemon->watchdog.open_table);
    loop_step(&daemon->process.loop, front_poll(daemon->front) ? 0 : timeout);
    watchdog_mark_step(&daemon->watchdog);
}

static bool has_ended(const struct daemon *daemon)
{
    return daemon->volume.state == VOLUME_ENDED && !daemon->concluded;
}

static bool is_to_rejoin(const struct daemon *daemon)
{
    const struct volume *volume = &daemon->volume;

    return !daemon->leaving_since &&
           (volume->parked || (daemon->command.options.rejoin && volume->may_rejoin));
}

void daemon_step(struct daemon *daemon, uint64_t timeout)
{
    if (!has_ended(daemon))
        daemon_poll(daemon, timeout);
    if (!has_ended(daemon))
        return;
    timer_stop(&daemon->wait_logger.timer);
    if (is_to_rejoin(daemon)) {
        registry_enter_stage(&daemon->entry, STAGE_AWAY);
        volume_set_aside(&daemon->volume);
    } else {
        daemon_conclude(daemon);
    }
}

/* ---- Paths */

/* Takes NULL. */
static char *anchor(const char *path, const char *working_directory)
{
    if (!path)
        return NULL;
    if (*path == '/' || strstr(path, "://"))
        return xstrdup(path);
    return xformat("%s/%s", strcmp(working_directory, "/") ? working_directory : "", path);
}

void daemon_anchor_paths(struct daemon *daemon, const char *working_directory)
{
    struct mount_options *options = &daemon->command.options;

    daemon->device = anchor(daemon->command.device, working_directory);
    options->log = daemon->log = anchor(options->log, working_directory);
    options->trace = daemon->trace = anchor(options->trace, working_directory);
    options->credentials = daemon->credentials = anchor(options->credentials, working_directory);
}

void daemon_free_paths(struct daemon *daemon)
{
    free(daemon->device);
    free(daemon->log);
    free(daemon->trace);
    free(daemon->credentials);
}

/* ---- Being found */

char *daemon_resolve_device(const struct daemon *daemon)
{
    char *resolved = realpath(daemon->device, NULL);

    return resolved ? resolved
                    : xstrdup(daemon->saved && daemon->saved->dev ? daemon->device
                                                                  : daemon->command.device);
}

int daemon_publish(struct daemon *daemon)
{
    struct registry_entry *entry = &daemon->entry;

    entry->pid = getpid();
    entry->dev = daemon->saved->dev;
    entry->created = daemon_now(daemon);
    entry->local = daemon->saved->local;
    entry->snapshot = daemon->command.options.snapshot;
    if (!entry->device) { /* later the mount may be in the device's way */
        char *device = daemon_resolve_device(daemon);
        entry->device = text_escape(device);
        entry->directory = text_escape(daemon->place.path);
        free(device);
    }
    return registry_publish(entry);
}

void daemon_arm_watchdog(struct daemon *daemon)
{
    daemon->saved->dev = daemon->place.dev;
    daemon->saved->pid = getpid();
    watchdog_arm(&daemon->watchdog, front_fd(daemon->front), front_saved_state(daemon->front)->fd);
}

void daemon_allow_successor(struct daemon *daemon)
{
    daemon->saved->replaceable = daemon->command.options.rejoin;
}

void daemon_begin_leaving(struct daemon *daemon)
{
    daemon->leaving_since = daemon_now(daemon);
    daemon->saved->replaceable = false;
    if (daemon->entry.fd >= 0)
        registry_leave_stage(&daemon->entry, STAGE_SERVING);
}
