#include "daemon/life/joining.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/text.h"
#include "daemon/control/commands/handlers.h"
#include "daemon/process/logging.h"
#include "dlm/transports.h"

/* How long a daemon that is still mounting tries to leave the cluster in order. */
#define LEAVE_TIMEOUT (10 * SECOND)

/* The pause between tries is a twentieth of the time that has passed, within these limits. */
#define SHORTEST_PAUSE (100 * MILLISECOND)
#define LONGEST_PAUSE SECOND

#define PREDECESSOR_TIMEOUT (5 * SECOND)

static bool is_wanted(const struct daemon *daemon)
{
    return !daemon->process.told_to_stop && (!daemon->saved->dev || front_connected(daemon->front));
}

static void pause_for(struct daemon *daemon, uint64_t delay)
{
    uint64_t end = daemon_now(daemon) + delay;

    for (uint64_t now; is_wanted(daemon) && (now = daemon_now(daemon)) < end;)
        daemon_poll(daemon, end - now);
}

static void pause_between_tries(struct daemon *daemon, uint64_t began)
{
    pause_for(daemon, clamp((daemon_now(daemon) - began) / 20, SHORTEST_PAUSE, LONGEST_PAUSE));
}

/* Leaves the cluster in order, since the other nodes would fence a node that just exits. The volume
 * may be mounted after all. */
static void interrupt(struct daemon *daemon)
{
    struct volume *volume = &daemon->volume;
    uint64_t deadline = daemon_now(daemon) + transport_timeout(volume->transport, LEAVE_TIMEOUT);

    fs_interrupt_mount(volume->fs);
    while (volume->state == VOLUME_CHANGING && daemon_now(daemon) < deadline)
        daemon_poll(daemon, SECOND);
}

/* Until volume_open has first succeeded, a signal may just as well kill the daemon, and the
 * device's name may have a secret in it that must not be published. */
static int open_volume(struct daemon *daemon)
{
    char *device = daemon_resolve_device(daemon);
    int err = volume_open(&daemon->volume, &daemon->process.loop, daemon->front, device,
                          &daemon->command.options);

    free(device);
    if (err || daemon->entry.fd >= 0)
        return err;
    TRY(process_listen_for_stop(&daemon->process));
    return daemon_publish(daemon);
}

/* After a failure, the volume is VOLUME_AWAY. */
static int try_to_mount(struct daemon *daemon)
{
    struct volume *volume = &daemon->volume;
    int err = open_volume(daemon);

    while (!err && volume->state == VOLUME_CHANGING && is_wanted(daemon))
        daemon_poll(daemon, NEVER);
    if (!err && volume->state == VOLUME_CHANGING)
        interrupt(daemon);
    if (!err && volume->bound) { /* if it has ended since, the next step sees to that */
        wait_logger_start(&daemon->wait_logger, volume);
        locks_serve_peers(volume);
        return 0;
    }
    if (!err && !is_wanted(daemon))
        err = fail(-EINTR, "the mount was interrupted");
    if (err)
        volume_note_failure(volume, err);
    err = volume->parked ? -ENOTCONN : volume->err;
    volume_set_aside(volume);
    return err;
}

/* ---- The first time */

/* Whether the disk or the cluster may just not be there yet. */
static bool is_absence(int err)
{
    return err == -ENOENT || err == -ENXIO || err == -EIO || err == -ECONNREFUSED ||
           err == -ECONNRESET || err == -ENOTCONN || err == -ENOLINK || err == -ETIMEDOUT ||
           err == -EHOSTUNREACH || err == -ENETUNREACH;
}

int daemon_join(struct daemon *daemon)
{
    uint64_t began = daemon_now(daemon), deadline = began + daemon->command.options.wait * SECOND;
    int err;

    logging_skip_repeats(true);
    while ((err = try_to_mount(daemon)) && is_absence(err) && daemon_now(daemon) < deadline) {
        pause_between_tries(daemon, began);
        if (!is_wanted(daemon))
            break;
    }
    logging_skip_repeats(false);
    daemon->volume.err = err ? err : daemon->volume.err;
    return err;
}

/* ---- Again */

/* An administrator has evicted this node, or the volume is not one that we could mount. */
static bool is_final(int err)
{
    return err == -EPERM || err == -EUCLEAN || err == -EMEDIUMTYPE || err == -EROFS;
}

/* A killed daemon's thread may be blocked in a notification until some request is answered, and
 * meanwhile keeps that daemon's device open. */
static void release_predecessor(struct daemon *daemon)
{
    char path[32];
    struct stat threads;

    snprintf(path, sizeof(path), "/proc/%d/task", daemon->dead_predecessor);
    if (stat(path, &threads) || threads.st_nlink <= 3) { /* ".", ".." and the main thread */
        daemon->dead_predecessor = 0;
        return;
    }
    log_warning("failing the calls that wait, since they keep the dead daemon from ending");
    front_fail_held(daemon->front);
}

void daemon_rejoin(struct daemon *daemon, uint64_t delay)
{
    struct volume *volume = &daemon->volume;
    uint64_t began = daemon_now(daemon);
    bool parked = front_saved_state(daemon->front)->header->front.parked;
    int err = -EIO;

    log_notice("%s is waiting to rejoin: calls on it pause", daemon->place.path);
    if (!parked) {
        daemon->saved->rejoined = true;
        registry_enter_stage(&daemon->entry, STAGE_REJOINED);
    }
    logging_skip_repeats(true);
    pause_for(daemon, delay);
    while (is_wanted(daemon) && (err = try_to_mount(daemon)) && !is_final(err)) {
        if (err == -EBUSY && daemon->dead_predecessor &&
            daemon_now(daemon) - began > PREDECESSOR_TIMEOUT)
            release_predecessor(daemon);
        pause_between_tries(daemon, began);
    }
    logging_skip_repeats(false);
    daemon->dead_predecessor = 0;
    if (err) {
        volume->parked = parked;
        volume->err = is_final(err) ? err : parked ? 0 : -EIO;
        daemon_conclude(daemon);
        return;
    }
    log_notice("rejoined: mounted %s on %s, in slot %u, after %s", volume->device->name,
               daemon->place.path, fs_stats(volume->fs).slot,
               time_text((double)(daemon_now(daemon) - began) / SECOND).text);
    registry_leave_stage(&daemon->entry, STAGE_AWAY);
}
