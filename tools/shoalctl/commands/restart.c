#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "control/mounts.h"
#include "control/registry.h"
#include "tools/shoalctl/command.h"

#define TIMEOUT (90 * SECOND)
#define POLL_INTERVAL (10 * MILLISECOND)

static void print_restarted(json_t *answer)
{
    printf("process %" PRIu64 " has taken over from process %" PRIu64 "\n",
           number_at(answer, "pid"), number_at(answer, "old_pid"));
}

/* Returns -EAGAIN while it is too early to say. */
static int check_successor(dev_t dev, pid_t successor)
{
    struct registry_entry daemon;
    int err = -EAGAIN;

    if (registry_find(dev, &daemon) && daemon.pid == successor &&
        !registry_in_stage(&daemon, STAGE_AWAY))
        err = registry_in_stage(&daemon, STAGE_SERVING)
                  ? 0
                  : fail(-EIO, "the new daemon could not mount the volume: see its log");
    else if (kill(successor, 0))
        err = fail(-ECHILD, "the new daemon has not taken over: see the log");
    registry_close(&daemon);
    return err;
}

/* The old daemon answers just before it hands over. */
static int await_successor(dev_t dev, pid_t successor)
{
    for (uint64_t waited = 0; waited < TIMEOUT; waited += POLL_INTERVAL) {
        int err = check_successor(dev, successor);
        if (err != -EAGAIN)
            return err;
        usleep(POLL_INTERVAL / MICROSECOND);
    }
    return fail(-ETIMEDOUT, "the new daemon has yet to mount the volume: see 'shoalctl status'");
}

static int run(const struct invocation *invocation)
{
    struct place place;
    json_t *answer;

    TRY(place_identify(invocation->operands[0], &place));
    TRY(ask_daemon(invocation, NULL, &answer));

    int err = await_successor(place.dev, (pid_t)number_at(answer, "pid"));
    if (!err)
        return print_answer(invocation, answer, print_restarted);
    json_decref(answer);
    return err;
}

const struct command restart_command = {
    .name = "restart",
    .operands = "DIR",
    .summary = "run the installed daemon in place of the running one",
    .run = run,
};
