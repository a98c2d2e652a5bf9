#include "control/user_call.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "control/ioctl.h"
#include "control/protocol.h"

enum {
    MOST_TRIES = 8
};

struct answer {
    ssize_t length; /* or a negative errno */
    char text[XATTR_SIZE_MAX];
};

static ssize_t read_pieces(int fd, const char *command, struct answer *answer)
{
    struct control_call call = {0};

    snprintf(call.command, sizeof(call.command), "%s", command);
    do {
        if (ioctl(fd, CONTROL_CALL_IOCTL, &call))
            return -errno;
        if (call.length > sizeof(answer->text) || call.length < call.offset)
            return -EPROTO;

        size_t bytes = MIN(call.length - call.offset, sizeof(call.piece));
        memcpy(answer->text + call.offset, call.piece, bytes);
        call.offset += bytes;
    } while (call.offset < call.length);
    return call.length;
}

/* Opening a FIFO or a device would not reach the daemon, so this opens a directory. */
static ssize_t call_by_ioctl(struct place place, const char *command, struct answer *answer)
{
    int fd = open(place.is_directory ? place.path : dirname(place.path), O_RDONLY | O_DIRECTORY);
    ssize_t length = -EAGAIN;

    if (fd < 0)
        return -errno;
    for (unsigned tries = 0; length == -EAGAIN && tries < MOST_TRIES; tries++)
        length = read_pieces(fd, command, answer);
    close(fd);
    return length;
}

/* The open waits for as long as the mount is stalled, and only a fatal signal ends that wait. So a
 * child makes the call. `answer` is in shared memory. */
static ssize_t call_in_child(const struct place *place, const char *command, int timeout_ms,
                             struct answer *answer)
{
    int lifeline[2];

    if (pipe2(lifeline, O_CLOEXEC))
        return -errno;
    answer->length = -ETIMEDOUT;
    pid_t child = fork();
    if (!child) {
        answer->length = call_by_ioctl(*place, command, answer);
        _exit(0);
    }
    if (child < 0)
        answer->length = -errno;
    close(lifeline[1]);
    if (poll(&(struct pollfd){.fd = lifeline[0]}, 1, timeout_ms) < 1 && child > 0)
        kill(child, SIGKILL);
    if (child > 0)
        waitpid(child, NULL, 0);
    close(lifeline[0]);
    return answer->length;
}

int user_call(const struct place *place, const char *command, int timeout_ms, json_t **last)
{
    struct answer *answer =
        mmap(NULL, sizeof(*answer), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char name[XATTR_NAME_MAX];

    if (answer == MAP_FAILED)
        return -errno;
    snprintf(name, sizeof(name), CONTROL_XATTR_PREFIX "%s", command);
    ssize_t length = getxattr(place->path, name, answer->text, sizeof(answer->text));
    if (length < 0)
        length = errno == EOPNOTSUPP ? call_in_child(place, command, timeout_ms, answer) : -errno;
    *last = length < 0 ? NULL : json_loadb(answer->text, length, 0, NULL);
    munmap(answer, sizeof(*answer));
    return length < 0 ? (int)length : *last ? 0 : -EPROTO;
}
