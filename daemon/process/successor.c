#include "daemon/process/successor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"

/* It has to invalidate every inode that the kernel knows, which may be millions. */
#define TAKE_OVER_TIMEOUT (60 * SECOND)

static char **command_line(const char *program, char *const *arguments)
{
    size_t count = 0;

    while (arguments[count])
        count++;

    char **line = xalloc((count + 3) * sizeof(*line));
    line[0] = (char *)program;
    line[1] = TAKE_OVER_FLAG;
    memcpy(line + 2, arguments, count * sizeof(*line));
    return line;
}

/* Each descriptor is first moved out of the way of the others. A signal to stop stays pending until
 * the successor listens for it. */
static int spawn(pid_t *pid, char **line, const int fds[INHERITED_END - INHERITED_SOCKET])
{
    enum {
        COUNT = INHERITED_END - INHERITED_SOCKET
    };
    int spare = MAX(MAX(fds[0], fds[1]), MAX(fds[2], INHERITED_END)) + 1;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t blocked;

    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < COUNT; i++)
        posix_spawn_file_actions_adddup2(&actions, fds[i], spare + i);
    for (int i = 0; i < COUNT; i++)
        posix_spawn_file_actions_adddup2(&actions, spare + i, INHERITED_SOCKET + i);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_addclosefrom_np(&actions, INHERITED_END);

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &blocked);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);

    int err = -posix_spawn(pid, line[0], &actions, &attributes, line, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return err;
}

int successor_start(struct successor *successor, const char *program, char *const *arguments,
                    int fuse_fd, int state_fd)
{
    char **line = command_line(program, arguments);
    int ends[2], err = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) ? -errno : 0;

    if (!err) {
        err = spawn(&successor->pid, line, (int[]){ends[1], fuse_fd, state_fd});
        successor->socket = ends[0];
        close(ends[1]);
        if (err)
            close(ends[0]);
    }
    if (err)
        snprintf(successor->cause, sizeof(successor->cause), "cannot run %s: %s", program,
                 strerror(-err));
    free(line);
    return err;
}

void successor_dismiss(struct successor *successor)
{
    kill(successor->pid, SIGKILL);
    waitpid(successor->pid, NULL, 0);
    close(successor->socket);
}

int successor_await(struct successor *successor, uint64_t timeout)
{
    struct pollfd report = {.fd = successor->socket, .events = POLLIN};

    if (poll(&report, 1, (int)(timeout / MILLISECOND)) < 1)
        return -EAGAIN;

    ssize_t length = recv(successor->socket, successor->cause, sizeof(successor->cause) - 1, 0);
    successor->cause[MAX(length, 0)] = '\0';
    if (length > 0 && !*successor->cause)
        return 0;
    if (length <= 0)
        snprintf(successor->cause, sizeof(successor->cause),
                 "it ended without a word, as one that cannot take a mount over does");
    successor_dismiss(successor);
    return -ECHILD;
}

int successor_hand_over(struct successor *successor)
{
    send(successor->socket, "", 1, MSG_NOSIGNAL);

    int err = successor_await(successor, TAKE_OVER_TIMEOUT);
    if (err == -EAGAIN) {
        snprintf(successor->cause, sizeof(successor->cause), "it does not answer");
        successor_dismiss(successor);
    }
    return err;
}

int predecessor_report(int err)
{
    const char *report = err ? log_last_error() : "";

    send(INHERITED_SOCKET, report, strlen(report) + 1, MSG_NOSIGNAL);
    return err;
}

int predecessor_await(void)
{
    char byte;

    return recv(INHERITED_SOCKET, &byte, 1, 0) == 1 ? 0 : -ECANCELED;
}
