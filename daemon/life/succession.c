#include "daemon/life/succession.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/control/channels/channels.h"
#include "daemon/control/stats.h"
#include "daemon/fuse/takeover.h"
#include "daemon/process/logging.h"
#include "daemon/process/successor.h"
#include "fs/freeze.h"
#include "fs/park.h"

#define POLL_INTERVAL (5 * MILLISECOND)
#define START_TIMEOUT (20 * SECOND)
#define CLIENT_TIMEOUT (500 * MILLISECOND)

/* A request that is held may be in the way of one that is not, so a drain is given up soon. */
#define DRAIN_TIMEOUT SECOND
#define DRAIN_PAUSE (500 * MILLISECOND)

/* A daemon gives up when it finds SAVED_CRASHES earlier deaths within this time. */
#define CRASH_MEMORY (300 * SECOND)

enum {
    DRAIN_TRIES = 8
};

/* ---- The daemon that is restarted */

static int check_restart(struct daemon *daemon)
{
    uint32_t freezer;

    if (daemon->volume.state != VOLUME_MOUNTED || !front_connected(daemon->front) ||
        daemon->process.told_to_stop || call_abandoned(daemon->calls.restart))
        return fail(-EBUSY, "the restart was called off: the mount is ending or has lost its "
                            "volume, or shoalctl has gone");
    if (fs_is_frozen(daemon->volume.fs, &freezer))
        return fail(-EBUSY, "the volume is frozen: restart the daemon after 'shoalctl thaw'");
    if (daemon->command.options.snapshot)
        return fail(-EOPNOTSUPP, "a snapshot mount cannot be restarted: unmount, and mount again");
    if (!fs_can_park(daemon->volume.fs))
        return fail(-EOPNOTSUPP, "another node runs a release that cannot wait for this one: "
                                 "upgrade that node, or unmount and mount again");
    return 0;
}

static int step_until(struct daemon *daemon, uint64_t deadline, bool (*done)(struct daemon *daemon))
{
    for (;;) {
        TRY(check_restart(daemon));
        if (done && done(daemon))
            return 0;
        if (daemon_now(daemon) >= deadline)
            return done ? -ETIMEDOUT : 0;
        daemon_step(daemon, POLL_INTERVAL);
    }
}

static int start_successor(struct daemon *daemon, struct successor *successor)
{
    uint64_t deadline = daemon_now(daemon) + START_TIMEOUT;

    TRY(check_restart(daemon));
    if (!daemon->reaches_paths)
        return fail(-EINVAL,
                    "the mount covers its own device or log, which no new daemon could open");
    daemon->saved->incompat = get64(fs_super(daemon->volume.fs)->incompat);

    int err = successor_start(successor, daemon->saved->program, daemon->arguments,
                              front_fd(daemon->front), front_saved_state(daemon->front)->fd);
    while (!err && (err = successor_await(successor, 0)) == -EAGAIN &&
           daemon_now(daemon) < deadline) {
        daemon_step(daemon, POLL_INTERVAL);
        err = 0;
    }
    if (err == -EAGAIN) {
        successor_dismiss(successor);
        snprintf(successor->cause, sizeof(successor->cause), "it does not answer");
    }
    return err ? fail(-ECHILD, "the new daemon cannot start, so the old one goes on: %s",
                      successor->cause)
               : 0;
}

static bool has_flushed_caches(struct daemon *daemon)
{
    return front_flush_caches(daemon->front);
}

static bool has_drained(struct daemon *daemon)
{
    return daemon->calls.running == 1 && fs_lease_end(daemon->volume.fs) > daemon_now(daemon) &&
           front_drain(daemon->front);
}

static int drain(struct daemon *daemon)
{
    uint64_t expiry = daemon_now(daemon) + front_stop_caching(daemon->front);

    TRY(step_until(daemon, NEVER, has_flushed_caches));
    TRY(step_until(daemon, expiry, NULL));
    for (unsigned try = 0; try < DRAIN_TRIES; try++) {
        int err = step_until(daemon, daemon_now(daemon) + DRAIN_TIMEOUT, has_drained);
        if (err != -ETIMEDOUT)
            return err;
        front_go_on(daemon->front, false);
        TRY(step_until(daemon, daemon_now(daemon) + DRAIN_PAUSE, NULL));
    }
    return fail(-EBUSY, "the daemon cannot be restarted while calls wait for the cluster or the "
                        "disk, or another command runs: see 'shoalctl locks'");
}

/* Threads may be blocked until the successor has answered some request, so none is waited for. */
static _Noreturn void retire(struct daemon *daemon, pid_t successor)
{
    json_t *stats = stats_collect(&daemon->volume);
    sigset_t pending;

    log_line(LOG_INFO, "process %d has taken %s over", successor, daemon->place.path);
    watchdog_stop(&daemon->watchdog);
    registry_set_outcome(&daemon->entry, 0, stats);
    registry_remove(daemon->entry.name);
    control_socket_stop();
    sigpending(&pending);
    if (daemon->process.told_to_stop || sigismember(&pending, SIGTERM))
        kill(successor, SIGTERM);
    _exit(MOUNT_OK);
}

/* The answer goes out first, since this daemon will not be there afterwards. */
static void hand_over(struct daemon *daemon, struct successor *successor)
{
    uint64_t deadline = daemon_now(daemon) + CLIENT_TIMEOUT;

    call_answer(daemon->calls.restart,
                json_pack("{si si}", "old_pid", getpid(), "pid", successor->pid));
    daemon->calls.restart = NULL;
    volume_park(&daemon->volume);
    while (daemon->volume.state == VOLUME_CHANGING ||
           (control_socket_owes_answers() && daemon_now(daemon) < deadline))
        daemon_step(daemon, POLL_INTERVAL);
    if (!daemon->volume.parked) {
        successor_dismiss(successor);
        return;
    }

    daemon->saved->passed_on = true;
    if (!successor_hand_over(successor))
        retire(daemon, successor->pid);
    daemon->saved->passed_on = false;
    log_error("the new daemon cannot take over, so the old one goes on: %s", successor->cause);
}

void daemon_restart(struct daemon *daemon)
{
    struct successor successor;
    int err = start_successor(daemon, &successor);

    if (!err && (err = drain(daemon)))
        successor_dismiss(&successor);
    if (err) {
        call_fail(daemon->calls.restart, err, "%s", log_last_error());
        daemon->calls.restart = NULL;
    } else {
        hand_over(daemon, &successor);
    }
    if (!daemon->concluded && !daemon->leaving_since)
        front_go_on(daemon->front, true);
}

/* ---- The successor */

int daemon_read_inheritance(struct daemon *daemon)
{
    struct saved_view view;

    TRY(saved_view_open(&view, INHERITED_STATE));
    saved_view_close(&view);
    if (view.header.mount.incompat & ~KNOWN_INCOMPAT)
        return fail(-EOPNOTSUPP, "the volume has features that this version does not know");
    daemon_anchor_paths(daemon, view.header.mount.working_directory);
    return 0;
}

/* Returns whether there have been too many. */
static bool count_death(struct daemon *daemon)
{
    uint64_t *crashes = daemon->saved->crashes, oldest = crashes[SAVED_CRASHES - 1];

    memmove(crashes + 1, crashes, (SAVED_CRASHES - 1) * sizeof(*crashes));
    crashes[0] = daemon_now(daemon);
    return oldest && crashes[0] - oldest < CRASH_MEMORY;
}

static int inherit(struct daemon *daemon, uint64_t *delay, bool *after_death)
{
    struct saved_mount *saved = daemon->saved;
    struct saved_view view;

    TRY(saved_view_open(&view, INHERITED_STATE));
    *saved = view.header.mount;
    *after_death = !saved->passed_on;
    saved->passed_on = saved->replaceable = false;
    if (*after_death)
        log_error("the daemon (process %d) has died, and this one takes its place", saved->pid);

    int err = front_take_over(daemon->front, INHERITED_FUSE, &view, delay);
    saved_view_close(&view);
    TRY(err);
    daemon->place = (struct place){.dev = saved->dev};
    memcpy(daemon->place.path, saved->directory, sizeof(daemon->place.path));
    daemon->reaches_paths = true;
    volume_inherit(&daemon->volume, &daemon->command.options);
    daemon->entry.away = true;
    daemon->entry.rejoined = saved->rejoined || *after_death;
    return daemon_publish(daemon);
}

int daemon_take_over(struct daemon *daemon, uint64_t *delay)
{
    bool after_death;

    predecessor_report(0);
    TRY(predecessor_await());
    TRY(inherit(daemon, delay, &after_death));
    predecessor_report(0);
    close(INHERITED_SOCKET);
    close(INHERITED_STATE);
    logging_detach();
    snprintf(daemon->volume.failure, sizeof(daemon->volume.failure), "its daemon has %s",
             after_death ? "died" : "been restarted");

    bool gives_up = after_death && count_death(daemon);
    daemon->dead_predecessor = after_death ? daemon->saved->pid : 0;
    if (!gives_up)
        daemon_allow_successor(daemon);
    daemon_arm_watchdog(daemon);
    if (gives_up) {
        log_error("its daemon has died %d times within %d minutes", SAVED_CRASHES + 1,
                  (int)(CRASH_MEMORY / SECOND / 60));
        volume_note_failure(&daemon->volume, -EIO);
        daemon_conclude(daemon);
    }
    return 0;
}
