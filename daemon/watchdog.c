#include "daemon/watchdog.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "ctl/registry.h"

#define DEATH_SIGNAL SIGUSR1

/* The control filesystem need not be mounted anywhere. The open file stays tied to this
 * connection even when its number is reused. */
static int open_abort_file(dev_t dev)
{
    char path[32];
    int context = fsopen("fusectl", FSOPEN_CLOEXEC);

    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    snprintf(path, sizeof(path), "%u/abort", minor(dev));
    return openat(fsmount(context, FSMOUNT_CLOEXEC, 0), path, O_WRONLY | O_CLOEXEC);
}

/* The signal comes when the daemon's main thread ends, whereas the pipe would stay open for as
 * long as any thread is stuck. */
static _Noreturn void watch(pid_t daemon, int pipe, const char *record)
{
    sigset_t signals;
    siginfo_t sender = {0};
    dev_t dev;

    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    prctl(PR_SET_NAME, "shoald-watchdog");
    prctl(PR_SET_PDEATHSIG, DEATH_SIGNAL);
    dup2(pipe, STDIN_FILENO);
    closefrom(STDIN_FILENO + 1);
    if (chdir("/") || read(STDIN_FILENO, &dev, sizeof(dev)) != sizeof(dev)) {
        registry_remove(record);
        _exit(EXIT_SUCCESS);
    }

    int abort_file = open_abort_file(dev);
    sigemptyset(&signals);
    sigaddset(&signals, DEATH_SIGNAL);
    while (sender.si_pid != daemon && getppid() == daemon)
        sigwaitinfo(&signals, &sender);
    registry_remove(record);
    _exit(write(abort_file, "1", 1) == 1 ? EXIT_SUCCESS : EXIT_FAILURE);
}

int watchdog_start(struct watchdog *watchdog, const char *record)
{
    pid_t daemon = getpid();
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) || (watchdog->pid = fork()) < 0)
        return fail(-errno, "cannot start the watchdog: %m");
    if (!watchdog->pid)
        watch(daemon, ends[0], record);
    close(ends[0]);
    watchdog->pipe = ends[1];
    return 0;
}

void watchdog_arm(struct watchdog *watchdog, dev_t dev)
{
    if (write(watchdog->pipe, &dev, sizeof(dev)) != sizeof(dev))
        log_warning("the watchdog has gone: %m");
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (watchdog->pid <= 0)
        return;
    kill(watchdog->pid, SIGKILL);
    waitpid(watchdog->pid, NULL, 0);
    close(watchdog->pipe);
}
