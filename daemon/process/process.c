#include "daemon/process/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "control/mount_options.h"
#include "daemon/process/logging.h"
#include "daemon/process/successor.h"

/* Left to itself, malloc soon takes I/O buffers from the heap, where the cache's small records
 * break up each one that is freed, until the heap is twice the size of the cache. */
#define LEAST_MAPPED_BYTES (256 * KIB)

static int go_to_background(struct process *process)
{
    int ends[2], status;
    pid_t child;
    char byte;

    if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
        return fail(-errno, "cannot start the daemon: %m");
    close(ends[child ? 1 : 0]);
    if (!child) {
        process->parent.fd = ends[1];
        setsid();
        return 0;
    }
    if (read(ends[0], &byte, 1) == 1)
        _exit(MOUNT_OK);
    if (waitpid(child, &status, 0) != child)
        _exit(MOUNT_FAILED);
    if (WIFSIGNALED(status))
        log_error("the daemon died: %s", strsignal(WTERMSIG(status)));
    _exit(WIFEXITED(status) && WEXITSTATUS(status) ? WEXITSTATUS(status) : MOUNT_FAILED);
}

/* A disk opened as descriptor 2 would receive our messages, and a caller's stray descriptor
 * would stay open for as long as the mount. */
static void reset_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(MOUNT_SYSTEM_ERROR);
    closefrom(STDERR_FILENO + 1);
}

/* Reclaim must not wait for this process to write pages back on its behalf, and killing it frees
 * little and breaks much. Both settings need CAP_SYS_RESOURCE, which a container may lack. */
static void shield_from_memory_pressure(void)
{
    FILE *score = fopen("/proc/self/oom_score_adj", "we");

    if (score) {
        fputs("-1000\n", score);
        fclose(score);
    }
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
}

static int set_up(struct process *process)
{
    signal(SIGPIPE, SIG_IGN);
    if (loop_init(&process->loop))
        return fail(-errno, "cannot create the event loop: %m");
    shield_from_memory_pressure();
    mallopt(M_MMAP_THRESHOLD, LEAST_MAPPED_BYTES);
    return 0;
}

int process_start(struct process *process, bool foreground)
{
    *process = (struct process){.parent.fd = -1};
    signal(SIGCHLD, SIG_DFL);
    reset_descriptors();
    if (!foreground)
        TRY(go_to_background(process));
    return set_up(process);
}

int process_succeed(struct process *process)
{
    *process = (struct process){.parent.fd = -1};
    prctl(PR_SET_NAME, "shoald"); /* a watchdog runs it as /proc/self/exe */
    for (int fd = INHERITED_SOCKET; fd < INHERITED_END; fd++)
        if (fcntl(fd, F_SETFD, FD_CLOEXEC))
            return fail(-errno, "only a daemon can use " TAKE_OVER_FLAG);
    return set_up(process);
}

static void signal_arrived(struct watch *watch, uint32_t events)
{
    struct process *process = container_of(watch, struct process, signals);
    struct signalfd_siginfo signal;

    if (read(watch->fd, &signal, sizeof(signal)) == sizeof(signal)) {
        log_notice("stopping: %s", strsignal((int)signal.ssi_signo));
        process->told_to_stop = true;
    }
}

/* Whoever interrupts mount.shoal does not want the mount to turn up later. */
static void parent_gone(struct watch *watch, uint32_t events)
{
    struct process *process = container_of(watch, struct process, parent);

    loop_unwatch(&process->loop, watch);
    process->told_to_stop = true;
}

int process_listen_for_stop(struct process *process)
{
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    process->signals = (struct watch){signalfd(-1, &signals, SFD_CLOEXEC), signal_arrived};
    process->parent.ready = parent_gone;
    if (loop_watch(&process->loop, &process->signals, EPOLLIN) ||
        (process->parent.fd >= 0 && loop_watch(&process->loop, &process->parent, 0)))
        return fail(-errno, "cannot listen for signals: %m");
    return 0;
}

void process_release_parent(struct process *process)
{
    if (process->parent.fd < 0)
        return;

    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    logging_detach();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    close(null);
    loop_unwatch(&process->loop, &process->parent);
    process->told_to_stop |= write(process->parent.fd, "", 1) != 1;
    close(process->parent.fd);
    process->parent.fd = -1;
}
